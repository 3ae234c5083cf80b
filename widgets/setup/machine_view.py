"""Shows who holds the card's memory at a glance, and the whole computer in detail."""

from PySide6.QtWidgets import QWidget

from elbowroom.app.engine.build import Engine
from elbowroom.app.hardware import summary
from elbowroom.app.hardware.machine import Accelerator
from elbowroom.app.session.monitoring.breakdown import Breakdown, gpu_breakdown, ram_breakdown
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.engine_update import EngineUpdate
from elbowroom.widgets.common.layouts import boxed, column, refill, row
from elbowroom.widgets.common.share_bar import ShareBar
from elbowroom.widgets.common.text import Badge, Label, Line
from elbowroom.widgets.setup.state import WizardState


class MemoryCard(Card):
    def __init__(self) -> None:
        self.name, self.facts, self.headline = Line(role="heading"), Label(role="small"), Label(wrap=True)
        self.bar = ShareBar(14)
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


class MemoryStrip(QWidget):
    """Shows each card and who holds it. A computer without one shows its system memory."""

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state, self._row = state, row(spacing=24)
        self.bars: list[tuple[Line, ShareBar]] = []
        self.trouble = Banner()
        self.setLayout(column(self._row, self.trouble))
        state.machine_read.connect(self._show)

    def _show(self) -> None:
        machine = self._state.machine
        assert machine
        cards = [gpu for gpu in machine.gpus if not gpu.link]
        cards = [gpu for gpu in cards if not gpu.unified] or cards
        if len(self.bars) != max(len(cards), 1):
            self.bars = [(Line(role="strong"), ShareBar(10)) for _ in range(max(len(cards), 1))]
            refill(self._row, (boxed(column(title, bar, None, spacing=6)) for title, bar in self.bars))
        for (title, bar), gpu in zip(self.bars, cards, strict=False):
            is_unknown = summary.is_use_unknown(gpu)
            title.setText(f"{gpu.name}. {summary.gpu_headline(gpu)}" if is_unknown else gpu.name)
            bar.set(gpu_breakdown(gpu))
            bar.setHidden(is_unknown)
        # What kept a card from being found, such as a broken driver, must not wait behind a fold.
        engine = self._state.client.engines.current
        notes = (note for note in machine.notes if not (engine and note in engine.notes))
        self.trouble.say("" if cards else "\n".join(notes))
        if not cards:
            title, bar = self.bars[0]
            title.setText("System memory (no GPU found)")
            bar.set(ram_breakdown(machine.ram))
            bar.show()


class MachineDetails(QWidget):
    """Shows every device and the engine. `engine_status` is for a place that is always in sight."""

    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state = state
        self.cards: list[MemoryCard] = []
        self.accelerators: list[AcceleratorCard] = []
        self._cards = column(spacing=12)
        self.better_engine = EngineUpdate(state.client, state.prepare_engine, "Get the official build")
        self._no_gpu, self._notes, failure = Banner(), Banner(self.better_engine.button), Banner()
        self.engine_state, self._engine_name = Badge("Getting ready"), Line(role="muted")
        progress, self.engine_problem = ProgressView(), Banner(button("Try again", self._retry))
        self.engine_status = (failure, progress, self.engine_problem)
        heading = row(Label("Engine (llama.cpp)", "heading"), (self._engine_name, 1), self.engine_state)
        engine = Card(heading, self._notes, self.better_engine)
        self.setLayout(column(self._no_gpu, self._cards, engine, spacing=12))
        state.machine_read.connect(self._show_machine)
        state.machine_read.connect(failure.hide)
        state.machine_worker.failed.connect(failure.report)
        state.engine_worker.progressed.connect(progress.set)
        state.engine_worker.failed.connect(self.engine_problem.report)
        state.engine_worker.failed.connect(lambda: self.engine_state.set("Not ready", "bad"))
        state.engine_worker.finished.connect(self._show_engine)
        if not state.engine_worker.busy:  # it ended before this was built
            state.prepare_engine()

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
        if (len(self.cards), len(self.accelerators)) != (len(machine.gpus) + 1, len(machine.accelerators)):
            self.cards = [MemoryCard() for _ in range(len(machine.gpus) + 1)]
            self.accelerators = [AcceleratorCard() for _ in machine.accelerators]
            refill(self._cards, (*self.cards, *self.accelerators))
        for listed, device in zip(self.accelerators, machine.accelerators, strict=True):
            listed.set(device)
        for card, gpu in zip(self.cards, machine.gpus, strict=False):
            card.set(gpu.name, summary.gpu_facts(gpu), summary.gpu_headline(gpu), gpu_breakdown(gpu))
            card.bar.setHidden(summary.is_use_unknown(gpu))
        host = (machine.cpu.name, summary.cpu_facts(machine), summary.ram_headline(machine))
        self.cards[-1].set(*host, ram_breakdown(machine.ram))
        engine = self._state.client.engines.current
        self._no_gpu.say(summary.no_gpu(machine, engine is not None), "info")
        self.better_engine.button.setVisible(bool(engine and engine.speed_notes))
        self._notes.say("\n".join(machine.notes))
