"""An engine as the lists show it."""

from dataclasses import dataclass
from datetime import date

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import age_text
from elbowroom.app.engine.build import WHEEL_ORIGIN, Engine
from elbowroom.app.engine.discovery import EngineLocation
from elbowroom.app.hardware.host import has_display_adapter
from elbowroom.app.hardware.machine import Machine

_FEATURES_SHOWN = ("AVX512", "AVX2", "AVX", "SSE3", "NEON", "SVE", "DOTPROD")
_OLD_AFTER_DAYS = 90
ALREADY_NEWEST = "The newest llama.cpp is already installed."


@dataclass(frozen=True)
class ListedEngine:
    known: EngineLocation
    engine: Engine | None
    problem: Problem | None
    in_use: bool

    @property
    def title(self) -> str:
        return self.known.origin[:1].upper() + self.known.origin[1:]

    @property
    def age_days(self) -> int | None:
        return max((date.today() - day).days, 0) if (day := self.known.day) else None

    @property
    def age(self) -> str:
        """Return words such as "Released 5 weeks ago". A build with no known release day is dated by its file."""
        if (days := self.age_days) is None:
            return "Age unknown"
        return f"{'Released' if self.known.released else 'Installed'} {age_text(days)}"

    @property
    def is_old(self) -> bool:
        return (self.age_days or 0) > _OLD_AFTER_DAYS

    @property
    def backend(self) -> str:
        if self.engine and not self.engine.knows_devices:
            return "Back end unknown"
        devices = self.engine.devices if self.engine else ()
        return ", ".join(dict.fromkeys(device.backend for device in devices)) or "CPU"

    @property
    def facts(self) -> str:
        if not self.engine:
            return self.problem.what if self.problem else ""
        features = [name for name in _FEATURES_SHOWN if name in (self.engine.traits.cpu_features or ())]
        no_gpu = "finds no GPU" if self.engine.knows_devices else "not asked about GPUs while the card is left alone"
        devices = ", ".join(device.description for device in self.engine.devices) or no_gpu
        return " · ".join((self.backend, devices, " ".join(features) or "processor features unknown"))


def unusable_gpu(machine: Machine, engine: Engine | None) -> str | None:
    """Return a sentence if a card stands idle because this engine cannot use it."""
    if engine is None or not engine.knows_devices:
        return None
    if card := next((gpu for gpu in machine.gpus if not gpu.device and not (gpu.unified and engine.devices)), None):
        return f"This llama.cpp ({engine.origin}) cannot use {card.name}, so models run slower than they could."
    if engine.origin == WHEEL_ORIGIN and not engine.devices and has_display_adapter():
        return "The built-in engine runs on the processor only. One for your GPU would be faster."
    return None
