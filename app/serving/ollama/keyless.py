"""Guards Ollama's port, where no key is asked for: who may call, which routes there are, and what a reply may tell."""

import json
import re
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from elbowroom.app.serving.ollama.port import THIS_COMPUTER

# No browser gives a web page one of these origins. They are those of Electron, Tauri and VS Code.
_DESKTOP_APPS = ("app://", "file://", "tauri://", "vscode-file://", "vscode-webview://")
# Containers reach loopback by the last two, which no public name server can answer for.
_HOSTS = (*THIS_COMPUTER, "host.docker.internal", "host.containers.internal")
_COMPATIBLE = re.compile(r"/v1/((chat/)?completions|embeddings|responses|messages|audio/transcriptions)")
_ERROR_IN_STREAM = re.compile(rb'(event: \S+\n)?(data: )?\{"error"')
_JSON_TEXT = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_PATH = re.compile(r"(?<![\w:/<])(/(?!v1/|api/)[^\s/][^/\n]*/|[A-Za-z]:[\\/]|\\\\\w)")
_WITHHELD = b'"It failed. The reason names a file, so it is not given without the key. `elbowroom status` shows it."'


def names_a_path(text: str) -> bool:
    return _PATH.search(text) is not None


def why_forbidden(request: Request) -> str | None:
    """Refuse a web page. One that has pointed its own name at this computer may send no Origin, but has its Host."""
    if "origin" in request.headers and not _app_origin(request):
        return "Web pages may not use Ollama's port. Give this one Elbowroom's own address and its key."
    try:
        if urlsplit(f"//{request.headers.get('host', 'localhost')}").hostname in _HOSTS:
            return None
    except ValueError:
        pass
    return "Ollama's port answers only under the names localhost and 127.0.0.1."


def is_compatible_route(request: Request) -> bool:
    """Tell whether this is one of the routes of OpenAI and Anthropic that Ollama offers too."""
    return request.method == "POST" and _COMPATIBLE.fullmatch(request.scope["path"]) is not None


def preflight(request: Request) -> Response:
    asked = request.headers.get("access-control-request-headers", "")
    allowed = {"Access-Control-Allow-Methods": "GET, HEAD, POST, DELETE", "Access-Control-Allow-Headers": asked}
    return Response(status_code=204, headers=allowed)


def guarded(request: Request, send: Send) -> Send:
    """Wrap `send`, so that only a desktop app's origin may read a reply, and no failure names a file."""
    origin, has_failed = _app_origin(request), False

    async def send_guarded(message: Message) -> None:
        nonlocal has_failed
        if message["type"] == "http.response.start":
            has_failed = message["status"] >= 500
            dropped = [b"access-control-allow-origin", *[b"content-length"] * has_failed]
            headers = [pair for pair in message.get("headers", ()) if pair[0].lower() not in dropped]
            if origin:
                headers += [(b"access-control-allow-origin", origin.encode("latin-1")), (b"vary", b"Origin")]
            message = {**message, "headers": headers}
        elif (body := message.get("body")) and (has_failed or _ERROR_IN_STREAM.match(body)):
            message = {**message, "body": _JSON_TEXT.sub(_without_path, body)}
        await send(message)

    return send_guarded


def _app_origin(request: Request) -> str | None:
    origin = request.headers.get("origin", "")
    return origin if origin.startswith(_DESKTOP_APPS) else None


def _without_path(text: re.Match[bytes]) -> bytes:
    """Withhold the whole sentence, since a path may hold spaces and so has no certain end."""
    try:
        return _WITHHELD if names_a_path(json.loads(text[0])) else text[0]
    except ValueError:
        return _WITHHELD
