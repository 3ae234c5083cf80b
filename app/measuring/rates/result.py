"""Puts what was measured of this computer into words and JSON, for the window and the command line."""

from dataclasses import asdict, dataclass
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import GB, bandwidth_text, rate_text
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.hardware.machine import Source
from elbowroom.app.measuring.rates.load_check import LoadCheck
from elbowroom.app.measuring.rates.measure import DeviceResult
from elbowroom.app.measuring.rates.shortfall import Circumstances
from elbowroom.app.planning.inputs.situation import Situation

RATE_HEADINGS = ("Device", "Writes/s", "Data sheet", "Reads/s", "Data sheet")
ABOUT_THE_RATES = (
    "Tokens a second for an 8B model of 4 bits wholly on that device, worked out from the measured rates and from its "
    "data sheet. A processor is compared with a typical one of as many cores."
)
_UNKNOWN = "—"


@dataclass(frozen=True)
class RatesResult:
    """Holds one run's result, or the rates that are kept from earlier runs."""

    situation: Situation
    devices: tuple[DeviceResult, ...]
    circumstances: Circumstances
    findings: tuple[Finding, ...]
    seconds: float = 0.0
    engine: str = ""  # its origin
    load: LoadCheck | None = None

    @property
    def kept(self) -> list[DeviceResult]:
        return [each for each in self.devices if each.rates]

    @property
    def is_whole(self) -> bool:
        return len(self.kept) == len(self.devices)

    @property
    def is_worth_repeating(self) -> bool:
        """Tell whether a later run may be kept where this one was not."""
        return any(each.remedy for each in self.devices)

    @property
    def headline(self) -> str:
        if not self.kept:
            return "Nothing that was measured could be kept."
        what = "This computer was measured" if self.is_whole else "Part of this computer was measured"
        return f"{what}{', on battery' if self.situation.machine.on_battery else ''}. Plans and picks use these rates."

    @property
    def next_step(self) -> str:
        """Say what to do about the rates that were not kept, if there are any."""
        if self.is_worth_repeating:
            return " ".join(dict.fromkeys(each.remedy for each in self.devices if each.remedy))
        return "" if self.is_whole else "Plans go on as before. If measuring again does not help, report it as a bug."

    @property
    def problem(self) -> Problem | None:
        return Problem("\n".join(refusals), self.next_step) if (refusals := self.refusals()) else None

    def rows(self) -> list[tuple[str, ...]]:
        """Return the cells under RATE_HEADINGS."""
        rows = []
        for device in self.devices:
            if typical := device.typical:
                usual_writing, usual_reading = _usual(device)
                speeds = (typical.writing, usual_writing, typical.reading, usual_reading)
                rows.append((device.name, *(rate_text(each) if each else _UNKNOWN for each in speeds)))
        return rows

    def bandwidths(self) -> list[str]:
        lines = []
        for device in self.kept:
            if not (gpu := device.gpu):
                lines.append(f"The RAM is read at {bandwidth_text(self.situation.machine.ram.bandwidth.value)}.")
            elif device.rates and (copy := device.rates.pinned_copy_bytes or device.rates.mapped_copy_bytes):
                link = f", over a link of {bandwidth_text(gpu.pcie.bandwidth)}" if gpu.pcie else ""
                lines.append(f"Weights are copied to {gpu.name} at {bandwidth_text(copy * GB)}{link}.")
        return lines

    def refusals(self) -> list[str]:
        refused = (each for each in self.devices if each.why_not)
        return [f"The run on {each.name} was not kept, because {each.why_not}." for each in refused]

    def to_json(self) -> dict[str, Any]:
        """Scripts rely on these keys: add to them, and never rename one."""
        return {
            "summary": " ".join(filter(None, (self.headline, *self.refusals(), self.next_step))),
            "kept": self.is_whole,
            "on_battery": self.situation.machine.on_battery,
            "ram_bandwidth_gbs": round(self.situation.machine.ram.bandwidth.value / GB, 1),
            "devices": [_device_to_json(each) for each in self.devices],
            "findings": [
                {key: getattr(each, key) for key in ("id", "summary", "detail", "evidence", "fix")}
                for each in self.findings
            ],
            "seconds": round(self.seconds, 1),
        }


def _usual(device: DeviceResult) -> tuple[float | None, float | None]:
    """Return the speeds of writing and reading by the data sheet. A card whose figures are assumed has none."""
    gpu, typical = device.gpu, device.typical
    if not typical:
        return None, None
    return (
        None if gpu and gpu.bandwidth.source is Source.ASSUMED else typical.usual_writing,
        None if gpu and gpu.flops.source is Source.ASSUMED else typical.usual_reading,
    )


def _device_to_json(device: DeviceResult) -> dict[str, Any]:
    typical, keys = device.typical, ("decode_tps", "prefill_tps", "data_sheet_decode_tps", "data_sheet_prefill_tps")
    speeds = (*((typical.writing, typical.reading) if typical else (None, None)), *_usual(device))
    return {
        "name": device.name,
        "device": device.gpu.device if device.gpu else "CPU",
        "kept": device.rates is not None,
        "why_not": device.why_not or None,
        **{key: round(speed, 2) if speed else None for key, speed in zip(keys, speeds, strict=True)},
        "rates": asdict(device.rates) if device.rates else None,
        "left_out": device.left_out,
    }
