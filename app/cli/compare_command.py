"""Implements `elbowroom compare`, which tries several models on a file of prompts."""

import argparse
import sys
from collections.abc import Sequence
from contextlib import closing
from textwrap import indent

from elbowroom.app.cli.arguments import goal_of
from elbowroom.app.cli.batch_command import say_how_it_was_read
from elbowroom.app.cli.plan_commands import described_situation, model_of
from elbowroom.app.cli.terminal import ProgressLine, console, print_json, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line, printable
from elbowroom.app.common.units import count_text, duration_text
from elbowroom.app.comparing.comparison import USUAL_LIMIT, ComparisonRecord, ComparisonStore, ModelComparison
from elbowroom.app.comparing.prompts import prompts_in_file, shortened_text
from elbowroom.app.comparing.proposal import Proposal, job_id, outlook, plan_for, propose
from elbowroom.app.comparing.tally import (
    NONE,
    TALLY_HEADINGS,
    TIE,
    Ballot,
    BlindAnswer,
    ballots,
    comparison_to_json,
    tally_of,
    with_vote,
)
from elbowroom.app.engine.export import line_to_type
from elbowroom.app.session.status import Status

_NARROWEST_COLUMN = 38
_LONGEST_PROMPT_SHOWN = 2000  # characters


def compare_command(options: argparse.Namespace) -> None:
    client = Client(engine=options.engine)
    if options.clear:
        _clear(ComparisonStore(client.home), options)
        return
    with ProgressLine() as line, closing(client):
        proposal = _propose(options, client, line)
        line.clear()
        _say_proposal(proposal)
        record = _run(proposal.comparison, client, line)
    if options.json:
        print_json(comparison_to_json(record))
    elif sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        _print_tally(_pick(record, ComparisonStore(client.home)))
    else:
        _print_answers(record)
        _print_tally(record)
    _require_every_answer(record)


def _clear(store: ComparisonStore, options: argparse.Namespace) -> None:
    with ProgressLine() as line:
        for name in (names := store.ids()):
            store.delete(name, Job(line.show))
    print_json({"deleted": len(names)}) if options.json else print(f"Deleted {count_text(len(names), 'comparison')}.")


def _propose(options: argparse.Namespace, client: Client, line: ProgressLine) -> Proposal:
    job, goal, limit = Job(line.show), goal_of(options), getattr(options, "n_predict", USUAL_LIMIT)
    prompts = prompts_in_file(options.prompts)
    say_how_it_was_read(options.prompts, prompts.encoding, prompts.unused_keys, line)
    for prompt in (each for each in prompts if each.error):
        say(f"Error: line {prompt.line} {prompt.error}")
    models = [model_of(each, options, client.home, job).writing() for each in options.model]
    client.engines.require(job)
    situation = described_situation(options) or client.next_situation(goal, job)
    store, name = ComparisonStore(client.home), job_id(options.model, models, options.prompts, situation, limit)
    so_far = store.record(name) if store.find(name) else None
    earlier = so_far.comparison.entrants if so_far else [None] * len(models)
    plans = [plan_for(model, situation, entrant) for model, entrant in zip(models, earlier, strict=True)]
    return propose(plans, prompts, limit, client.home, name, so_far)


def _say_proposal(proposal: Proposal) -> None:
    comparison = proposal.comparison
    say(f"Comparing {len(comparison.entrants)} models on {count_text(len(comparison.asked), 'prompt')}:")
    for entrant, plan, seconds in zip(comparison.entrants, proposal.plans, proposal.seconds, strict=True):
        time = f"about {duration_text(seconds)}" if seconds else "already answered"
        say(f"  {one_line(entrant.label)}: {outlook(plan)} · {time}")
    if any(proposal.seconds):
        say(f"{proposal.download_text}\n{proposal.time_text}")
    for warning in proposal.warnings:
        say(f"Warning: {warning}")


def _run(comparison: ModelComparison, client: Client, line: ProgressLine) -> ComparisonRecord:
    supervisor, said = client.supervisor, ""

    def say_who_has_the_card(event: object) -> None:
        nonlocal said
        if isinstance(event, Status) and event.room_line != said:
            said = event.room_line
            line.clear()
            say(f"{said} `elbowroom resume` ends a pause." if event.holds else said or "Carrying on.")

    supervisor.share_by(client.saved_room_rules())
    supervisor.watch(False)
    supervisor.subscribe(say_who_has_the_card)
    say_who_has_the_card(supervisor.catch_up())
    return client.comparer.run(comparison, Job(line.show))


def _pick(record: ComparisonRecord, store: ComparisonStore) -> ComparisonRecord:
    """Ask for a pick on each prompt that has none. Each is stored at once, so quitting loses nothing."""
    every = ballots(record)
    place, shows_thinking = next((at for at, each in enumerate(every) if not each.picked), len(every)), False
    while place < len(every):
        ballot = every[place]
        _print_ballot(ballot, f"Prompt {place + 1} of {len(every)}", shows_thinking)
        reply = _reply(ballot, can_go_back=place > 0)
        if reply == "q":
            print("Run the same command to go on picking.")
            break
        shows_thinking = reply == "r"
        if reply in ("p", ""):
            place += 1 if reply == "" else -1
        elif reply != "r":
            picked = {"t": TIE, "n": NONE}.get(reply, reply.upper())
            store.save_vote(record.comparison.id, ballot.prompt, ballot.vote(picked))
            record = with_vote(record, ballot, picked)
            every[place], place = ballot.with_pick(picked), place + 1
    return record


def _reply(ballot: Ballot, can_go_back: bool) -> str:
    letters = [each.letter.lower() for each in ballot.answers]
    others = {"t": "tie", "n": "none is good"}
    others |= {"r": "read the thinking"} if any(each.thinking for each in ballot.answers) else {}
    others |= ({"p": "previous"} if can_go_back else {}) | {"q": "quit"}
    kept = f", Enter keeps {ballot.picked}" if ballot.picked else ""
    keys = ", ".join(f"{key} {words}" for key, words in others.items())
    question = f"Which is best? {'/'.join(letters)}, {keys}{kept}: "
    meanings = {key: key for key in (*letters, *others, *[""] * bool(kept))}
    meanings |= {words.split()[0]: key for key, words in others.items()}
    meanings |= {str(number): letter for number, letter in enumerate(letters, 1)}
    while True:
        try:
            if (reply := input(question).strip().lower()) in meanings:
                return meanings[reply]
        except EOFError:
            print()
            return "q"


def _print_ballot(ballot: Ballot, title: str, shows_thinking: bool) -> None:
    from rich.box import ROUNDED
    from rich.table import Table
    from rich.text import Text

    def body(answer: BlindAnswer) -> Text:
        thinking = f"{answer.thinking}\n\n" if shows_thinking and answer.thinking else ""
        end = "\n(Cut off at the length limit)" if answer.is_cut_off else ""
        return Text.assemble(
            (printable(thinking), "dim"), printable(answer.text) or ("(No words)", "dim"), (end, "dim")
        )

    out, count = console(), len(ballot.answers)
    out.print("", Text(title, "bold"), Text(shortened_text(ballot.prompt, _LONGEST_PROMPT_SHOWN)), sep="\n")
    across = next((each for each in (count, 2) if out.width // each >= _NARROWEST_COLUMN), 1)
    for first in range(0, count, across):
        table, answers = Table(box=ROUNDED, expand=True), ballot.answers[first : first + across]
        for answer in answers:
            table.add_column(f"Answer {answer.letter}", ratio=1, overflow="fold")
        table.add_row(*map(body, answers))
        out.print(table)


def _print_answers(record: ComparisonRecord) -> None:
    """Print every answer under its model's name. Indenting keeps an answer from passing for a line of ours."""
    asked = record.comparison.asked
    for number, prompt in enumerate(asked, 1):
        print(f"Prompt {number} of {len(asked)}:\n{indent(shortened_text(prompt, _LONGEST_PROMPT_SHOWN), '    ')}\n")
        for entrant, answers in zip(record.comparison.entrants, record.answers, strict=True):
            answer = answers.get(prompt.key, {})
            text = answer.get("text", f"(No answer: the prompt {answer.get('error', 'was not asked')})")
            end = " (cut off at the length limit)" if answer.get("finish_reason") == "length" else ""
            print(f"  {one_line(entrant.label)}{end}:\n{indent(printable(str(text)).strip(), '    ')}\n")


def _print_tally(record: ComparisonRecord) -> None:
    tally = tally_of(record)
    rows: list[Sequence[str]] = [
        TALLY_HEADINGS,
        *(each.cells() for each in (tally.ranked if tally.votes else tally.standings)),
    ]
    rows = [[one_line(cell) for at, cell in enumerate(row) if tally.votes or at != 1] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    if tally.votes:
        print(f"\n{one_line(tally.headline, 600)}\n{tally.detail}\n")
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print("The figures were measured during these answers, unless they are marked as planned.")
    for standing in tally.standings:
        if remark := tally.remark_on(standing):
            print(one_line(f"{standing.entrant.label}: {remark}", 2000))
    if (winner := tally.winner) and winner.entrant.path:
        print(printable(f"\nTo use it: {line_to_type(['elbowroom', 'run', str(winner.entrant.path)])}"))
    elif tally.ballots and not tally.votes:
        print("To pick among the answers without their names, run this in a terminal, or open Compare on Models.")


def _require_every_answer(record: ComparisonRecord) -> None:
    comparison = record.comparison
    causes = [f"Line {each.line} {each.error}." for each in comparison.prompts if each.error]
    for entrant, answers in zip(comparison.entrants, record.answers, strict=True):
        errors = (f"line {each['line']} {each['error']}" for each in answers.values() if "error" in each)
        if cause := entrant.problem or next(errors, ""):
            causes.append(f"{one_line(entrant.label)}: {cause}")
    if causes:
        what = "\n".join(("Some answers are missing.", *causes[-8:]))
        raise Problem(what, "The others are kept. Run the same command to ask again for only those that are missing.")
