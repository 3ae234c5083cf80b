"""Holds a runner's rules for requests: which go to the engine, which wait, and what is loaded for them."""

from collections.abc import Sequence
from dataclasses import replace

from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session import commands, effects
from elbowroom.app.session.state import NextState, RunnerState, Tenure
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tickets import Ticket

_ON_THE_WAY = (State.PREPARING, State.LOADING, State.READY, State.STOPPING)


def serve_waiting(step: NextState) -> None:
    if step.endpoint:
        _admit(step)
        _between_answers(step)
        return
    status = step.status
    if status.wakes and not step.closed:
        _wake(step)
    comes_back = status.by_name or status.slept or not status.is_current
    leaves_for_good = status.holds or step.closed or (status.state is State.STOPPING and not comes_back)
    if leaves_for_good or step.status.state not in _ON_THE_WAY:
        step.refuse([each for each in step.waiting if not waits_on(step, each) and not wants_another(step, each)])


def request_ended(step: NextState, ticket: Ticket) -> None:
    step.waiting = tuple(each for each in step.waiting if each is not ticket)
    if ticket in step.answering:
        step.note(answering=tuple(each for each in step.answering if each is not ticket))
        if step.endpoint and ticket.uses_model:
            step.change(keep_seconds=_time_to_keep(step.status, ticket))
            step.restart_idle_timer()


def _time_to_keep(status: Status, ticket: Ticket) -> float | None:
    """A client's wish for a longer stay outlasts requests that have none. A shorter one would cost those a load."""
    if ticket.keep_seconds is not None or status.keep_seconds is None:
        return ticket.keep_seconds
    return status.keep_seconds if status.keep_seconds >= replace(status, keep_seconds=None).idle_seconds else None


def waits_on(step: NextState, ticket: Ticket) -> bool:
    """Tell whether a request stays in line while the GPU has been given away."""
    return ticket.patient and bool(step.status.holds or step.status.made_room) and not step.closed


def wants_another(runner: RunnerState, ticket: Ticket) -> bool:
    """Tell whether a request belongs to another runner, as it does once the user has replaced this one's model."""
    status = runner.status
    is_choosy = ticket.named or status.is_trial  # A model that is being compared stands in for no other.
    return is_choosy and status.request is not None and has_another(runner, ticket) and not status.is_tuning


def has_another(runner: RunnerState, ticket: Ticket) -> bool:
    """Tell whether the ticket has another model than the runner's, whether or not the client named it."""
    return ticket.model is not None and ticket.model.files.isdisjoint(runner.status.files)


def needs_more(step: NextState, ticket: Ticket) -> bool:
    """Tell whether the model must be loaded again for this request, with a projector or a longer context."""
    return (request := step.status.request) is not None and _extended(step, request, [ticket]) != request


def _extended(step: NextState, request: LoadRequest, tickets: Sequence[Ticket]) -> LoadRequest:
    held = plan.context_per_request if (plan := step.status.plan) else 0
    for ticket in tickets:
        request = request.extended(ticket.projector, ticket.least_context if ticket.least_context > held else 0)
    return request


def _admit(step: NextState) -> None:
    """Admit in order. Those behind a request that needs a new engine wait too, or busy clients would starve it."""
    assert step.engine
    admitted, blocked = [], step.engine.tenure in (Tenure.OUTGROWN, Tenure.DISPLACED)
    for ticket in (each for each in step.waiting if not wants_another(step, each)):
        blocked |= needs_more(step, ticket)
        if ticket.avoid != step.endpoint and not (blocked and ticket.uses_model):
            admitted.append(ticket)
    step.to_do += [effects.Reply(ticket, step.endpoint) for ticket in admitted]
    step.note(answering=(*step.answering, *admitted))
    step.waiting = tuple(ticket for ticket in step.waiting if ticket not in admitted)


def _between_answers(step: NextState) -> None:
    assert step.engine
    if step.engine.is_busy:
        return
    if step.engine.tenure is Tenure.DISPLACED:
        step.queue(None)
    elif any(needs_more(step, ticket) for ticket in _own_tickets(step)):
        _load_again(step, "Loading what a request needs")
    elif step.engine.tenure is Tenure.OUTGROWN:
        _load_again(step, "Going back to the full plan")
    elif step.engine.tenure is Tenure.IDLE and not step.waiting and not step.answering:
        step.queue(None)
        step.change(slept=True, keep_seconds=None)


def _wake(step: NextState) -> None:
    """Load a model for the first waiting request that needs one.

    A request that an engine has dropped does not wake a model that failed or was stopped.
    """
    status = step.status
    for ticket in (each for each in _own_tickets(step) if each.uses_model and not each.retry):
        if status.state is State.FAILED and waits_on(step, ticket):
            continue  # the model does not fit beside the other program
        if ticket.model and not status.slept:
            return load_for(step, ticket)
        if status.slept and status.request:
            return _load_again(step, "Waking the model")
    return None


def load_for(step: NextState, ticket: Ticket) -> None:
    assert ticket.model
    request = step.as_served(replace(ticket.model.request.unextended(), origin=LoadOrigin.CLIENT))
    step.begin(commands.Load(request.extended(ticket.projector, ticket.least_context)), ticket.model.files)


def _load_again(step: NextState, stage: str) -> None:
    """Bring the model back as clients know it, with whatever the waiting requests need on top."""
    load = step.same_again()
    assert load
    request = _extended(step, load.request, _own_tickets(step))
    step.change(request=request)
    is_longer = request.goal.pins != load.request.goal.pins
    step.reload(replace(load, request=request, promised=None if is_longer else load.promised), stage)


def _own_tickets(step: NextState) -> list[Ticket]:
    return [ticket for ticket in step.waiting if not wants_another(step, ticket)]
