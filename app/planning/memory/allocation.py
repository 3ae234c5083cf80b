"""Calculates from its header what a model takes of each memory."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from elbowroom.app.hardware.machine import Backend
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.calibration import HOST, Scales
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory import kv_cache
from elbowroom.app.planning.memory.budget import split_overhead
from elbowroom.app.planning.memory.compute_buffer.sizes import ComputeBuffer
from elbowroom.app.planning.memory.compute_buffer.tensors import Role
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.settings import Context, Placement

PLAINEST = 2


class HeadMemory:
    def __init__(self, layout: Layout, context: Context, situation: Situation, scratch: ComputeBuffer) -> None:
        assert layout.head
        self._layout, self._head, self._context, self._traits = layout, layout.head, context, situation.traits
        own = context.of_head(situation.traits.has("--spec-draft-n-ubatch"))
        shape = layout.head_shape
        self._scratch = scratch.of_head(shape)
        self._known: dict[tuple[Backend | None, int, bool, bool], tuple[int, int]] = {}
        self._tensors = self._scratch.tensors(own)
        self._cache = sum(kv_cache.layer_sizes(shape, own, rotated=not situation.traits.older_graph))

    def sizes(self, backend: Backend | None, cards: int, first: int, parts_in_ram: int) -> tuple[int, int]:
        """Return its bytes in RAM and on the last card, when the layers from `first` are on the cards."""
        key = (backend, cards, *self._layout.head_in_ram(first, parts_in_ram))
        if key not in self._known:
            self._known[key] = self._sizes(*key)
        return self._known[key]

    def _sizes(self, backend: Backend | None, cards: int, in_ram: bool, parts_copied: bool) -> tuple[int, int]:
        head = self._head
        weights = 0 if self._layout.shape.head else head.size
        role = Role(backend, kinds_copied=in_ram, parts_copied=parts_copied) if backend else Role(None)
        held = weights + self._scratch.head(self._tensors, role) + self.states_handed_over(cards)
        if not backend:
            return head.input_size + held + self._cache, 0
        host = head.input_size + self._scratch.host(self._tensors, False)
        return host + self._cache * in_ram, held + self._cache * (not in_ram)

    def states_handed_over(self, cards: int) -> int:
        """Return the last layer's output for a whole batch, which waits for the head. A dry run leaves it out."""
        if self._traits.older_graph or not self._cache:
            return 0
        return 4 * self._layout.shape.width * min(self._context.batch(cards), self._context.size)


@dataclass(frozen=True)
class Buffers:
    """Holds the sizes that llama.cpp reports for a device."""

    weights: int = 0
    context: int = 0
    compute: int = 0
    head: int = 0  # the prediction head's own context and scratch space, and a side file's weights

    @property
    def total(self) -> int:
        return self.weights + self.context + self.compute + self.head


class Allocation(NamedTuple):
    host: Buffers
    cards: tuple[Buffers, ...]  # in the order of the placement


@dataclass(frozen=True)
class Correction:
    """Says how the engine's dry run, or an earlier load, differed from the calculation."""

    scales: Scales = field(default_factory=Scales)
    margin: int = 0  # taken off every card's budget
    plainer: int = 0  # it crashed, so try with less: 1 drops the quantized cache, and 2 every card but one too
    plain: bool = False  # it could not run the prediction head
    expert_cache: bool | None = None  # None leaves it to the rule


class MemoryModel:
    """Prepares the sums for one model and one Context, so that placements are cheap to try."""

    def __init__(
        self, layout: Layout, scratch: ComputeBuffer, context: Context, situation: Situation, scales: Scales
    ) -> None:
        self.context = context
        self._layout = layout
        self._scratch = scratch
        self._tensors = scratch.tensors(context)
        self._situation = situation
        self._scales = scales
        sizes = kv_cache.layer_sizes(layout.shape, context, rotated=not situation.traits.older_graph)
        sizes = sizes if scales.context == 1 else [int(size * scales.context) for size in sizes]
        self._cache_sums = [0, *accumulate([*sizes, 0])]
        self._copies = situation.copies_weights(context)
        self._head = HeadMemory(layout, context, situation, scratch) if context.guesses else None
        self._on_disk = table_on_disk(layout.shape, situation)
        self._compute: dict[Role, int] = {}
        self._pools: dict[tuple[int, bool], int] = {}

    def held(self, start: int, end: int, parts_in_ram: int) -> int:
        """Return the weights and context of some layers on a card."""
        weights = int(self._layout.size(start, end, parts_in_ram) * self._scales.weights)
        return weights + self._cache_sums[end] - self._cache_sums[start]

    def regime(self, first: int, parts_in_ram: int) -> Hashable:
        """Name all that `compute`, `extra` and `pool` depend on. Most of a search's placements share a few regimes."""
        return self._scratch.kinds_before(first), self._layout.what_is_in_ram(first, parts_in_ram)

    def compute(self, gpus: tuple[int, ...], position: int, first: int, parts_in_ram: int) -> int:
        """Return the scratch space of one of `gpus`, when the layers from `first` are on them."""
        copies, index = self._copies and position == self._copier(gpus), gpus[position]
        role = Role(
            self._situation.machine.gpus[index].backend,
            position == 0,
            position == len(gpus) - 1 and first < self._layout.layers,
            self._scratch.kinds_before(first) if copies else 0,
            copies and parts_in_ram > 0,
            copies and first == self._layout.layers,
            len(gpus) > 1 and not first and not parts_in_ram,
        )
        return int(self._device(role) * self._scales.compute.get(index, 1.0))

    def extra(self, gpus: tuple[int, ...], position: int, first: int, parts_in_ram: int) -> int:
        """Return a card's share of the expert cache, its copies of looped layers, and on the last one the head."""
        head = self._head_sizes(gpus, first, parts_in_ram)[1] if position == len(gpus) - 1 else 0
        kept = self._kept_copies(gpus, position, first, parts_in_ram)
        return head + kept + self._expert_cache(gpus, first, parts_in_ram)

    def _kept_copies(self, gpus: tuple[int, ...], position: int, first: int, parts_in_ram: int) -> int:
        """A looped layer that is copied from RAM stays in the compute buffer until its last pass, so all do at once."""
        copies = self._layout.shape.looped and self._copies and position == self._copier(gpus)
        return self._layout.looped_in_ram(first, parts_in_ram) if copies else 0

    def pool(self, index: int, split: bool) -> int:
        """Return what a back end takes beyond its buffers and usual overhead. If `split`, some weights stay in RAM."""
        if (index, split) not in self._pools:
            gpu, seen = self._situation.machine.gpus[index], self._situation.footprint(self._layout.shape)
            unseen = split_overhead(gpu) if split and index not in seen.overhead_at_load else 0
            self._pools[index, split] = self._scratch.pool(self._tensors, gpu.backend) + unseen
        return self._pools[index, split]

    def buffers(self, placement: Placement) -> Allocation:
        shape, sums, moved = self._layout.shape, self._cache_sums, placement.parts_in_ram
        first = start = self._layout.layers - placement.gpu_layers
        cards, in_ram, at_work = (
            [],
            self._layout.total.size + shape.input_size - self._on_disk,
            _cards_at_work(placement),
        )
        head_in_ram, head = self._head_sizes(at_work, first, moved)
        for position, count in enumerate(placement.layers):
            weights = self._layout.size(start, start + count, moved)
            works = not position or (
                count and (start < self._layout.working_blocks or self._situation.traits.all_logits)
            )
            compute = self.compute(at_work, position, first, moved) if works else 0
            compute += self._kept_copies(at_work, position, first, moved)
            context = sums[start + count] - sums[start] + self._expert_cache(placement.gpus, first, moved)
            own_head = head if position == len(at_work) - 1 else 0
            cards.append(Buffers(int(weights * self._scales.weights), context, compute, own_head))
            in_ram -= weights
            start += count
        on_cpu = not self._copies or self._copier(placement.gpus) is None
        if not placement.gpus or (on_cpu and (first or moved)):
            compute = self._device(Role(None))
        else:
            compute = self._scratch.host(self._tensors, len(at_work) > 1 and not first and not moved)
        shared = 0 if placement.gpu_layers else shape.tied_size
        host = Buffers(in_ram - shared, sums[first], int(compute * self._scales.compute.get(HOST, 1.0)), head_in_ram)
        return Allocation(host, tuple(cards))

    def _expert_cache(self, gpus: tuple[int, ...], first: int, parts_in_ram: int) -> int:
        """Return each card's share of the expert cache, which llama.cpp does without where no experts are in RAM."""
        return self.context.expert_cache // len(gpus) if first or parts_in_ram else 0

    def _head_sizes(self, gpus: tuple[int, ...], first: int, parts_in_ram: int) -> tuple[int, int]:
        if not self._head:
            return 0, 0
        backend = self._situation.machine.gpus[gpus[-1]].backend if gpus else None
        in_ram, on_card = self._head.sizes(backend, len(gpus), first, parts_in_ram)
        return in_ram, int(on_card * self._scales.head)

    def _device(self, role: Role) -> int:
        if role not in self._compute:
            self._compute[role] = self._scratch.device(self._tensors, role)
        return self._compute[role]

    def _copier(self, gpus: tuple[int, ...]) -> int | None:
        """Return the position of the card that weights in RAM are copied to. They never go to another computer."""
        for position, index in enumerate(gpus):
            if not self._situation.machine.gpus[index].link:
                return position
        return None


def table_on_disk(shape: Shape, situation: Situation) -> int:
    """Return the bytes that llama.cpp reads row by row from a mapped file, and so never holds in RAM."""
    mapped = (situation.goal.pins.load_mode or "mmap").startswith("mmap")
    # It maps the table in any load mode, except beside an integrated GPU.
    lazy = mapped or not any(gpu.unified for gpu in situation.machine.gpus)
    return shape.lazy_size if lazy and situation.traits.has("--lazy-mode") else 0


def _cards_at_work(placement: Placement) -> tuple[int, ...]:
    """A pinned split can leave the last cards without a layer, and then an earlier one has the output."""
    last = max((position for position, count in enumerate(placement.layers) if count), default=0)
    return placement.gpus[: last + 1]
