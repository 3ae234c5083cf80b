"""Holds the supervisor's rules for requests: which go to the engine, which wait, and which model is loaded next."""

from dataclasses import replace

from elbowroom.app.planning.request import LoadOrigin
from elbowroom.app.session import commands, effects
from elbowroom.app.session.state import NextState, Tenure
from elbowroom.app.session.status import State
from elbowroom.app.session.tickets import ServedModel, Ticket

_ON_THE_WAY = (State.PREPARING, State.LOADING, State.READY, State.STOPPING)


def serve_waiting(step: NextState) -> None:
    if step.endpoint:
        _admit(step)
        _between_answers(step)
        return
    status = step.status
    if status.wakes and not step.closed:
        _wake(step)
    leaves_for_good = (
        status.holds or step.closed or (status.state is State.STOPPING and not (status.by_name or status.slept))
    )
    if leaves_for_good or step.status.state not in _ON_THE_WAY:
        step.refuse([ticket for ticket in step.waiting if not waits_on(step, ticket)])


def request_ended(step: NextState, ticket: Ticket) -> None:
    step.waiting = tuple(each for each in step.waiting if each is not ticket)
    if ticket in step.answering:
        step.note(answering=tuple(each for each in step.answering if each is not ticket))
        if step.endpoint and ticket.uses_model:
            step.restart_idle_timer()


def waits_on(step: NextState, ticket: Ticket) -> bool:
    """Tell whether a request stays in line while the GPU has been given away."""
    return ticket.patient and bool(step.status.holds or step.status.made_room) and not step.closed


def wants_another(step: NextState, ticket: Ticket) -> bool:
    return ticket.named and has_another(step, ticket)


def has_another(step: NextState, ticket: Ticket) -> bool:
    """Tell whether the ticket has another model than the current one, whether or not the client named it."""
    return ticket.model is not None and ticket.model.files.isdisjoint(step.status.files)


def _admit(step: NextState) -> None:
    """Admit in order. Those behind a request for another model wait too, or two busy clients would starve a third."""
    assert step.engine
    admitted, blocked = [], step.engine.tenure is Tenure.OUTGROWN
    for ticket in step.waiting:
        blocked |= wants_another(step, ticket)
        if ticket.avoid != step.endpoint and not (blocked and ticket.uses_model):
            admitted.append(ticket)
    step.to_do += [effects.Reply(ticket, step.endpoint) for ticket in admitted]
    step.note(answering=(*step.answering, *admitted))
    step.waiting = tuple(ticket for ticket in step.waiting if ticket not in admitted)


def _between_answers(step: NextState) -> None:
    assert step.engine
    if step.engine.is_busy:
        return
    if other := next((ticket.model for ticket in step.waiting if wants_another(step, ticket)), None):
        _load_named(step, other)
    elif step.engine.tenure is Tenure.OUTGROWN and (load := step.same_again()):
        step.reload(load, "Going back to the full plan")
    elif step.engine.tenure is Tenure.IDLE and not step.waiting and not step.answering:
        step.queue(None)
        step.change(slept=True)


def _wake(step: NextState) -> None:
    """Load a model for the first waiting request that needs one.

    A request that an engine has dropped does not wake a model that failed or was stopped.
    """
    status = step.status
    for ticket in (each for each in step.waiting if each.uses_model and not each.retry):
        if status.state is State.FAILED and waits_on(step, ticket):
            continue  # the model does not fit beside the other program
        if ticket.model and (wants_another(step, ticket) or not status.slept):
            return _load_named(step, ticket.model)
        if status.slept and (load := step.same_again()):
            return step.reload(load, "Waking the model")
    return None


def _load_named(step: NextState, model: ServedModel) -> None:
    step.begin(commands.Load(replace(model.request, origin=LoadOrigin.CLIENT)), model.files)
