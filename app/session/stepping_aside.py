"""Holds a runner's rules for giving the GPU away: a pause, and making room for another program."""

from dataclasses import replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.session import commands, effects
from elbowroom.app.session.effects import Timer
from elbowroom.app.session.pauses import Hold
from elbowroom.app.session.room.watch import SECONDS_TO_LEAVE, Pressed, RoomReturned
from elbowroom.app.session.state import NextState, Tenure
from elbowroom.app.session.status import State

_SHARE_FOR_ANSWERS = 0.35  # Answers get this share of the time to leave, and saving the slots gets the rest.


def follow_pauses(step: NextState, holds: tuple[Hold, ...]) -> None:
    was_paused = bool(step.status.holds)
    step.change(holds=holds)
    if holds and not was_paused:
        _leave(step, SECONDS_TO_LEAVE)
        step.change(made_room=None)
        step.come_to_rest()
    elif was_paused and not holds:
        step.come_to_rest()
        _come_back(step)


def make_room(step: NextState, pressed: Pressed) -> None:
    status = step.status
    step.change(made_room=pressed.room)
    if step.engine and step.engine.tenure is Tenure.OUTGROWN:
        step.note(tenure=Tenure.WANTED)
    on_processor = status.state is State.READY and status.plan and all(gpu.link for gpu in status.plan.used_gpus)
    if not status.wants_card or on_processor:
        return
    _leave(step, pressed.seconds)
    step.come_to_rest()
    if isinstance(tuning := step.put_off, commands.Tune) and tuning.resume:  # clients must not wait out a whole game
        step.put_off = commands.Load(tuning.request, tuning.opened)
        step.change(tuning=cannot_tune_beside(pressed.room.name))
    if isinstance(load := step.put_off, commands.Load) and not load.is_unattended:  # the user is waiting for it
        step.reload(load, "Planning for the memory that is left")


def cannot_tune_beside(program: str) -> Problem:
    return Problem(f"Measuring would take the GPU from {program}.", f"Try again when {program} has closed.")


def room_returned(step: NextState, returned: RoomReturned) -> None:
    step.change(made_room=None)
    if (engine := step.engine) and isinstance(engine.task, commands.Load) and engine.tenure.is_wanted:
        if engine.tenure is Tenure.DISPLACED:
            return
        if not step.status.is_current and engine.endpoint:
            if engine.task.room:  # Its next request plans for the whole card.
                step.note(tenure=Tenure.DISPLACED)
        elif (returned.better and step.status.is_current) or (engine.task.room and not engine.endpoint):
            step.note(tenure=Tenure.OUTGROWN)
    elif not step.status.holds and not step.queued:
        _come_back(step)


def _leave(step: NextState, seconds: float) -> None:
    """Put off whatever was loaded or on its way, and hurry the engine off the card."""
    task = step.next_task
    if isinstance(task, commands.Tune):
        step.put_off = task
    elif isinstance(task, commands.Load):
        is_ready = step.status.state is State.READY
        step.put_off = step.same_again() if is_ready else replace(task, failure=None, retries=0)
    step.change(slept=step.status.slept or step.put_off is not None)
    if step.engine:
        step.to_do.append(effects.Hurry(seconds))
        if step.engine.tenure not in (Tenure.YIELDING, Tenure.ENDING):
            step.note(tenure=Tenure.YIELDING)
            step.set_timer(Timer.GRACE, seconds * _SHARE_FOR_ANSWERS)
    step.set_timer(Timer.AWAY, step.status.idle_seconds)
    step.queue(None)


def _come_back(step: NextState) -> None:
    task, step.put_off = step.put_off, None
    if isinstance(task, commands.Tune):
        step.begin(task)
    elif task:
        step.reload(replace(task, request=step.as_served(task.request)), "Coming back")
