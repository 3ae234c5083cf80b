"""Shows the Diagnose page, with a log on the left and what it shows on the right."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QApplication, QCheckBox, QFileDialog, QWidget

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.logs.diagnose import Diagnosis, diagnose
from elbowroom.app.diagnosis.logs.report import markdown_report
from elbowroom.app.diagnosis.logs.source import checked, read_log_file
from elbowroom.app.diagnosis.verdicts import log_verdict
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.plan import Plan
from elbowroom.widgets.common.controls import Banner, Card, ProgressView, button
from elbowroom.widgets.common.findings import FindingList
from elbowroom.widgets.common.folds import Fold
from elbowroom.widgets.common.layouts import column, page_column, row, scrolling
from elbowroom.widgets.common.text import Label, Line, explain
from elbowroom.widgets.common.verdict_card import VerdictCard
from elbowroom.widgets.common.worker import Worker
from elbowroom.widgets.diagnose.log_box import LogBox

_PAUSE_MS = 250  # The log is diagnosed after a pause in typing of this length.
_SLOW_LENGTH = 1 << 20  # For a log of fewer characters, a progress bar would only flash.
_PASTE_ALL = "Paste all of it: the cause is often far above the last error. It stays on this computer."
_PROGRAMS = (
    "llama.cpp, llama-cpp-python, Ollama, KoboldCpp, LM Studio, Hugging Face TGI and Inference Endpoints, vLLM, "
    "PyTorch, TensorRT or ONNX Runtime"
)


class DiagnosePage(QWidget):
    def __init__(self, client: Client, open_model: Callable[[str, None, str | None], None]) -> None:
        super().__init__()
        self._client, self._open_model = client, open_model
        self.diagnosis: Diagnosis | None = None
        self._pause = QTimer(self, interval=_PAUSE_MS, singleShot=True)
        self.box, self.here = LogBox(), QCheckBox("This log is from this computer")
        explain(self.here, "Adds what would be faster on this computer's GPU and memory.")
        self.clear = button("Clear", self._clear)
        self.copy = button("Copy report", self._copy_report)
        explain(self.copy, "As Markdown, with tokens, keys, home folders and prompts removed.")
        self.status, self.message, progress = Line(role="muted"), Banner(), ProgressView()
        self.findings = FindingList("Switch", self._switch)
        self.verdict = VerdictCard(client, self._switch, lambda: None)
        self._evidence = Fold("The evidence, and all that was found", column(self.findings), "diagnose.findings")
        self._welcome = Card(
            Label("Why did it fail, or why is it slow?", "heading"),
            Label(f"Paste the output of {_PROGRAMS}.", wrap=True),
            Label(_PASTE_ALL, "muted", wrap=True),
        )
        source = column((self.box, 1), self.here, row(button("Open a file…", self._browse), self.clear, None))
        results = column(self.message, progress, self._welcome, self.verdict, self._evidence, None, spacing=12)
        results.setContentsMargins(0, 0, 4, 0)  # clear of the scroll bar
        self._results = scrolling(results)
        heading = row(Label("Diagnose", "title"), (self.status, 1), self.copy, spacing=16)
        self.setLayout(page_column(heading, (row((source, 2), (self._results, 3), spacing=16), 1)))
        self.box.edited.connect(self._on_edit)
        self.here.toggled.connect(self._on_edit)
        self._pause.timeout.connect(self._diagnose)
        self._reader = Worker(self, self.box.set_log, self.message.report)
        self._worker = Worker(self, self._show, self._on_problem, progress.set)
        self._show(None)

    def open_file(self, path: Path) -> None:
        self._reader.run(lambda job: read_log_file(path))

    def showEvent(self, event: QShowEvent) -> None:
        self.box.setFocus()

    def _switch(self, plan: Plan) -> None:
        """Open the quant whose speed and size were promised."""
        self._open_model(plan.model.reference, None, Entry("", plan).quant)

    def _browse(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Choose a log")[0]:
            self.open_file(Path(path))

    def _clear(self) -> None:
        self._reader.cancel()
        self.box.set_log("")
        self.box.setFocus()

    def _on_edit(self) -> None:
        self._worker.cancel()
        self.copy.setEnabled(False)  # Copying waits until the report is of this text.
        self._pause.start()

    def _diagnose(self) -> None:
        if (text := self.box.log) and not text.isspace():
            self._worker.run(partial(self._work, text, self.here.isChecked()))
        else:
            self._show(None)

    def _work(self, text: str, here: bool, job: Job) -> Diagnosis:
        if len(text) > _SLOW_LENGTH:
            job.report("Reading the log")
        return diagnose(checked(text, "The log"), self._client.planner.machine() if here else None, job)

    def _show(self, diagnosis: Diagnosis | None) -> None:
        self.diagnosis = diagnosis
        self.message.say("")
        self._welcome.setVisible(diagnosis is None)
        findings = diagnosis.findings if diagnosis else ()
        self.findings.set(findings)
        self.verdict.set(log_verdict(diagnosis) if diagnosis else None)
        self._evidence.setVisible(bool(findings))
        for position, finding in enumerate(findings):
            self.findings.cards[finding.id].fold.toggle.setChecked(position == 0)
        self._results.verticalScrollBar().setValue(0)
        self.copy.setEnabled(diagnosis is not None)
        self.clear.setEnabled(bool(self.box.log))
        program = f"A log from {diagnosis.program}." if diagnosis and diagnosis.program else ""
        self.status.setText(
            f"{program} All of it was read, and its end is shown.".strip() if diagnosis and self.box.is_cut else program
        )

    def _on_problem(self, problem: Problem) -> None:
        self._show(None)
        self.message.report(problem)

    def _copy_report(self) -> None:
        if self.diagnosis:
            QApplication.clipboard().setText(markdown_report(self.diagnosis))
            self.status.setText("Copied, without tokens, keys, home folders or prompts.")
