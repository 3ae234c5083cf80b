"""Where an engine, or the gateway in front of it, listens on this computer."""

import secrets
import socket
from dataclasses import dataclass


@dataclass(frozen=True)
class Endpoint:
    url: str
    key: str

    @property
    def headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.key}"}


def new_key() -> str:
    return f"sk-{secrets.token_hex(20)}"


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def listener_on(host: str, port: int) -> socket.socket:
    """Listen for clients, whose replies are sent at once.

    asyncio leaves Nagle's algorithm on for such a socket, and a small reply then waits 40 ms behind its own headers.
    """
    listener = socket.create_server((host, port), backlog=socket.SOMAXCONN)  # Windows cannot raise the backlog later.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
