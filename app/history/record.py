"""Defines what is kept of one request, and takes that from its reading. The words are never kept."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from elbowroom.app.common.text import one_line
from elbowroom.app.diagnosis.live.observation import Sample
from elbowroom.app.engine.reading import Reading
from elbowroom.app.engine.settings import SETTINGS
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.plan import Plan

# Shorter work is mostly the engine's fixed costs, so its speed says little.
FEWEST_WRITTEN, FEWEST_READ = 32, 128

SettingValue = str | int | float | bool
Programs = tuple[tuple[str, int], ...]  # each name with its bytes of VRAM, largest first

# These flags follow the free RAM, so they differ at most loads, and they change no speed.
_LEFT_OUT = ("--cache-ram", "--ctx-checkpoints")
# Only these words of the user's own flags are stored. Any other could be a key, a template or a prompt.
_HARMLESS = re.compile(r"--?[a-zA-Z][\w.-]{0,40}|-?\d{1,6}(\.\d{1,6})?|on|off|auto")
_MOST_PROGRAMS = 8


@dataclass(frozen=True)
class EngineSetup:
    """Holds what stays the same for as long as one engine runs."""

    model: str
    quant: str
    file: str  # its name without the folder, so that moving a model keeps its history
    file_size: int
    engine: str  # where it came from, in words
    engine_id: str  # changes when the program does
    settings: tuple[tuple[str, SettingValue], ...]
    role: ModelRole = ModelRole.CHAT
    # The planned memory follows what was free at the load, so it does not make a setup another one.
    vram: int | None = field(default=None, compare=False)
    ram: int | None = field(default=None, compare=False)

    @property
    def model_key(self) -> str:
        return f"{self.file_size}:{self.file}"


class RequestRecord(NamedTuple):
    """Records one request. It is a tuple, because a hundred thousand are made in one reading of the history."""

    setup: EngineSetup
    time: float  # when it ended, in seconds since 1970
    client: str = ""
    outcome: str = "answered"  # It may also be "failed" or "interrupted".
    alone: bool = True  # no other request ran beside it
    engine_timed: bool = True  # its speeds are the engine's own, and not by our clock
    prompt_tokens: int = 0
    cached_tokens: int = 0
    answer_tokens: int = 0
    accepted_tokens: int = 0  # Speculation guessed this many of the answer's tokens.
    prefill_tps: float | None = None
    decode_tps: float | None = None
    first_token_seconds: float | None = None
    free_vram: int | None = None  # This was free while the model was loaded.
    busy_program: str | None = None  # another program that kept the processor busy
    programs: Programs | None = None  # None where the card was not read
    requests: int = 1  # The record of a model that writes nothing sums up several.

    def with_next(self, later: "RequestRecord") -> "RequestRecord":
        """Sum up this record and a later one of a model that writes nothing."""
        timed = [(each.read_tokens, each.read_tokens / each.prefill_tps) for each in (self, later) if each.prefill_tps]
        seconds = sum(seconds for _, seconds in timed)
        return later._replace(
            alone=self.alone and later.alone,
            prompt_tokens=self.prompt_tokens + later.prompt_tokens,
            prefill_tps=sum(tokens for tokens, _ in timed) / seconds if seconds else None,
            requests=self.requests + later.requests,
        )

    @property
    def read_tokens(self) -> int:
        return self.prompt_tokens - self.cached_tokens

    @property
    def is_comparable(self) -> bool:
        return self.alone and self.engine_timed and self.outcome == "answered"

    @property
    def writing(self) -> float | None:
        """Return the writing speed, if it can be compared with another request's."""
        return self.decode_tps if self.answer_tokens >= FEWEST_WRITTEN and self.is_comparable else None

    @property
    def reading(self) -> float | None:
        """Return the reading speed, if it can be compared with another request's."""
        return self.prefill_tps if self.read_tokens >= FEWEST_READ and self.is_comparable else None


def setup_of(plan: Plan, engine: str) -> EngineSetup:
    settings: dict[str, SettingValue] = {}
    for setting in SETTINGS:
        if setting.name and not setting.flags.startswith(_LEFT_OUT) and (value := setting.value(plan)) is not None:
            settings[setting.name] = value if isinstance(value, int | float) else one_line(Path(str(value)).name)
    others: dict[str, SettingValue] = {
        "gpus": one_line(", ".join(gpu.name for gpu in plan.used_gpus)),
        "parts_in_ram": plan.settings.placement.parts_in_ram,
        "vision": plan.projector is not None,
        "flags": " ".join(each if _HARMLESS.fullmatch(each) else "…" for each in plan.situation.goal.pins.flags or ()),
    }
    settings |= {name: value for name, value in others.items() if value}
    variant = plan.variant
    return EngineSetup(
        one_line(plan.model.name),
        one_line(variant.quant),
        one_line(variant.path.name if variant.path else plan.model.name),
        variant.size,
        one_line(engine),
        one_line(plan.situation.traits.identity, 1000),
        tuple(sorted(settings.items())),
        plan.role,
        plan.memory.vram,
        plan.memory.host.taken,
    )


def record_of(setup: EngineSetup, reading: Reading, alone: bool, ended: float, sample: Sample | None) -> RequestRecord:
    has_failed = reading.error and not reading.was_stopped
    if setup.role.writes and not reading.writes:  # The user's own flags have made a chat model embed.
        setup = replace(setup, role=ModelRole.EMBEDDING)
    return RequestRecord(
        setup,
        ended,
        one_line(reading.client),
        "answered" if reading.is_answered else "failed" if has_failed else "interrupted",
        alone,
        not reading.by_our_clock,
        reading.prompt_tokens,
        reading.cached_tokens,
        reading.written_tokens,
        reading.accepted,
        reading.prefill_tps,
        reading.decode_tps,
        reading.first_token_seconds,
        _free_vram(sample) if sample else None,
        sample.busiest_program if sample else None,
        _programs(sample) if sample else None,
    )


def _free_vram(sample: Sample) -> int | None:
    """Return the free VRAM of the cards that the model uses or, where it uses none, of all the local cards."""
    free = [card.pool.free for card in sample.cards] or [gpu.free for gpu in sample.machine.gpus if not gpu.link]
    return sum(free) if free else None


def _programs(sample: Sample) -> Programs:
    held: Counter[str] = Counter()
    for gpu in sample.machine.gpus:
        held.update(gpu.memory_by_program())
    return tuple((one_line(name, 60), size) for name, size in held.most_common(_MOST_PROGRAMS))
