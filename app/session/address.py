"""Stores where and how to serve, from one start to the next."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Annotated

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.loopback import free_port, is_free, new_key
from elbowroom.app.store.document import Document
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import BadValue, Range

NETWORK_WARNING = (
    "Anyone who can reach this computer and has the key can use the model. Requests, answers and the key itself "
    "cross the network unencrypted, so do this only on a network that you trust."
)
_USUAL_PORT = 8480


def checked_key(key: str) -> str:
    if not re.fullmatch("[!-~]+", key):
        raise BadValue(key, "letters, digits and punctuation, with no spaces")
    return key


@dataclass(frozen=True)
class Serving:
    port: Annotated[int, Range(0, 65535)] = 0  # 0 takes any free port.
    key: Annotated[str, checked_key] = ""  # An empty key means that a new one is made.
    network: bool = False  # other computers may connect
    # The model gives its memory back after this long without a request, or never for 0.
    idle_seconds: Annotated[int, Range(0, 1 << 24)] = 0
    parallel: Annotated[int, Range(0, 256)] = 0  # requests at once; 0 leaves it to the plan
    ollama: bool = False  # Programs on this computer are also answered at Ollama's port, without the key.


class ServingStore:
    def __init__(self, home: Home) -> None:
        self._document = Document(home.root / "serving.json")

    def load(self) -> Serving:
        return self._document.load(Serving)

    def save(self, serving: Serving) -> None:
        self._document.update(lambda _: asdict(serving))

    def fill_in(self, port: int, key: str) -> None:
        """Store a port and a key where there are none.

        This takes the lock, so that two instances that start together end with one address.
        """
        self._document.change(Serving, lambda old: {"port": old.port or port, "key": old.key or key})


def kept_serving(home: Home) -> Serving:
    """Return the stored settings, making a port and a key the first time."""
    store = ServingStore(home)
    if (serving := store.load()).port and serving.key:
        return serving
    port, key = _USUAL_PORT if is_free(_USUAL_PORT) else free_port(), new_key()
    with suppress(Problem):  # they then last for this run only
        store.fill_in(port, key)
    serving = store.load()
    return replace(serving, port=serving.port or port, key=serving.key or key)
