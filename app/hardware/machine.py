"""Describes a computer at one moment. Sizes are bytes, bandwidths are bytes a second, and unknown is None."""

from collections import Counter
from dataclasses import dataclass, field
from enum import StrEnum

from elbowroom.app.hardware.measured_rates import MeasuredRates


class Backend(StrEnum):
    CUDA = "CUDA"
    VULKAN = "Vulkan"
    ROCM = "ROCm"
    METAL = "Metal"
    SYCL = "SYCL"
    RPC = "RPC"  # a device of another computer


class Source(StrEnum):
    MEASURED = "measured"
    REPORTED = "reported"  # by the driver, or by a machine file
    PUBLISHED = "published"  # looked up by the card's name
    ASSUMED = "assumed"


@dataclass(frozen=True)
class Figure:
    value: float
    source: Source


@dataclass(frozen=True)
class GpuProcess:
    pid: int | None
    name: str
    memory: int | None
    spilled: int | None = None  # what the driver keeps for it in system memory


@dataclass(frozen=True)
class Pcie:
    generation: int
    width: int

    @property
    def bandwidth(self) -> float:
        """Return the link's peak in bytes a second, after its line coding."""
        per_lane = {1: 0.25e9, 2: 0.5e9}.get(self.generation, 0.985e9 * 2 ** (self.generation - 3))
        return float(per_lane * self.width)


@dataclass(frozen=True)
class Link:
    """Describes the network link to one device of another computer."""

    address: str  # HOST:PORT
    round_trip: float  # seconds
    bandwidth: Figure
    index: int = 0  # This is its number among that server's devices.
    devices: int = 1

    @property
    def device(self) -> str:
        """Return a name for the device that lasts. llama.cpp's own depends on which servers it is given."""
        return f"RPC{self.index}[{self.address}]"


@dataclass(frozen=True)
class Gpu:
    name: str
    backend: Backend
    total: int
    free: int
    bandwidth: Figure
    flops: Figure  # FP32 operations a second
    architecture: str | None = None
    memory_type: str | None = None
    driver_reserved: int = 0
    programs: tuple[GpuProcess, ...] = ()
    pcie: Pcie | None = None
    uuid: str | None = None
    unified: bool = False  # it has no memory of its own, and shares the system's
    device: str | None = None  # the engine's name for it, such as Vulkan0
    load: float | None = None  # 0 to 1
    throttle: str | None = None  # what holds its clocks down, such as "heat"
    temperature: int | None = None  # in degrees Celsius
    lanes_now: int | None = None  # This is its PCIe link's current width. Only a busy card shows all its lanes.
    pci_address: str | None = None  # such as 0000:01:00.0
    carved_out: bool = False  # It is integrated, but has so much RAM set aside that it is planned as a card.
    link: Link | None = None  # This is set if the card is in another computer.
    driver: str | None = None  # the driver's version
    power_limit: int | None = None  # watts
    default_power_limit: int | None = None

    @property
    def used(self) -> int:
        return max(self.total - self.free - self.driver_reserved, 0)

    @property
    def unattributed(self) -> int:
        """Return the bytes in use that the driver attributes to no program."""
        return max(self.used - sum(program.memory or 0 for program in self.programs), 0)

    def memory_by_program(self) -> dict[str, int]:
        """Add up the memory of the processes of each name, and list the largest first."""
        shares: Counter[str] = Counter()
        for program in self.programs:
            if program.memory:
                shares[program.name] += program.memory
        return dict(shares.most_common())

    def held_by(self, pid: int) -> int | None:
        """Return a process's share of the card, or None if the driver does not give it."""
        sizes = [program.memory for program in self.programs if program.pid == pid and program.memory is not None]
        return sum(sizes) if sizes else None

    def grower_since(self, then: "Gpu") -> str | None:
        """Name the program that has taken most of what this card has lost, if there is one."""
        before = then.memory_by_program()
        growth = {name: size - before.get(name, 0) for name, size in self.memory_by_program().items()}
        name = max(growth, key=lambda name: growth[name], default=None)
        return name if name and growth[name] >= (then.free - self.free) / 2 else None


@dataclass(frozen=True)
class Accelerator:
    """Describes a device that is listed but never used in a plan."""

    name: str
    total: int | None
    free: int | None
    note: str  # This says why no plan uses it.
    is_remote: bool = False  # It is another computer, and is named by its address.


@dataclass(frozen=True)
class Cpu:
    name: str
    cores: int  # physical cores that this process may use
    avx2: bool | None = None
    performance_cores: int | None = None  # This is set where the other cores are efficiency cores.

    @property
    def fast_cores(self) -> int:
        return self.performance_cores or self.cores


@dataclass(frozen=True)
class Ram:
    total: int
    available: int
    bandwidth: Figure
    pinnable: int | None = None  # the most that the system lets a program pin, where it sets a limit


@dataclass(frozen=True)
class Machine:
    cpu: Cpu
    ram: Ram
    gpus: tuple[Gpu, ...] = ()
    notes: tuple[str, ...] = ()  # what could not be read, and what to do about it
    accelerators: tuple[Accelerator, ...] = ()
    on_battery: bool | None = None  # A computer without a battery is on mains.
    # A machine file brings its own rates, if any. None stands for this computer, whose rates are in the store.
    rates: tuple[MeasuredRates, ...] | None = field(default=None, compare=False)


def free_by_card(machine: Machine) -> dict[str, int]:
    """Return each card's free bytes by its UUID, for the cards whose own memory a driver reports."""
    return {gpu.uuid: gpu.free for gpu in machine.gpus if gpu.uuid and not gpu.unified and not gpu.link}
