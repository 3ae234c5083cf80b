"""Finds a reasoning effort that a model's chat template takes, once it has refused the one that a client sent.

Clients send one unasked, such as Codex's "medium", and Qwen4's template refuses all but low, high and xhigh.
"""

import re
from collections.abc import Collection
from typing import Any

from elbowroom.app.engine.http_client import parse_event
from elbowroom.app.serving.client_request import encoded

_LEVELS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
# Each API has a place of its own for it. An empty name stands for the request itself.
_PLACES = {
    "": "reasoning_effort",
    "chat_template_kwargs": "reasoning_effort",
    "reasoning": "effort",
    "output_config": "effort",
}


def with_another_effort(body: bytes, refusal: str, refused: Collection[str]) -> tuple[bytes, str] | None:
    """Return the body to send next, with the effort that was just refused. None if the refusal is of something else.

    The next effort is the nearest that the refusal names, and the higher of two. Without one, the template chooses.
    """
    if "effort" not in refusal.lower() or not isinstance(content := parse_event(body), dict):
        return None
    holders: list[tuple[dict[str, Any], str]] = [
        (holder, key)
        for name, key in _PLACES.items()
        if isinstance(holder := content.get(name) if name else content, dict) and holder.get(key) in _LEVELS
    ]
    if not holders:  # A misspelt level is the client's to mend.
        return None
    sent = holders[0][0][holders[0][1]]
    named = {*re.findall(r"[a-z]+", refusal)} - {sent, "none", *refused}
    offered = [each for each in reversed(_LEVELS) if each in named]
    nearest = min(offered, key=lambda each: abs(_LEVELS.index(each) - _LEVELS.index(sent)), default=None)
    for holder, key in holders:
        del holder[key]
        holder.update({key: nearest} if nearest else {})
    return encoded(content), sent
