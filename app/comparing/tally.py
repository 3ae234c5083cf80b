"""Shows each prompt's answers without their models, and counts the user's votes beside what was measured."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from elbowroom.app.batch.prompts import Prompt, Record
from elbowroom.app.common.units import count_text, mib, rate_text, size_text
from elbowroom.app.comparing.comparison import ComparisonRecord, Entrant, Vote
from elbowroom.app.comparing.prompts import prompt_text
from elbowroom.app.store.schema import salvage

TIE, NONE = "tie", "none"
LETTERS = "ABCD"
TALLY_HEADINGS = ("Model", "Picked", "Writing", "Reading", "Memory")


@dataclass(frozen=True)
class BlindAnswer:
    """Holds all that is shown of an answer before the tally. Nothing here tells whose it is."""

    letter: str
    text: str
    thinking: str
    is_cut_off: bool


@dataclass(frozen=True)
class Ballot:
    """Holds one prompt with its shuffled answers."""

    prompt: Prompt
    answers: tuple[BlindAnswer, ...]
    entrants: tuple[int, ...]  # These wrote the answers.
    seen: str
    picked: str | None  # This is a letter, TIE or NONE.

    def with_pick(self, picked: str) -> "Ballot":
        return replace(self, picked=picked)

    def vote(self, picked: str) -> Vote:
        return Vote(picked if picked in (TIE, NONE) else str(self.entrants[LETTERS.index(picked)]), self.seen)


def ballots(record: ComparisonRecord) -> list[Ballot]:
    """Return a ballot for each prompt that at least two models have answered."""
    found = (_ballot(record, prompt) for prompt in record.comparison.asked)
    return [each for each in found if len(each.answers) > 1]


def _ballot(record: ComparisonRecord, prompt: Prompt) -> Ballot:
    given = {n: answer for n, each in enumerate(record.answers) if "text" in (answer := each.get(prompt.key, {}))}
    order = sorted(given, key=lambda number: _hash(record.comparison.seed, prompt.key, number))
    answers = tuple(_blind(letter, given[number]) for letter, number in zip(LETTERS, order, strict=False))
    files = [given[number].get("made_by", {}).get("sha256") for number in order]
    seen = _hash(order, files, [each.text for each in answers])
    meanings = {str(number): letter for letter, number in zip(LETTERS, order, strict=False)} | {TIE: TIE, NONE: NONE}
    vote = record.votes.get(prompt.key)
    return Ballot(
        prompt, answers, tuple(order), seen, meanings.get(vote.choice) if vote and vote.seen == seen else None
    )


def _blind(letter: str, answer: Record) -> BlindAnswer:
    functions = [each.get("function") for each in answer.get("tool_calls", ())]
    calls = f"\n\n```json\n{json.dumps(functions, indent=1, ensure_ascii=False)}\n```" if functions else ""
    text, thinking = f"{answer['text']}{calls}".strip(), str(answer.get("reasoning", "")).strip()
    return BlindAnswer(letter, text, thinking, answer.get("finish_reason") == "length")


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Measurement:
    """Holds the engine's own timings of one answer, and its memory afterwards."""

    read_tokens: int = 0
    read_seconds: float = 0.0
    written_tokens: int = 0
    write_seconds: float = 0.0
    vram: int = 0
    ram: int = 0
    vram_is_measured: bool = False  # Otherwise the figure is the plan's.
    ram_is_measured: bool = False
    alone: bool = True  # No game, other model or busy program was in its way.


@dataclass(frozen=True)
class Standing:
    entrant: Entrant
    wins: int
    answered: int
    prefill_tps: float | None
    decode_tps: float | None
    peak: Measurement | None  # This answer left the most memory in use.

    @property
    def memory_lines(self) -> list[str]:
        if not (peak := self.peak):
            return []
        kinds = ((peak.vram, "VRAM", peak.vram_is_measured), (peak.ram, "RAM", peak.ram_is_measured))
        return [f"{size_text(size)} {kind}{'' if measured else ' (planned)'}" for size, kind, measured in kinds if size]

    def cells(self) -> tuple[str, ...]:
        """Return the model's figures in the order of TALLY_HEADINGS."""
        speeds = (f"{rate_text(each)} tokens/s" if each else "—" for each in (self.decode_tps, self.prefill_tps))
        return self.entrant.label, str(self.wins), *speeds, " + ".join(self.memory_lines) or "—"


@dataclass(frozen=True)
class Tally:
    standings: tuple[Standing, ...]  # in the order in which the models were given
    prompts: int
    ballots: int
    votes: int
    ties: int
    rejections: int  # The user liked no answer to so many prompts.

    @property
    def ranked(self) -> list[Standing]:
        return sorted(self.standings, key=lambda each: (-each.wins, -each.answered, -(each.decode_tps or 0)))

    @property
    def leaders(self) -> list[Standing]:
        """Return the models that were picked most. If every vote was a tie, all that answered are level."""
        most = self.ranked[0].wins
        return [each for each in self.ranked if each.wins == most and each.answered] if most or self.ties else []

    @property
    def winner(self) -> Standing | None:
        """Return the model to use. Among equals it is the one that answered most, and then the fastest writer."""
        return next(iter(self.leaders), None)

    @property
    def headline(self) -> str:
        if not (leaders := self.leaders):
            if not self.ballots:
                return "There is nothing to pick from, since no prompt has two answers."
            return "You liked none of the answers." if self.votes else "You have not picked any answers yet."
        first = leaders[0]
        if not leaders[1:]:
            return f"You picked {first.entrant.label} most: {first.wins} of {count_text(self.votes, 'time')}."
        tie = f"It is a tie between {len(leaders)} models."
        if first.answered > leaders[1].answered:
            return f"{tie} Of those, {first.entrant.label} answered the most prompts."
        among = "those" if first.answered == leaders[-1].answered else "those that answered the most prompts"
        return f"{tie} Of {among}, {first.entrant.label} writes fastest." if first.decode_tps else tie

    @property
    def detail(self) -> str:
        """Account for the prompts that gave no model a pick."""
        counts = (
            (self.ties, "tied"),
            (self.rejections, "with no good answer"),
            (self.ballots - self.votes, "not picked yet"),
            (self.prompts - self.ballots, "with fewer than two answers"),
        )
        return " · ".join((count_text(self.prompts, "prompt"), *(f"{n:,} {words}" for n, words in counts if n)))

    def remark_on(self, standing: Standing) -> str:
        """Say what went wrong for a model, or what its figures suffer from."""
        partly = f"It answered {standing.answered} of {count_text(self.prompts, 'prompt')}."
        shared = "It shared the computer with another program, so it may be faster by itself."
        remarks = (
            partly if standing.answered < self.prompts else "",
            standing.entrant.problem,
            shared if standing.peak and not standing.peak.alone else "",
        )
        return " ".join(filter(None, remarks))


def tally_of(record: ComparisonRecord) -> Tally:
    every = ballots(record)
    choices = [each.vote(each.picked).choice for each in every if each.picked]
    standings = tuple(
        _standing(entrant, choices.count(str(number)), record.answered(number))
        for number, entrant in enumerate(record.comparison.entrants)
    )
    prompts = len(record.comparison.asked)
    return Tally(standings, prompts, len(every), len(choices), choices.count(TIE), choices.count(NONE))


def with_vote(record: ComparisonRecord, ballot: Ballot, picked: str) -> ComparisonRecord:
    return replace(record, votes={**record.votes, ballot.prompt.key: ballot.vote(picked)})


def state_text(record: ComparisonRecord) -> str:
    """Say in a few words how far a comparison has come."""
    if not record.has_run:
        whole = len(record.comparison.asked) * len(record.answers)
        return f"{whole - record.missing:,} of {count_text(whole, 'answer')} written"
    tally = tally_of(record)
    return (
        f"{tally.votes:,} of {count_text(tally.ballots, 'prompt')} picked" if tally.ballots else "Nothing to pick from"
    )


def reminder(records: Iterable[ComparisonRecord], running: str | None) -> tuple[str, str] | None:
    """Return the id of the comparison that runs, or else of the newest if it waits for the user, and a sentence."""
    every = list(records)
    if not (record := next((each for each in every if each.comparison.id == running), next(iter(every), None))):
        return None
    name = record.comparison.id
    if name == running or not record.has_run:
        return name, f"A comparison {'is running' if name == running else 'is unfinished'}: {state_text(record)}."
    is_due = any(not each.picked for each in ballots(record))
    return (name, f"A comparison's answers are ready: {state_text(record)}.") if is_due else None


def _standing(entrant: Entrant, wins: int, answers: Sequence[Record]) -> Standing:
    """Answers that were written beside another program or model count only if there are no others."""
    every = [salvage(Measurement, each["measured"]) for each in answers if isinstance(each.get("measured"), dict)]
    counted = [each for each in every if each.alone] or every
    return Standing(
        entrant,
        wins,
        len(answers),
        _rate((each.read_tokens, each.read_seconds) for each in counted),
        _rate((each.written_tokens, each.write_seconds) for each in counted),
        max(counted, key=lambda each: each.vram + each.ram, default=None),
    )


def _rate(work: Iterable[tuple[int, float]]) -> float | None:
    timed = [(tokens, seconds) for tokens, seconds in work if tokens and seconds]
    return sum(tokens for tokens, _ in timed) / sum(seconds for _, seconds in timed) if timed else None


def comparison_to_json(record: ComparisonRecord) -> dict[str, Any]:
    """Scripts rely on these keys: add to them, and never rename one."""
    tally, prompts = tally_of(record), record.comparison.prompts
    models = [
        _standing_to_json(standing, [_answer_to_json(each, answers.get(each.key)) for each in prompts])
        for standing, answers in zip(tally.standings, record.answers, strict=True)
    ]
    return {"models": models, "prompts": [prompt_text(each) if each.request else None for each in prompts]}


def _standing_to_json(standing: Standing, answers: list[Record]) -> dict[str, Any]:
    entrant, peak = standing.entrant, standing.peak
    sources = {True: "measured", False: "planned"}
    return {
        "model": entrant.request.name,
        "quant": entrant.request.quant,
        "file": entrant.path and str(entrant.path),
        "prefill_tps": standing.prefill_tps,
        "decode_tps": standing.decode_tps,
        "vram_mib": peak and mib(peak.vram),
        "vram_source": peak and sources[peak.vram_is_measured],
        "ram_mib": peak and mib(peak.ram),
        "ram_source": peak and sources[peak.ram_is_measured],
        "alone": peak and peak.alone,
        "picked": standing.wins,
        "error": entrant.problem or None,
        "answers": answers,
    }


def _answer_to_json(prompt: Prompt, record: Record | None) -> Record:
    shown = ("text", "reasoning", "tool_calls", "finish_reason", "prompt_tokens", "answer_tokens", "error")
    record = record or {"error": prompt.error or "was not asked, because the model failed"}
    return {"line": prompt.line, "id": prompt.id, "text": None} | {key: record[key] for key in shown if key in record}
