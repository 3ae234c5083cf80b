"""Shows a running model in a terminal, as lines or as a dashboard.

The answer goes to standard output, and all else to standard error.
"""

import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from elbowroom.app.chat.asking import RESTART, Piece
from elbowroom.app.cli.plan_text import plan_headline, verdict_text
from elbowroom.app.cli.terminal import ProgressLine, console, say
from elbowroom.app.common.mailbox import Mailbox
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import duration_text, size_text
from elbowroom.app.diagnosis.finding import Finding, Severity
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.diagnosis.verdicts import beside_a_program, live_verdict
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.history.request_log import RequestLog, ServedRequest
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.wording.verdict import Verdict, verdict_on
from elbowroom.app.serving.overview import CurrentModel, LoadedModel, loaded_models, served_result, served_title
from elbowroom.app.session.monitoring import figures
from elbowroom.app.session.monitoring.breakdown import Breakdown, context_breakdown, owner_breakdowns, token_breakdown
from elbowroom.app.session.monitoring.figures import Timeline
from elbowroom.app.session.monitoring.health import STALLED
from elbowroom.app.session.pauses import USER_PAUSE
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Event

_BAR_WIDTH = 24
_REQUESTS_SHOWN = 5
_LEVELS = "▁▂▃▄▅▆▇█"
_COLORS = {
    "desktop": "bright_black",
    "weights": "blue",
    "gpu_weights": "blue",
    "ram_weights": "magenta",
    "context": "cyan",
    "overhead": "yellow",
    "disk": "red",
    "prefill": "red",
    "decode": "blue",
}


class LiveView:
    """Prints the supervisor's events.

    While serving, a terminal gets a dashboard, and anything else gets a line for each request and finding.
    """

    def __init__(self, line: ProgressLine, serving: bool) -> None:
        self._line = line
        self._serving = serving
        self._plan: Plan | None = None
        self._verdict: Verdict | None = None
        self._last_piece: Piece | None = None
        self._timeline = Timeline()
        self._said: set[tuple[str, str]] = set()  # each model's name with a finding's id
        self._recoveries_said = 0
        self._status, self._current = Status(), CurrentModel()
        self._requests: Mailbox[ServedRequest] | None = None
        self._held_lines: list[str] = []
        self._shown: dict[int, Plan | None] = {}  # the plan that was printed last for each runner
        self._console = console(stderr=True)
        self._board: Live | None = None
        self._wants_board = False
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._requests:
            self._requests.close()
        self._wants_board = False
        self._close_board()

    def follow(self, log: RequestLog) -> None:
        """Print each request, on a thread of our own, since the gateway's must not wait for a terminal."""
        self._requests = Mailbox(self._show_request, lambda request: bool(request.failure))
        log.listen(self._requests.put)

    def open_board(self) -> None:
        self._wants_board = sys.stderr.isatty()

    def show(self, event: Event) -> None:
        with self._lock:
            if isinstance(event, Status):
                self._show_status(event)
            elif isinstance(event, Reading):
                self._show_reading(event)
            elif isinstance(event, Sample):
                self._timeline.add_sample(event)
                self._show_prefill()
            elif self._serving:
                self._show_findings(event)

    def write(self, piece: Piece) -> None:
        if piece is RESTART:
            self.end_answer()
            return
        if self._last_piece is None:
            self._line.clear()
        elif self._last_piece.is_reasoning and not piece.is_reasoning:
            say("\n")
        self._last_piece = piece
        print(printable(piece.text), end="", file=sys.stderr if piece.is_reasoning else sys.stdout, flush=True)

    def end_answer(self) -> None:
        last, self._last_piece = self._last_piece, None
        if last:
            print(file=sys.stderr if last.is_reasoning else sys.stdout, flush=True)

    def summarize(self, reading: Reading, findings: Sequence[Finding], found: Findings | None) -> None:
        assert self._plan and self._verdict
        with self._lock:
            self._line.clear()
            self._console.print(
                "",
                verdict_text(replace(live_verdict(self._verdict, self._plan, found), why="")),
                sep="\n",
                soft_wrap=True,
            )
            say("\n".join(("", *figures.speed_lines(self._plan, reading), f"{figures.activity(reading)}.", "")))
            self._console.print(gauges(self._plan, self._timeline))
            for finding in findings:
                self._console.print(finding_text(finding), soft_wrap=True)

    def _show_status(self, status: Status) -> None:
        if status.state is not State.READY:
            self._close_board()
        before, self._status = self._status, status
        if self._current.changes_with(status):
            self._close_board()
            self._timeline, self._plan, self._verdict = Timeline(), None, None
        if status.state is State.LOADING and before.state is not State.LOADING:
            self._timeline.restart(time.monotonic())
        if status.runner != before.runner:
            self._recoveries_said = len(status.recoveries) if status.runner in self._shown else 0
        self._show_others(before, status)
        if status.room_line != before.room_line:
            self._line.clear()
            say(status.room_line or ("Resumed." if before.holds else "The GPU is no longer being shared."))
            if USER_PAUSE in status.holds and USER_PAUSE not in before.holds:
                say("`elbowroom resume` ends the pause.")
        elif status.state is State.ASLEEP and before.state is not State.ASLEEP and not status.made_room:
            say("The model has given its memory back. The next request wakes it.")
        if status.wakes and status.problem and status.problem is not before.problem:
            self._line.clear()
            say(f"{status.problem} The next request tries again.")
        for recovery in status.recoveries[self._recoveries_said :]:
            self._line.clear()
            say(f"{recovery.change}")
        self._recoveries_said = len(status.recoveries)
        if status.stalled and not before.stalled:
            self._line.clear()
            self._close_board()
            say(f"{STALLED} Ctrl-C stops it.")
        is_due = status.state is State.LOADING or (status.state is State.READY and not self._plan)
        if is_due and status.plan and status.plan is not self._plan and self._was_shown(status.plan):
            self._plan, self._verdict = status.plan, verdict_on(status.plan)
        elif is_due and status.plan and status.plan is not self._plan:
            self._plan = status.plan
            self._line.clear()
            self._verdict = beside_a_program(verdict_on(status.plan), status.room_line)
            # The line about making room has been printed already.
            ceiling = "" if status.made_room else self._verdict.ceiling
            self._console.print(verdict_text(replace(self._verdict, ceiling=ceiling, why="")), soft_wrap=True)
            say("\n".join((plan_headline(status.plan), *(f"Warning: {each}" for each in status.plan.warnings))))
        if status.progress:
            self._line.show(status.progress)
        else:
            self._line.clear()

    def _was_shown(self, plan: Plan) -> bool:
        """Note that a plan is shown, and tell whether it was before. Two loaded models may take turns all day."""
        was_shown = self._shown.get(self._status.runner) is plan
        kept = {each.runner: self._shown.get(each.runner) for each in self._status.others}
        self._shown = kept | {self._status.runner: plan}
        return was_shown

    def _show_others(self, before: Status, status: Status) -> None:
        """Say when a model other than the current one has been loaded."""
        known = {each.runner for each in loaded_models(before) if not each.is_loading}
        for model in loaded_models(status):
            if model.runner not in known and model.runner != status.runner and not model.is_loading:
                self._say(f"Loaded {_loaded_line(model)}")

    def _show_request(self, request: ServedRequest) -> None:
        with self._lock:
            reading, result = request.reading, served_result(request)
            if request.is_current and reading and reading.writes and not request.failure and self._plan:
                if self._board:  # It is in the dashboard's table.
                    return
                result = "; ".join((*figures.speed_lines(self._plan, reading), figures.activity(reading)))
            self._say(f"{served_title(request)}: {result}")

    def _say(self, line: str) -> None:
        """Print a line. Above the dashboard it waits for the next drawing, since each print draws all of that again."""
        if self._board:
            self._held_lines.append(line)
        else:
            say(line)

    def _print_held_lines(self) -> None:
        lines, self._held_lines = self._held_lines, []
        if lines:
            self._console.print(Text(printable("\n".join(lines))), soft_wrap=True)

    def _show_reading(self, reading: Reading) -> None:
        if self._current.owns(reading):
            self._timeline.add_reading(reading, time.monotonic())
            self._show_prefill()

    def _show_prefill(self) -> None:
        reading = self._timeline.latest
        if self._plan and reading and not self._serving and sys.stderr.isatty():
            if reading.phase is Phase.PREFILL and not self._last_piece:
                self._line.show(figures.prefill_progress(self._plan, reading, time.monotonic()))
            else:
                self._line.clear()

    def _show_findings(self, findings: Findings) -> None:
        """Print each finding once, above the dashboard, and redraw the dashboard."""
        self._print_held_lines()
        for finding in findings.others:
            if (key := (self._status.model_name, finding.id)) not in self._said:
                self._said.add(key)
                self._console.print(finding_text(finding), soft_wrap=True)
        # Findings may arrive just after the engine has left, and their board would stand through a whole pause.
        if self._wants_board and self._plan and self._verdict and self._status.state is State.READY:
            if not self._board:
                self._board = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
                self._board.start()
            verdict = verdict_text(replace(live_verdict(self._verdict, self._plan, findings), why=""))
            models = loaded_models(self._status)
            lines = [f"Loaded {_loaded_line(each)}" for each in models]
            title = Text(printable(f"\n{self._plan.model.name}"), "bold")
            head = [Text(printable("\n".join(lines))), title] if models[1:] else []
            board = dashboard(self._plan, self._timeline, findings)
            self._board.update(Group("", *head, verdict, board), refresh=True)

    def _close_board(self) -> None:
        with self._lock:
            if self._board:
                self._board.stop()
            self._board = None
            self._print_held_lines()


def _loaded_line(model: LoadedModel) -> str:
    return f"{model.name} ({model.role}): {model.memory} · {model.summary}"


def dashboard(plan: Plan, timeline: Timeline, findings: Findings | None) -> Group:
    reading = timeline.latest
    head = [Text(printable(figures.activity(reading)), "bold")]
    if reading and reading.phase is Phase.PREFILL:
        head[0].append(f" {figures.prefill_progress(plan, reading, time.monotonic()).amount}", "not bold")
    head += [Text(line) for line in figures.speed_lines(plan, reading)] if reading else []
    requests = Table(*figures.REQUEST_HEADINGS, box=None, pad_edge=False, padding=(0, 1, 0, 0))
    for each in list(timeline.requests.values())[-_REQUESTS_SHOWN:]:
        requests.add_row(*map(Text, figures.request_row(each)))
    limits = [Text(each.summary, "dim") for each in (findings.prefill, findings.decode)] if findings else []
    return Group("", *head, *limits, "", gauges(plan, timeline), *([Group("", requests)] if reading else []))


def gauges(plan: Plan, timeline: Timeline) -> Table:
    grid, reading = Table.grid(padding=(0, 1)), timeline.latest
    grid.add_column(no_wrap=True, max_width=22)
    grid.add_column(no_wrap=True, min_width=_BAR_WIDTH)
    memories = owner_breakdowns(timeline.sample) if timeline.sample else []
    for breakdown, unit in (
        (context_breakdown(plan, reading), "{:,.0f} tokens".format),
        *((each, size_text) for each in memories),
        (token_breakdown(plan.token_time_at(reading.depth if reading else 0)), duration_text),
    ):
        shares = ", ".join(f"{each.label} {unit(each.size)}" for each in breakdown.segments)
        grid.add_row(Text(printable(breakdown.title)), _bar(breakdown), Text(printable(shares)))
    samples = list(timeline.samples)[-_BAR_WIDTH:]
    for name, loads in (
        ("GPU load", [each.gpu_load for each in samples]),
        ("CPU load", [each.cpu_load for each in samples]),
    ):
        if loads and loads[-1] is not None:
            grid.add_row(name, _spark(loads, [each.phase for each in samples]), f"{loads[-1]:.0%}")
    return grid


def finding_text(finding: Finding) -> Text:
    mark = ("Warning: ", "yellow") if finding.severity is Severity.WARNING else ""
    rest = "\n".join(filter(None, (f" {finding.detail}", *(f"  {line}" for line in finding.evidence), finding.fix)))
    return Text.assemble("\n", mark, (printable(finding.summary), "bold"), printable(rest))


def _bar(breakdown: Breakdown) -> Text:
    bar, reached = Text(), 0.0
    total = max(sum(each.size for each in breakdown.segments), breakdown.capacity) or 1
    for each in breakdown.segments:
        reached += each.size
        cells = round(_BAR_WIDTH * reached / total) - len(bar)
        bar.append(("░" if each.kind == "free" else "█") * cells, _COLORS.get(each.kind, "dim"))
    return bar


def _spark(loads: Sequence[float | None], phases: Sequence[Phase]) -> Text:
    levels = (_LEVELS[round((load or 0) * (len(_LEVELS) - 1))] for load in loads)
    return Text.assemble(*((level, _COLORS.get(phase, "dim")) for level, phase in zip(levels, phases, strict=True)))
