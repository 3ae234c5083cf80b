"""Reads AMD and Intel GPUs on Linux, from sysfs, each process's fdinfo and Intel's own memory query."""

import ctypes
import os
import re
import struct
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.hardware import host
from elbowroom.app.hardware.gpu_table import describe_gpu, describe_integrated, is_integrated
from elbowroom.app.hardware.machine import Backend, Gpu, GpuProcess, Pcie
from elbowroom.app.hardware.programs import fitted, program_name
from elbowroom.app.hardware.readers import pci
from elbowroom.app.hardware.readers.base import Glance, Paced, Readout, file_number, file_text

# These parse a process's fdinfo file.
_UNITS = {"": 1, "KiB": 1024, "MiB": MIB, "GiB": GIB}
_SIZE = re.compile(r"^drm-(resident|memory|total|shared)-([a-z]+\d*):\s*(\d+) *([KMG]iB)?\s*$", re.MULTILINE)
_ON_CARD, _IN_RAM = re.compile(r"(vram|local)\d*"), re.compile(r"(gtt|system)\d*")

# These are the ioctl numbers and the reply's layout for Intel's query of memory regions.
_I915_QUERY, _I915_REGIONS = 0xC0106479, 4
_XE_QUERY, _XE_REGIONS = 0xC0286440, 1
_REGION_SIZE = 88
_DEVICE_MEMORY = 1

# Going through every process's descriptors is expensive, so it is done only this often. Known ones are read each time.
_SCAN_SECONDS = 2.0
_INTEL_INTEGRATED = "0000:00:02.0"
_LENDERS = ("systemd", "systemd-logind", "elogind", "seatd")  # they open the card for the compositor


@dataclass(frozen=True)
class Held:
    size: int = 0
    shared: int = 0  # the part that another client may count too


@dataclass(frozen=True)
class DrmClient:
    """Stands for one opening of a card. Any number of descriptors, in any number of processes, can refer to it."""

    identity: str
    on_card: Held
    in_ram: Held
    has_sizes: bool  # older kernels name the client and no more


def parse_fdinfo(text: str) -> DrmClient | None:
    if not (identity := re.search(r"^(?:drm-client-id|pasid):\s*(\d+)", text, re.MULTILINE)):
        return None
    identity = re.search(r"^drm-client-id:\s*(\d+)", text, re.MULTILINE) or identity
    regions: dict[str, dict[str, int]] = {}
    for kind, region, number, unit in _SIZE.findall(text):
        regions.setdefault(region, {})[kind] = int(number) * _UNITS[unit]
    return DrmClient(identity[1], _held(regions, _ON_CARD), _held(regions, _IN_RAM), bool(regions))


def _held(regions: dict[str, dict[str, int]], names: re.Pattern[str]) -> Held:
    size = shared = 0
    for name, sizes in regions.items():
        if names.fullmatch(name):
            # These are three views of the same buffers, with the best first.
            resident = sizes.get("resident", sizes.get("memory", sizes.get("total", 0)))
            size, shared = size + resident, shared + min(sizes.get("shared", 0), resident)
    return Held(size, shared)


def counted_once(holdings: Iterable[tuple[int, Held]]) -> dict[int, int]:
    """Return each process's bytes, with shared buffers counted once.

    The kernel does not say who shares a buffer, so it is taken to be two: a program and the compositor.
    """
    holdings = list(holdings)
    shared = [held.shared for _, held in holdings]
    claimed, real = sum(shared), max([sum(shared) // 2, *shared])
    sizes: dict[int, int] = {}
    for pid, held in holdings:
        sizes[pid] = sizes.get(pid, 0) + held.size - held.shared + held.shared * real // (claimed or 1)
    return sizes


def find_descriptors(proc: Path) -> dict[str, list[tuple[int, Path]]]:
    """Return the fdinfo files of each node in /dev/dri, oldest process first.

    Other users' processes are closed to us.
    """
    found: dict[str, list[tuple[int, Path]]] = {}
    for pid in sorted(int(each.name) for each in proc.iterdir() if each.name.isdigit()):
        with suppress(OSError), os.scandir(proc / str(pid) / "fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    if (target := os.readlink(descriptor)).startswith("/dev/dri/"):  # noqa: PTH115 - Path is too slow here
                        info = proc / str(pid) / "fdinfo" / descriptor.name
                        found.setdefault(target.rpartition("/")[2], []).append((pid, info))
    return found


def parse_regions(driver: str, reply: bytes) -> tuple[int, int]:
    """Return the total and the used bytes of an Intel card's own memory.

    Without privileges, many kernels say that nothing is used.
    """
    total = used = 0
    first = 8 if driver == "xe" else 16
    for index in range(struct.unpack_from("=I", reply)[0]):
        kind, size, figure = struct.unpack_from("=H6xQQ", reply, first + index * _REGION_SIZE)
        if kind == _DEVICE_MEMORY:
            total, used = total + size, used + (figure if driver == "xe" else max(size - figure, 0))
    return total, used


def query_regions(driver: str, node: Path) -> bytes:
    """Ask Intel's i915 or xe driver for its memory regions.

    It takes two calls: one for the reply's length, and one for the reply.
    """
    if sys.platform != "linux":
        raise OSError("only Linux has this call")
    import fcntl

    def ask(length: int, address: int) -> int:
        if driver == "xe":
            query = bytearray(struct.pack("=QIIQ16x", 0, _XE_REGIONS, length, address))
            fcntl.ioctl(card, _XE_QUERY, query)
            return int(struct.unpack_from("=I", query, 12)[0])
        item = ctypes.create_string_buffer(struct.pack("=QiIQ", _I915_REGIONS, length, 0, address))
        fcntl.ioctl(card, _I915_QUERY, bytearray(struct.pack("=IIQ", 1, 0, ctypes.addressof(item))))
        return int(struct.unpack_from("=i", item, 8)[0])

    with node.open("r+b", buffering=0) as card:
        if (length := ask(0, 0)) <= 0:
            raise OSError("the driver does not list its memory")
        reply = ctypes.create_string_buffer(length)
        ask(length, ctypes.addressof(reply))
        return reply.raw


@dataclass(frozen=True)
class _Card:
    device: Path
    driver: str
    name: str
    nodes: tuple[str, ...]  # These are its names in /dev/dri.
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
        # The key is the card's address, and the files are those of the last reading.
        self._client_files: dict[str, list[tuple[int, Path]]] = {}

    def read(self) -> Readout:
        return Readout(tuple(gpu for card in self._cards() if (gpu := self._read(card))))

    def glance(self, gpu: Gpu, pid: int | None) -> Glance:
        """Read the cheap figures. AMD's driver keeps these counts in RAM, so reading them wakes nothing."""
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
            driver=self._driver_version(card),
        )
        return self._with_sensors(gpu, card)

    def _driver_version(self, card: _Card) -> str | None:
        """Only a driver that was installed apart has a version of its own. The others come with the kernel."""
        own = file_text(self._root / "sys/module" / card.driver / "version")
        number = re.match(r"\d+(\.\d+)*", own or file_text(self._root / "proc/sys/kernel/osrelease"))
        return f"{card.driver} {number[0]}" if number else None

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
        """Return each process's ROCm memory. ROCm allocates through another device, which fdinfo may not cover."""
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
            # Half of the RAM is the least that Intel's drivers offer, so it stands until the engine gives its limit.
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
    # See https://github.com/ggml-org/llama.cpp/issues/14854.
    has_chips = (card.device / "mem_info_vram_vendor").exists()
    has_northbridge = any(file_text(label) == "vddnb" for label in card.device.glob("hwmon/*/in*_label"))
    if has_northbridge or (not has_chips and (is_integrated(card.name) or total < GIB)):
        return describe_integrated(card.name, total, used, gtt_total, gtt_used)
    return describe_gpu(card.name, Backend.VULKAN, total, max(total - used, 0), unified=False)


def _heat(device: Path) -> tuple[int | None, bool]:
    """Return the first sensor's degrees, and whether any sensor has reached the limit at which the card slows
    itself.
    """
    sensors = [
        (degrees, file_number(path.with_name(path.name.replace("input", "crit"))))
        for path in sorted(device.glob("hwmon/*/temp?_input"))
        if (degrees := file_number(path))
    ]
    return sensors[0][0] // 1000 if sensors else None, any(limit and now >= limit > 0 for now, limit in sensors)
