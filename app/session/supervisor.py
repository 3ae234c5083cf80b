"""The one owner of the GPU: a loop that takes messages from a queue, and carries out their effects."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from elbowroom.app.common.errors import Problem, as_problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.mailbox import Mailbox
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.live.rules import Findings
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Reading
from elbowroom.app.models.model import Model
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.session import commands, effects, facts
from elbowroom.app.session.address import Serving
from elbowroom.app.session.commands import Command
from elbowroom.app.session.effects import Effect
from elbowroom.app.session.facts import Fact
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor
from elbowroom.app.session.next_state import SupervisorState
from elbowroom.app.session.room.policy import RoomRules
from elbowroom.app.session.room_thread import RoomThread
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tasks import TaskRunner
from elbowroom.app.session.tickets import USER_PAUSE, Ending, Hold, Ticket, Unavailable
from elbowroom.app.session.transitions import transition

if TYPE_CHECKING:
    from elbowroom.app.serving.gateway import Gateway

Event = Status | Reading | Sample | Findings
_LONGEST_CLOSE = 10.0  # seconds. A stalled download may outlast it, but no engine can
_CANCEL_IS_FELT = 0.1
# Python handles Ctrl-C only once the main thread wakes, and one that comes just before a wait does not end it.
_SIGNAL_IS_FELT = 0.5


class Supervisor:
    """Safe to call from any thread. Only `confirm`, `close` and the waits block. It is the gateway's Dispatcher."""

    def __init__(self, planner: Planner, open_gateway: "Callable[[Serving], Gateway]") -> None:
        self._open_gateway, self._state = open_gateway, SupervisorState()
        self._insists_on_port = False
        self._inbox: SimpleQueue[Command | Fact | threading.Event | None] = SimpleQueue()
        self._changed = threading.Condition()
        self._subscribers: tuple[Mailbox[Event], ...] = ()
        self._replies: dict[Ticket | commands.DryRun, Future[Any]] = {}
        self._timer: float | None = None
        self._gateway: Gateway | None = None
        self._tasks = TaskRunner(planner, self._hear)
        self._room = RoomThread(planner, self._tasks, lambda: self.status, self._send_and_wait)
        self._loop = threading.Thread(target=self._work, name="supervisor", daemon=True)
        self._loop.start()

    @property
    def status(self) -> Status:
        return self._state.status

    @property
    def monitor(self) -> EngineMonitor | None:
        return run.monitor if (run := self._tasks.run) else None

    @property
    def room_rules(self) -> RoomRules:
        return self._room.rules

    def findings(self) -> Findings | None:
        """As things stand at this instant."""
        return monitor.findings_now() if (monitor := self.monitor) else None

    def dismiss(self, finding_id: str) -> None:
        self._tasks.debouncer.dismiss(finding_id)

    # Commands

    def load(self, request: LoadRequest, opened: Model | None = None) -> None:
        """It ends a pause, and whatever runs. `opened` is the request's model, where its headers have been read."""
        self.send(commands.Load(request, opened))

    def load_again(self) -> None:
        status = self.status
        if status.request:
            self.load(status.request, status.opened)

    def apply(self, remedy: Plan) -> None:
        """Restart with a fix, behind the same address."""
        before = monitor.as_before() if (monitor := self.monitor) else None
        self.send(commands.Load(LoadRequest.of(remedy), remedy.model, before))

    def unload(self) -> None:
        self.send(commands.Unload())

    def sleep(self) -> None:
        self.send(commands.Sleep())

    def pause(self, hold: Hold = USER_PAUSE) -> None:
        self.send(commands.Pause(hold))

    def resume(self, hold: Hold | None = None) -> None:
        """End one hold, or all of them."""
        self.send(commands.Resume(hold))

    def open(self) -> None:
        """Open the address now, and from now on load the model that a request names."""
        self.send(commands.Open())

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
        """With `resume`, the model is loaded afterwards. The result comes as the status's `tuning`."""
        self.send(commands.Tune(request, opened, seconds, draft, resume))

    def cancel_tuning(self) -> None:
        self.send(commands.CancelTuning())

    def rebind(self, serving: Serving, insists_on_port: bool = False) -> None:
        """Unless it insists on its port, a taken one does not stop the model."""
        self._insists_on_port = insists_on_port
        self.send(commands.Rebind(serving))

    def send(self, message: Command | Fact) -> None:
        self._inbox.put(message)

    # Events

    def subscribe(self, listener: Callable[[Event], object]) -> Mailbox[Event]:
        """`listener` is called on a thread of its own. One that lags loses events, but not the newest Status."""
        self._subscribers += (mailbox := Mailbox(listener, lambda event: isinstance(event, Status)),)
        return mailbox

    def unsubscribe(self, mailbox: Mailbox[Event]) -> None:
        self._subscribers = tuple(each for each in self._subscribers if each is not mailbox)
        mailbox.close(seconds=0)

    def watch(self, watched: bool) -> None:
        """While nobody looks, an idle engine is not sampled."""
        self._tasks.watched = watched
        self._tasks.wake()

    def catch_up(self) -> Status:
        """Return the status once every earlier command has been taken."""
        self._inbox.put(taken := threading.Event())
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
        """Until one of `states`, or until the model has stopped or failed."""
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
        self.wait_until(lambda status: not self._state.task, seconds=_LONGEST_CLOSE)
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
        if (run := self._tasks.run) and ticket in self._state.answering:
            run.request_ended(ticket, ending)
        self._replies.pop(ticket, None)
        self.send(facts.RequestEnded(ticket))

    def report(self, reading: Reading) -> None:
        if run := self._tasks.run:
            run.note(reading)
        self._publish(reading)

    def unavailable(self) -> Unavailable | None:
        status = self.status
        stays = (status.slept or status.by_name) and not status.holds and status.state is not State.TUNING
        return None if status.state is State.READY or stays else status.unavailable()

    # The loop

    def _ask(self, asker: Ticket | commands.DryRun, message: Command | Fact) -> Future[Any]:
        reply = self._replies[asker] = Future()
        self.send(message)
        return reply

    def _work(self) -> None:
        while message := self._next_message():
            if isinstance(message, threading.Event):
                message.set()
            else:
                self._take(message)
        if self._gateway:
            self._gateway.close()

    def _next_message(self) -> Command | Fact | threading.Event | None:
        try:
            return self._inbox.get(timeout=self._timer and max(self._timer - time.monotonic(), 0))
        except Empty:
            self._timer = None
            return facts.TimerExpired()

    def _take(self, message: Command | Fact) -> None:
        before = self.status
        state, to_do = transition(self._state, message)
        with self._changed:
            self._state = state
            if state.status is not before:
                self._publish(state.status)
                self._room.note(state.status)
            self._changed.notify_all()
        for effect in to_do:
            self._carry_out(effect)

    def _carry_out(self, effect: Effect) -> None:
        match effect:
            case effects.Start(task):
                self._tasks.start(task)
            case effects.Cancel(answering, reason):
                for ticket in answering:
                    ticket.recalled.set_result(reason)
                self._tasks.cancel()
            case effects.Hurry(seconds) if run := self._tasks.run:
                run.leave_within(seconds)
            case effects.Reply(to, result):
                if (reply := self._replies.pop(to, None)) and reply.set_running_or_notify_cancel():
                    if isinstance(to, Ticket) and isinstance(result, Endpoint) and (run := self._tasks.run):
                        run.request_began(to)
                    reply.set_exception(result) if isinstance(result, Exception) else reply.set_result(result)
            case effects.SetTimer(seconds):
                self._timer = time.monotonic() + seconds if seconds else None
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
            return facts.Bound(self._gateway.endpoint)
        except Problem as problem:
            if self._insists_on_port:
                raise
            self._gateway = self._open_gateway(replace(serving, port=0))
            address = self._gateway.endpoint
            return facts.Bound(address, f"{problem.what} For now the model is at {address.url} instead.")

    def _send_and_wait(self, fact: Fact) -> None:
        self.send(fact)
        self.catch_up()

    def _hear(self, news: Fact | Sample | Findings) -> None:
        self._publish(news) if isinstance(news, Sample | Findings) else self.send(news)

    def _publish(self, event: Event) -> None:
        for mailbox in self._subscribers:
            mailbox.put(event)
