"""Answers on the gateway's sockets, with uvicorn."""

import asyncio
import socket
import sys
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

import uvicorn

from elbowroom.app.serving.proxy import Proxy
from elbowroom.app.session.tickets import Dispatcher, GatewayControls

if sys.platform == "win32":
    _PAUSE_AFTER_FAILURE = 0.001  # This pause, in seconds, keeps a lasting failure from taking a whole core.

    class _Accepted(socket.socket):
        def shutdown(self, how: int) -> None:
            """Ignore the error after a reset, or asyncio would neither close the socket nor stop counting it."""
            with suppress(OSError):
                super().shutdown(how)

    class _SteadyProactor(asyncio.IocpProactor):
        """Retries a failed accept, after which asyncio would close the listener.

        See https://github.com/python/cpython/issues/93821. asyncio's selector loop does not do that, but holds only 512
        sockets.
        """

        def accept(self, listener: socket.socket) -> asyncio.Future[Any]:
            return asyncio.ensure_future(self._accept(listener))

        async def _accept(self, listener: socket.socket) -> Any:
            while True:
                accepting = None
                try:
                    # Each listener waits on a socket of its own. The base class takes this one before it yields.
                    accepting = self._accepting = _Accepted(listener.family, proto=socket.IPPROTO_TCP)
                    accepting.setblocking(False)
                    return await super().accept(listener)
                except OSError:
                    if accepting:
                        accepting.close()
                    if listener.fileno() < 0:
                        raise
                await asyncio.sleep(_PAUSE_AFTER_FAILURE)

        def _get_accept_socket(self, family: int) -> socket.socket:
            return self._accepting

    def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        """Ignore socket errors, since the proactor loop reports each client that resets as a fault of its own."""
        if not isinstance(context.get("exception"), OSError):
            loop.default_exception_handler(context)

    def _new_loop() -> asyncio.AbstractEventLoop:
        loop = asyncio.ProactorEventLoop(_SteadyProactor())
        loop.set_exception_handler(_report)
        return loop

else:
    _new_loop = asyncio.new_event_loop


class _QuietServer(uvicorn.Server):
    """Sleeps until it is stopped. uvicorn's own loop wakes ten times a second, to keep a date and to see whether it
    should stop.
    """

    def __init__(self, config: uvicorn.Config, stop: Future[None]) -> None:
        super().__init__(config)
        self._stop = stop

    async def main_loop(self) -> None:
        await asyncio.wrap_future(self._stop)


def serve(
    listener: socket.socket,
    keyless: socket.socket | None,
    key: str,
    dispatcher: Dispatcher,
    controls: GatewayControls,
    stop: Future[None],
) -> None:
    """Serve both sockets with one application, so that they share its limits."""
    config = uvicorn.Config(
        Proxy(key, dispatcher, controls, keyless.getsockname() if keyless else None),
        log_config=None,
        log_level="critical",
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        date_header=False,
        # This is longer than clients keep a connection, or one would send on it just as it closes.
        timeout_keep_alive=600,
        timeout_graceful_shutdown=1,
    )
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(_QuietServer(config, stop).serve([listener, keyless] if keyless else [listener]))
