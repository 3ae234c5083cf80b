"""Describes what one device achieved on the real engine, as it is stored and as a machine file holds it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from elbowroom.app.common.text import one_line
from elbowroom.app.store.schema import BadValue, Range

REFERENCE_TYPE = "Q4_K"  # Every measurement has this tensor type, and any other can be scaled from it.

_Text = Annotated[str, one_line]
_Billions = Annotated[float, Range(0.001, 1e8)]  # a second


def _with_reference(speeds: Mapping[str, float]) -> Mapping[str, float]:
    if REFERENCE_TYPE not in speeds:
        raise BadValue(speeds, f"an object with a figure for {REFERENCE_TYPE}")
    return speeds


@dataclass(frozen=True)
class MeasuredRates:
    """Speeds are billions a second: of weights, by tensor type, unless the name says otherwise."""

    device: _Text  # a card's name and back end, or the processor's name
    writing: Annotated[Mapping[str, _Billions], _with_reference]
    reading: Annotated[Mapping[str, _Billions], _with_reference]  # for each token
    layer_microseconds: Annotated[float, Range(0, 1e7)]
    reading_pass: Mapping[str, _Billions] = field(default_factory=dict)  # on top of `reading`, for each micro-batch
    writing_state_bytes: _Billions | None = None  # of recurrent layers
    reading_state_bytes: _Billions | None = None
    writing_attention: _Billions | None = None  # multiplications, measured only on the processor
    reading_attention: _Billions | None = None
    pinned_copy_bytes: _Billions | None = None  # from RAM to the card
    mapped_copy_bytes: _Billions | None = None
    threads: Annotated[int, Range(1, 4096)] = 1
    build: _Text = ""  # what sets this kind of engine apart on the processor, such as "no AVX2"
    engine: _Text = ""  # a digest, since an engine's identity holds its path
    driver: _Text | None = None
    on_battery: bool = False
    taken: Annotated[float, Range(0, 1e11)] = 0  # seconds since 1970

    @property
    def key(self) -> str:
        power = "battery" if self.on_battery else "mains"
        return "; ".join(filter(None, (self.device, self.build, self.engine, self.driver, power)))
