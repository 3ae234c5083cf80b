"""Describes what the user wants."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Annotated, Any

from elbowroom.app.store.schema import Range

ALL_LAYERS = 99_999
_Size = Annotated[int, Range(0, 1 << 60)]


class Purpose(StrEnum):
    CHAT = "chat"
    CODING = "coding"
    DOCUMENTS = "documents"
    AGENT = "agent"


class Preference(StrEnum):
    FASTER = "faster"
    BALANCED = "balanced"
    SMARTER = "smarter"


@dataclass(frozen=True)
class TypicalTurn:
    """Gives the lengths of a typical exchange, in tokens."""

    history: int  # already in the context
    prompt: int
    answer: int
    least_context: int  # below this the goal is badly served
    wanted_context: int
    patience: int  # the seconds that people will wait for the prompt to be read
    rewrites: bool = False  # answers repeat long stretches of the prompt
    long_prompt: int = 4000  # read now and then: a text that is pasted, or an agent's instructions and tools

    @property
    def reads_much(self) -> bool:
        return self.prompt > self.answer


TURNS = {
    Purpose.CHAT: TypicalTurn(
        history=384, prompt=192, answer=400, least_context=4096, wanted_context=8192, patience=30
    ),
    Purpose.CODING: TypicalTurn(
        history=4096, prompt=2048, answer=600, least_context=16384, wanted_context=32768, patience=120, rewrites=True
    ),
    Purpose.DOCUMENTS: TypicalTurn(
        history=0, prompt=16000, answer=500, least_context=32768, wanted_context=65536, patience=600
    ),
    Purpose.AGENT: TypicalTurn(
        history=28000,
        prompt=1000,
        answer=300,
        least_context=65536,
        wanted_context=131072,
        patience=120,
        rewrites=True,
        long_prompt=28000,
    ),
}


@dataclass(frozen=True)
class Pins:
    """Holds the settings that the user fixed, counted as llama.cpp counts them. None leaves one to the planner."""

    ctx_size: int | None = None  # 0 for all that the model was trained on
    n_gpu_layers: int | None = None
    ubatch_size: int | None = None
    flash_attn: bool | None = None
    cache_type_k: str | None = None
    cache_type_v: str | None = None
    parallel: int | None = None
    n_cpu_moe: int | None = None
    tensor_split: tuple[float, ...] | None = None  # in the machine's order of cards
    threads: int | None = None
    threads_batch: int | None = None
    batch_size: int | None = None
    load_mode: str | None = None
    spec_type: str | None = None  # none, or llama.cpp's types with commas between
    spec_draft_n_max: int | None = None
    moe_cache_mib: int | None = None
    cache_ram: int | None = None  # MiB
    ctx_checkpoints: int | None = None
    flags: tuple[str, ...] | None = None  # more for llama-server, word by word


@dataclass(frozen=True)
class Goal:
    purpose: Purpose = Purpose.CHAT
    preference: Preference = Preference.BALANCED
    pins: Pins = field(default_factory=Pins)
    reserve: _Size | None = None  # bytes left free on each card; None for the default
    vram_cap: _Size | None = None  # the most bytes that may be taken of each card
    vision: bool = False  # load the model's projector, if it has one

    @property
    def turn(self) -> TypicalTurn:
        return TURNS[self.purpose]

    def changed_as(self, before: "Goal", after: "Goal") -> "Goal":
        pins = replace(self.pins, **_changes(before.pins, after.pins))
        return replace(replace(self, **_changes(before, after)), pins=pins)


def _changes(before: object, after: object) -> dict[str, Any]:
    return {name: value for name, value in vars(after).items() if getattr(before, name) != value}
