"""Running totals over a model's layers, so that any placement is added up in a few subtractions."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from elbowroom.app.models.shape import Head, Shape, Weights
from elbowroom.app.planning.settings import Placement


@dataclass(frozen=True)
class Share:
    """What one device works on."""

    start: int
    end: int
    weights: Weights


class Layout:
    """Layers are numbered from 0, and the output comes last. `head` is the prediction head, where one is loaded."""

    def __init__(self, shape: Shape, head: Head | None = None) -> None:
        self.shape, self.head = shape, head
        self._blocks = blocks = shape.with_head_loaded().blocks if head else shape.blocks
        self.layers = shape.layers
        # Those after them predict further tokens, and stay out of an ordinary load.
        self.working_blocks = max((at + 1 for at, block in enumerate(shape.blocks) if block.weights.size), default=0)
        parts = [part.weights for block in blocks for part in block.parts]
        self.parts = len(parts)
        self.first_part = [0, *accumulate(len(block.parts) for block in blocks), self.parts]
        self._layer_sums = [Weights(), *accumulate([*(block.weights for block in blocks), shape.output])]
        self._part_sums = [Weights(), *accumulate(parts)]
        self.total = self._layer_sums[-1]
        self._first_head_layer = self.layers - 1 - len(head.blocks) if head and shape.head else None
        self._shares: dict[tuple[tuple[int, ...], int], tuple[Share, list[Share]]] = {}

    @cached_property
    def head_shape(self) -> Shape:
        """Describe the prediction head as a small model of its own."""
        assert self.head
        return replace(self.shape, blocks=self.head.blocks, per_layer_width=0)

    def most_read_from(self, budget: float) -> float:
        """Return the most bytes that one token can read from cards that hold `budget` bytes of weights."""
        held = 0.0
        for share, size in self._sizes_by_share_read:
            held += share * max(min(size, budget), 0)
            budget -= size
        return min(held, self.total.read)

    @cached_property
    def _sizes_by_share_read(self) -> list[tuple[float, int]]:
        """A token reads all of most weights, and only a small share of the experts."""
        parts = [part.weights for block in self._blocks for part in block.parts if part.weights.size]
        fixed = self.total - self._part_sums[-1]
        return [(1.0, fixed.read), (max((each.read / each.size for each in parts), default=0), self.total.size)]

    def size(self, start: int, end: int, parts_in_ram: int) -> int:
        """Return the bytes of weights that a card holds for these layers."""
        low, high = self._moved(start, end, parts_in_ram)
        return self._layer_sums[end].size - self._layer_sums[start].size - high.size + low.size

    def shares(self, placement: Placement) -> tuple[Share, list[Share]]:
        """The processor's share, and each card's. A search asks for the same ones over and over."""
        if (key := (placement.layers, placement.parts_in_ram)) not in self._shares:
            self._shares[key] = self._divided(placement)
        return self._shares[key]

    def _divided(self, placement: Placement) -> tuple[Share, list[Share]]:
        first = start = self.layers - placement.gpu_layers
        in_ram, cards = self.total, []
        for count in placement.layers:
            low, high = self._moved(start, start + count, placement.parts_in_ram)
            weights = self._layer_sums[start + count] - self._layer_sums[start] - (high - low)
            cards.append(Share(start, start + count, weights))
            in_ram -= weights
            start += count
        return Share(0, first, in_ram), cards

    def all_on_gpu(self, placement: Placement) -> bool:
        return placement.gpu_layers == self.layers and not placement.parts_in_ram

    def head_in_ram(self, first: int, parts_in_ram: int) -> tuple[bool, bool]:
        """Say whether a head inside the file has layers in RAM, and whether it has parts there."""
        if (start := self._first_head_layer) is None:
            return False, False
        return first > start, parts_in_ram > self.first_part[start]

    def head_shares(self, placement: Placement) -> tuple[Weights, Weights]:
        """The work of one guess on the processor, and on the last card."""
        assert self.head
        work, own = self.head.work, self.head.blocks[0]
        if not self.shape.head:  # one in a file of its own goes to the card whole
            return (Weights(), work) if placement.gpus else (work, Weights())
        if placement.gpu_layers <= len(self.head.blocks):
            return (own.weights, work - own.weights) if placement.gpu_layers else (work, Weights())
        moved = max(placement.parts_in_ram - self.first_part[self.layers - 1 - len(self.head.blocks)], 0)
        in_ram = sum((part.weights for part in own.parts[:moved]), Weights())
        return in_ram, work - in_ram

    def divided_layers(self, placement: Placement) -> int:
        """How many layers on a card have parts in RAM. Each sends every token there and back."""
        first = self.layers - placement.gpu_layers
        if placement.parts_in_ram <= self.first_part[first]:
            return 0
        return bisect_right(self.first_part, placement.parts_in_ram - 1) - first

    def spelled(self, placement: Placement) -> tuple[int, tuple[tuple[int, str], ...]]:
        """The parts in RAM as --n-cpu-moe, and the (layer, part) of those that it does not cover."""
        if not self.divided_layers(placement):
            return 0, ()
        first = self.layers - placement.gpu_layers
        whole = min(bisect_right(self.first_part, placement.parts_in_ram) - 1, self.layers - 1)
        n_cpu_moe = whole if self.shape.experts and whole > first else 0
        return n_cpu_moe, tuple(
            (layer, part.name)
            for layer in range(max(first, n_cpu_moe), self.layers - 1)
            for part in self._blocks[layer].parts[: max(placement.parts_in_ram - self.first_part[layer], 0)]
        )

    def _moved(self, start: int, end: int, parts_in_ram: int) -> tuple[Weights, Weights]:
        low = self.first_part[start]
        return self._part_sums[low], self._part_sums[max(min(parts_in_ram, self.first_part[end]), low)]
