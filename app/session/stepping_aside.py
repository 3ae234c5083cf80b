"""The supervisor's rules for giving the GPU away: a pause, and making room for another program."""

from dataclasses import replace

from elbowroom.app.session import commands, effects
from elbowroom.app.session.next_state import NextState
from elbowroom.app.session.room.policy import MadeRoom
from elbowroom.app.session.room.watch import SECONDS_TO_LEAVE, Pressed, RoomReturned
from elbowroom.app.session.status import State
from elbowroom.app.session.tickets import Hold, Unavailable

_SHARE_FOR_ANSWERS = 0.35  # of the time to leave. Saving the slots gets the rest


def pause(step: NextState, hold: Hold) -> None:
    if hold not in step.status.holds:
        _leave(step, SECONDS_TO_LEAVE)
        step.change(holds=(*step.status.holds, hold), made_room=None)
        step.come_to_rest()


def resume(step: NextState, hold: Hold | None) -> None:
    if not step.status.holds:
        return
    step.change(holds=tuple(each for each in step.status.holds if hold not in (each, None)))
    if not step.status.holds:
        step.come_to_rest()
        _come_back(step)


def make_room(step: NextState, pressed: Pressed) -> None:
    status = step.status
    if not status.active:
        return
    step.change(made_room=pressed.room)
    step.outgrown = False
    on_processor = status.state is State.READY and status.plan and all(gpu.link for gpu in status.plan.used_gpus)
    if status.wants_card and not on_processor:
        _leave(step, pressed.seconds)
        step.come_to_rest()
        if (load := step.put_off) and not load.unasked:  # the user is waiting for it
            step.reload(load, "Planning for the memory that is left")


def room_returned(step: NextState, returned: RoomReturned) -> None:
    step.change(made_room=None)
    if isinstance(step.task, commands.Load) and not step.unwanted:
        step.outgrown = returned.better or (step.task.room is not None and not step.engine)
    elif not step.status.holds and not step.queued:
        _come_back(step)


def why_recalled(step: NextState) -> Unavailable | None:
    if not step.hurried:
        return None
    if step.status.holds:
        return step.status.unavailable()
    program = (step.status.made_room or MadeRoom(None)).name
    return Unavailable(f"Elbowroom stopped this answer to make room on the GPU for {program}.", "Send it again.")


def _leave(step: NextState, seconds: float) -> None:
    """Put off whatever was loaded or on its way."""
    state, task = step.status.state, step.queued or (None if step.unwanted else step.task)
    if isinstance(task, commands.Tune):
        step.put_off = commands.Load(task.request, task.opened) if task.resume else None
    elif isinstance(task, commands.Load):
        step.put_off = step.same_again() if state is State.READY else replace(task, failure=None, retries=0)
    step.change(slept=step.status.slept or step.put_off is not None)
    if step.task and not step.hurried:
        step.hurried = True
        step.to_do.append(effects.Hurry(seconds))
        step.set_timer(seconds * _SHARE_FOR_ANSWERS)
    step.queue(None)


def _come_back(step: NextState) -> None:
    if load := step.put_off:
        step.put_off = None
        step.reload(
            replace(load, request=replace(load.request, goal=step.status.as_served(load.request.goal))), "Coming back"
        )
