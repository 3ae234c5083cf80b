"""The supervisor's rules for requests: which go to the engine, which wait, and which model is loaded next."""

from elbowroom.app.session import commands, effects
from elbowroom.app.session.next_state import NextState
from elbowroom.app.session.status import State
from elbowroom.app.session.tickets import ServedModel, Ticket

_ON_THE_WAY = (State.PREPARING, State.LOADING, State.READY, State.STOPPING)


def serve_waiting(step: NextState) -> None:
    if step.engine:
        _admit(step)
        if not any(ticket.uses_model for ticket in step.answering):
            _between_answers(step)
        return
    status = step.status
    if status.wakes and not step.closed:
        _wake(step)
    leaves_for_good = (
        status.holds or step.closed or (status.state is State.STOPPING and not (status.by_name or status.slept))
    )
    if leaves_for_good or step.status.state not in _ON_THE_WAY:
        step.refuse(step.waiting)


def request_ended(step: NextState, ticket: Ticket) -> None:
    if step.engine and ticket.uses_model and ticket in step.answering:
        step.set_timer(step.status.serving.idle_seconds)
    step.waiting = tuple(each for each in step.waiting if each is not ticket)
    step.answering = tuple(each for each in step.answering if each is not ticket)


def wants_another(step: NextState, ticket: Ticket) -> bool:
    return ticket.named and has_another(step, ticket)


def has_another(step: NextState, ticket: Ticket) -> bool:
    """Whether there is another model for it than the current one, named or not."""
    return ticket.model is not None and ticket.model.files.isdisjoint(step.status.files)


def _admit(step: NextState) -> None:
    """In order. Those behind a request for another model wait too, or two busy clients would starve a third."""
    admitted, blocked = [], step.outgrown
    for ticket in step.waiting:
        blocked |= wants_another(step, ticket)
        if ticket.avoid != step.engine and not (blocked and ticket.uses_model):
            admitted.append(ticket)
    step.to_do += [effects.Reply(ticket, step.engine) for ticket in admitted]
    step.answering += tuple(admitted)
    step.waiting = tuple(ticket for ticket in step.waiting if ticket not in admitted)


def _between_answers(step: NextState) -> None:
    other = next((ticket.model for ticket in step.waiting if wants_another(step, ticket)), None)
    if other:
        _load_named(step, other)
    elif step.outgrown and (load := step.same_again()):
        step.reload(load, "Going back to the full plan")
    elif step.overdue and not step.waiting and not step.answering:
        step.queue(None)
        step.change(slept=True)


def _wake(step: NextState) -> None:
    """A request that an engine has dropped does not wake a model that failed or was stopped."""
    status = step.status
    for ticket in (each for each in step.waiting if each.uses_model and not each.retry):
        if ticket.model and (wants_another(step, ticket) or not status.slept):
            return _load_named(step, ticket.model)
        if status.slept and (load := step.same_again()):
            return step.reload(load, "Waking the model")
    return None


def _load_named(step: NextState, model: ServedModel) -> None:
    step.begin(commands.Load(model.request, unasked=True), model.files)
