"""Finds the GPUs that a log names, and whether the right ones are at work."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from elbowroom.app.diagnosis.finding import Cause, Finding, warning
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.log import SIZE, Hit, Log, evidence_of
from elbowroom.app.diagnosis.logs.privacy import redacted
from elbowroom.app.diagnosis.logs.programs import System
from elbowroom.app.hardware.gpu_table import is_integrated, name_words
from elbowroom.app.hardware.machine import Machine

_DEVICE = r"((?:cuda|vulkan|rocm|sycl|mtl|metal)\d{0,2})"
_USING = rf"using device {_DEVICE} \((.{{1,100}}?)\)(?: \([^()]*\))? - \d"
# These lines give only a device's number, so each pattern maps to the start of the device's name.
_LISTED = {
    r"ggml_vulkan: (\d{1,2}) = ([^|\n]{1,100}?) \|": "vulkan",
    r"\bvulkan(\d{1,2}): ([^|\n]{1,100}?) \| uma": "vulkan",
    r"device (\d{1,2}): ([^,\n]{1,80}), compute capability": "cuda",
    r"device (\d{1,2}): ([^,\n]{1,80}), gfx": "rocm",
    rf"\b{_DEVICE} ?: (.{{1,100}}?) \(\d+ mib, \d+ mib free": "",
    rf"inference compute.{{0,160}} name={_DEVICE} description=\"([^\"\n]{{1,100}})": "",
    r"gpu name: ()(apple m\d[a-z ]{0,6})": "metal",
    r"gpu name: (mtl\d) \((apple m\d[a-z ]{0,6})\)": "",
    _USING: "",
}
_BUFFERS = (
    rf"\b{_DEVICE}(?:_mapped)? (?:model )?buffer size = {SIZE}",
    rf"model weights\W (?:device|buffer)={_DEVICE} size=\W?{SIZE}",
)
_IN_NVIDIA_SMI = r"\| \d{1,2} ((?:nvidia|geforce|tesla|quadro) [^|\n]{1,40}?) (?:on|off|wddm|tcc) \|"
_DROPPED = (
    r"amdgpu (?:is not supported|too old)",
    r"gpu is too old",
    r"filtering device which didn't fully initialize",
    r"(?:dropping|skipping) (?:cuda|rocm) device",
    r"gpu has too little memory to allocate any layers",
    r"ggml_opencl: drop unsupported device",
)
_SMALL_INTEGRATED = re.compile(r"gfx(?:90c|103[3567]|1103|115[02])")
_SOFTWARE = re.compile(r"llvmpipe|lavapipe|swiftshader|basic render", re.IGNORECASE)


@dataclass(frozen=True)
class LoggedCard:
    device: str  # in lower case, such as vulkan0
    name: str
    hit: Hit
    in_use: bool | None  # None where the log does not tell

    @property
    def is_discrete(self) -> bool:
        shares_ram = is_integrated(self.name) or re.search(r"uma: 1|type=igpu", self.hit.line.lower())
        return not shares_ram and not _SOFTWARE.search(self.name)


def read_cards(log: Log, since: int) -> list[LoggedCard]:
    """Return the GPUs that the log names. They are listed before a run starts, so the whole log is searched."""
    named = {prefix + hit.groups[0]: hit for sign, prefix in _LISTED.items() for hit in log.find(sign)[-16:]}
    # The list's own line says whether the device shares RAM.
    named |= {f"vulkan{hit.groups[0]}": hit for hit in log.find(next(iter(_LISTED)))[-16:]}
    used = {hit.groups[0] for hit in log.find(*_BUFFERS, since=since) if hit.size(1)}
    used = used or {hit.groups[0] for hit in log.find(_USING, since=since)}
    known = bool(used & named.keys())
    return [
        LoggedCard(device, _as_printed(hit, 1), hit, device in used if known else True if len(named) == 1 else None)
        for device, hit in named.items()
    ]


def _as_printed(hit: Hit, group: int) -> str:
    at = hit.line.lower().find(hit.groups[group])
    name = redacted(hit.line[at : at + len(hit.groups[group])])
    return re.sub(r"\) \([^()]*\)$", ")", name.strip())  # This drops the driver's name.


def wrong_device(
    log: Log, cards: list[LoggedCard], machine: Machine | None, controls: Controls
) -> tuple[Cause, Finding] | None:
    used = [card for card in cards if card.in_use]
    if not (weak := next((card for card in used if not card.is_discrete), None)):
        return None
    evidence, fix = evidence_of(*(card.hit for card in cards)), f"Choose the card with {controls.device}."
    if any(card.is_discrete for card in used):
        summary = f"Part of the model is on {weak.name}, which is slower than the card."
        detail = "That device works from system memory, and every token waits for it."
        return Cause.PARTIAL_OFFLOAD, warning("wrong_device", summary, detail, evidence, fix)
    idle = [card.name for card in cards if card.is_discrete]
    unseen = [_as_printed(hit, 0) for hit in log.find(_IN_NVIDIA_SMI)]
    unseen += [gpu.name for gpu in (machine.gpus if machine else ()) if not (gpu.unified or gpu.carved_out or gpu.link)]
    unseen = [name for name in unseen if not is_integrated(name)]
    if not idle:
        install = (
            controls.gpu_build
            if controls.system is System.MACOS
            else f"Install its driver, and {controls.driver_check}"
        )
        fix = f"The program does not list the card. {install}."
    if better := idle or unseen:
        summary = f"The model runs on {weak.name}, and not on {better[0]}."
        return Cause.GPU_NOT_USED, warning("wrong_device", summary, "The faster device stands idle.", evidence, fix)
    if _SOFTWARE.search(weak.name):
        summary, detail = "The GPU is not used.", f"{weak.name} is the processor, imitating a GPU."
        return Cause.GPU_NOT_USED, warning("wrong_device", summary, detail, evidence, fix)
    return None


def cards_left_out(log: Log, cards: list[LoggedCard], controls: Controls) -> Iterator[Finding]:
    """Report a card that was dropped or stands idle while another is at work."""
    dropped = [hit for hit in log.find(*_DROPPED) if not _SMALL_INTEGRATED.search(hit.line)]
    if dropped:
        detail = "Its memory is not available to the model."
        fix = f"{controls.update}."
        if controls.system is not System.MACOS:
            fix += f" If that card is still dropped, update its driver, or {controls.other_backend}."
        yield warning("card_dropped", "The program dropped one of the GPUs.", detail, evidence_of(*dropped[-2:]), fix)
        return
    used = [card for card in cards if card.in_use and card.is_discrete]
    for card in cards:
        # Two back ends list the same card under two names.
        twin = any(name_words(each.name) == name_words(card.name) and each.device[0] != card.device[0] for each in used)
        if used and card.in_use is False and card.is_discrete and not twin:
            evidence = evidence_of(*(each.hit for each in cards))
            detail = "The program lists it, and put none of the model on it."
            fix = f"If the model needs the room, or that card is the faster one, choose it with {controls.device}."
            yield warning("card_dropped", f"{card.name} is not used.", detail, evidence, fix)
