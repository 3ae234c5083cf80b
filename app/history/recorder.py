"""Records each engine's requests, and notices when they slow down.

A thread of its own does the writing, since the engine's thread must never wait for a disk or for another instance's
lock.
"""

import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from elbowroom.app.common.errors import Problem, log_unexpected
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.history.record import EngineSetup, RequestRecord
from elbowroom.app.history.slowdown import slower_than_before
from elbowroom.app.store.home import Home

_MOST_WAITING = 5000  # At most this many records wait while the history cannot be written.
_NUMBERS_KEPT = 256
_MODELS_KEPT = 4
# Embeddings can come by the hundred a second, so they are summed up for this long and then written as one record.
_SUMMING_SECONDS = 5.0


class HistoryRecorder:
    """Writes records in the background. It has a thread only while there is something to write, and no call raises."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._waiting: deque[RequestRecord] = deque(maxlen=_MOST_WAITING)
        self._numbers: deque[int] = deque(maxlen=_NUMBERS_KEPT)
        self._recent: dict[str, tuple[RequestRecord, ...]] = {}  # The keys are the models that were followed last.
        self._unread: set[str] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._has_news = False
        self._sums: dict[tuple[EngineSetup, str, str], RequestRecord] = {}  # by setup, client and outcome
        self._summing: threading.Timer | None = None

    def follow(self, setup: EngineSetup) -> None:
        """Begin to read what `recent` will return for this model."""
        with self._lock:
            self._unread.add(setup.model_key)
        self._start()

    def recent(self, setup: EngineSetup) -> tuple[RequestRecord, ...]:
        """Return this model's latest stored requests, as far as they have been read."""
        return self._recent.get(setup.model_key, ())

    def add(self, records: Mapping[int, RequestRecord]) -> None:
        """Queue records by their request's number, and skip repeats.

        A request that was recorded when its engine stopped may still be reported as ended.
        """
        with self._lock:
            new = [record for number, record in records.items() if number not in self._numbers]
            self._numbers.extend(records)
            for record in new:
                self._waiting.append(record) if record.setup.role.writes else self._add_to_sum(record)
        if any(record.setup.role.writes for record in new):
            self._start()

    def wait(self, seconds: float) -> None:
        """Write all that is held, and wait for that at most this long."""
        self._end_sums()
        if thread := self._thread:
            thread.join(seconds)

    def _add_to_sum(self, record: RequestRecord) -> None:
        earlier = self._sums.get(key := (record.setup, record.client, record.outcome))
        self._sums[key] = earlier.with_next(record) if earlier else record
        if not self._summing:
            with suppress(RuntimeError):  # no thread can be started
                timer = threading.Timer(_SUMMING_SECONDS, self._end_sums)
                timer.daemon = True
                timer.start()
                self._summing = timer

    def _end_sums(self) -> None:
        with self._lock:
            if self._summing:
                self._summing.cancel()
            self._waiting.extend(self._sums.values())
            self._sums, self._summing = {}, None
        if self._waiting:
            self._start()

    def _start(self) -> None:
        with self._lock, suppress(RuntimeError):  # no thread can be started
            self._has_news = True
            if not self._thread:
                # The thread is no daemon, so that the app does not end before its last request is written.
                thread = threading.Thread(target=self._work, name="history", daemon=False)
                thread.start()
                self._thread = thread

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._has_news:
                    self._thread = None
                    return
                batch, self._has_news = list(self._waiting), False
                unread, self._unread = self._unread, set()
                self._waiting.clear()
            try:
                self._write(batch, unread)
            except Problem:
                pass  # whoever reads the history is told what is wrong with it
            except Exception as error:
                log_unexpected(error)

    def _write(self, batch: list[RequestRecord], unread: set[str]) -> None:
        from elbowroom.app.history.store import HistoryStore

        store = HistoryStore(self._home)
        try:
            if batch:
                store.add(batch)
        except Problem:
            with self._lock:  # they are tried again with the next request
                self._waiting = deque([*batch, *self._waiting], _MOST_WAITING)
            raise
        for key in unread | {each.setup.model_key for each in batch if each.writing or each.reading}:
            others = [pair for pair in self._recent.items() if pair[0] != key]
            self._recent = dict([*others[1 - _MODELS_KEPT :], (key, tuple(store.recent(key)))])


class EngineHistory:
    def __init__(self, recorder: HistoryRecorder, setup: EngineSetup) -> None:
        self.setup, self._recorder = setup, recorder
        self._judged: tuple[Sequence[RequestRecord], float, Finding | None] = ((), 0.0, None)
        recorder.follow(setup)

    def slowdown(self, latest: float, newest: Iterable[RequestRecord]) -> Finding | None:
        """Return a finding if the model has become slower. The last of the `newest` requests ended at `latest`.

        This is asked twice a second, so it is worked out again only after a request.
        """
        stored, (judged, until, finding) = self._recorder.recent(self.setup), self._judged
        if stored is not judged or latest != until:
            unwritten = [each for each in newest if not stored or each.time > stored[-1].time]
            finding = slower_than_before([*stored, *unwritten])
            self._judged = (stored, latest, finding)
        return finding
