"""Says at once that the engine cannot use a GPU, with the button that mends it."""

from PySide6.QtWidgets import QWidget

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.listing import unusable_gpu
from elbowroom.widgets.common.controls import Banner, ProgressView, button
from elbowroom.widgets.common.layouts import column
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.setup.state import WizardState


class EngineOffer(QWidget):
    def __init__(self, state: WizardState) -> None:
        super().__init__()
        self._state, self._failure = state, ""
        self.install = button("Get the GPU engine", self._install, "primary")
        self.banner, progress = Banner(self.install), ProgressView()
        self.setLayout(column(self.banner, progress))
        self.worker = Worker(self, state.prepare_engine, self._on_failure, progress.set)
        state.machine_read.connect(self._show)
        self.hide()

    def _show(self) -> None:
        said = self._state.machine and unusable_gpu(self._state.machine, self._state.client.engines.current)
        self.banner.say(f"{said}{self._failure}" if said else "")
        self.install.setEnabled(not self.worker.busy)
        self.setVisible(bool(said))

    def _install(self) -> None:
        self._failure = ""
        self.worker.run(lambda job: self._state.client.engines.install_newest(job, for_gpu=True))
        self._show()

    def _on_failure(self, problem: Problem) -> None:
        self._failure = f"\n{problem}"
        self._show()
