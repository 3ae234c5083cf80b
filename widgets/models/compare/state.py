"""Keeps the stored comparisons as the window knows them, and runs the one that is under way."""

from dataclasses import replace

from PySide6.QtCore import QObject, Signal

from elbowroom.app.chat.store import ChatModel
from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.comparing.comparison import ComparisonRecord, ComparisonStore, Entrant, ModelComparison
from elbowroom.app.comparing.tally import Ballot, with_vote
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.widgets.common.worker import Worker


class CompareState(QObject):
    changed = Signal()
    failed = Signal(object)  # a Problem
    started_model = Signal()

    def __init__(self, client: Client, parent: QObject) -> None:
        super().__init__(parent)
        self.client, self._store = client, ComparisonStore(client.home)
        self.records: dict[str, ComparisonRecord] = {}  # by id, newest first
        self.unreadable: dict[str, Problem] = {}
        self.running: str | None = None
        self._unsaved: list[tuple[str, Ballot, str]] = []
        self._undeleted: list[str] = []  # A worker keeps only its newest request.
        self.list_worker = Worker(self, self._on_listed, self.failed.emit)
        self.run_worker = Worker(self, self._on_end, self._on_failure)
        self.vote_worker = Worker(self, on_failure=self.failed.emit)
        self.delete_worker = Worker(self, self.refresh, self.failed.emit)
        self.use_worker = Worker(self, self._start_model, self.failed.emit)
        self.run_worker.shared.connect(self._keep)

    def refresh(self) -> None:
        self.list_worker.run(lambda job: self._store.records())

    def run(self, comparison: ModelComparison) -> None:
        """Start a comparison, or carry on with it. One that was running stops, and can be resumed."""
        comparer, worker, name = self.client.comparer, self.run_worker, comparison.id
        worker.run(lambda job: comparer.run(comparison, job, lambda: worker.share(job, self._store.record(name))))
        self.running = name
        self._keep(self.records.get(name) or ComparisonRecord(comparison, [{}] * len(comparison.entrants), {}))

    def stop(self) -> None:
        self.run_worker.cancel()
        self.running = None
        self.changed.emit()

    def vote(self, name: str, ballot: Ballot, picked: str) -> None:
        self.records[name] = with_vote(self.records[name], ballot, picked)
        self._unsaved.append((name, ballot, picked))
        self.vote_worker.follow(self.save_votes)
        self.changed.emit()

    def save_votes(self, job: Job | None = None) -> None:
        while self._unsaved:
            name, ballot, picked = self._unsaved[0]
            self._store.save_vote(name, ballot.prompt, ballot.vote(picked))
            del self._unsaved[0]

    def delete(self, name: str) -> None:
        if name == self.running:
            self.stop()
        self.list_worker.cancel()
        self.records.pop(name, None)
        self.unreadable.pop(name, None)
        self.changed.emit()
        self._undeleted.append(name)
        self.delete_worker.follow(self._delete_waiting)

    def _delete_waiting(self, job: Job) -> None:
        while self._undeleted:
            self._store.delete(self._undeleted.pop(0), job)

    def use(self, entrant: Entrant) -> None:
        """Start a model as the user's own, with its profile if it has one."""
        wanted = ChatModel(entrant.label, str(entrant.path.resolve()) if entrant.path else "")
        self.use_worker.run(lambda job: self.client.chat.models(wanted).require().request)

    def _start_model(self, request: LoadRequest) -> None:
        self.client.supervisor.load(replace(request, origin=LoadOrigin.USER))
        self.started_model.emit()

    def _on_listed(self, listed: tuple[list[ComparisonRecord], dict[str, Problem]]) -> None:
        known, self.unreadable = self.records, listed[1]
        self.records = {each.comparison.id: self._with_own_votes(each) for each in listed[0]}
        if self.running:  # Its own reports are newer.
            self.records[self.running] = known[self.running]
        self.changed.emit()

    def _keep(self, record: ComparisonRecord) -> None:
        name, record = record.comparison.id, self._with_own_votes(record)
        self.records = (self.records if name in self.records else {name: record} | self.records) | {name: record}
        self.changed.emit()

    def _with_own_votes(self, record: ComparisonRecord) -> ComparisonRecord:
        """Keep the votes that were cast while the record was being read."""
        known = self.records.get(record.comparison.id)
        return replace(record, votes={**record.votes, **known.votes}) if known else record

    def _on_end(self, record: ComparisonRecord) -> None:
        self.running = None
        self.list_worker.cancel()  # It may have read the record before its end.
        self._keep(record)

    def _on_failure(self, problem: Problem) -> None:
        self.stop()
        self.failed.emit(problem)
