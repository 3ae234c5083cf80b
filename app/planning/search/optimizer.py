"""Chooses context, micro-batch, cache type, cards and placement together, for the shortest typical turn."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.inputs.pins import least_expert_cache
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory import budget
from elbowroom.app.planning.memory.allocation import PLAINEST, Buffers, Correction, MemoryModel
from elbowroom.app.planning.memory.compute_buffer.sizes import ComputeBuffer
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.search.choices import (
    PER_EXTRA_CARD,
    Compromises,
    card_sets,
    contexts_to_try,
    pinned_context,
)
from elbowroom.app.planning.search.filling import Cut, Filler, doubt_about, holding_at_most, ladders
from elbowroom.app.planning.settings import NGRAM_TYPE, Context, Placement
from elbowroom.app.planning.speed.times import SpeedModel

_USUAL_UBATCH, _LARGER_UBATCHES, _SMALLER_UBATCHES = 512, (1024, 2048, 4096, 8192), (256, 128, 64)
_LARGEST_UBATCH_ON_GPU = 2048  # with no weights to copy, a larger one gains nothing
WORTH_A_DRAWBACK = 1.05  # times as quick a turn
_TURNS_PER_LONG_PROMPT = 25  # every turn is charged with a share of one
_THINKING = 3  # times the answer
# Pinned RAM cannot be paged out, and pinning has failed on machines with little to spare.
_SPARE_BESIDE_PINNED, _MOST_OF_RAM_PINNED = 4 * GIB, 2 / 3
_LEAST_OF_FIT = 0.99  # of its writing speed
_STEPS_EASED = 8
_MOST_BALANCING = 1 << 36


def is_unsure(shape: Shape, situation: Situation) -> bool:
    """Say whether nothing will check a calculation that may be wrong."""
    return not shape.known_family and not situation.traits.dry_run


def planned_answer(shape: Shape, situation: Situation) -> int:
    """Return the tokens that a plan's turn writes, with the model's thinking."""
    return situation.goal.turn.answer * (_THINKING if shape.thinks else 1)


@dataclass(frozen=True)
class ExtraMemory:
    """Counts the bytes that are loaded beside the model."""

    on_gpu: int = 0
    in_ram: int = 0


@dataclass(frozen=True)
class Candidate:
    context: Context
    placement: Placement
    host: Buffers
    cards: tuple[Buffers, ...]
    overheads: tuple[int, ...]  # of the process, on each of those cards
    gpu_shortfall: int
    ram_spare: int  # negative where it does not fit
    paged: float  # the share of the weights in RAM that would be read from disk
    turn_seconds: float
    cost: float  # the turn's time, with each compromise counted as time

    @property
    def rank(self) -> tuple[int, bool, float]:
        return self.gpu_shortfall, self.ram_spare < 0, self.cost


class Search:
    """Searches for one model, with or without its prediction head. `guesses` is how many that head makes."""

    def __init__(
        self, layout: Layout, situation: Situation, correction: Correction, extra: ExtraMemory, guesses: int = 0
    ) -> None:
        self.layout, self._guesses = layout, guesses
        shape, machine, goal = layout.shape, situation.machine, situation.goal
        unsure = is_unsure(shape, situation)
        self.speed = SpeedModel(self.layout, situation)
        self._shape = shape
        self._extra = extra
        self._situation = situation
        self._correction = correction
        self._scratch = ComputeBuffer(shape, situation.traits)
        self._limits = situation.limits(shape)
        set_aside = correction.margin + extra.on_gpu + self._limits.reserve
        self._overheads = situation.overheads(shape)
        self._budgets = [
            budget.gpu_budget(gpu, goal, unsure) - overhead - set_aside
            for gpu, overhead in zip(machine.gpus, self._overheads, strict=True)
        ]
        self._remote = {index for index, gpu in enumerate(machine.gpus) if gpu.link}
        self._ram_budget = budget.ram_budget(machine.ram) - extra.in_ram
        self._ladders = ladders(self.layout, goal.pins)
        if self._limits.most_weights and goal.pins.n_gpu_layers is None:
            most_weights = self._limits.most_weights / correction.scales.weights
            self._ladders = holding_at_most(most_weights, self._ladders, self.layout)
        longest = self._limits.most_context // (goal.pins.parallel or 1) or shape.trained_context
        self._wanted = min(goal.turn.wanted_context, shape.trained_context, longest)
        self._answer = planned_answer(shape, situation)
        self._compromises = Compromises(layout, situation, self._wanted)
        self._pinned_context = pinned_context(goal.pins, guesses)
        self._pins_ram = False
        self._floors: dict[tuple[object, ...], list[float]] = {}
        self._writing: dict[tuple[object, ...], float] = {}
        self._reading: dict[tuple[object, ...], tuple[float, float]] = {}
        self._least_reading: dict[tuple[int, ...], float] = {}
        self._models: dict[Context, MemoryModel] = {}
        self._filled: dict[tuple[Context, tuple[int, ...]], list[Placement]] = {}

    def pinning_ram(self) -> "Search":
        """Return the same search, in which the weights in RAM are pinned wherever enough RAM is spare."""
        search = copy(self)
        search._pins_ram = True
        return search

    def best(self, gpus: tuple[int, ...] = ()) -> Candidate:
        """Find the best candidate. It stays on `gpus` where an earlier search has settled them."""
        pins = self._situation.goal.pins
        most = min(filter(None, (pins.batch_size, None if pins.ubatch_size else self._limits.most_ubatch, math.inf)))
        best = self._best_with(int(min(pins.ubatch_size or _USUAL_UBATCH, most)), None, gpus)
        if not pins.ubatch_size:
            best = self._or_larger_ubatch(best, [each for each in _LARGER_UBATCHES if each <= most])
            best = self._or_smaller_ubatch(best, [each for each in _SMALLER_UBATCHES if each < most])
        return self._balanced(self._eased(best)) if len(best.placement.gpus) > 1 else self._no_slower_than_fit(best)

    def refitted(self, candidate: Candidate, context: Context) -> Candidate:
        """Return the best placement on the same cards for a slightly different context."""
        same = self.judge(self._memory_model(context), candidate.placement)
        return min((same, *self._winners(same, context, candidate.placement.gpus)), key=lambda each: each.rank)

    def caching_experts(self, fixed: Candidate) -> Candidate:
        """Move every expert to RAM, and make a cache of what that leaves free. A prediction head keeps its own."""
        layout, gpus, memory = self.layout, fixed.placement.gpus, self._memory_model(fixed.context)
        cut = (0, layout.first_part[layout.working_blocks])
        placement = self._filler(memory, gpus).regardless(cut)
        left = min(
            self._budgets[index] - memory.pool(index, True) - card.total - doubt_about(card.compute)
            for index, card in zip(gpus, memory.buffers(placement).cards, strict=True)
        )
        size = min(left * len(gpus), layout.divided_weights(placement).size) // MIB
        context = replace(fixed.context, expert_cache=max(size, least_expert_cache(self._shape)) * MIB)
        return self.judge(self._memory_model(context), placement)

    def undivided(self, context: Context, card: int | None) -> Candidate:
        """Judge the whole model on one card, or on the processor."""
        placement = Placement() if card is None else Placement((card,), (self.layout.layers,))
        return self.judge(self._memory_model(context), placement)

    def is_within_budget(self, candidate: Candidate) -> bool:
        """Say whether it also leaves what dry runs and earlier failures have shown to be needed."""
        cards = zip(candidate.placement.gpus, candidate.cards, candidate.overheads, strict=True)
        fits = all(card.total + held - self._overheads[index] <= self._budgets[index] for index, card, held in cards)
        return fits and sum(card.weights for card in candidate.cards) <= (self._limits.most_weights or math.inf)

    def _no_slower_than_fit(self, best: Candidate) -> Candidate:
        """Keep a chat's first answers as quick as llama.cpp's own --fit makes them.

        Keeping all of the context on the card pays only as it fills, and a chat is judged by how it starts.
        """
        goal, gpus = self._situation.goal, best.placement.gpus
        is_whole = not gpus or self.layout.all_on_gpu(best.placement)
        if goal.purpose is not Purpose.CHAT or is_whole or self._shape.experts or self._guesses:
            return best
        plain = replace(best.context, ubatch=_USUAL_UBATCH, type_k="f16", type_v="f16")
        fitted = self._filler(self._memory_model(plain), gpus).as_fit_does()
        longest = self.speed.token(plain, fitted, 0, best.paged).total / _LEAST_OF_FIT

        def keeps_up(context: Context, placement: Placement) -> bool:
            return self.speed.token(context, placement, 0, best.paged).total <= longest

        if keeps_up(best.context, best.placement):
            return best
        smaller = min(best.context.ubatch, goal.pins.ubatch_size or _SMALLER_UBATCHES[0])
        contexts = dict.fromkeys((best.context, replace(best.context, ubatch=smaller)))
        quick = (
            self.judge(memory, placement)
            for memory in map(self._memory_model, contexts)
            for placement in self._placements(memory, gpus)
            if keeps_up(memory.context, placement)
        )
        return min((each for each in quick if each.rank[:2] <= best.rank[:2]), key=lambda each: each.rank, default=best)

    def _or_larger_ubatch(self, best: Candidate, ubatches: list[int]) -> Candidate:
        """Double the micro-batch for as long as that pays and a prompt can fill it."""
        prompt, long_prompt = self._situation.goal.turn.prompt, self._situation.goal.turn.long_prompt
        for ubatch in ubatches:
            on_gpu = self.layout.all_on_gpu(best.placement)
            filled = min(prompt, _LARGEST_UBATCH_ON_GPU) if on_gpu else max(prompt, long_prompt)
            larger = self._best_with(ubatch, best, best.placement.gpus) if ubatch // 2 < filled else best
            if larger is best or not larger.placement.gpus:  # the processor gains nothing that is worth the RAM
                break
            best = larger
        return best

    def _or_smaller_ubatch(self, best: Candidate, ubatches: list[int]) -> Candidate:
        """A small micro-batch makes every long prompt slow, so it has to earn its place."""
        shortness, chosen = self._compromises.halvings_below_least, best
        is_needed = best.rank[:2] > (0, False) or shortness(best.context) > 0
        if ubatches and (is_needed or self._could_gain(best, ubatches[-1])):
            for ubatch in ubatches:
                found = self._best_with(ubatch, chosen, () if is_needed else best.placement.gpus)
                cures = found.rank[:2] < best.rank[:2] or shortness(found.context) < shortness(best.context)
                if cures or found.turn_seconds * WORTH_A_DRAWBACK <= best.turn_seconds:
                    chosen = found
        return chosen

    def _could_gain(self, best: Candidate, ubatch: int) -> bool:
        """Say whether the memory that so small a micro-batch frees would pay, even if reading were no slower."""
        if self.layout.all_on_gpu(best.placement):
            return False
        memory = self._memory_model(replace(best.context, ubatch=ubatch))
        sets = [best.placement.gpus] if best.placement.gpus else self._card_sets
        fuller = (each for gpus in sets for each in self._placements(memory, gpus))
        times = (self._turn_seconds(best.context, replace(each, pinned=best.placement.pinned), 0) for each in fuller)
        return any(seconds * WORTH_A_DRAWBACK <= best.turn_seconds for seconds in times)

    def _best_with(self, ubatch: int, best: Candidate | None, settled: tuple[int, ...]) -> Candidate:
        """Return the better of `best` and this micro-batch's own best."""
        whole, like = self.layout.total.size, replace(self._pinned_context, ubatch=ubatch)
        pins, may_quantize = self._situation.goal.pins, not self._correction.plainer
        contexts = contexts_to_try(like, self._shape, pins, self._wanted, may_quantize)
        sets = [each for each in self._card_sets if not settled or each in (settled, ())]
        ample = [gpus for gpus in sets if sum(self._budgets[index] for index in gpus) >= whole]
        # The most promising sets come first, so that most of the others need not be tried.
        for gpus in (*ample, *reversed([gpus for gpus in sets if gpus not in ample])):
            if not (best and self._serves_with_fewer(best, gpus)):
                best = self._best_on(gpus, contexts, best)
        assert best, "the processor alone, or the pinned placement, is always a candidate"
        return best

    @cached_property
    def _card_sets(self) -> list[tuple[int, ...]]:
        sets = card_sets(self._situation, self.speed, self._budgets, self._correction.plainer >= PLAINEST)
        if not self._guesses:
            return sets
        # A head in a file of its own is not split, and no head has been tried over the network.
        suited = [each for each in sets if self._remote.isdisjoint(each) and (self._shape.head or len(each) < 2)]
        return suited or sets

    def _best_on(
        self, gpus: tuple[int, ...], contexts: list[list[Context]], best: Candidate | None
    ) -> Candidate | None:
        """Return the better of `best` and these cards' own best."""
        extra_cards = 1 + PER_EXTRA_CARD * max(len(gpus) - 1, 0)
        least = min(self._ladder_floors(self._pinned_context, gpus), default=0)
        for lengths in contexts:
            if best and not any(self._winners(best, context, gpus) for context in lengths):  # as most lists do not
                continue
            shortfall, pages, floor = 0, False, least
            # The shortest goes first: it leaves the most memory, so no longer one is quicker.
            for context in (lengths[-1], *lengths[:-1]):
                handicap = extra_cards * self._compromises.for_shortness(
                    lengths[0] if context is lengths[-1] else context
                )
                if best and best.rank < (shortfall, pages, floor * handicap):
                    continue
                found = (
                    self._winners(best, context, gpus)
                    if best and context is not lengths[-1]
                    else self._leaders(context, gpus)
                )
                best = min((*([best] if best else []), *found), key=lambda candidate: candidate.rank, default=None)
                if context is lengths[-1]:
                    if not found:
                        break
                    shortfall, pages, _ = min(candidate.rank for candidate in found)
                    floor = min(candidate.turn_seconds for candidate in found)
        return best

    def _leaders(self, context: Context, gpus: tuple[int, ...]) -> list[Candidate]:
        """Judge the placements, apart from those that surely lose to the first in both time and cost."""
        memory, found = self._memory_model(context), list[Candidate]()
        for placement in self._placements(memory, gpus):
            is_slower = found and self._writing_seconds(context, placement, 0) > found[0].turn_seconds
            if not (is_slower and self._is_beaten(context, placement, found[0])):
                found.append(self.judge(memory, placement))
        return found

    def _winners(self, best: Candidate, context: Context, gpus: tuple[int, ...]) -> list[Candidate]:
        """Return the candidates that beat `best`. Most lose, so the cheapest test that can show it comes first."""
        handicap = self._compromises.for_shortness(context)
        rank = best.rank
        hopeful = [rank > (0, False, floor * handicap) for floor in self._ladder_floors(context, gpus)]
        if not any(hopeful):
            return []
        memory = self._memory_model(context)
        if all(hopeful) or self._situation.goal.pins.moe_cache_mib:
            placements = self._placements(memory, gpus)
        else:
            placements = self._fill(memory, gpus, list(compress(self._ladders, hopeful)))
        judged = (self.judge(memory, each) for each in placements if not self._is_beaten(context, each, best))
        return [each for each in judged if each.rank < best.rank]

    def _is_beaten(self, context: Context, placement: Placement, best: Candidate) -> bool:
        """Say whether it costs more than `best` even if all of it fits in RAM and prompts are read at top speed."""
        turn = self._situation.goal.turn
        if (reading := self._least_reading.get(placement.gpus)) is None:
            tokens = turn.prompt + turn.long_prompt // _TURNS_PER_LONG_PROMPT
            reading = self._least_reading[placement.gpus] = self.speed.least_reading(placement.gpus, tokens)
        seconds = reading + self._writing_seconds(context, placement, 0)
        return best.rank < (0, False, seconds * self._compromises.factor(context, placement))

    def judge(self, memory: MemoryModel, placement: Placement) -> Candidate:
        context, gpus = memory.context, self._situation.machine.gpus
        host, cards = memory.buffers(placement)
        gpu_shortfall, in_ram, overheads = 0, host.total, []
        for index, card in zip(placement.gpus, cards, strict=True):
            overheads.append(
                self._overheads[index] + (pool := memory.pool(index, not self.layout.all_on_gpu(placement)))
            )
            gpu_shortfall += max(card.total + pool - self._budgets[index] - self._correction.margin, 0)
            in_ram += card.total + self._extra.on_gpu + overheads[-1] if gpus[index].unified else 0
        ram_spare = self._ram_budget - in_ram
        paged = min(max(-ram_spare, 0) / max(host.weights, 1), 1.0)
        if (pinned := self._is_pinned(context, placement, host.weights, ram_spare)) != placement.pinned:
            placement = replace(placement, pinned=pinned)
        prompt, long_prompt = self._reading_seconds(context, placement, paged)
        seconds = prompt + self._writing_seconds(context, placement, paged)
        cost = (seconds + long_prompt / _TURNS_PER_LONG_PROMPT) * self._compromises.factor(context, placement)
        return Candidate(
            context, placement, host, cards, tuple(overheads), gpu_shortfall, ram_spare, paged, seconds, cost
        )

    def _is_pinned(self, context: Context, placement: Placement, in_ram: int, ram_spare: int) -> bool:
        machine, mode = self._situation.machine, self._situation.goal.pins.load_mode
        if mode or not self._pins_ram:
            return bool(mode and not mode.startswith("mmap"))
        copied = any(self.speed.gpus[index].copy_byte for index in placement.gpus if index not in self._remote)
        copied = copied and self._situation.copies_weights(context) and not self.layout.all_on_gpu(placement)
        most = _MOST_OF_RAM_PINNED * machine.ram.total if machine.ram.pinnable is None else machine.ram.pinnable
        return copied and ram_spare >= _SPARE_BESIDE_PINNED and in_ram <= most

    def _memory_model(self, context: Context) -> MemoryModel:
        if context not in self._models:
            scales = self._correction.scales
            self._models[context] = MemoryModel(self.layout, self._scratch, context, self._situation, scales)
        return self._models[context]

    def _placements(self, memory: MemoryModel, gpus: tuple[int, ...]) -> list[Placement]:
        if not gpus:
            return [Placement()]
        if (memory.context, gpus) not in self._filled:
            self._filled[memory.context, gpus] = self._fill(memory, gpus, self._ladders)
        return self._filled[memory.context, gpus]

    def _fill(self, memory: MemoryModel, gpus: tuple[int, ...], ways: list[Sequence[Cut]]) -> list[Placement]:
        filler = self._filler(memory, gpus)
        found = list(filler.fullest(ways))
        if not self._remote.isdisjoint(gpus):
            found += filler.emptiest(ways, lambda each: self.judge(memory, each).ram_spare < 0)
        if not found and (pins := self._situation.goal.pins).n_gpu_layers:
            return [filler.regardless(self._ladders[0][0])]
        if not found and pins.moe_cache_mib:
            return [filler.regardless((0, self.layout.parts))]
        return found

    def _filler(self, memory: MemoryModel, gpus: tuple[int, ...], spare: int = 0) -> Filler:
        split = [share for share in self._situation.goal.pins.tensor_split or () if share]
        budgets = [self._budgets[index] - spare for index in gpus]
        return Filler(self.layout, memory, gpus, budgets, split)

    def _serves_with_fewer(self, candidate: Candidate, gpus: tuple[int, ...]) -> bool:
        """Say whether it holds the whole model and the wanted context, and `gpus` would add no faster card."""
        used = candidate.placement.gpus
        if len(gpus) <= max(len(used), 1) or candidate.gpu_shortfall or not self.layout.all_on_gpu(candidate.placement):
            return False
        if not self._remote.isdisjoint(used):
            return False
        slowest = max(self.speed.gpus[index].byte for index in used)
        long_enough = self._situation.goal.pins.ctx_size is not None or candidate.context.per_slot >= self._wanted
        return long_enough and all(self.speed.gpus[index].byte >= slowest for index in gpus if index not in used)

    def _eased(self, best: Candidate) -> Candidate:
        """The last few parts may be better left in RAM, if they push whole layers onto a slower card."""
        memory, placement = self._memory_model(best.context), best.placement
        cut = (self.layout.layers - placement.gpu_layers, placement.parts_in_ram)
        filler = self._filler(memory, placement.gpus)
        ladder = next((list(each) for each in self._ladders if cut in each), [cut])
        emptier = [[step] for step in ladder[ladder.index(cut) + 1 :][:_STEPS_EASED]]
        return min((best, *(self.judge(memory, each) for each in filler.fullest(emptier))), key=lambda each: each.rank)

    def _balanced(self, best: Candidate) -> Candidate:
        """Leave as much free on every card, where that costs no time, instead of filling some to the brim."""
        memory, placement = self._memory_model(best.context), best.placement
        cut = (self.layout.layers - placement.gpu_layers, placement.parts_in_ram)
        low, high, balanced = 0, _MOST_BALANCING, best
        while high - low > 16 * MIB:
            spare = (low + high) // 2
            found = [self.judge(memory, each) for each in self._filler(memory, placement.gpus, spare).fullest([[cut]])]
            if found and found[0].cost <= best.cost * 1.002:
                low, balanced = spare, replace(found[0], cost=best.cost)
            else:
                high = spare
        return balanced

    def least_turn(self, cached: bool = False) -> float:
        """Return a time that no turn beats, even if n-gram speculation is added afterwards, or the experts `cached`."""
        pins, context = self._situation.goal.pins, replace(self._pinned_context, other_speculation=(NGRAM_TYPE,))
        if pins.n_gpu_layers or pins.moe_cache_mib:  # these may put more on a card than it holds
            return 0
        context = replace(context, expert_cache=cached)
        return min(self._least_seconds(context, gpus, self._most_weights(gpus)) for gpus in self._card_sets)

    def _ladder_floors(self, context: Context, gpus: tuple[int, ...]) -> list[float]:
        """Return, for each ladder, a time that no turn on it beats. Its first step puts the most on the cards."""
        if (key := (gpus, context.guesses, context.other_speculation)) not in self._floors:
            layout, most = self.layout, self._most_weights(gpus)
            sizes = [layout.size(way[0][0], layout.layers, way[0][1]) if way else 0 for way in self._ladders]
            on_cards = [min(size, most) for size in sizes] if gpus else [0]
            seconds = {size: self._least_seconds(context, gpus, size) for size in set(on_cards)}
            self._floors[key] = [seconds[size] for size in on_cards]
        return self._floors[key]

    def _most_weights(self, gpus: tuple[int, ...]) -> float:
        margin, scale = self._correction.margin, self._correction.scales.weights
        return sum(max(self._budgets[index] + max(margin, 0), 0) for index in gpus) / scale

    def _least_seconds(self, context: Context, gpus: tuple[int, ...], on_cards: float) -> float:
        reading = self.speed.least_reading(gpus, self._situation.goal.turn.prompt)
        return reading + self._answer * self.speed.least_token(context, gpus, on_cards)

    def _turn_seconds(self, context: Context, placement: Placement, paged: float) -> float:
        turn = self._situation.goal.turn
        reading = self.speed.prompt(context, placement, turn.prompt, turn.history, paged)
        return reading.total + self._writing_seconds(context, placement, paged)

    def _reading_seconds(self, context: Context, placement: Placement, paged: float) -> tuple[float, float]:
        """Time the turn's prompt and the long one. The context's length changes neither."""
        key = (
            placement,
            paged,
            context.batch_tokens,
            context.type_k,
            context.type_v,
            context.guesses,
            context.expert_cache,
        )
        if not (seconds := self._reading.get(key)):
            turn = self._situation.goal.turn
            seconds = self._reading[key] = (
                self.speed.prompt(context, placement, turn.prompt, turn.history, paged).total,
                self.speed.prompt(context, placement, turn.long_prompt, 0, paged).total,
            )
        return seconds

    def _writing_seconds(self, context: Context, placement: Placement, paged: float) -> float:
        """Writing takes as long whatever the context's length and micro-batch, so those share one figure."""
        where = placement.gpus, placement.layers, placement.parts_in_ram, paged
        key = *where, context.type_k, context.type_v, context.guesses, context.other_speculation, context.expert_cache
        if key not in self._writing:
            turn, answer = self._situation.goal.turn, self._answer
            token = self.speed.token(context, placement, turn.history + turn.prompt + answer / 2, paged)
            self._writing[key] = answer * token.total
        return self._writing[key]
