"""Keeps running totals over a model's layers, so that any placement is added up in a few subtractions."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

from elbowroom.app.models.shape import Head, Shape, Weights
from elbowroom.app.planning.settings import Placement


class Share(NamedTuple):
    """Says what one device works on."""

    start: int
    end: int
    weights: Weights


class _RunningSums:
    def __init__(self, weights: Sequence[Weights]) -> None:
        self.size = [0, *accumulate([each.size for each in weights])]
        self.read = [0, *accumulate([each.read for each in weights])]
        self.active = [0, *accumulate([each.active for each in weights])]

    def between(self, start: int, end: int) -> Weights:
        size, read, active = self.size, self.read, self.active
        return Weights(size[end] - size[start], read[end] - read[start], active[end] - active[start])


class Layout:
    """Layers are numbered from 0, and the output comes last. `head` is the prediction head, where one is loaded."""

    def __init__(self, shape: Shape, head: Head | None = None) -> None:
        self.shape, self.head = shape, head
        self._blocks = blocks = shape.with_head_loaded().blocks if head else shape.blocks
        self.layers = shape.layers
        # Those after them predict further tokens, and stay out of an ordinary load.
        working = (at + 1 for at, block in enumerate(shape.blocks) if block.weights.size or block.attention)
        self.working_blocks = max(working, default=0)
        parts = [part.weights for block in blocks for part in block.parts]
        self.parts = len(parts)
        self.first_part = [0, *accumulate(len(block.parts) for block in blocks), self.parts]
        self._layer_sums = _RunningSums([*(block.weights for block in blocks), shape.output])
        self._part_sums = _RunningSums(parts)
        self.total = self._layer_sums.between(0, self.layers)
        self._first_head_layer = self.layers - 1 - len(head.blocks) if head and shape.head else None
        # Every context of a search asks about the same few cuts.
        self.size, self.what_is_in_ram = cache(self._size), cache(self._what_is_in_ram)
        self._shares: dict[tuple[tuple[int, ...], int], tuple[Share, list[Share]]] = {}

    @cached_property
    def head_shape(self) -> Shape:
        """Describe the prediction head as a small model of its own."""
        assert self.head
        return replace(self.shape, blocks=self.head.blocks, per_layer_width=0)

    def least_in_ram(self, on_cards: float) -> Weights:
        """Return what stays in RAM at the very least, in each measure, when the cards hold `on_cards` bytes."""
        total, (always_read, share_read, most_active) = self.total, self._densities
        on_cards = max(on_cards, 0) * self.shape.passes  # A looped layer's bytes are read in every pass.
        held = min(on_cards, always_read) + share_read * max(on_cards - always_read, 0)
        read, idle = max(int(total.read - held), 0), max(int(total.size - total.read - on_cards), 0)
        return Weights(read + idle, read, max(int(total.active - held * most_active), 0))

    @cached_property
    def _densities(self) -> tuple[int, float, float]:
        """Return the bytes read outside the parts, the most of a part that is read, and the most weights in a byte."""
        blocks = {id(block): block for block in self._blocks}.values()  # alike layers may share one object
        parts = [part.weights for block in blocks for part in block.parts if part.weights.read]
        rests = [block.weights - sum((part.weights for part in block.parts), Weights()) for block in blocks]
        share_read = max((each.read / each.size for each in parts), default=0)
        most_active = max((w.active / w.read for w in (*parts, *rests, self.shape.output) if w.read > 0), default=0)
        return self.total.read - self._part_sums.read[-1], share_read, most_active

    def _size(self, start: int, end: int, parts_in_ram: int) -> int:
        """Return the bytes of weights that a card holds for these layers."""
        layers, parts = self._layer_sums.size, self._part_sums.size
        if parts_in_ram <= (low := self.first_part[start]):
            return layers[end] - layers[start]
        return layers[end] - layers[start] - parts[min(parts_in_ram, self.first_part[end])] + parts[low]

    def looped_in_ram(self, first: int, parts_in_ram: int) -> int:
        """Return the bytes of looped layers' weights that stay in RAM, when the layers from `first` are on cards."""
        if not (looped := self.shape.looped):
            return 0
        start, end = looped[0], looped[-1] + 1
        return self.size(start, end, 0) - self.size(min(max(first, start), end), end, parts_in_ram)

    def shares(self, placement: Placement) -> tuple[Share, list[Share]]:
        """Return the processor's share, and each card's. A search asks for the same ones over and over."""
        if (key := (placement.layers, placement.parts_in_ram)) not in self._shares:
            self._shares[key] = self._divided(placement)
        return self._shares[key]

    def _divided(self, placement: Placement) -> tuple[Share, list[Share]]:
        first = start = self.layers - placement.gpu_layers
        in_ram, cards = self.total, []
        for count in placement.layers:
            low, high = self.first_part[start], min(placement.parts_in_ram, self.first_part[start + count])
            weights = self._layer_sums.between(start, start + count) - self._part_sums.between(low, max(high, low))
            cards.append(Share(start, start + count, weights))
            in_ram -= weights
            start += count
        return Share(0, first, in_ram), cards

    def all_on_gpu(self, placement: Placement) -> bool:
        return placement.gpu_layers == self.layers and not placement.parts_in_ram

    def _what_is_in_ram(self, first: int, parts_in_ram: int) -> tuple[int, ...]:
        """Say whether any layers are, whether all are, whether any parts are, and what is of a loop and a head."""
        looped = self.looped_in_ram(first, parts_in_ram)
        return first > 0, first == self.layers, parts_in_ram > 0, looped, *self.head_in_ram(first, parts_in_ram)

    def head_in_ram(self, first: int, parts_in_ram: int) -> tuple[bool, bool]:
        """Say whether a head inside the file has layers in RAM, and whether it has parts there."""
        if (start := self._first_head_layer) is None:
            return False, False
        return first > start, parts_in_ram > self.first_part[start]

    def head_shares(self, placement: Placement) -> tuple[Weights, Weights]:
        """Return the work of one guess on the processor, and on the last card."""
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
        """Return how many layers on a card have parts in RAM. Each sends every token there and back."""
        first = self.layers - placement.gpu_layers
        if placement.parts_in_ram <= self.first_part[first]:
            return 0
        return bisect_right(self.first_part, placement.parts_in_ram - 1) - first

    def divided_weights(self, placement: Placement) -> Weights:
        """Return the parts in RAM of the layers that are on a card."""
        low = self.first_part[self.layers - placement.gpu_layers]
        return self._part_sums.between(low, max(placement.parts_in_ram, low))

    def spelled(self, placement: Placement) -> tuple[int, tuple[tuple[int, str], ...]]:
        """Spell the parts in RAM as --n-cpu-moe, and list the (layer, part) of those that it does not cover."""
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
