"""Sorts what a server prints by who wrote it.

Until it is open to clients, all is the engine's own. After that, a line that repeats text from a request is the
client's. Of the rest, only what follows the engine's last sign of life can explain its death.
"""

import json
import math
import re
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from elbowroom.app.engine.http_client import parse_event

_QUOTED = (
    re.compile(r"(llama_model_loader: - kv +\d+:).*"),  # one line each
    # The name, the special tokens and a sample of the template are printed raw, line breaks included.
    re.compile(r"(print_info: general\.name).*?(?=print_info: max token length)", re.DOTALL),
    re.compile(r"(chat template, example_format:).*?(?=chat template, thinking)", re.DOTALL),
)

_NO_GPU = re.compile(
    r"warning: (no usable GPU found|one possible reason is that llama|consult docs/build)"
    r"|([\d.]+ \w )?(ggml_vulkan: No devices found|ggml_cuda_init: failed to initialize \w+: no \w+-capable device)"
)
_LINES_KEPT = 500
LOG_DELAY = 0.3  # seconds: another thread writes the log, so a line can follow the reply that it is about
_PHRASE_END = re.compile(r'["\r\n]|\\.')
_OF_THE_LOG = re.compile(r"\d+\.\d\d\.\d{3}\.\d{3} I ")
_SHORTEST_PHRASE = 12  # characters. A shorter one may stand in the engine's own lines by chance


def without_model_text(log: str) -> str:
    for pattern in _QUOTED:
        log = pattern.sub(r"\1 ", log)
    return log


def as_alias(name: str) -> str:
    """--alias takes a list, and llama.cpp would read a leading dash as another flag."""
    return name.replace(",", " ").lstrip("- ").rstrip() or "model"


@dataclass
class _Line:
    text: str
    printed: float
    is_quote: bool = False


@dataclass
class _Request:
    text: bytes
    began: float
    quotable_until: float = math.inf


class ServerOutput:
    """This holds what an engine has printed. Its methods are safe to call from several threads."""

    def __init__(self, hides_gpus: bool = False) -> None:
        """With `hides_gpus`, complaints about finding no GPU are dropped, which would pass for a driver's fault."""
        self._hides_gpus = hides_gpus
        self._load: deque[str] = deque(maxlen=10 * _LINES_KEPT)
        self._serving: deque[_Line] = deque(maxlen=_LINES_KEPT)
        self._requests: dict[object, _Request] = {}
        self._alive_at = 0.0
        self.is_open = False  # to clients
        self.has_whole_load = False

    def add(self, line: str) -> None:
        if self.is_open:
            self._serving.append(_Line(line, time.monotonic()))
        elif not (self._hides_gpus and _NO_GPU.match(line)):
            self._load.append(line)
            self.has_whole_load |= line.rstrip().endswith("model loaded")

    def request_began(self, request: object, text: bytes) -> None:
        self._requests[request] = _Request(text, time.monotonic())

    def request_ended(self, request: object) -> None:
        if known := self._requests.get(request):
            known.quotable_until = time.monotonic() + LOG_DELAY

    def was_alive(self, seconds_ago: float = 0) -> None:
        self._alive_at = max(self._alive_at, time.monotonic() - seconds_ago)

    @property
    def load(self) -> str:
        return "\n".join(self._load.copy())

    @property
    def is_cut_short(self) -> bool:
        """Return whether a failed load ended before its log said why, as it may on a busy machine."""
        lines = self._load.copy()
        return any(map(_OF_THE_LOG.match, lines)) and not any("exiting due to" in line for line in lines)

    @property
    def last_words(self) -> str:
        """An uncaught exception counts by its type alone, since its message can quote the model's answer."""
        return self.since(self._alive_at).partition("what():")[0]

    def since(self, moment: float) -> str:
        """Return what it printed while serving, without the clients' lines. The model's own text may be among it."""
        lines = self._serving.copy()
        for request in self._requests.copy().values():
            _mark_quotes(request, lines)
        return "\n".join(line.text for line in lines if line.printed >= moment and not line.is_quote)

    def forget_requests(self) -> None:
        """Let go of the text of those that have ended, once the lines that quote it are marked."""
        for key, request in self._requests.copy().items():
            if request.quotable_until < time.monotonic():
                _mark_quotes(request, self._serving.copy())
                del self._requests[key]


def _mark_quotes(request: _Request, lines: Iterable[_Line]) -> None:
    """llama.cpp repeats whole values or whole lines of them, at times in lower case."""
    if not (later := [line for line in lines if line.printed >= request.began]):
        return
    text = request.text.decode(errors="replace")
    if content := parse_event(request.text):
        text += json.dumps(content, ensure_ascii=False)  # with its escapes resolved
    log = "\n".join(line.text for line in later).lower()
    for phrase in {each.strip() for each in _PHRASE_END.split(text.lower())}:
        if len(phrase) >= _SHORTEST_PHRASE and phrase in log:
            for line in later:
                line.is_quote |= phrase in line.text.lower()
