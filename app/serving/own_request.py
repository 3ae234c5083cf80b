"""Sends a request from the chat or a batch.

It takes its turn and is metered like any other, but skips the HTTP server.
"""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.http_client import OWN_CLIENT, EngineGone, ask_engine, json_headers
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.reading import Reading
from elbowroom.app.serving.client_request import read_client_request
from elbowroom.app.serving.meter import Meter
from elbowroom.app.session.retrying import Break, until_answered
from elbowroom.app.session.status import State
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import Ending, Ticket, Unavailable


class ModelStopped(Problem):
    """The user has stopped the model, so this is no failure."""

    def __init__(self) -> None:
        super().__init__("The model was stopped before it had answered.", "Start it again.")


class EngineLost(Problem):
    def __init__(self, what: str = "The engine stopped before it had answered.") -> None:
        super().__init__(what, "Try again, or start the model again.")


class OwnRequest:
    """Implements Asker for our own requests. A subclass says what to send, and takes what comes back."""

    def __init__(self, supervisor: Supervisor, path: str, client: str = OWN_CLIENT) -> None:
        self.supervisor, self._path, self._client = supervisor, path, client
        self.was_refused = False
        self.reading = Reading(0, 0.0)  # of the last attempt

    def content(self) -> Mapping[str, object]:
        raise NotImplementedError

    def take(self, status: int, chunk: bytes) -> None:
        """Take a whole reply, or whole events of a stream."""
        raise NotImplementedError

    async def send(self, ticket: Ticket) -> None:
        try:
            if await until_answered(self.supervisor, self._with_text(ticket), self):
                raise EngineLost
        except Unavailable as cause:
            status = self.supervisor.status.of(ticket.model.files if ticket.model else frozenset())
            is_stopped = status.state in (State.STOPPING, State.STOPPED) and not status.holds
            raise status.problem or (ModelStopped if is_stopped else cause) from None

    async def attempt(self, engine: Endpoint, ticket: Ticket) -> Ending:
        asked = read_client_request(self._path, json.dumps(self.content()).encode())
        meter, self.was_refused = Meter(asked, self._client, partial(self.supervisor.report, ticket)), False
        try:
            async with ask_engine(engine, "POST", self._path.encode(), json_headers(self._client), asked.body) as reply:
                async for chunk in meter.watch(reply):
                    self.was_refused = reply.status >= 400 or meter.failed
                    self.take(reply.status, chunk)
        except EngineGone:
            meter.fail(502)
            raise
        except asyncio.CancelledError:
            if (recalled := ticket.recalled).done():
                meter.fail("recalled" if recalled.result() else "stopped")
            raise
        finally:
            self.reading = meter.finish()
        return Ending.REFUSED if self.was_refused else Ending.ANSWERED

    def after(self, broken: Break, ticket: Ticket) -> Ticket | None:
        """Return the ticket to ask again with.

        Work that was interrupted for a pause or a game waits until the model is back.
        """
        return self._with_text(replace(ticket, patient=ticket.patient or broken.reason is not None))

    def _with_text(self, ticket: Ticket) -> Ticket:
        return replace(ticket, text=json.dumps(self.content(), ensure_ascii=False).encode(errors="replace"))
