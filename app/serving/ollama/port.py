"""Listens where programs look for Ollama, and says who has that port if we cannot."""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.engine.loopback import listener_on

_LOOPBACK, _USUAL_PORT = "127.0.0.1", 11434
THIS_COMPUTER = ("localhost", _LOOPBACK, "::1", "0.0.0.0", "::")
_ANSWERS_WITHIN = 0.2  # seconds. Windows takes two to report that nothing listens


def ollama_port() -> int:
    """Return the port in OLLAMA_HOST if that means this computer, since Ollama's clients follow the variable too."""
    named = os.environ.get("OLLAMA_HOST", "").strip(" \"'")
    with suppress(ValueError):
        address = urlsplit(named if "://" in named else f"//{named}")
        if address.port and (address.hostname or _LOOPBACK) in THIS_COMPUTER:
            return address.port
    return _USUAL_PORT


def ollama_url() -> str:
    return f"http://{_LOOPBACK}:{ollama_port()}"


def listen_as_ollama() -> socket.socket:
    port = ollama_port()
    try:
        if not _is_answered(port):
            return listener_on(_LOOPBACK, port)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            what = f"Ollama's port, {port}, cannot be used: {error.strerror}."
            raise Problem(what, "Set OLLAMA_HOST to another port, for Elbowroom and for its clients.") from error
    raise Problem(
        f"Ollama's port, {port}, is in use by {_holder_of(port)}, so Elbowroom answers only at its own address.",
        "Free that port, and then switch this on again.",
    )


def _is_answered(port: int) -> bool:
    """Windows and macOS would let us bind over a program that listens on every address, and take its clients."""
    with socket.socket() as probe:
        probe.settimeout(_ANSWERS_WITHIN)
        return probe.connect_ex((_LOOPBACK, port)) == 0


def _holder_of(port: int) -> str:
    hidden = "another program"
    for process, ports in _listening():
        name = one_line(process.info["name"] or "a program", 60)
        if ports and port in ports:
            return "Elbowroom's own address" if process.pid == os.getpid() else f"{name} (process {process.pid})"
        if ports is None and name.casefold().removesuffix(".exe") == "ollama":
            hidden = f"another user's program, probably Ollama's service (process {process.pid})"
    return hidden


def _listening() -> Iterator[tuple[psutil.Process, set[int] | None]]:
    """Yield each process with the ports that it listens at, or with None if only its owner may see them."""
    for process in psutil.process_iter(["name"]):
        try:
            held = process.net_connections("tcp")
        except (psutil.Error, OSError):
            yield process, None
        else:
            yield process, {each.laddr.port for each in held if each.laddr and each.status == psutil.CONN_LISTEN}
