"""Holds what llama.cpp knows about an architecture and a header does not say.

packaging/refresh_families.py reads it out of llama.cpp's source, into resources/families.json.
"""

from dataclasses import dataclass
from datetime import date
from functools import lru_cache

from elbowroom.app.common.tables import json_table


@dataclass(frozen=True)
class Family:
    """Describes an architecture. The defaults are for one that is newer than the table."""

    usual_memory: bool = False  # its cache is of a kind that the planner can calculate
    window_period: int | None = None  # every nth layer sees the whole context. With None, a window key is ignored
    full_layer_first: bool = False  # that layer starts each period instead of ending it
    window: int = 0  # where the header gives none
    windowed_at_layers: int | None = None  # only the model with this many layers has a window
    first_shared_cache: int | None = None  # layers from this one on read an earlier layer's cache
    norm_first: bool = True  # a layer normalizes its input, and not only its output
    guesses: bool = False  # llama.cpp can run a prediction head (MTP) of its own kind
    rolls_back: bool = False  # to undo wrong guesses, it keeps one more recurrent state for each
    lazy_table: bool = False  # its per-layer embeddings may stay on disk
    kind: str | None = None  # where it is no chat model: projector, embedding, speech, draft or diffusion


@lru_cache(maxsize=256)
def family_of(architecture: str) -> Family:
    return Family(**json_table("families.json")["families"].get(architecture, {}))


def is_known(architecture: str) -> bool:
    """Return False for an architecture that is newer than the table, or that only a fork of llama.cpp runs."""
    return architecture in json_table("families.json")["families"]


def source_date() -> date:
    """Return the date of the llama.cpp that the table was read from, which is also the one in the bundle."""
    return date.fromisoformat(json_table("families.json")["date"])
