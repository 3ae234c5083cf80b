"""The HTTP side: loopback, the key, and one request at a time for the model."""

import json
import secrets
import select
import socket
import socketserver
import sys
import threading
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from elbowroom.app.common.units import MIB
from elbowroom.app.engine.embedded.errors import EngineError, Refusal, unsupported
from elbowroom.app.engine.embedded.generation import GenerationStep
from elbowroom.app.engine.embedded.replies import ResponseFormat
from elbowroom.app.engine.embedded.request import RequestFields
from elbowroom.app.engine.embedded.service import Service

_HEALTH = ("/health", "/v1/health")
_LLAMA_SERVER_ONLY = ("embedding", "rerank", "infill", "responses", "messages", "metrics", "lora-adapters", "audio")
_LARGEST_BODY = 100 * MIB
_LONGEST_STALL = 120  # seconds for which a client that has stopped reading may hold up the others


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # there it would let two programs share a port
    request_queue_size = 64

    def __init__(self, options: Namespace) -> None:
        self.keys = _read_keys(options.api_key_file) if options.api_key_file else None
        self.patience = min(max(options.timeout, 1), _LONGEST_STALL)
        self.service: Service | None = None
        # Always the same thread, in order of arrival: OpenMP keeps a team of threads for each one that calls it.
        self.model_thread = ThreadPoolExecutor(1)
        try:
            super().__init__((options.host, options.port), _Handler)
        except (OSError, OverflowError) as error:
            what = f"couldn't bind HTTP server socket, hostname: {options.host}, port: {options.port}"
            raise EngineError(what) from error

    def handle_error(self, request: Any, client_address: Any) -> None:
        """The default prints a traceback, which can quote a prompt."""


def serve(options: Namespace) -> None:
    """Until the process is ended."""
    server = _Server(options)
    listening = threading.Thread(target=server.serve_forever, daemon=True)
    listening.start()
    server.service = server.model_thread.submit(Service, options).result()
    print(f"main: model loaded\nmain: server is listening on http://{options.host}:{options.port}", file=sys.stderr)
    listening.join()


def _read_keys(path: str) -> list[bytes]:
    try:
        return Path(path).read_bytes().split()
    except OSError as error:
        raise EngineError(f"failed to open file '{path}': {error.strerror}") from error


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server
    _streaming = False

    def setup(self) -> None:
        super().setup()
        self.connection.settimeout(self.server.patience)

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing about a request is printed."""

    def do_GET(self) -> None:
        try:
            self._answer()
        except Refusal as refusal:
            self._refuse(refusal)
        except OSError:  # the client has gone
            self.close_connection = True
        except Exception as error:
            reason = str(error) if isinstance(error, EngineError) else f"unexpected {type(error).__name__}"
            print(f"error: {reason}", file=sys.stderr)
            self._refuse(Refusal(f"Compute error: {reason}.", 500))

    do_POST = do_GET

    def _answer(self) -> None:
        path, service, body = self.path.partition("?")[0], self.server.service, self._body()
        if not service:
            raise Refusal("Loading model", 503)
        if path in _HEALTH:
            self._send(200, {"status": "ok"})
            return
        if not self._has_key():
            raise Refusal("Invalid API Key", 401)
        if not (route := service.routes.get((self.command, path))):
            is_known = path.removeprefix("/v1").lstrip("/").startswith(_LLAMA_SERVER_ONLY)
            raise unsupported(path) if is_known else Refusal("File Not Found", 404)
        result = route(RequestFields.parse(body) if self.command == "POST" else RequestFields({}))
        if isinstance(result, ResponseFormat):
            write = self._stream if result.generation.request.stream else self._gather
            self.server.model_thread.submit(write, service, result).result()
        else:
            self._send(200, result)

    def _body(self) -> bytes:
        if "Transfer-Encoding" in self.headers:
            raise Refusal("The request needs a Content-Length.", 411)
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or len(length) > 12 or int(length) > _LARGEST_BODY:
            raise Refusal(f"The request's Content-Length must be at most {_LARGEST_BODY}.", 413)
        return self.rfile.read(int(length))

    def _has_key(self) -> bool:
        if self.server.keys is None:
            return True
        offered = (self.headers.get("Authorization", "").removeprefix("Bearer "), self.headers.get("X-Api-Key", ""))
        return any(secrets.compare_digest(each.encode("latin-1"), key) for each in offered for key in self.server.keys)

    def _gather(self, service: Service, reply: ResponseFormat) -> None:
        """Send the reply in one piece, once all of it is written."""
        steps: list[GenerationStep] = []
        service.run(reply.generation, steps.append, self._check_client)
        text = GenerationStep(None, "".join(step.reasoning for step in steps), "".join(step.content for step in steps))
        self._send(200, reply.whole(text))

    def _stream(self, service: Service, reply: ResponseFormat) -> None:
        """Send the reply as server-sent events, while it is written."""

        def send(step: GenerationStep) -> None:
            for event in reply.events(step):
                self._send_event(_encoded(event))

        service.run(reply.generation, send, self._check_client)
        for event in reply.last_events():
            self._send_event(_encoded(event))
        self._end_stream(reply.last_word)

    def _check_client(self) -> None:
        if select.select([self.connection], [], [], 0)[0] and not self.connection.recv(1, socket.MSG_PEEK):
            raise ConnectionAbortedError

    def _refuse(self, refusal: Refusal) -> None:
        if self._streaming:
            self._end_stream(_encoded(refusal.body))
        else:
            self._send(refusal.status, refusal.body)

    def _send(self, status: int, content: object) -> None:
        body = _encoded(content)
        self._begin(status, {"Content-Type": "application/json; charset=utf-8", "Content-Length": str(len(body))})
        self.wfile.write(body)

    def _send_event(self, data: bytes) -> None:
        if not self._streaming:
            self._streaming = True
            self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        event = b"data: %b\n\n" % data
        self.wfile.write(b"%x\r\n%b\r\n" % (len(event), event))

    def _end_stream(self, last: bytes | None) -> None:
        if last:
            self._send_event(last)
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status: int, headers: dict[str, str]) -> None:
        self.send_response_only(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()


def _encoded(content: object) -> bytes:
    return json.dumps(content, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
