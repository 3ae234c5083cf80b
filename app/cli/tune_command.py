"""Implements `elbowroom tune`, which measures settings to find faster ones."""

import argparse
from contextlib import closing

from elbowroom.app.cli.arguments import goal_of
from elbowroom.app.cli.plan_commands import model_of, say_notes
from elbowroom.app.cli.terminal import ProgressLine, console, print_json, print_table, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import printable
from elbowroom.app.diagnosis.plan_json import Json, plan_to_json
from elbowroom.app.measuring.judging import Timing
from elbowroom.app.measuring.result import SPEED_HEADINGS, TRIAL_HEADINGS, TuningResult
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session.status import Status
from elbowroom.app.session.supervisor import Event


def tune_command(options: argparse.Namespace) -> None:
    if options.machine:
        raise Problem("Tuning measures this computer, not a described one.", "Leave out --machine.")
    client = Client(engine=options.engine)
    with ProgressLine() as line, closing(client):
        job = Job(line.show)
        model = model_of(options.model, options, client.home, job).writing()
        client.engines.require(job)
        situation = client.planner.situation(goal_of(options))
        line.clear()
        if options.forget:
            _print_forgotten(model.name, client.planner.calibration.forget_tunings(model, situation), options.json)
            return
        say_notes(model, situation.machine.notes)
        request = LoadRequest(model.reference, situation.goal, origin=LoadOrigin.COMMAND)
        client.supervisor.subscribe(_Waits(line).show)
        client.supervisor.share_by(client.saved_room_rules())
        client.supervisor.tune(request, model, options.seconds, options.draft)
        result = (status := client.supervisor.wait()).tuning or status.problem
    if not isinstance(result, TuningResult):
        raise result if isinstance(result, Problem) else Cancelled
    if options.json:
        print_json(_to_json(result))
    else:
        _print(result)


class _Waits:
    """Shows the progress, and says when tuning has to wait for the GPU."""

    def __init__(self, line: ProgressLine) -> None:
        self._line, self._said = line, ""

    def show(self, event: Event) -> None:
        if isinstance(event, Status) and self._said != event.room_line:
            self._said = event.room_line
            self._line.clear()
            who = f"Waiting until {event.made_room.name} has closed." if event.made_room else event.room_line
            say(who or "The GPU is back, so the measuring starts again.")
        self._line.follow(event)


def _print_forgotten(name: str, count: int, as_json: bool) -> None:
    if as_json:
        print_json({"model": name, "forgotten": count})
    else:
        print(printable(f"{name} runs with calculated settings again." if count else f"{name} was not tuned here."))


def _print(result: TuningResult) -> None:
    out = console()
    out.print(result.headline, style="bold")
    for line in result.details:
        out.print(printable(line))
    print_table(SPEED_HEADINGS, result.speed_rows(), 1)
    print_table(TRIAL_HEADINGS, result.trial_rows(), 2)
    if result.after and not result.unsaved:
        out.print("\nLater plans use these settings. `elbowroom tune MODEL --forget` drops them.")
    if result.untried:
        out.print("\nA larger --seconds would measure more.")


def _to_json(result: TuningResult) -> Json:
    def speeds(timing: Timing | None) -> Json | None:
        if not timing:
            return None
        turn = timing.turn_seconds(result.start.situation.goal.turn)
        return {
            "prefill_tps": round(timing.prefill, 2),
            "decode_tps": round(timing.decode, 2),
            "turn_s": round(turn, 2),
        }

    trials = [
        {
            "candidate": trial.label,
            "result": trial.verdict,
            "gain": None if trial.gain is None else round(trial.gain, 4),
            "rounds": trial.pairs,
            "note": trial.note,
        }
        for trial in result.trials
    ]
    return {
        "summary": " ".join((result.headline, *result.details)),
        "improved": result.after is not None,
        "remembered": result.after is not None and not result.unsaved,
        "speedup": round(result.speedup, 3),
        "before": speeds(result.before),
        "after": speeds(result.after or result.before),
        "noise": round(result.noise, 3),
        "trials": trials,
        "untried": result.untried,
        "seconds": round(result.seconds, 1),
        "plan": plan_to_json(result.plan),
    }
