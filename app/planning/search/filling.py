"""Finds the placements that put the most on a set of cards."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate

from elbowroom.app.common.units import MIB
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.memory.allocation import MemoryModel
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.settings import Placement

Cut = tuple[int, int]  # the first layer on a card, and the number of parts in RAM


def ladders(layout: Layout, pins: Pins) -> list[Sequence[Cut]]:
    """List the ways to give up VRAM. Each step of a ladder takes less than the last, so it can be bisected."""
    blocks, first_part = layout.layers - 1, layout.first_part
    experts = layout.shape.experts > 0
    moved = first_part[min(pins.n_cpu_moe or 0, blocks)] if experts else 0
    if pins.n_gpu_layers is not None:
        return [[(max(layout.layers - pins.n_gpu_layers, 0), moved)]]
    no_layers = [(layout.layers, 0)]
    if experts and pins.n_cpu_moe is not None:
        return [[(0, moved)], [(first, moved) for first in range(1, layout.layers)], no_layers]
    parts_first = [(0, parts) for parts in range(1, layout.parts + 1)]
    # Attention and the context stay on the card longest. For experts, which are read least, that is always best.
    parts_first += [(first, layout.parts) for first in range(1, layout.layers)]
    whole_layers = [
        (first, parts)
        for first in range(1, 0 if experts else layout.layers)
        for parts in range(first_part[first], first_part[first + 1] + 1)
    ]
    return [[(0, 0)], parts_first[: layout.parts], parts_first[layout.parts :], whole_layers, no_layers]


def holding_at_most(weights: float, ways: Sequence[Sequence[Cut]], layout: Layout) -> list[Sequence[Cut]]:
    """Keep the steps that put at most `weights` bytes on the cards. If no layer is that light, none are kept."""
    kept = [[cut for cut in ladder if layout.size(cut[0], layout.layers, cut[1]) <= weights] for ladder in ways]
    return list(kept) if sum(map(len, kept)) > 1 else []


class Filler:
    """Fills cards with layers. `budgets` are the bytes that each of `gpus` has beside the usual overhead."""

    def __init__(
        self, layout: Layout, memory: MemoryModel, gpus: tuple[int, ...], budgets: Sequence[int], split: Sequence[float]
    ) -> None:
        self._layers = layout.layers
        self._memory = memory
        self._gpus = gpus
        self._budgets = budgets
        self._place: Callable[[Cut], Placement | None] = self._by_split if split else self._by_budget
        self._split = split or [max(budget, 1) for budget in budgets]
        self._for_layers: dict[Hashable, list[int]] = {}
        self._is_one_card = len(gpus) == 1 and not split
        self._fits = self._fits_one_card if self._is_one_card else lambda cut: self._place(cut) is not None

    def fullest(self, ways: Sequence[Sequence[Cut]]) -> Iterator[Placement]:
        """Yield the best step of each ladder. With everything on the cards, there is nothing better to look for."""
        for ladder in ways:
            steps = [cut for cut in ladder if self._layers - cut[0] >= len(self._gpus)] if self._gpus[1:] else ladder
            step = bisect_left(steps, True, key=self._fits)
            if step < len(steps) and (placement := self._place_fitting(steps[step])):
                yield placement
                if steps[step] == (0, 0):
                    return

    def emptiest(self, ways: Sequence[Sequence[Cut]], overflows: Callable[[Placement], bool]) -> Iterator[Placement]:
        """Yield the last step of each ladder before RAM `overflows`, for devices that may be slower than RAM."""
        for ladder in ways:
            steps = [cut for cut in ladder if self._layers - cut[0] >= len(self._gpus)]
            step = bisect_left(steps, True, key=lambda cut: overflows(self.regardless(cut)))
            # Scratch space moves a little with the split, so the step before may be the last that fits.
            yield from filter(None, map(self._place, steps[max(step - 2, 0) : step]))

    def as_fit_does(self) -> Placement:
        """Place as many whole layers on one card as llama.cpp's --fit would, which knows its scratch space exactly."""

        def fits(first: int) -> bool:
            held = self._memory.held(first, self._layers, 0)
            return held <= self._budgets[0] and held + self._memory.compute(self._gpus, 0, first, 0) <= self._budgets[0]

        return Placement(self._gpus, (self._layers - bisect_left(range(self._layers), True, key=fits),))

    def regardless(self, cut: Cut) -> Placement:
        """Place the layers whether they fit or not, as a pinned placement demands."""
        return Placement(self._gpus, split_layers(self._layers - cut[0], self._split), cut[1])

    def _budgets_for(self, cut: Cut) -> list[int]:
        pool, split = self._memory.pool, any(cut)
        return [budget - pool(index, split) for index, budget in zip(self._gpus, self._budgets, strict=True)]

    def _left_for_layers(self, cut: Cut) -> list[int]:
        """Return what each card has left for weights and context, after its scratch space and the head."""
        if (left := self._for_layers.get(regime := self._memory.regime(*cut))) is None:
            left = self._for_layers[regime] = []
            for position, budget in enumerate(self._budgets_for(cut)):
                compute = self._memory.compute(self._gpus, position, *cut)
                left.append(budget - compute - doubt_about(compute) - self._memory.extra(self._gpus, position, *cut))
        return left

    def _fits_one_card(self, cut: Cut) -> bool:
        """Scratch space is slow to work out, so it is left out where the layers alone are too much."""
        held = self._memory.held(cut[0], self._layers, cut[1])
        return held <= self._budgets[0] and held <= self._left_for_layers(cut)[0]

    def _place_fitting(self, cut: Cut) -> Placement | None:
        """Place a step that is known to fit. One card simply takes all of its layers."""
        return Placement(self._gpus, (self._layers - cut[0],), cut[1]) if self._is_one_card else self._place(cut)

    def _by_split(self, cut: Cut) -> Placement | None:
        placement = self.regardless(cut)
        cards = self._memory.buffers(placement).cards
        needs = (card.total + doubt_about(card.compute) for card in cards)
        return (
            placement
            if all(need <= budget for need, budget in zip(needs, self._budgets_for(cut), strict=True))
            else None
        )

    def _by_budget(self, cut: Cut) -> Placement | None:
        """Fill the cards from the last, which holds the output, back to the first."""
        (first, moved), memory, cards = cut, self._memory, len(self._gpus)
        end, counts, left = self._layers, [], self._left_for_layers(cut)
        for position in range(cards - 1, 0, -1):
            start = _first_that_fits(memory, range(first + position, end), moved, left[position])
            if start == end:
                return None
            counts.append(end - start)
            end = start
        if memory.held(first, end, moved) > left[0]:
            return None
        return Placement(self._gpus, (end - first, *reversed(counts)), moved)


def doubt_about(compute: int) -> int:
    """Weights and context are exact, and scratch space is not. Its error must not come out of the reserve."""
    return compute // 6 + 12 * MIB


def _first_that_fits(memory: MemoryModel, starts: range, moved: int, budget: int) -> int:
    return starts.start + bisect_left(starts, True, key=lambda start: memory.held(start, starts.stop, moved) <= budget)


def split_layers(layers: int, shares: Sequence[float]) -> tuple[int, ...]:
    """Deal layers out as llama.cpp does for --tensor-split, in its own 32-bit arithmetic."""
    sums = list(accumulate(map(_float32, shares), lambda total, share: _float32(total + share)))
    bounds = [_float32(total / sums[-1]) for total in sums]
    cards = [bisect_right(bounds, _float32(layer / layers)) for layer in range(layers)]
    return tuple(cards.count(card) for card in range(len(shares)))


def _float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])
