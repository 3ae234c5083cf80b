"""The terminal's dashboard shows only figures of the engine that runs."""

import io
import time
from dataclasses import replace

from rich.console import Console

from elbowroom.app.cli.live import LiveView, dashboard
from elbowroom.app.cli.terminal import ProgressLine
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.diagnosis.live.observation import Pool, Sample
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.session.status import State, Status
from tests.support.machines import machine, plan

GIB = 1 << 30


def board_text(view):
    (console := Console(file=io.StringIO(), width=200)).print(dashboard(view._plan, view._timeline, None))
    return console.file.getvalue()


def test_the_board_leaves_with_its_engine_and_the_next_one_inherits_no_figure():
    ready = Status(State.READY, plan=plan("llama-3.2-1b", machine()))
    limit, ram = Finding("limit", "It is limited.", "", ""), Pool("System memory", 16 * GIB, GIB, 5 * GIB)
    with LiveView(ProgressLine(), serving=True) as view:
        view._console, view._wants_board = Console(file=io.StringIO()), True
        view.show(ready)
        view.show(Reading(1, time.monotonic(), Phase.IDLE, written_tokens=78, write_seconds=1, first_token_seconds=1))
        view.show(Sample(time.monotonic() - 1, Phase.IDLE, machine(), (), ram, 0.5))
        view.show(Findings(limit, limit))
        assert view._board and "Model 5.0 GiB" in board_text(view) and "77 tokens/s over" in board_text(view)
        view.show(replace(ready, state=State.PAUSED))
        view.show(Findings(limit, limit))
        assert view._board is None
        view.show(replace(ready, state=State.LOADING))
        view.show(ready)
        assert "Model 5.0 GiB" not in board_text(view) and "77 tokens/s over" not in board_text(view)
