"""AMD and Intel GPUs on Linux, from sysfs and the clients' fdinfo."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.app.hardware import host
from elbowroom.app.hardware.gpu_table import describe_gpu, describe_integrated, is_integrated
from elbowroom.app.hardware.machine import Backend, Gpu, GpuProcess, Pcie
from elbowroom.app.hardware.programs import fitted, program_name
from elbowroom.app.hardware.readers import pci
from elbowroom.app.hardware.readers.base import Glance, Paced, Readout, file_number, file_text
from elbowroom.app.hardware.readers.fdinfo import DrmClient, counted_once, find_descriptors, parse_fdinfo
from elbowroom.app.hardware.readers.intel_memory import parse_regions, query_regions
from elbowroom.app.units import GIB

_SCAN_SECONDS = 2.0  # going through every process's descriptors is the dear part; known ones are read each time
_INTEL_INTEGRATED = "0000:00:02.0"
_LENDERS = ("systemd", "systemd-logind", "elogind", "seatd")  # they open the card for the compositor


@dataclass(frozen=True)
class _Card:
    device: Path
    driver: str
    name: str
    nodes: tuple[str, ...]  # in /dev/dri
    asleep: bool

    def may_poll(self, used: int) -> bool:
        return not self.asleep and (used >= pci.IN_USE or not pci.may_sleep(self.device))


class DrmReader:
    subject = "AMD and Intel GPUs"

    def __init__(self, root: Path = Path("/"), regions: Callable[[str, Path], bytes] = query_regions) -> None:
        self._root, self._regions = root, regions
        self._descriptors = Paced(lambda: find_descriptors(root / "proc"), _SCAN_SECONDS)
        self._links: dict[Path, Pcie | None] = {}
        self._intel_totals: dict[Path, int] = {}
        self._client_files: dict[str, list[tuple[int, Path]]] = {}  # by the card's address, as of the last reading

    def read(self) -> Readout:
        return Readout(tuple(gpu for card in self._cards() if (gpu := self._read(card))))

    def glance(self, gpu: Gpu, pid: int | None) -> Glance:
        """AMD's driver keeps these counts in RAM, so reading them wakes nothing."""
        if not gpu.pci_address:
            return Glance()
        used = file_number(self._root / "sys/bus/pci/devices" / gpu.pci_address / "mem_info_vram_used")
        files = self._client_files.get(gpu.pci_address, ())
        own = (parse_fdinfo(file_text(info)) for owner, info in files if owner == pid)
        sizes = {client.identity: client.on_card.size for client in own if client}
        return Glance(None if used is None else max(gpu.total - used, 0), sum(sizes.values()) if sizes else None)

    def _cards(self) -> list[_Card]:
        nodes: dict[Path, list[str]] = {}
        for node in sorted((self._root / "sys/class/drm").glob("*")):
            if re.fullmatch(r"(card|renderD)\d+", node.name):
                nodes.setdefault((node / "device").resolve(), []).append(node.name)
        cards = []
        for device in sorted(nodes, key=lambda device: device.name):
            driver = re.search(r"^DRIVER=(amdgpu|i915|xe)$", file_text(device / "uevent"), re.MULTILINE)
            if driver:
                ids = (file_number(device / name, 16) or 0 for name in ("vendor", "device", "revision"))
                name = pci.card_name(self._root, *ids)
                cards.append(_Card(device, driver[1], name, tuple(nodes[device]), pci.is_asleep(device)))
        return cards

    def _read(self, card: _Card) -> Gpu | None:
        clients = [] if card.asleep else self._clients(card)
        on_card = counted_once((pid, client.on_card) for pid, client in clients)
        in_ram = counted_once((pid, client.in_ram) for pid, client in clients)
        if card.driver == "amdgpu":
            for pid, size in self._rocm_memory(card).items():
                on_card[pid] = max(on_card.get(pid, 0), size)
            gpu, watched = _amd(card), True
        else:
            gpu = self._intel(card, sum(on_card.values()), sum(in_ram.values()))
            watched = not clients or any(client.has_sizes for _, client in clients)
        if not gpu:
            return None
        programs = [
            GpuProcess(pid, program_name(pid), size + in_ram.get(pid, 0))
            if gpu.unified
            else GpuProcess(pid, program_name(pid), size, in_ram.get(pid))
            for pid, size in on_card.items()
        ]
        gpu = replace(
            gpu,
            programs=fitted(programs, gpu.used if gpu.total else sum(on_card.values())),
            uuid=f"PCI-{card.device.name}" if watched else None,
            pci_address=card.device.name,
        )
        return self._with_sensors(gpu, card)

    def _clients(self, card: _Card) -> list[tuple[int, DrmClient]]:
        clients: dict[str, tuple[int, DrmClient]] = {}
        files = sorted(each for node in card.nodes for each in self._descriptors().get(node, ()))
        self._client_files[card.device.name] = files
        for pid, info in files:
            text = file_text(info)
            # The descriptor's number may have gone to another card since the scan.
            if card.device.name in text and (client := parse_fdinfo(text)):
                first = clients.get(client.identity)
                if not first or file_text(self._root / f"proc/{first[0]}/comm") in _LENDERS:
                    clients[client.identity] = pid, client
        return list(clients.values())

    def _rocm_memory(self, card: _Card) -> dict[int, int]:
        """ROCm allocates through another device, which fdinfo may not cover."""
        kfd, sizes = self._root / "sys/class/kfd/kfd", {}
        processes = [each for each in (kfd / "proc").glob("*") if each.name.isdigit()]
        for node in (kfd / "topology/nodes").glob("*") if processes and not card.asleep else ():
            minor = re.search(r"^drm_render_minor (\d+)", file_text(node / "properties"), re.MULTILINE)
            if minor and f"renderD{minor[1]}" in card.nodes:
                name = f"vram_{file_text(node / 'gpu_id')}"
                sizes = {int(process.name): file_number(process / name) or 0 for process in processes}
        return sizes

    def _intel(self, card: _Card, on_card: int, in_ram: int) -> Gpu:
        if card.device.name == _INTEL_INTEGRATED:
            # Until the engine gives its limit: half of the RAM is the least that Intel's drivers offer.
            return describe_integrated(card.name, 0, 0, host.read_memory()[0] // 2, in_ram)
        used = on_card
        if not card.asleep and (card.device not in self._intel_totals or card.may_poll(on_card)):
            self._intel_totals.setdefault(card.device, 0)
            with suppress(OSError):
                reply = self._regions(card.driver, self._root / "dev/dri" / card.nodes[-1])
                self._intel_totals[card.device], reported = parse_regions(card.driver, reply)
                used = max(used, reported)
        total = self._intel_totals.get(card.device, 0)  # where it is unknown, the engine's list has it
        return describe_gpu(card.name, Backend.VULKAN, total, max(total - used, 0), unified=False)

    def _with_sensors(self, gpu: Gpu, card: _Card) -> Gpu:
        has_link = not (gpu.unified or gpu.carved_out)
        if has_link and not card.asleep and card.device not in self._links:
            self._links[card.device] = pci.best_link(card.device)
        gpu = replace(gpu, pcie=self._links.get(card.device), load=0.0 if card.asleep else None)
        if has_link and not card.may_poll(gpu.used):
            return gpu
        busy = file_number(card.device / "gpu_busy_percent")
        temperature, too_hot = _heat(card.device)
        return replace(
            gpu,
            load=None if busy is None else busy / 100,
            temperature=temperature,
            throttle="heat" if too_hot else None,
            lanes_now=pci.lanes_now(card.device) if has_link else None,
        )


def _amd(card: _Card) -> Gpu | None:
    total, used, gtt_total, gtt_used = (
        file_number(card.device / f"mem_info_{name}") or 0
        for name in ("vram_total", "vram_used", "gtt_total", "gtt_used")
    )
    if not total + gtt_total:
        return None
    # Only a card with memory chips names their maker. An APU's "VRAM" is RAM that the firmware set aside.
    has_chips = (card.device / "mem_info_vram_vendor").exists()
    has_northbridge = any(file_text(label) == "vddnb" for label in card.device.glob("hwmon/*/in*_label"))
    if has_northbridge or (not has_chips and (is_integrated(card.name) or total < GIB)):
        return describe_integrated(card.name, total, used, gtt_total, gtt_used)
    return describe_gpu(card.name, Backend.VULKAN, total, max(total - used, 0), unified=False)


def _heat(device: Path) -> tuple[int | None, bool]:
    """The first sensor's degrees, and whether any has reached the limit at which the card slows itself."""
    sensors = [
        (degrees, file_number(path.with_name(path.name.replace("input", "crit"))))
        for path in sorted(device.glob("hwmon/*/temp?_input"))
        if (degrees := file_number(path))
    ]
    return sensors[0][0] // 1000 if sensors else None, any(limit and now >= limit > 0 for now, limit in sensors)
