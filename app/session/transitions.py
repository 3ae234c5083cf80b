"""Holds one runner's rules, as a pure function of its state and one message."""

from dataclasses import replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Progress
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session import commands, effects, facts, stepping_aside, turn_taking
from elbowroom.app.session.address import Serving
from elbowroom.app.session.commands import Command
from elbowroom.app.session.effects import Effect, Timer
from elbowroom.app.session.facts import Fact
from elbowroom.app.session.loading.recovery import EngineFailure
from elbowroom.app.session.room.watch import SECONDS_TO_LEAVE, Pressed, RoomReturned
from elbowroom.app.session.state import EngineRecord, Failures, NextState, RunnerState, Tenure
from elbowroom.app.session.status import State
from elbowroom.app.session.tickets import Ticket


def transition(state: RunnerState, message: Command | Fact) -> tuple[RunnerState, list[Effect]]:
    """Return the next state and what must be done. `state` is left as it is."""
    _take(step := NextState(**vars(state)), message)
    return _settled(step)


def begin_for(state: RunnerState, ticket: Ticket) -> tuple[RunnerState, list[Effect]]:
    """Give a new runner the model that a request names."""
    turn_taking.load_for(step := NextState(**vars(state)), ticket)
    return _settled(step)


def _settled(step: NextState) -> tuple[RunnerState, list[Effect]]:
    _settle(step)
    to_do = vars(step).pop("to_do")
    return RunnerState(**vars(step)), to_do


def after_fault(state: RunnerState, problem: Problem, task_has_ended: bool) -> RunnerState:
    """Return the state after an error in the supervisor itself. Its caller ends the task and tells the requests."""
    engine = replace(state.engine, tenure=Tenure.ENDING) if state.engine and not task_has_ended else None
    status = replace(state.status, state=State.FAILED, progress=None, problem=problem, made_room=None)
    return RunnerState(status, engine, closed=state.closed, used=state.used, chosen=state.chosen)


def _take(step: NextState, message: Command | Fact) -> None:
    match message:
        case commands.Tune() if room := step.status.made_room:
            step.change(tuning=stepping_aside.cannot_tune_beside(room.name))
        case commands.Load() | commands.Tune() if not step.closed:
            step.begin(message)
        case commands.DryRun():
            _queue_dry_run(step, message)
        case commands.Withdraw(dry_run) if step.next_task is dry_run:
            step.queue(None)
        case commands.Unload(closing):
            step.closed |= closing
            _unload(step, stays=False)
        case commands.Sleep():
            _unload(step, stays=step.status.active or step.status.slept)
        case commands.Displace(stays):
            _displace(step, stays)
        case commands.Stay() if step.engine and step.engine.tenure is Tenure.DISPLACED and step.status.slept:
            step.note(tenure=Tenure.WANTED)
            step.restart_idle_timer()
        case commands.CancelTuning() if isinstance(tuning := step.put_off or step.next_task, commands.Tune):
            _after_tuning(step, tuning, None)
        case commands.Open(binds):
            step.change(by_name=True)
            step.to_do += [effects.Bind(step.status.serving)] if binds and not step.status.address else []
        case commands.Rebind(serving):
            _rebind(step, serving)
        case facts.Bound(address, note):
            _bound(step, address, note)
        case facts.RequestArrived(ticket):
            step.waiting += (ticket,)
        case facts.RequestEnded(ticket):
            turn_taking.request_ended(step, ticket)
        case facts.PausesChanged(holds):
            stepping_aside.follow_pauses(step, holds)
        case Pressed():
            stepping_aside.make_room(step, message)
        case RoomReturned():
            stepping_aside.room_returned(step, message)
        case facts.TimerExpired(timer):
            _timer_expired(step, timer)
        case facts.TaskEnded() if step.engine:
            _task_ended(step, step.engine, message.result)
        case facts.Progressed() | facts.Planned() | facts.EngineReady() | facts.Stalled():
            if step.engine and step.engine.tenure.is_wanted:
                _task_reported(step, message)


def _settle(step: NextState) -> None:
    """Whatever the message was, do what is now due."""
    turn_taking.serve_waiting(step)
    if step.engine and step.engine.tenure in (Tenure.DRAINING, Tenure.YIELDING) and not step.may_finish_answers():
        step.end_engine()
    if not (task := step.queued) or step.engine:
        return
    if not isinstance(task, commands.DryRun) and not step.status.address:
        # The address opens first, so that a taken port is reported before a long download.
        step.to_do.append(effects.Bind(step.status.serving))
        return
    task = replace(task, room=step.status.made_room) if isinstance(task, commands.Load) else task
    step.engine, step.queued = EngineRecord(task), None
    step.to_do.append(effects.Start(task))


# Commands


def _queue_dry_run(step: NextState, dry_run: commands.DryRun) -> None:
    """Queue a dry run if the card is ours and empty.

    It takes a little VRAM, which we must not spend beside a running model or after stepping aside.
    """
    status = step.status
    if step.closed or status.room_line or (status.active and status.state is not State.ASLEEP):
        step.to_do.append(effects.Reply(dry_run, None))
    else:
        step.queue(dry_run)


def _unload(step: NextState, stays: bool) -> None:
    """Take the model off the card. With `stays`, the next request loads the same model again."""
    if step.closed or not isinstance(step.queued or step.task, commands.DryRun):
        step.queue(None)
    if step.engine:
        step.to_do.append(effects.Hurry(0 if step.closed else SECONDS_TO_LEAVE))
    step.put_off = None
    step.change(slept=stays, made_room=None)
    if step.status.active:
        step.come_to_rest()
    step.refuse(step.waiting)  # Waiting requests would load the model again at once.


def _displace(step: NextState, stays: bool) -> None:
    if step.endpoint:
        step.note(tenure=Tenure.DISPLACED)
        step.change(slept=stays)
    elif not stays and not step.waiting:  # Another client's request is worth more than one's wish to unload.
        _unload(step, stays=False)


def _rebind(step: NextState, serving: Serving) -> None:
    status, old = step.status, step.status.serving
    step.change(serving=serving)
    has_moved = replace(old, idle_seconds=serving.idle_seconds, parallel=serving.parallel) != serving
    if has_moved and (status.address or status.by_name):
        step.to_do.append(effects.Bind(serving))
    if step.endpoint and old.idle_seconds != serving.idle_seconds:
        step.restart_idle_timer()
    if status.request and (request := step.as_served(status.request)) != status.request:
        step.change(request=request)
        if not status.is_current and step.endpoint:  # its next request plans for the new number of slots
            _displace(step, stays=True)
        elif status.state in (State.PREPARING, State.LOADING, State.READY):
            step.begin(commands.Load(replace(request, origin=LoadOrigin.USER), status.opened))


# Facts


def _bound(step: NextState, address: Endpoint | Problem, note: str) -> None:
    if isinstance(address, Problem):
        step.queue(None)
        step.put_off = None
        step.change(address=None, slept=False, made_room=None)
        step.show(State.FAILED, problem=address)
        step.refuse(step.waiting)
    else:
        step.change(address=address, address_note=note)


def _timer_expired(step: NextState, timer: Timer) -> None:
    """Act on a timer, unless its reason has passed."""
    match timer, step.engine and step.engine.tenure:
        case Timer.IDLE, Tenure.WANTED if step.endpoint:
            step.note(tenure=Tenure.IDLE)
        case (Timer.DRAIN, Tenure.DRAINING) | (Timer.GRACE, Tenure.YIELDING):
            step.end_engine()
        case Timer.AWAY, _ if isinstance(step.put_off, commands.Load) and not step.status.holds:
            step.put_off = None  # it would have gone to sleep by now


def _task_reported(step: NextState, fact: facts.TaskNews) -> None:
    status = step.status
    match fact:
        case facts.Progressed(progress):
            step.change(progress=progress)
        case facts.Stalled(stalled):
            step.change(stalled=stalled)
        case facts.Planned(plan, recovery, file) if asked := status.request:
            # A machine file's plan has its one try. What follows a failure is planned for this computer.
            machine = None if recovery else asked.machine
            again = LoadRequest.of(plan, asked.any_quant)
            again = replace(again, alias=asked.alias, origin=asked.origin, one_off=asked.one_off)
            step.change(
                plan=plan,
                request=replace(again, machine=machine, own_goal=asked.own_goal, is_trial=asked.is_trial),
                files=status.files | {file},
                recoveries=status.recoveries + ((recovery,) if recovery else ()),
            )
            step.show(State.LOADING, Progress("Loading the model"))
        case facts.EngineReady(endpoint, info):
            step.note(endpoint=endpoint)
            step.failures, step.put_off = replace(step.failures, loads=0), None
            # All who waited for this engine get it, before it can be replaced.
            step.waiting = tuple(sorted(step.waiting, key=lambda ticket: turn_taking.needs_more(step, ticket)))
            step.restart_idle_timer()
            step.change(info=info)
            step.show(State.READY)


def _task_ended(step: NextState, ended: EngineRecord, result: object) -> None:
    task, state, step.engine = ended.task, step.status.state, None
    step.change(stalled=False)
    if isinstance(task, commands.DryRun):
        step.to_do.append(effects.Reply(task, result))
    elif not ended.tenure.is_wanted:
        if state in (State.READY, State.STOPPING):
            step.failures = Failures()
            step.come_to_rest()
    elif isinstance(task, commands.Tune):
        _after_tuning(step, task, result)
    elif isinstance(result, EngineFailure) and (request := step.status.request):
        old = replace(step.failures, crashes=0) if result.answered else step.failures
        failure, was_ready = replace(result, is_first=old.is_first), state is State.READY
        step.queue(replace(task, request=request, opened=None, before=None, failure=failure, retries=old.retries))
        step.failures = Failures(old.loads + (not was_ready), old.crashes + was_ready, is_first=False)
        step.show(State.PREPARING)
    else:
        _load_failed(step, result if isinstance(result, Problem) else None)


def _load_failed(step: NextState, problem: Problem | None) -> None:
    """Tell the waiting requests the cause, so that only the next request tries again.

    Where one request has added to the model's goal, that may be the cause, and the model comes back without it.
    """
    step.failures = Failures()
    step.show(State.FAILED, problem=problem)
    told = [each for each in step.waiting if not turn_taking.has_another(step, each)]
    if (request := step.status.request) and request.own_goal:
        step.change(request=request.unextended(), plan=None)
        told = [each for each in told if turn_taking.needs_more(step, each)]
    step.refuse([each for each in told if not turn_taking.waits_on(step, each)])


def _after_tuning(step: NextState, tuning: commands.Tune, result: object) -> None:
    if tuning.resume:
        step.begin(commands.Load(tuning.request, tuning.opened))
    else:
        _unload(step, stays=False)
    step.change(tuning=result)
