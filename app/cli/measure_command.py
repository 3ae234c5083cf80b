"""Implements `elbowroom measure`, which times this computer for every later plan."""

import argparse
from contextlib import closing

from elbowroom.app.cli.live import finding_text
from elbowroom.app.cli.terminal import ProgressLine, console, print_json, print_table, say
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import printable
from elbowroom.app.measuring.rates.report import report_of
from elbowroom.app.measuring.rates.result import ABOUT_THE_RATES, RATE_HEADINGS, RatesResult
from elbowroom.app.measuring.rates.service import waiting_line
from elbowroom.app.session.measuring import Obstacle
from elbowroom.app.session.pauses import USER_PAUSE
from elbowroom.app.session.status import Status
from elbowroom.app.session.supervisor import Event


def measure_command(options: argparse.Namespace) -> None:
    client = Client(engine=options.engine)
    try:
        with ProgressLine() as line, closing(client):
            client.measurer.require_engine(Job(line.show))
            measurement = _measure(client, line, options.report)
    except KeyboardInterrupt:
        raise Problem("The measuring was stopped.", "Only a device that was finished keeps its new rates.") from None
    if options.report:
        print_json(report_of(measurement))
        say("\n".join((measurement.headline, *measurement.refusals(), "The report holds nothing personal.")))
        return
    if options.json:
        print_json(measurement.to_json())
    if not measurement.kept and measurement.problem:
        raise measurement.problem
    if not options.json:
        _print(measurement)


def _measure(client: Client, line: ProgressLine, checks_load: bool) -> RatesResult:
    supervisor, said = client.supervisor, ""

    def show(event: Event) -> None:
        nonlocal said
        if not isinstance(event, Status) or _is_over(event):
            return
        if (waits := waiting_line(event)) and waits != said:
            line.clear()
            say(f"{waits} `elbowroom resume` ends it." if USER_PAUSE in event.holds else waits)
        said = waits
        line.follow(event.measuring)

    supervisor.subscribe(show)
    supervisor.share_by(client.saved_room_rules())
    supervisor.open()  # so that `elbowroom pause` and `yield` can wait for it to leave the card
    client.measurer.start(checks_load)
    measuring = supervisor.wait_until(_is_over).measuring
    if isinstance(measuring.outcome, RatesResult):
        return measuring.outcome
    if isinstance(measuring.outcome, Problem):
        raise measuring.outcome
    what = "has asked for a model, so the measuring gave way" if measuring.starts else "has a model loaded"
    next_step = "Run `elbowroom unload` or end that Elbowroom, and measure again. In the window, Settings can measure."
    raise Problem(f"Another Elbowroom {what}.", next_step)


def _is_over(status: Status) -> bool:
    """A pause or a game is waited out, but another Elbowroom's model may stay for days."""
    return not status.measuring.wanted or status.measuring.obstacle is Obstacle.MODEL_ELSEWHERE


def _print(measurement: RatesResult) -> None:
    out = console()
    out.print(measurement.headline, style="bold")
    print_table(RATE_HEADINGS, measurement.rows(), 1)
    out.print(f"\n{ABOUT_THE_RATES}", style="dim")
    for line in filter(None, (*measurement.bandwidths(), *measurement.refusals(), measurement.next_step)):
        out.print(printable(line))
    for finding in measurement.findings:
        out.print(finding_text(finding))
