"""Holds the address that stays the same while engines come and go."""

import errno
import selectors
import socket
import threading
from concurrent.futures import Future
from contextlib import nullcontext

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.loopback import Endpoint, listener_on, new_key
from elbowroom.app.serving.ollama.port import listen_as_ollama
from elbowroom.app.session.address import Serving
from elbowroom.app.session.tickets import Dispatcher, GatewayControls

_LOOPBACK, _EVERY_NETWORK = "127.0.0.1", "0.0.0.0"


class Gateway:
    def __init__(self, serving: Serving, dispatcher: Dispatcher, controls: GatewayControls) -> None:
        self._listener = _listen(_EVERY_NETWORK if serving.network else _LOOPBACK, serving.port)
        self.endpoint = Endpoint(f"http://{_LOOPBACK}:{self._listener.getsockname()[1]}", serving.key or new_key())
        self.caveat, self._keyless = "", None
        try:
            self._keyless = listen_as_ollama() if serving.ollama else None
        except Problem as problem:  # Our own address is served all the same.
            self.caveat = str(problem)
        self._stop: Future[None] = Future()
        self._closing, self._closer = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, args=(dispatcher, controls), name="gateway", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stop.set_result(None)
        self._closer.close()
        self._thread.join()

    def _serve(self, dispatcher: Dispatcher, controls: GatewayControls) -> None:
        """Start the HTTP server once the first client connects, since its libraries take 7 MiB."""
        with self._listener, self._keyless or nullcontext():
            with self._closing, selectors.DefaultSelector() as callers:
                for each in filter(None, (self._listener, self._keyless, self._closing)):
                    callers.register(each, selectors.EVENT_READ)
                callers.select()
            if not self._stop.done():
                from elbowroom.app.serving.http_server import serve

                serve(self._listener, self._keyless, self.endpoint.key, dispatcher, controls, self._stop)


def _listen(host: str, port: int) -> socket.socket:
    try:
        return listener_on(host, port)
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        what = (
            f"Port {port} is in use by another program." if taken else f"Port {port} cannot be used: {error.strerror}."
        )
        raise Problem(what, "Choose another port.") from error
