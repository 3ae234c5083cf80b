"""The task that a Load becomes: it plans, starts one engine, and watches it until it fails or is cancelled."""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.engine_exit import judge_exit, pinning_failure
from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.diagnosis.live.rules import FindingDebouncer, Findings
from elbowroom.app.engine.child import Outcome
from elbowroom.app.engine.http_client import EngineGone, ask_object
from elbowroom.app.engine.loopback import is_free
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.engine.remotes.guard import guard_remotes
from elbowroom.app.engine.server import Server
from elbowroom.app.engine.slots.keeper import SlotKeeper, continued
from elbowroom.app.engine.slots.store import SlotStore
from elbowroom.app.hardware.host import processes_killed_for_memory
from elbowroom.app.history.record import setup_of
from elbowroom.app.history.recorder import EngineHistory, HistoryRecorder
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import saves_own_slots, uncounted_flags
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.commands import Load
from elbowroom.app.session.facts import EngineReady, Planned, Stalled, TaskFact
from elbowroom.app.session.loading.confirmation import FootprintRecorder
from elbowroom.app.session.loading.neighbours import Neighbours
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.session.loading.preparation import prepare
from elbowroom.app.session.loading.recovery import EngineFailure, PinnedTooHigh, Recovery, recover, unlogged_damage
from elbowroom.app.session.monitoring.engine_monitor import EngineMonitor
from elbowroom.app.session.monitoring.health import HealthProbe, StallWatch
from elbowroom.app.session.room.policy import MadeRoom, goal_beside
from elbowroom.app.session.room.watch import wait_for_steady_memory
from elbowroom.app.session.tickets import Ending, EngineInfo, Ticket

_SAMPLE_INTERVAL, _SPARING_INTERVAL = 0.5, 2.0
_READER_INTERVAL = 2.0
_MOST_FALSE_STARTS = 2
_HISTORY_WAIT = 1.0  # seconds, after which the last requests are written in the background
_READING_DELAY = 1.0  # seconds by which a reading may lag behind the engine
_QUIET_INTERVAL = 10.0  # with nothing to watch. A request, a viewer or the engine's end wakes it sooner


@dataclass(frozen=True)
class TaskLink:
    """Links one task to the supervisor."""

    tell: Callable[[TaskFact | Sample | Findings], None]
    wait_for_turn: Callable[[frozenset[int]], None]  # It returns once these runners have left.
    neighbours: Callable[[], Neighbours]
    is_watched: Callable[[], bool]


class EngineRun:
    """Only the task's own thread may call `run`. Any thread may call the other methods."""

    def __init__(
        self,
        planner: Planner,
        slots: SlotStore,
        history: HistoryRecorder,
        job: Job,
        debouncer: FindingDebouncer,
        link: TaskLink,
    ) -> None:
        self.monitor: EngineMonitor | None = None
        self._planner, self._slots, self._job, self._debouncer = planner, slots, job, debouncer
        self._history, self._link, self._tell = history, link, link.tell
        self._server: Server | None = None
        self._probe: HealthProbe | None = None
        self._recorder: FootprintRecorder | None = None
        self._keeper: SlotKeeper | None = None
        self._answered = self._wants_save = False
        self._written = 0  # tokens, by the engine that runs now
        self._deadline = math.inf  # for leaving the card

    @property
    def live_monitor(self) -> EngineMonitor | None:
        """Return the monitor for as long as the engine holds memory."""
        return self.monitor if self._server and self._server.running else None

    def leave_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def save_soon(self) -> None:
        self._wants_save = True
        self._job.wake()

    def run(self, load: Load) -> EngineFailure:
        """Return the engine's failure. Raise Cancelled, or the Problem that kept an engine from starting."""
        try:
            plan, recovery = self._plan(load)
        except PinnedTooHigh:
            if not load.makes_room or not load.promised or load.room:
                raise
            # The pins did fit before, so another program has come to the card while we were away.
            plan, recovery = self._plan(load := replace(load, failure=None, room=MadeRoom(None)))
        self._planner = self._planner.on(plan.engine)
        self._tell(Planned(plan, recovery, os.path.realpath(plan.variant.path or "")))
        false_starts = 0
        while True:
            with suppress(EngineGone):  # a saved slot has ended it, and is gone now
                failure, was_false_start = self._run_engine(load, plan, recovery)
                if not was_false_start or (false_starts := false_starts + 1) > _MOST_FALSE_STARTS:
                    return failure

    def _plan(self, load: Load) -> tuple[Plan, Recovery | None]:
        planner, job, recovery = self._planner.beside(self._link.neighbours), self._job, None
        goal = goal_beside(load.request.goal, load.room, load.request.role)
        if load.room and not load.room.whole_card and load.request.role.writes:
            wait_for_steady_memory(planner.engines.reader, job)
        if load.failure:
            failure = replace(load.failure, plan=load.failure.plan.with_goal(goal))
            self._take_turn(load, goal, failure.plan.model, failure.plan.variant)
            plan, recovery = recover(failure, load.retries, load.request.any_quant, planner, job)
        else:

            def steer(fresh: Plan) -> Plan:
                return continued(fresh, self._slots.saved_for(fresh), load.promised, load.room is not None)

            request, take_turn = replace(load.request, goal=goal), partial(self._take_turn, load, goal)
            # Another build could not take the saved slots over.
            keeps_engine = load.promised is not None
            plan = prepare(request, load.opened, planner, job, not load.is_unattended, steer, keeps_engine, take_turn)
        self._refuse_what_cannot_run(load, plan)
        return plan.with_goal(load.request.goal), recovery

    def _take_turn(self, load: Load, goal: Goal, model: Model, variant: Variant) -> None:
        """Return when this task may take memory, and the engines that were in its way have left."""
        self._link.wait_for_turn(frozenset())
        while (neighbours := self._link.neighbours()).monitors:
            now = self._planner.situation(goal)
            if not (leaving := neighbours.in_the_way(model, variant, now)):
                return
            alone = plan_variant(model, variant, replace(now, machine=neighbours.left_over(now.machine, leaving)))
            self._refuse_what_cannot_run(load, alone)  # before any model leaves for it
            self._job.report(f"Waiting for {neighbours.names_of(leaving)} to give its memory back")
            self._link.wait_for_turn(leaving)

    def _refuse_what_cannot_run(self, load: Load, plan: Plan) -> None:
        """Refuse a plan that does not fit, where a program's request has brought that about."""
        if plan.fits or not load.is_unattended:
            return
        if load.room:
            what = f"The model does not fit in the memory that {load.room.name} leaves."
            raise Problem(what, f"Close {load.room.name}, or ask for a smaller model.")
        role, own_goal = plan.role, load.request.own_goal
        if own_goal and own_goal.pins != load.request.goal.pins:
            what = f"{plan.model.name} does not fit in memory with {plan.context_per_request:,} tokens of context."
            raise Problem(what, "Send less text at once, or close other programs.")
        # The other models' mapped weights can be read again, so only RAM that is really in use rules this one out.
        if not role.writes and plan.memory.host.taken > self._planner.machine().ram.available:
            raise Problem(f"{plan.model.name} does not fit in the RAM that is free.", "Close other programs.")

    def _run_engine(self, load: Load, plan: Plan, recovery: Recovery | None) -> tuple[EngineFailure, bool]:
        """Also return whether it was a false start: its port was taken first, or its reason was lost."""
        planner, job, pins = self._planner, self._job, plan.situation.goal.pins
        neighbours, role = self._link.neighbours(), plan.role
        engine, kills = planner.engine_of(plan), processes_killed_for_memory()
        before = neighbours.named(planner.machine())
        keeps_slots = role.writes and not saves_own_slots(pins) and not load.request.is_trial
        folder = self._slots.folder() if keeps_slots else None
        log = planner.home.logs / ("engine.log" if role is ModelRole.CHAT else f"engine-{role}.log")
        job.check()
        server, said = Server(engine, plan, log, job.wake, load.request.alias, folder), None
        try:
            guard_remotes(server, plan)
            history = EngineHistory(self._history, setup_of(plan, engine.origin))
            compiled = planner.calibration.slow_before()
            desktop = neighbours.without(before) if neighbours.monitors else None
            monitor = EngineMonitor(server.pid, plan, before, self._debouncer, history, compiled, desktop)
            self._server, self.monitor = server, monitor
            stall = StallWatch(server.pid, lambda stalled: self._tell(Stalled(stalled)))
            ready = server.wait_until_ready(job, lambda: stall.look(True))
            if ready and plan.settings.placement.pinned and not pins.load_mode:
                said = pinning_failure(server.output)
            if ready and not said:
                if keeper := folder and SlotKeeper(self._slots, plan, server.endpoint):
                    keeper.restore(job)
                    self._keeper = keeper
                # Beside a game, speeds say nothing about the machine.
                learns = bool(recovery or not load.request.machine) and not uncounted_flags(pins) and not load.room
                if not load.promised and not load.request.is_trial:  # a wake must not undo a reset
                    own_goal = load.request.own_goal or plan.situation.goal
                    planner.last_loads.remember(plan.with_goal(own_goal), load.request.one_off)
                self._loaded(server, self.monitor, recovery, learns)
                said = self._serve(server, self.monitor, stall)
        finally:
            outcome = self._close(server, failed=said is not None)
        ending = judge_exit(outcome.status, said or outcome.output, server.log, processes_killed_for_memory() > kills)
        if server.printed.is_open:
            ending = replace(ending, silent_crash=False)  # its buffers did fit
        failure = EngineFailure(plan, ending, self._answered, loaded=server.printed.is_open)
        if failure.loaded or outcome.status != 1 or ending.shortage or unlogged_damage(failure):
            return failure, False
        is_unexplained = ending.cause is Cause.UNKNOWN and server.printed.is_cut_short
        return failure, is_unexplained or ending.cause is Cause.PORT_IN_USE or not is_free(server.port)

    def note(self, reading: Reading) -> None:
        if (monitor := self.monitor) and self._server:
            was_idle = monitor.phase is Phase.IDLE
            monitor.note(reading)
            ends_long_wait = monitor.phase is Phase.IDLE and monitor.wants_peace
            if (was_idle or ends_long_wait) and monitor.plan.role.writes:
                self._job.wake()
            if reading.phase is not Phase.IDLE and reading.depth and not reading.error:
                self._server.printed.was_alive(_READING_DELAY)

    def request_began(self, ticket: Ticket) -> None:
        if self._server:
            self._server.printed.request_began(ticket, ticket.text)

    def request_ended(self, ticket: Ticket, ending: Ending) -> None:
        if self._server and self._probe:
            self._server.printed.request_ended(ticket)
            if ticket.uses_model and ending is not Ending.DROPPED:  # an engine that is dying still answers a look
                self._server.printed.was_alive()
            if ending is Ending.REFUSED:
                self._probe.note_refusal()
                self._job.wake()

    def _loaded(self, server: Server, monitor: EngineMonitor, recovery: Recovery | None, learns: bool) -> None:
        planner, plan, self._written = self._planner, monitor.plan, 0
        monitor.sampler.loaded(machine := planner.machine())
        if learns:
            self._recorder = FootprintRecorder(server, plan, planner.calibration.footprints)
            self._recorder.record(machine)
        info = EngineInfo(*(self._job.run(ask_object(server.endpoint, path)) for path in ("/props", "/v1/models")))
        if not recovery:
            planner.calibration.count_good_load(plan)
        elif recovery.our_error and learns:
            planner.calibration.remember_limits(plan)
        self._probe, server.printed.is_open = HealthProbe(server, plan), True
        self._tell(EngineReady(server.endpoint, info))

    def _serve(self, server: Server, monitor: EngineMonitor, stall: StallWatch) -> str | None:
        """Return when the engine has ended, or with its words when it cannot go on."""
        # A model that only reads may answer hundreds of requests a second, which are not worth a look each.
        writes = monitor.plan.role.writes
        while server.running:
            busy = monitor.phase is not Phase.IDLE
            if sampling := writes and (busy or self._link.is_watched()):  # an idle GPU that nobody looks at may sleep
                self._tell(self._sample(monitor))
                self._tell(monitor.steady_findings())
            stall.look(busy, monitor.tokens_done)
            self._learn_from_requests()
            self._keep_slots(busy)
            server.printed.forget_requests()
            if self._probe and (said := self._probe.failure(self._job)):
                return said
            interval = _SPARING_INTERVAL if busy and monitor.wants_peace else _SAMPLE_INTERVAL
            self._job.wait(interval if sampling else _QUIET_INTERVAL if writes else _READER_INTERVAL)
        return None

    def _sample(self, monitor: EngineMonitor) -> Sample:
        neighbours = self._link.neighbours()
        return monitor.sample(neighbours.named(self._planner.machine()), neighbours.pids)

    def _keep_slots(self, busy: bool) -> None:
        wanted, self._wants_save = self._wants_save, False
        if self._keeper:
            self._keeper.note_deletions(lambda: 0 if self._job.cancelled else math.inf)
            if wanted and not busy:
                self._keeper.save(lambda: self._deadline)

    def _close(self, server: Server, failed: bool) -> Outcome:
        try:
            if self._deadline == math.inf:
                self._learn_from_requests()  # while the engine still holds its memory
            if self._keeper and self._job.cancelled and server.running:
                self._keeper.save(lambda: self._deadline)
        finally:
            idle = server.printed.is_open and self.monitor is not None and self.monitor.phase is Phase.IDLE
            # A busy engine ignores a polite request.
            outcome = server.close(idle and self._deadline == math.inf, failed)
            self._slots.seal(self._keeper.files if self._keeper else ())
        unfinished = self.monitor.unfinished_records() if self.monitor else {}  # first, or one could end unseen
        self._learn_from_requests()
        # A request that got nothing from a failed engine goes on to the next one, and is recorded there.
        self._history.add({n: each for n, each in unfinished.items() if self._job.cancelled or each.answer_tokens})
        if self._deadline == math.inf:
            self._history.wait(_HISTORY_WAIT)
        self.monitor = None
        return outcome

    def _learn_from_requests(self) -> None:
        """Record the finished requests on this thread, so that the gateway never waits for the disk."""
        if not (monitor := self.monitor) or not (finished := monitor.take_finished()):
            return
        # A quick request can end between two samples.
        is_loaded = self._server and self._server.running and self._deadline == math.inf
        if is_loaded and not monitor.has_sampled_since(finished[-1][0].reading.started):
            self._sample(monitor)
        self._history.add({each.reading.number: monitor.record(each) for each, _ in finished})
        for each, unhindered in finished:
            self._answered |= each.reading.is_answered
            if self._recorder and each.reading.writes:
                self._planner.calibration.learn_speed(monitor.plan, each.reading, unhindered, self._written)
            self._written += each.reading.written_tokens
        if self._recorder:
            self._recorder.record(self._planner.machine(), max(each.reading.read_tokens for each, _ in finished))
