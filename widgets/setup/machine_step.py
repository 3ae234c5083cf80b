"""Step 1 shows the computer, and who holds its memory."""

from elbowroom.app.engine.build import Engine
from elbowroom.app.hardware import summary
from elbowroom.app.hardware.machine import Accelerator
from elbowroom.app.planning.wording.feel import machine_outlook
from elbowroom.app.session.monitoring.breakdown import Breakdown, gpu_breakdown, ram_breakdown
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.layouts import column, refill, row
from elbowroom.widgets.common.share_bar import ShareBar
from elbowroom.widgets.common.text import Badge, Label, Line
from elbowroom.widgets.setup.state import WizardState
from elbowroom.widgets.setup.step import Step


class MemoryCard(Card):
    def __init__(self, bar_height: int) -> None:
        self.name, self.facts, self.headline = Line(role="heading"), Label(role="small"), Label(role="lead", wrap=True)
        self.bar = ShareBar(bar_height)
        super().__init__(row((self.name, 1), self.facts), self.headline, self.bar)

    def set(self, name: str, facts: str, headline: str, breakdown: Breakdown) -> None:
        self.name.setText(name)
        self.facts.setText(facts)
        self.headline.setText(headline)
        self.bar.set(breakdown)


class AcceleratorCard(Card):
    """Shows a device that no plan uses. It gets no bar, so that it does not look like memory for a model."""

    def __init__(self) -> None:
        self.name, self.facts, self.note = Line(role="heading"), Label(role="small"), Label(role="muted", wrap=True)
        super().__init__(row((self.name, 1), self.facts), self.note)

    def set(self, device: Accelerator) -> None:
        self.name.setText(device.name)
        self.facts.setText(summary.accelerator_facts(device))
        self.note.setText(device.note)


class MachineStep(Step):
    name = "Machine"

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state = state
        self.cards: list[MemoryCard] = []
        self.accelerators: list[AcceleratorCard] = []
        self._cards, self._reading = column(spacing=12), Label("Reading your hardware…", "muted")
        self.outlook = Label(role="verdict", wrap=True)
        self.better_engine = EngineUpdate(state.client, state.prepare_engine, "Get the official build")
        self._no_gpu, self._notes, failure = Banner(), Banner(self.better_engine.button), Banner()
        self.engine_state, self._engine_name = Badge("Getting ready"), Line(role="muted")
        self._progress, self.engine_problem = ProgressView(), Banner(button("Try again", self._retry))
        heading = row(Label("Engine (llama.cpp)", "heading"), (self._engine_name, 1), self.engine_state)
        engine = Card(heading, self._progress, self.engine_problem, self._notes, self.better_engine)
        subtitle = "A model runs fastest in the graphics card's memory, which it has to share with your desktop."
        self.arrange("Your machine", subtitle, failure, self.outlook, self._reading, self._no_gpu, self._cards, engine)
        state.machine_read.connect(self._show_machine)
        state.machine_read.connect(failure.hide)
        state.machine_worker.failed.connect(failure.report)
        state.engine_worker.progressed.connect(self._progress.set)
        state.engine_worker.failed.connect(self.engine_problem.report)
        state.engine_worker.failed.connect(lambda: self.engine_state.set("Not ready", "bad"))
        state.engine_worker.finished.connect(self._show_engine)
        if not state.engine_worker.busy:  # it ended before this step was built
            state.prepare_engine()

    def can_advance(self) -> bool:
        return self._state.machine is not None

    def _retry(self) -> None:
        self.engine_problem.hide()
        self.engine_state.set("Getting ready", "neutral")
        self._state.prepare_engine()

    def _show_engine(self, engine: Engine) -> None:
        self.engine_problem.hide()
        self.engine_state.set("Ready", "good")
        self._engine_name.setText(engine.origin)

    def _show_machine(self) -> None:
        machine = self._state.machine
        assert machine
        self._reading.hide()
        if (len(self.cards), len(self.accelerators)) != (len(machine.gpus) + 1, len(machine.accelerators)):
            self.cards = [*(MemoryCard(26) for _ in machine.gpus), MemoryCard(14)]
            self.accelerators = [AcceleratorCard() for _ in machine.accelerators]
            refill(self._cards, (*self.cards, *self.accelerators))
        for listed, device in zip(self.accelerators, machine.accelerators, strict=True):
            listed.set(device)
        for card, gpu in zip(self.cards, machine.gpus, strict=False):
            card.set(gpu.name, summary.gpu_facts(gpu), summary.gpu_headline(gpu), gpu_breakdown(gpu))
            card.bar.setHidden(summary.is_use_unknown(gpu))
        host = (machine.cpu.name, summary.cpu_facts(machine), summary.ram_headline(machine))
        self.cards[-1].set(*host, ram_breakdown(machine.ram))
        self._no_gpu.say(summary.no_gpu(machine, self._state.client.engines.current is not None), "info")
        self.outlook.setText(machine_outlook(machine))
        engine = self._state.client.engines.current
        self.better_engine.button.setVisible(bool(engine and engine.speed_notes))
        self._notes.say("\n".join(machine.notes))
        self.changed.emit()
