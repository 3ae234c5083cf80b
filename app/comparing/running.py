"""Runs a comparison: it fetches every file, and then gives each model the card and the same prompts in turn."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import asdict, dataclass, replace

from elbowroom.app.batch.answers import Answers
from elbowroom.app.batch.maker import Maker, OtherJob
from elbowroom.app.batch.prompts import Prompt, Record
from elbowroom.app.batch.running import PromptRequest, SameJob
from elbowroom.app.chat.asking import BUDGET_FIELDS
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job, Progress
from elbowroom.app.comparing.comparison import ComparisonRecord, ComparisonStore, Entrant, ModelComparison
from elbowroom.app.comparing.prompts import typed_prompt
from elbowroom.app.comparing.proposal import limit_of
from elbowroom.app.comparing.tally import Measurement
from elbowroom.app.diagnosis.compiling import kernels_of, slow_kernels
from elbowroom.app.models.model import Model
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.calibration import Work
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.serving.own_request import ModelStopped
from elbowroom.app.session import commands
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.retrying import Break
from elbowroom.app.session.scheduler import ForRunner
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import ServedModel, Ticket

# A model's file may bring sampling settings of its own, so each is stated. At temperature 0 luck decides nothing, and
# the others matter only for a prompt that sets its own temperature.
_SAMPLING = {
    "temperature": 0,
    "seed": 1,
    "top_k": 40,
    "top_p": 0.95,
    "min_p": 0.05,
    "repeat_penalty": 1,
    "xtc_probability": 0,
    "mirostat": 0,
}
_WARM_UP, _WARM_UP_TOKENS = typed_prompt("Describe a quiet harbour at dawn, in three sentences."), 8
_LONGEST_COMPILING = 30.0  # seconds. A prompt that took longer is not read again to rule compiling out.
_LONGEST_EXIT = 10.0  # seconds
_RIVALS = ("cpu_taken", "gpu_taken")
_OFF_THE_CARD = (State.STOPPED, State.FAILED, State.ASLEEP, State.PAUSED)


class Interrupted(Problem):
    """The user has taken the card for something else, which is no model's failure."""

    def __init__(self) -> None:
        super().__init__("The comparison stopped, because a model was started or stopped.", "Resume it when you like.")


@dataclass(frozen=True)
class _Ready:
    """Holds an entrant whose file is on disk, with the answers that this very file has given."""

    model: Model
    answers: Answers
    maker: Maker


class Comparer:
    def __init__(
        self, supervisor: Supervisor, planner: Planner, served: Callable[[Status], ServedModel | None]
    ) -> None:
        self.store = ComparisonStore(planner.home)
        self._supervisor, self._planner, self._served = supervisor, planner, served
        self._running = threading.Lock()  # One that was stopped gives the card back before the next borrows it.

    def run(
        self, comparison: ModelComparison, job: Job, on_change: Callable[[], object] = lambda: None
    ) -> ComparisonRecord:
        """Ask for every answer that is missing. A model's failure is kept with its entrant, and the others go on.

        `on_change` is called whenever more has been stored.
        """
        entrants = [replace(each, problem="") for each in comparison.entrants]

        def save() -> None:
            self.store.save(replace(comparison, entrants=tuple(entrants)))
            on_change()

        @contextmanager
        def failing_alone(number: int) -> Iterator[None]:
            try:
                yield
            except Interrupted:
                raise
            except Problem as problem:
                entrants[number] = replace(entrants[number], problem=str(problem))
                save()

        with self._running, self.store.held(comparison.id, job):
            save()
            due: dict[int, _Ready] = {}
            for number, entrant in enumerate(comparison.entrants):
                with failing_alone(number):
                    if ready := self._fetch(comparison, number, job):
                        entrants[number] = replace(entrant, path=ready.model.variants[0].path, problem="")
                        save()
                        due |= {number: ready} if _unanswered(comparison, ready.answers) else {}
            if due:
                with self._card_borrowed(job):
                    for number, ready in due.items():
                        with failing_alone(number):
                            self._answer(comparison, entrants[number], ready, job, on_change)
            return self.store.record(comparison.id)

    def _fetch(self, comparison: ModelComparison, number: int, job: Job) -> _Ready | None:
        """Get an entrant's file, and drop the answers to other prompts or from another file.

        Return None for a model that has finished and has been deleted since.
        """
        entrant, answers = comparison.entrants[number], Answers(self.store.answers_path(comparison.id, number))
        request, keys = entrant.request, {each.key for each in comparison.prompts}
        _keep_only(answers, keys, comparison)
        if entrant.path and not entrant.path.exists() and not _unanswered(comparison, answers):
            return None
        named = copy(job)  # It is cancelled together with the original.
        named.on_progress = lambda each: job.on_progress(replace(each, stage=f"{entrant.label}: {each.stage}"))
        model = open_model(request.model, self._planner.home, named, waits=True, needed_quant=request.quant)
        variant = request.variant_in(model) or model.variants[0]
        if not SameJob.of(answers, request.goal, comparison.limit, None).earlier.may_be_from(variant.size):
            _keep_only(answers, set(), comparison)
        model, variant = self._planner.obtain(model, variant, request.goal.vision, named)
        try:
            maker = SameJob.of(answers, request.goal, comparison.limit, None).maker(variant, named)
        except OtherJob:
            _keep_only(answers, set(), comparison)
            maker = SameJob.of(answers, request.goal, comparison.limit, None).maker(variant, named)
        model = replace(model, name=request.name or model.name, reference=str(variant.path), variants=(variant,))
        return _Ready(model, answers, maker)

    @contextmanager
    def _card_borrowed(self, job: Job) -> Iterator[None]:
        """Give the card back to the model that had it, unless the user has chosen another meanwhile."""
        supervisor = self._supervisor
        if supervisor.catch_up().is_tuning:
            job.report("Waiting for the tuning to end")
        before, restores = supervisor.wait_until(lambda now: not now.is_tuning, job), True
        try:
            yield
        except Interrupted:
            restores = False
            raise
        finally:
            for each in (each for each in supervisor.catch_up().runners if each.is_trial):
                supervisor.displace(each.runner, stays=False)
            if restores and before.request and not before.is_trial:
                self._bring_back(before, before.request)

    def _bring_back(self, before: Status, request: LoadRequest) -> None:
        """Load a model as a wake does, which keeps its context and leaves its profile alone."""
        supervisor, plan = self._supervisor, before.plan
        supervisor.wait_until(
            lambda now: all(each.state in _OFF_THE_CARD for each in now.runners if each.is_trial),
            seconds=_LONGEST_EXIT,
        )
        promised = plan.settings.context if plan and plan.situation.goal == request.goal else None
        supervisor.send(commands.Load(request, before.opened, is_return=plan is not None, promised=promised))
        if not before.wants_card and not before.holds:
            rest = commands.Sleep() if before.active or before.slept else commands.Unload()
            supervisor.send(ForRunner(supervisor.catch_up().runner, rest))

    def _answer(
        self, comparison: ModelComparison, entrant: Entrant, ready: _Ready, job: Job, on_change: Callable[[], object]
    ) -> None:
        job.report(f"{entrant.label}: Loading the model")
        trial = _Trial(self._supervisor, self._planner, self._load(entrant, ready.model, job), job)
        trial.ask(_WARM_UP, _WARM_UP_TOKENS)
        left, total, began = _unanswered(comparison, ready.answers), len(comparison.asked), time.monotonic()
        for count, prompt in enumerate(left):
            seconds = (time.monotonic() - began) / count * (len(left) - count) if count else None
            job.on_progress(
                Progress(f"{entrant.label}: Answering", total - len(left) + count, total, "prompts", seconds)
            )
            try:
                record = trial.measured_answer(prompt, comparison.limit)
            except Interrupted:
                raise
            except Problem:
                ready.answers.add(prompt.record(error="ended the engine"))
                raise
            ready.answers.add(ready.maker.stamp(record, False) if "text" in record else record)
            on_change()

    def _load(self, entrant: Entrant, model: Model, job: Job) -> ServedModel:
        """Load a model once every other has finished its open answers and left."""
        supervisor = self._supervisor
        leaving = {(each.runner, each.engines) for each in supervisor.catch_up().loaded}
        for runner, _ in leaving:
            supervisor.displace(runner, stays=False)
        supervisor.wait_until(lambda now: leaving.isdisjoint((each.runner, each.engines) for each in now.loaded), job)
        request = replace(entrant.request, model=model.reference, quant=None, origin=LoadOrigin.COMMAND, is_trial=True)
        supervisor.load(request, model)
        files = frozenset({model.reference, os.path.realpath(model.reference)})

        def has_settled(now: Status) -> bool:
            own = _status_of(files, now)
            return not own or own.state in (State.READY, State.FAILED, State.STOPPED)

        own = _status_of(files, supervisor.wait_until(has_settled, job))
        if not own or own.state is not State.READY or not (served := self._served(own)):
            raise (own and own.problem) or Interrupted
        return served


class _Trial:
    """Asks one loaded model, and measures it."""

    def __init__(self, supervisor: Supervisor, planner: Planner, model: ServedModel, job: Job) -> None:
        self._supervisor, self._planner, self._model, self._job = supervisor, planner, model, job
        self._kernels: set[str] = set()  # These have run, and so have been compiled.

    def ask(self, prompt: Prompt, limit: int | None) -> PromptRequest:
        if _is_taken_over(self._model, self._supervisor.catch_up()):
            raise Interrupted
        request = _FairRequest(self._supervisor, prompt, limit)
        try:
            self._job.run(request.send(Ticket(own=True, patient=True, model=self._model, named=True)))
        except Problem as error:
            if isinstance(error, ModelStopped) or _is_taken_over(self._model, self._supervisor.catch_up()):
                raise Interrupted from None
            raise
        return request

    def measured_answer(self, prompt: Prompt, limit: int | None) -> Record:
        was_alone = self._is_alone()
        request = self.ask(prompt, limit)
        record, reading, own = request.record(), request.reading, _status_of(self._model.files, self._supervisor.status)
        if "text" not in record or not own or not (plan := own.plan):
            return record
        read, slow = reading, slow_kernels(plan, reading).get(Work.PREFILL)
        if slow and slow not in self._kernels and reading.read_seconds < _LONGEST_COMPILING:
            # The driver may have compiled kernels for a prompt of this length, so its reading is timed again.
            read = self.ask(replace(prompt, request={**(prompt.request or {}), "n_predict": 1}), 1).reading
        self._kernels.update(kernels_of(plan, reading).values())
        measured = Measurement(
            read.read_tokens,
            read.read_seconds,
            max(reading.written_tokens - 1, 0),  # The first token comes with the prompt.
            reading.write_seconds,
            plan.memory.vram,
            plan.memory.host.taken,
            alone=was_alone and self._is_alone() and not self._was_held_up(own),
        )
        return record | {"measured": asdict(self._with_memory(measured, own))}

    def _with_memory(self, planned: Measurement, own: Status) -> Measurement:
        """Put what the engine really holds in the place of the plan's figures, where the system tells."""
        if not (monitor := self._supervisor.engines.monitors.get(own.runner)):
            return planned
        sample = monitor.sample(self._planner.machine())
        if all(each.pool.measured for each in sample.cards):
            planned = replace(planned, vram=sum(each.pool.engine for each in sample.cards), vram_is_measured=True)
        return replace(planned, ram=sample.ram.engine, ram_is_measured=True) if sample.ram.engine else planned

    def _was_held_up(self, own: Status) -> bool:
        """Tell whether a program that is no game, such as a backup, has slowed the model down."""
        monitor = self._supervisor.engines.monitors.get(own.runner)
        return monitor is not None and any(each.id in _RIVALS for each in monitor.findings_now().others)

    def _is_alone(self) -> bool:
        status = self._supervisor.status
        return not status.made_room and len(status.loaded) <= 1


class _FairRequest(PromptRequest):
    """Asks as every other model is asked. The cache is off, so that each prompt is read whole and by itself."""

    def __init__(self, supervisor: Supervisor, prompt: Prompt, limit: int | None) -> None:
        super().__init__(supervisor, prompt, limit, "Comparison")
        longest, own = limit_of(prompt, limit), prompt.request or {}
        # Half of the limit is kept for the answer.
        self._thinking = dict.fromkeys(BUDGET_FIELDS, own.get(BUDGET_FIELDS[0], longest // 2)) if longest else {}

    def content(self) -> Mapping[str, object]:
        return {**_SAMPLING, **self._thinking, **super().content(), "cache_prompt": False}

    def after(self, broken: Break, ticket: Ticket) -> Ticket | None:
        """Do not ask again if that would take the card back from a model that the user has just started."""
        assert ticket.model
        return None if _is_taken_over(ticket.model, self.supervisor.catch_up()) else super().after(broken, ticket)


def _status_of(files: frozenset[str], status: Status) -> Status | None:
    own = status.of(files)
    return own if own.is_trial and not own.files.isdisjoint(files) else None


def _is_taken_over(model: ServedModel, status: Status) -> bool:
    """Tell whether the user has stopped or tuned our model, or started another. A client's model only takes turns."""
    if own := _status_of(model.files, status):
        is_stopped = own.state in (State.STOPPING, State.STOPPED) and not own.slept and not status.room_line
        return is_stopped or own.is_tuning
    others = [each.request for each in status.runners if each.active or each.slept]
    return not others or any(each and each.origin is not LoadOrigin.CLIENT and each.role.writes for each in others)


def _unanswered(comparison: ModelComparison, answers: Answers) -> Sequence[Prompt]:
    """Those that failed before come last, so that a prompt which ends the engine cannot hold up the rest for ever."""
    left = (each for each in comparison.asked if not answers.is_answered(each))
    return sorted(left, key=lambda each: each.key in answers.records)


def _keep_only(answers: Answers, keys: set[str], comparison: ModelComparison) -> None:
    answers.records = {key: each for key, each in answers.records.items() if key in keys}
    answers.tidy(comparison.prompts)
