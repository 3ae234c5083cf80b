"""Runs the one owner of the GPU: a loop that takes messages from a queue, and carries out their effects."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Protocol
from weakref import WeakKeyDictionary

from elbowroom.app.common.errors import Problem, as_problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.mailbox import Mailbox
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.model import Model
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session import commands, effects, facts
from elbowroom.app.session.address import Serving
from elbowroom.app.session.effects import Effect, Timer
from elbowroom.app.session.facts import Fact
from elbowroom.app.session.loading.neighbours import Neighbours
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.measuring import MEASURER
from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor
from elbowroom.app.session.pauses import Pauses
from elbowroom.app.session.room.policy import RoomRules
from elbowroom.app.session.room_thread import RoomThread
from elbowroom.app.session.scheduler import ForRunner, Message, SchedulerState, after_fault, schedule
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tasks import News, Tasks, Tuner
from elbowroom.app.session.tickets import Ending, Ticket, Unavailable

Event = Status | Reading | Sample | Findings
_LONGEST_CLOSE = 10.0  # seconds. A stalled download may outlast it, but no engine can
_CANCEL_IS_FELT = 0.1
# Python handles Ctrl-C only once the main thread wakes, and one that comes just before a wait does not end it.
_SIGNAL_IS_FELT = 0.5
_PAUSE_IS_FELT = 0.5  # seconds between looks at the pauses, where no message comes sooner
_MODEL_IS_FELT = 0.1  # the same while measuring, for which another Elbowroom's model may be waiting


class OpenAddress(Protocol):
    endpoint: Endpoint
    caveat: str  # what the user should know about it

    def close(self) -> None: ...


class Supervisor:
    """Owns the GPU, and is the gateway's Dispatcher.

    It is safe to call from any thread, and only `confirm`, `close` and the waits block.
    """

    def __init__(
        self, planner: Planner, pauses: Pauses, tuner: Tuner, open_gateway: Callable[[Serving], OpenAddress]
    ) -> None:
        self._pauses, self._open_gateway, self._state = pauses, open_gateway, SchedulerState()
        self._insists_on_port = False
        self._inbox: SimpleQueue[Message | Callable[[], None] | None] = SimpleQueue()
        self._changed = threading.Condition()
        self._subscribers: tuple[Mailbox[Event], ...] = ()
        self._replies: dict[Ticket | commands.DryRun, Future[Any]] = {}
        self._timers: dict[tuple[int, Timer], float] = {}  # when each runner's timers expire
        # This has the runner that admitted each request, and whether that was the current one.
        self._admitted = WeakKeyDictionary[Ticket, tuple[int, bool]]()
        self._gateway: OpenAddress | None = None
        self._tasks = Tasks(planner, tuner, lambda: self._state, self._hear)
        self._room = RoomThread(planner, self._tasks, lambda: self.status, self._send_and_wait)
        self._loop = threading.Thread(target=self._work, name="supervisor", daemon=True)
        self._loop.start()

    @property
    def status(self) -> Status:
        return self._state.status

    @property
    def monitor(self) -> EngineMonitor | None:
        """Return the monitor of the current model's engine."""
        return run.monitor if (run := self._tasks.run_of(self._state.current)) else None

    @property
    def engines(self) -> Neighbours:
        return self._tasks.neighbours()

    @property
    def before_measuring(self) -> Machine | None:
        """Return the machine as it was without the measuring's memory, while that runs."""
        return self._tasks.before_measuring

    def seconds_left(self, runner: int) -> float | None:
        """Return how much longer a model stays without a request, or None if there is no end to that."""
        return None if (end := self._timers.get((runner, Timer.IDLE))) is None else max(end - time.monotonic(), 0)

    @property
    def room_rules(self) -> RoomRules:
        return self._room.rules

    def findings(self) -> Findings | None:
        """Return the findings that hold at this instant, if an engine runs."""
        return monitor.findings_now() if (monitor := self.monitor) else None

    def dismiss(self, finding_id: str) -> None:
        self._tasks.dismissed.add(finding_id)

    # Commands

    def load(self, request: LoadRequest, opened: Model | None = None) -> None:
        """Load a model, which becomes the current one. `opened` is that model, where its headers have been read."""
        request = replace(request, role=opened.variants[0].shape.role) if opened else request
        self._begin(commands.Load(request, opened))

    def load_again(self) -> None:
        status = self.status
        if status.request:
            self.load(replace(status.request, origin=LoadOrigin.USER, is_trial=False), status.opened)

    def apply(self, remedy: Plan) -> None:
        """Restart with a fix, behind the same address."""
        before = monitor.as_before() if (monitor := self.monitor) else None
        self._begin(commands.Load(LoadRequest.of(remedy), remedy.model, before))

    def _begin(self, task: commands.Load | commands.Tune) -> None:
        """Send a task. A user who starts a model in the window ends their own pause, and any other task waits for the
        pause to end.
        """
        self.send(task)
        if task.request.origin is LoadOrigin.USER:
            self._inbox.put(partial(self._pauses.resume, only_the_users=True))

    def unload(self) -> None:
        self.send(commands.Unload())

    def choose(self, runner: int) -> None:
        """Make a loaded model the current one."""
        self.send(ForRunner(runner, commands.Choose()))

    def displace(self, runner: int, stays: bool) -> None:
        """Take one model off the card, once its open answers have ended."""
        self.send(ForRunner(runner, commands.Displace(stays)))

    def sleep(self) -> None:
        self.send(commands.Sleep())

    def pause(self) -> None:
        """Pause every Elbowroom of this home."""
        self._inbox.put(self._pauses.pause)

    def resume(self) -> None:
        self._inbox.put(self._pauses.resume)

    def open(self, binds: bool = True) -> None:
        """From now on, load the model that a request names. Without `binds`, the address waits for the first load."""
        self.send(commands.Open(binds))

    def share_by(self, rules: RoomRules) -> None:
        self._tasks.makes_room = rules.automatic
        self._room.follow(rules)

    def forget_conversations(self) -> None:
        """Delete the saved slots. What the engine has read so far is not saved later either."""
        self._tasks.slots.clear()
        self._tasks.wake()

    def tune(
        self, request: LoadRequest, opened: Model | None, seconds: float, draft: str | None = None, resume: bool = False
    ) -> None:
        """Start a tuning, whose result comes as the status's `tuning`.

        With `resume`, the model is loaded afterwards.
        """
        self._begin(commands.Tune(request, opened, seconds, draft, resume))

    def cancel_tuning(self) -> None:
        self.send(commands.CancelTuning())

    def measure(self, work: Callable[[Job], object], is_spoiled: Callable[[object], bool] | None = None) -> None:
        """Run `work` once nothing else wants the card. The status's `measuring` follows it, and gets its outcome."""
        self._inbox.put(self._follow_others)
        self.send(commands.Measure(work, is_spoiled))

    def cancel_measuring(self) -> None:
        self.send(commands.CancelMeasuring())

    def rebind(self, serving: Serving, insists_on_port: bool = False) -> None:
        """Serve with other settings. A port that is taken stops the model only with `insists_on_port`."""
        self._insists_on_port = insists_on_port
        self.send(commands.Rebind(serving))

    def send(self, message: Message) -> None:
        self._inbox.put(message)

    # Events

    def subscribe(self, listener: Callable[[Event], object]) -> Mailbox[Event]:
        """Call `listener` with each event, on a thread of its own.

        One that lags loses events, but not the newest Status.
        """
        self._subscribers += (mailbox := Mailbox(listener, lambda event: isinstance(event, Status)),)
        return mailbox

    def unsubscribe(self, mailbox: Mailbox[Event]) -> None:
        self._subscribers = tuple(each for each in self._subscribers if each is not mailbox)
        mailbox.close(seconds=0)

    def watch(self, watched: bool) -> None:
        """Say whether anybody is looking. While nobody is, an idle engine is not sampled."""
        self._tasks.watched = watched
        self._tasks.wake()

    def catch_up(self) -> Status:
        """Return the status once every earlier command has been taken."""
        self._inbox.put((taken := threading.Event()).set)
        while not taken.wait(0.1) and self._loop.is_alive():
            pass
        return self.status

    def wait_until(
        self, wanted: Callable[[Status], object], job: Job | None = None, seconds: float = math.inf
    ) -> Status:
        """Return the status once it is as wanted, or when the time is up. Earlier commands have been taken by then."""
        self.catch_up()
        deadline = time.monotonic() + seconds
        with self._changed:
            while not wanted(self.status) and time.monotonic() < deadline:
                self._changed.wait(min(deadline - time.monotonic(), _CANCEL_IS_FELT if job else _SIGNAL_IS_FELT))
                if job:
                    job.check()
            return self.status

    def wait(self, *states: State, seconds: float = math.inf) -> Status:
        """Wait for one of `states`, or until the model has stopped or failed."""
        return self.wait_until(lambda status: status.state in (*states, State.STOPPED, State.FAILED), seconds=seconds)

    def confirm(self, plan: Plan, rivals: Sequence[Plan], job: Job) -> Plan | None:
        """Check a plan with a dry run. Return None if a model needs the card."""
        if plan.situation.traits.dry_run:
            job.report("Checking the plan with llama.cpp")
        reply: Future[Plan | None] = self._ask(dry_run := commands.DryRun(plan, rivals), dry_run)
        try:
            while not wait([reply], 0.05).done and self._loop.is_alive():
                job.check()
        finally:
            self.send(commands.Withdraw(dry_run))
        return reply.result() if reply.done() else None

    def close(self) -> None:
        self.send(commands.Unload(closing=True))
        self.wait_until(
            lambda status: not status.measuring.task and not any(each.task for each in self._state.runners.values()),
            seconds=_LONGEST_CLOSE,
        )
        self._inbox.put(None)
        self._loop.join()
        self._room.close()
        self._tasks.slots.close()
        for mailbox in self._subscribers:
            mailbox.close()

    # For the gateway

    def admit(self, ticket: Ticket) -> Future[Endpoint]:
        return self._ask(ticket, facts.RequestArrived(ticket))

    def release(self, ticket: Ticket, ending: Ending) -> None:
        if (admitted := self._admitted.get(ticket)) and (run := self._tasks.run_of(admitted[0])):
            run.request_ended(ticket, ending)
        self._replies.pop(ticket, None)
        self.send(facts.RequestEnded(ticket))

    def report(self, ticket: Ticket, reading: Reading) -> None:
        """Take a request's newest reading. Only those of the current model are published."""
        number, is_current = self._admitted[ticket]
        if run := self._tasks.run_of(number):
            run.note(reading)
        monitors = self.engines.monitors.values() if self.status.others else ()
        if len(busy := [each for each in monitors if each.phase is not Phase.IDLE]) > 1:
            for monitor in busy:
                monitor.note_shared_work()
        if is_current:
            self._publish(reading)

    def is_alone(self, ticket: Ticket) -> bool:
        runners = self._state.runners.values()
        return all(len(each.answering) <= 1 for each in runners if ticket in each.answering)

    def unavailable(self) -> Unavailable | None:
        status = self.status
        stays = (status.slept or status.by_name) and not status.holds and status.state is not State.TUNING
        return None if status.state is State.READY or stays else status.unavailable()

    # The loop

    def _ask(self, asker: Ticket | commands.DryRun, message: Message) -> Future[Any]:
        reply = self._replies[asker] = Future()
        self.send(message)
        return reply

    def _work(self) -> None:
        """Take the inbox's messages in order. A function in the inbox is called in its turn among them."""
        while message := self._next_message():
            # This comes first, so that nothing starts during a pause that has just begun.
            self._guarded(self._follow_pauses)
            if callable(message):
                self._guarded(message)
                self._guarded(self._follow_pauses)
            else:
                self._guarded(partial(self._take, message), _whose_task_ends(message))
        if self._gateway:
            self._gateway.close()

    def _next_message(self) -> Message | Callable[[], None] | None:
        timer = min(self._timers, key=self._timers.__getitem__, default=None)
        left = self._timers[timer] - time.monotonic() if timer else math.inf
        if timer and left <= 0:
            del self._timers[timer]
            return ForRunner(timer[0], facts.TimerExpired(timer[1]))
        try:
            return self._inbox.get(timeout=min(left, _MODEL_IS_FELT if self._state.measuring.task else _PAUSE_IS_FELT))
        except Empty:
            return lambda: None

    def _follow_pauses(self) -> None:
        if (holds := self._pauses.holds()) != self.status.holds:
            self._take(facts.PausesChanged(holds))
        if self._state.measuring.wanted:
            self._follow_others()

    def _follow_others(self) -> None:
        if (elsewhere := self._tasks.card_users.elsewhere()) != self._state.measuring.elsewhere:
            self._take(elsewhere)

    def _guarded(self, work: Callable[[], None], ended: int | None = None) -> None:
        """Run `work`, and turn an error of our own into a failure with a cause.

        Otherwise every request would wait for ever. `ended` is the runner whose task's end the work is about.
        """
        try:
            work()
        except Exception as error:
            runners = self._state.runners
            self._tasks.cancel([*runners, MEASURER])
            has_no_task = ended is not None and not self._tasks.is_running(ended)
            self._enter(after_fault(self._state, as_problem(error), ended if has_no_task else None))
            for ticket in (each for runner in runners.values() for each in runner.answering):
                if not ticket.recalled.done():
                    ticket.recalled.set_result(None)
            for asker in list(self._replies):
                self._carry_out(self._state.current, effects.Reply(asker, self.status.unavailable()))

    def _take(self, message: Message) -> None:
        state, to_do = schedule(self._state, message)
        self._enter(state)
        for number, effect in to_do:
            self._carry_out(number, effect)

    def _enter(self, state: SchedulerState) -> None:
        with self._changed:
            before, self._state = self.status, state
            if state.status is not before:
                self._publish(state.status)
                self._room.note(state.status)
            if state.current != before.runner:  # The new current model may be watched.
                self._tasks.wake()
            self._changed.notify_all()

    def _carry_out(self, number: int, effect: Effect) -> None:
        match effect:
            case effects.Start(task):
                try:
                    self._tasks.start(number, task)
                except Exception as error:  # such as a thread that cannot be made
                    self._hear(number, facts.TaskEnded(as_problem(error)))
            case effects.Proceed():
                self._tasks.proceed(number)
            case effects.Cancel(answering, reason):
                for ticket in answering:
                    ticket.recalled.set_result(reason)
                self._tasks.cancel([number])
            case effects.Hurry(seconds) if run := self._tasks.run_of(number):
                run.leave_within(seconds)
            case effects.Reply(to, result):
                if (reply := self._replies.pop(to, None)) and reply.set_running_or_notify_cancel():
                    if isinstance(to, Ticket) and isinstance(result, Endpoint):
                        self._admitted[to] = number, number == self._state.current
                        if run := self._tasks.run_of(number):
                            run.request_began(to)
                    reply.set_exception(result) if isinstance(result, Exception) else reply.set_result(result)
            case effects.SetTimer(timer, math.inf):
                self._timers.pop((number, timer), None)
            case effects.SetTimer(timer, seconds):
                self._timers[number, timer] = time.monotonic() + seconds
            case effects.Bind(serving):
                try:
                    bound = self._bind(serving)
                except Exception as error:
                    bound = facts.Bound(as_problem(error))
                self._take(bound)

    def _bind(self, serving: Serving) -> facts.Bound:
        if gateway := self._gateway:
            self._gateway = None
            gateway.close()
        try:
            self._gateway = self._open_gateway(serving)
            return facts.Bound(self._gateway.endpoint, self._gateway.caveat)
        except Problem as problem:
            if self._insists_on_port:
                raise
            self._gateway = self._open_gateway(replace(serving, port=0))
            address = self._gateway.endpoint
            moved = f"{problem.what} For now the model is at {address.url} instead."
            return facts.Bound(address, f"{moved} {self._gateway.caveat}".rstrip())

    def _send_and_wait(self, fact: Fact) -> None:
        self.send(fact)
        self.catch_up()

    def _hear(self, number: int, news: News) -> None:
        if not isinstance(news, Sample | Findings):
            self.send(ForRunner(number, news))
        elif number == self._state.current:
            self._publish(news)

    def _publish(self, event: Event) -> None:
        for mailbox in self._subscribers:
            mailbox.put(event)


def _whose_task_ends(message: Message) -> int | None:
    return message.number if isinstance(message, ForRunner) and isinstance(message.message, facts.TaskEnded) else None
