"""Sends a request again when its engine ends, be it another program's, the chat's or a batch's.

An engine may end under a request because it has run out of memory, because the user has applied a fix, or because the
GPU has been given away. The supervisor then decides whether there will be another engine. This loop asks it for one,
and is the only place that retries.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Protocol

from elbowroom.app.engine.http_client import EngineGone, first_to_end
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.session.tickets import Dispatcher, Ending, Ticket, Unavailable

_MOST_BREAKS = 5  # This allows one for each recovery, and two more. For a patient request, making room does not count.
_DEATH_IS_KNOWN = 3.0  # seconds after which an engine that dropped a request is taken to be alive


@dataclass(frozen=True)
class Break:
    """An engine has let go of a request before the end of its answer."""

    was_stopped: bool  # The supervisor stopped the engine. Otherwise the engine died.
    reason: Unavailable | None = None  # This is set if it was stopped in order to give the GPU away.


class Asker(Protocol):
    async def attempt(self, engine: Endpoint, ticket: Ticket) -> Ending:
        """Ask one engine. Raise EngineGone if it drops the request."""

    def after(self, broken: Break, ticket: Ticket) -> Ticket | None:
        """Return the ticket to ask again with, or None if this request cannot be sent again."""

    @property
    def was_refused(self) -> bool:
        """Tell whether the engine has sent an error in this attempt."""


async def until_answered(dispatcher: Dispatcher, ticket: Ticket, asker: Asker) -> Break | None:
    """Return None once an engine has answered, or else the last break. Raise Unavailable if no engine will come."""
    breaks = 0
    while True:
        ending: Ending | None = None
        try:
            if not (engine := await _admission(dispatcher, ticket)):
                dispatcher.release(ticket, Ending.DROPPED)
                engine = await asyncio.wrap_future(dispatcher.admit(ticket := replace(ticket, avoid=None)))
            with suppress(EngineGone):
                ending = await first_to_end(asker.attempt(engine, ticket), _recall_of(ticket))
        finally:
            # A client may hang up as soon as it reads an error, before the reply has ended.
            dispatcher.release(ticket, ending or (Ending.REFUSED if asker.was_refused else Ending.DROPPED))
        if ending:
            return None
        recalled = ticket.recalled
        broken = Break(recalled.done(), recalled.result() if recalled.done() else None)
        again = asker.after(broken, replace(ticket, retry=not broken.reason, avoid=None if broken.reason else engine))
        breaks += not (again and again.patient and broken.reason)
        if not again or breaks > _MOST_BREAKS:
            return broken
        ticket = again


async def _admission(dispatcher: Dispatcher, ticket: Ticket) -> Endpoint | None:
    """Wait for an engine, or return None if the engine to avoid is still there after a while."""
    with suppress(TimeoutError):
        admitted = asyncio.wrap_future(dispatcher.admit(ticket))
        return await asyncio.wait_for(admitted, _DEATH_IS_KNOWN if ticket.avoid else None)
    return None


async def _recall_of(ticket: Ticket) -> None:
    await asyncio.shield(asyncio.wrap_future(ticket.recalled))  # the supervisor may still complete it
