"""Predicts where the time goes, for one token written and for one prompt read."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from elbowroom.app.common.tables import json_table
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.models.shape import Attention, Head, Weights
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory import kv_cache
from elbowroom.app.planning.memory.layout import Layout, Share
from elbowroom.app.planning.settings import DEFAULT_MIN_BATCH, NGRAM_TYPE, Context, Placement
from elbowroom.app.planning.speed.rates import Rates, cpu_rates, gpu_rates, overlap_shares, overlapped

PART_NAMES = {
    "gpu_weights": "Weights on the GPU",
    "ram_weights": "Weights in RAM",
    "context": "Context",
    "overhead": "Between layers",
    "disk": "Disk",
    "network": "Network",
    "guessing": "Guessing ahead",
}
_HANDOVER = 60e-6  # seconds, each time that a token moves between devices
_TRIPS_FOR_A_DEVICE, _TRIPS_FOR_A_DIVIDED_LAYER = 3, 2  # over the network, in each pass
_DISK_BANDWIDTH = 1e9  # assumed, for weights that do not fit in RAM
_QUANTIZED_CACHE_ON_CPU = 3  # how much slower the processor's attention reads a prompt
_ROUTING_SKEW = 0.55  # tokens favour the same experts, so a batch wakes fewer than chance would
_NEIGHBOURS_SKEW = 0.85  # the same, for the few tokens whose guesses are checked together
_FURTHER_TOKEN_ON_CPU = 0.6  # of the first token's arithmetic: a weight is unpacked once for all of them
# How many times as long a card reads with a prediction head on. One owner of a Radeon card saw 2.5 on ROCm, and another
# is said to have seen 5 (llama.cpp issue 31495). Layers split over two cards have cost 1.2 and 2 (issue 27428).
_HEAD_READING_ON_ROCM, _HEAD_READING_ON_CARDS = 2.5, 1.5
_NGRAM_GAIN = 1.09  # published as 15 to 24% where a file is rewritten, which is assumed of every other answer
_WIDE_HEAD = 256  # from this length, CUDA and ROCm turn a quantized cache into 16-bit floats for every token
_MIN_BATCH_STEP, _MOST_MIN_BATCH = 16, 256  # a higher threshold would stake too much on the processor's speed
_MOST_FOR_WRITING = 160  # a higher threshold would cost a usual question more time than it saves in the answer
_STATE_OF_A_HEAD = 4 * 128 * 128  # bytes, in a gated delta net such as Qwen3.5's
# An expert cache misses as often as a fixed split up to the first of these shares of the experts, and a fifth as often
# from the second. These follow the three shares that Unsloth measured on an L4, and are no more exact than that.
_CACHE_GAINS_FROM, _CACHE_GAINS_MOST, _FEWEST_MISSES = 0.23, 0.53, 0.2
_CACHED_FOR_READING = 0.7  # of the cached experts, whose copy a prompt is spared
_SURELY = 0.999  # of a lower bound, which rounding could otherwise lift above the time itself
_HALF_CACHE = Context(1, 1)
_MOST_WORK_KEPT = 1024  # a search needs a few hundred, and a running model asks about ever new depths


class TokenTime(NamedTuple):
    """Breaks down the seconds for one written token, or for one step."""

    gpu_weights: float
    ram_weights: float
    gpu_context: float
    ram_context: float
    gpu_overhead: float
    ram_overhead: float
    disk: float
    network: float = 0.0
    gpu_guessing: float = 0.0
    ram_guessing: float = 0.0

    def times(self, factor: float) -> "TokenTime":
        return self if factor == 1 else TokenTime(*(seconds * factor for seconds in self))

    @property
    def on_gpu(self) -> float:
        return self.gpu_weights + self.gpu_context + self.gpu_overhead + self.network + self.gpu_guessing

    @property
    def on_cpu(self) -> float:
        return self.ram_weights + self.ram_context + self.ram_overhead + self.ram_guessing

    @property
    def total(self) -> float:
        return self.on_gpu + self.on_cpu + self.disk

    def parts(self) -> dict[str, float]:
        """Return the seconds under the keys of PART_NAMES."""
        context, overhead = self.gpu_context + self.ram_context, self.gpu_overhead + self.ram_overhead
        times = (self.gpu_weights, self.ram_weights, context, overhead, self.disk)
        rare = {"network": self.network, "guessing": self.gpu_guessing + self.ram_guessing}
        return dict(zip(PART_NAMES, times, strict=False)) | {name: time for name, time in rare.items() if time}


class PromptTime(NamedTuple):
    """Breaks down the seconds for a whole prompt."""

    gpu: float
    cpu: float
    copy: float  # of weights from RAM to the card
    disk: float
    network: float = 0.0  # the part of `gpu` that is spent on the way to other computers

    @property
    def total(self) -> float:
        return self.gpu + self.cpu + self.copy + self.disk


class SpeedModel:
    """Predicts times for one model on one machine."""

    def __init__(self, layout: Layout, situation: Situation) -> None:
        self.layout = layout
        self.cpu = cpu_rates(layout.shape, situation)
        self.gpus = [gpu_rates(gpu, layout.shape, situation) for gpu in situation.machine.gpus]
        self._links = {index: gpu.link for index, gpu in enumerate(situation.machine.gpus) if gpu.link}
        self.guessing = situation.guessing(layout.shape)
        self.caching = situation.caching(layout.shape, self.cpu.byte)
        self._backends = [gpu.backend for gpu in situation.machine.gpus]
        self._shares_ram = [gpu.unified or gpu.carved_out for gpu in situation.machine.gpus]
        self._rewrites = situation.goal.turn.rewrites
        self._fitted = json_table("split_speed.json")
        self._copies_weights, self._own_min_batch = situation.copies_weights, situation.own_min_batch
        self._history = situation.goal.turn.history
        self._floors: dict[tuple[object, ...], int] = {}
        blocks = layout.shape.blocks
        self._attentions = {
            kind: [0, *accumulate([*(block.attention == kind for block in blocks), False])]
            for kind in {block.attention for block in blocks}
            if kind
        }
        self._known_work: dict[tuple[object, ...], tuple[float, float, float]] = {}
        self._state_sums = [0, *accumulate([*(block.state for block in blocks), 0])]
        self._most_state = max(state for _, state in layout.shape.cache_kinds[0])

    def token(self, context: Context, placement: Placement, depth: float, paged: float = 0.0) -> TokenTime:
        """Time an average token. `paged` is the share of the weights in RAM that do not fit there."""
        return self.step(context, placement, depth, paged).times(1 / self.tokens_per_step(context))

    def least_token(self, context: Context, gpus: Sequence[int], on_cards: float, head: Head | None = None) -> float:
        """Return a time that no token beats while `gpus` hold at most `on_cards` bytes. The context is not counted.

        `head` makes the guesses, where the layout has none.
        """
        in_ram, guesses = self.layout.least_in_ram(on_cards), context.guesses
        in_ram = _part_of(in_ram, _FEWEST_MISSES) if context.expert_cache else in_ram
        total, devices = self.layout.total, (self.cpu, *(self.gpus[index] for index in gpus))
        weight = min(self.cpu.weight, self.cpu.expert_weight) * (1 + _FURTHER_TOKEN_ON_CPU * guesses)
        fastest = min(each.byte for each in devices)
        reading = (total.read - in_ram.read) * fastest + in_ram.read * self.cpu.byte
        # With the overlap made a sum, each of the other weights can be counted where it would cost least.
        like = in_ram if in_ram.read else total
        for_bytes, for_weights = overlap_shares(self._read(like, 1 + guesses) * self.cpu.byte, like.active * weight)
        byte, weight = for_bytes * self.cpu.byte, for_weights * weight
        working = self._read(in_ram, 1 + guesses) * byte + in_ram.active * weight
        for index in gpus:
            byte = min(byte, self.gpus[index].byte * (1 + self._checking(index) * guesses))
            weight = min(weight, self.gpus[index].weight * (1 + guesses))
        working += (total.read - in_ram.read) * byte + (total.active - in_ram.active) * weight
        guessing = guesses * head.work.read * fastest if (head := head or self.layout.head) else 0
        least = max(reading, working) + guessing + min(self._layer_time(self.layout.layers, each) for each in devices)
        scale = self._scale(context)
        scale = min(scale, self._scale(replace(context, expert_cache=0))) if context.expert_cache else scale
        return _SURELY * least * scale / self.tokens_per_step(context)

    def least_reading(self, gpus: Sequence[int], tokens: int) -> float:
        """Return a time that no prompt beats: every weight is multiplied on the quickest device."""
        quickest = min((self.cpu.prefill_weight, *(self.gpus[index].prefill_weight for index in gpus)))
        return tokens * (self.layout.total.active - self.layout.shape.output.active) * quickest

    def tokens_per_step(self, context: Context) -> float:
        ngram = _NGRAM_GAIN if self._rewrites and NGRAM_TYPE in context.other_speculation else 1
        return ngram * self.guessing.tokens_per_step(context.guesses) if context.guesses else ngram

    def step(self, context: Context, placement: Placement, depth: float, paged: float = 0.0) -> TokenTime:
        """Time one pass through the model, which writes one token and checks any guesses with it."""
        host, cards = self.writing_shares(context, placement)
        divided, tokens = self.layout.divided_layers(placement), 1 + context.guesses
        weights = attention = overhead = 0.0
        for index, share in zip(placement.gpus, cards, strict=True):
            rates, backend = self.gpus[index], self._backends[index]
            weights += self._gpu_time(share.weights, index, tokens)
            attention += self._context_time(share, rates, context, depth, backend in (Backend.CUDA, Backend.ROCM))
            overhead += self._layer_time(share.end - share.start, rates)
        overhead += _HANDOVER * (sum(map(bool, (*placement.layers, host.end))) - 1)
        dividing = divided * self._fitted["divided_layer"] / 2  # each side waits for the other
        if context.expert_cache:  # A layer that finds all of its experts waits only for its look-up.
            dividing *= 1 - _cache_gain(self.cached_share(context, placement)) / 2
        return TokenTime(
            weights,
            overlapped(*self.cpu_times(host.weights, tokens)),
            attention,
            self._context_time(host, self.cpu, context, depth),
            overhead + dividing,
            self._layer_time(host.end, self.cpu) + dividing,
            paged * self._read(host.weights, tokens) / _DISK_BANDWIDTH,
            self._network_time(placement, cards, tokens, 1, depth) if self._links else 0.0,
            *(self._guessing_times(placement, context.guesses) if context.guesses else ()),
        ).times(self._scale(context))

    def _scale(self, context: Context) -> float:
        """Return a step's measured time over its calculated time, as far as requests have shown it."""
        caching = self.caching.step_scale if context.expert_cache and self.caching else 1
        return caching * (self.guessing.step_scale if context.guesses else 1)

    def cached_share(self, context: Context, placement: Placement) -> float:
        """Return the share of the experts in RAM that the expert cache holds."""
        size = self.layout.divided_weights(placement).size if context.expert_cache else 0
        return min(context.expert_cache / size, 1) if size else 0

    def writing_shares(self, context: Context, placement: Placement) -> tuple[Share, list[Share]]:
        """Return what each device works on for a written token. The cards take the experts found in the cache."""
        host, cards = self.layout.shares(placement)
        if not (share := self.cached_share(context, placement)):
            return host, cards
        hits = 1 - (1 - share) * (1 - _cache_gain(share) * (1 - _FEWEST_MISSES))
        found = _part_of(self.layout.divided_weights(placement), hits)
        cards = [card._replace(weights=card.weights + _part_of(found, 1 / len(cards))) for card in cards]
        return host._replace(weights=host.weights - found), cards

    def cpu_times(self, weights: Weights, tokens: int = 1) -> tuple[float, float]:
        """Return the seconds to read these weights from RAM, and to multiply by them."""
        experts = self._experts_read(weights) / max(weights.read, 1)
        weight = experts * self.cpu.expert_weight + (1 - experts) * self.cpu.weight
        further = _FURTHER_TOKEN_ON_CPU * (1 - experts) + experts  # few tokens share an expert
        return self._read(weights, tokens) * self.cpu.byte, weights.active * weight * (1 + further * (tokens - 1))

    def _gpu_time(self, weights: Weights, index: int, tokens: int) -> float:
        rates = self.gpus[index]
        if tokens == 1:
            return weights.read * rates.byte + weights.active * rates.weight
        slower = self._checking(index) * (tokens - 1)
        return (
            self._read(weights, tokens) + slower * weights.read
        ) * rates.byte + tokens * weights.active * rates.weight

    def _checking(self, index: int) -> float:
        """Return the share of a card's time to read the weights that each further token adds."""
        shares: dict[str, float] = self._fitted["checking"]
        return shares.get(self._backends[index], shares["Vulkan"])

    def _guessing_times(self, placement: Placement, guesses: int) -> tuple[float, float]:
        """The head makes its guesses one after another."""
        in_ram, on_card = self.layout.head_shares(placement)
        on_gpu = self._gpu_time(on_card, placement.gpus[-1], 1) + self._fitted["guess"] if placement.gpus else 0.0
        return guesses * on_gpu, guesses * overlapped(*self.cpu_times(in_ram))

    def _read(self, weights: Weights, tokens: int) -> float:
        """Each further token wakes some more experts."""
        if tokens == 1:
            return weights.read
        return weights.read + self._experts_read(weights) * float(tokens**_NEIGHBOURS_SKEW - 1)

    def _experts_read(self, weights: Weights) -> float:
        shape = self.layout.shape
        if (idle := shape.experts - shape.experts_used) <= 0:
            return 0.0
        unread = max(weights.size * shape.mean_passes - weights.read, 0)
        return min(unread * shape.experts_used / idle, weights.read)

    def prompt(
        self, context: Context, placement: Placement, tokens: int, depth: float, paged: float = 0.0
    ) -> PromptTime:
        host, cards = self.layout.shares(placement)
        passes, middle = _passes(tokens, context), depth + tokens / 2
        gpu = self.head_reading(context, placement) * sum(
            self._prompt_time(share, self.gpus[index], context, tokens, middle)
            for index, share in zip(placement.gpus, cards, strict=True)
        )
        disk = paged * self._touched(host.weights, tokens / passes) * passes / _DISK_BANDWIDTH if paged else 0.0
        network = self._network_time(placement, cards, tokens, passes, middle) if self._links else 0.0
        if not host.weights.size:
            return PromptTime(gpu + network, 0, 0, disk, network)
        # Every micro-batch but the last is full.
        last = tokens - (passes - 1) * context.batch_tokens
        if self._is_copied(context, placement, last):
            on_cpu = 0
        else:
            on_cpu = last if passes > 1 and self._is_copied(context, placement, context.batch_tokens) else tokens
        work, copy = self._copied_times(context, placement, tokens - on_cpu, middle) if on_cpu < tokens else (0, 0)
        cpu = self._prompt_time(host, self.cpu, context, on_cpu, middle) if on_cpu else 0
        return PromptTime(gpu + network + work, cpu, copy, disk, network)

    def min_batch(self, context: Context, placement: Placement) -> int | None:
        """Return the fewest tokens for which the weights in RAM go to a card, or None where none ever could."""
        if self._copier(placement) is None or self.layout.all_on_gpu(placement):
            return None
        if self._own_min_batch is not None:
            return self._own_min_batch
        if not self._copies_weights(context):
            return self._above_writing(context, placement)
        batches = range(_MOST_MIN_BATCH + 1)
        return bisect_left(batches, True, key=lambda batch: self._is_copied(context, placement, batch))

    def _is_copied(self, context: Context, placement: Placement, batch: int) -> bool:
        """Say whether a batch of so many tokens reaches the threshold that the engine is started with."""
        if not self._copies_weights(context) or self._copier(placement) is None:
            return False
        if self._own_min_batch is not None:
            return batch >= self._own_min_batch
        # llama.cpp sizes its scratch space for a full micro-batch, so that one must be copied.
        if batch >= _MOST_MIN_BATCH or batch >= max(context.batch_tokens // context.slots, DEFAULT_MIN_BATCH):
            return True
        if batch < self._above_writing(context, placement):
            return False
        batch -= batch % _MIN_BATCH_STEP
        depth = self._history + batch / 2
        on_cpu = self._prompt_time(self.layout.shares(placement)[0], self.cpu, context, batch, depth)
        return sum(self._copied_times(context, placement, batch, depth)) <= on_cpu

    def _above_writing(self, context: Context, placement: Placement) -> int:
        """Return the lowest threshold at which the layers in RAM stay on the processor while the model writes.

        Where a weight is applied to each head, llama.cpp counts the heads as the batch (get_op_batch_size).
        """
        if (first := self.layout.layers - placement.gpu_layers) == 0:
            return DEFAULT_MIN_BATCH
        if (key := (first, context.type_k, context.type_v, context.guesses, context.slots)) not in self._floors:
            rows = [self._state_sums[first] and self._most_state // _STATE_OF_A_HEAD]
            for kind in (kind for kind, counts in self._attentions.items() if counts[first]):
                rows += [kind.heads, kv_cache.rotated_rows(kind, context)]
            steps = (1, 1 + context.guesses, (1 + context.guesses) * context.slots)
            cleared = (each * tokens for each in rows for tokens in steps if each * tokens < _MOST_FOR_WRITING)
            self._floors[key] = max(max(cleared, default=0) + 1, DEFAULT_MIN_BATCH)
        return self._floors[key]

    def _copied_times(self, context: Context, placement: Placement, tokens: int, depth: float) -> tuple[float, float]:
        """Return the seconds that a card works on the weights in RAM, and those that it takes to copy them there."""
        host, passes, card = self.layout.shares(placement)[0], _passes(tokens, context), self._copier(placement)
        assert card is not None
        rates = self.gpus[card]
        sent = self._touched(host.weights, tokens / passes) + self._attention_work(host, context, depth)[0]
        if share := self.cached_share(context, placement):
            sent -= _CACHED_FOR_READING * share * self._touched(self.layout.divided_weights(placement), tokens / passes)
        byte = rates.copy_byte + (0 if placement.pinned else rates.staged_byte)
        return self._prompt_time(host, rates, context, tokens, depth), passes * sent * byte

    def _copier(self, placement: Placement) -> int | None:
        """Return the card that weights in RAM are copied to. They never go to another computer."""
        for index in placement.gpus:
            if index not in self._links:
                return index
        return None

    def head_reading(self, context: Context, placement: Placement) -> float:
        """Return how many times as long the cards take to read a prompt because the prediction head is on."""
        reported = self.reported_head_reading(context, placement)
        return reported if reported == 1 else self.guessing.reading_scale or reported

    def reported_head_reading(self, context: Context, placement: Placement) -> float:
        if not context.guesses:
            return 1.0
        if any(self._backends[index] is Backend.ROCM and not self._shares_ram[index] for index in placement.gpus):
            return _HEAD_READING_ON_ROCM
        return _HEAD_READING_ON_CARDS if len(placement.gpus) > 1 else 1.0

    def _network_time(self, placement: Placement, cards: list[Share], tokens: int, passes: int, depth: float) -> float:
        """Each token's state goes to a device and back, with its row of the attention mask. Weights stay there."""
        shape, seconds = self.layout.shape, 0.0
        divided_end = self.layout.layers - placement.gpu_layers + self.layout.divided_layers(placement)
        for index, share in zip(placement.gpus, cards, strict=True):
            if (link := self._links.get(index)) and share.start < share.end:
                divided = max(min(divided_end, share.end) - share.start, 0)
                scores = 4 * shape.vocabulary if share.end == self.layout.layers else 0
                sent = tokens * ((1 + divided) * 2 * 4 * shape.width + 2 * depth) + scores
                trips = passes * (_TRIPS_FOR_A_DEVICE + divided * _TRIPS_FOR_A_DIVIDED_LAYER)
                seconds += trips * link.round_trip + sent / link.bandwidth.value
        return seconds

    def _layer_time(self, layers: float, rates: Rates) -> float:
        return layers * (rates.layer + (rates.expert_layer if self.layout.shape.experts else 0))

    def _context_time(
        self, share: Share, rates: Rates, context: Context, depth: float, converts: bool = False
    ) -> float:
        read, multiplications, scores = self._attention_work(share, context, depth, converts and context.quantized)
        state = self._state(share) * (2 * rates.cache_byte + rates.state_byte)  # read, then written
        unfused = 0 if context.flash_attn else scores * rates.score
        return read * rates.cache_byte + state + (1 + context.guesses) * multiplications * rates.attention + unfused

    def _state(self, share: Share) -> int:
        return self._state_sums[share.end] - self._state_sums[share.start]

    def _attention_work(
        self, share: Share, context: Context, depth: float, converts: bool = False
    ) -> tuple[float, float, float]:
        """Return, for one token, the bytes of cache that are read, the multiplications and the scores."""
        key = share.start, share.end, context.type_k, context.type_v, depth, converts
        if work := self._known_work.get(key):
            return work
        if len(self._known_work) > _MOST_WORK_KEPT:
            self._known_work.clear()
        read = multiplications = scores = 0.0
        for kind, counts in self._attentions.items():
            if tokens := (counts[share.end] - counts[share.start]) * _looked_at(kind, depth):
                read += tokens * kv_cache.token_size(kind, context)
                if converts and kind.key_length >= _WIDE_HEAD:  # the copy is written, and then read
                    read += tokens * 2 * kv_cache.token_size(kind, _HALF_CACHE)
                multiplications += tokens * kind.heads * (kind.key_length + kind.value_length)
                scores += tokens * kind.heads
        self._known_work[key] = work = read, multiplications, scores
        return work

    def _prompt_time(self, share: Share, rates: Rates, context: Context, tokens: int, depth: float) -> float:
        passes = _passes(tokens, context)
        # Only a prompt's last token goes through the output layer.
        output = self.layout.shape.output.active if share.start < self.layout.layers == share.end else 0
        _, multiplications, scores = self._attention_work(share, context, depth)
        # Another computer's device may be a processor.
        slow = context.quantized and (rates is self.cpu or any(rates is self.gpus[index] for index in self._links))
        slowdown = _QUANTIZED_CACHE_ON_CPU if slow else 1
        head = self.layout.head.blocks[0].weights.active if output and self.layout.head else 0  # it reads along
        per_token = (
            (share.weights.active - output + head) * rates.prefill_weight
            + multiplications * rates.prefill_attention * slowdown
            + self._state(share) * rates.prefill_state_byte
            + (0 if context.flash_attn else scores * rates.prefill_score)
        )
        return tokens * per_token + passes * self._touched(share.weights, tokens / passes) * rates.prefill_byte

    def _touched(self, weights: Weights, batch: float) -> float:
        """Return the bytes that one pass needs. A batch wakes most of the experts."""
        shape = self.layout.shape
        idle = (1 - min(shape.experts_used / shape.experts, 1)) ** (batch**_ROUTING_SKEW - 1) if shape.experts else 0
        return float(weights.size * shape.mean_passes * (1 - idle) + weights.read * idle)


def _cache_gain(share: float) -> float:
    """Say how much of its advantage a cache has that holds this share of the experts, from 0 to 1."""
    return min(max((share - _CACHE_GAINS_FROM) / (_CACHE_GAINS_MOST - _CACHE_GAINS_FROM), 0), 1)


def _part_of(weights: Weights, share: float) -> Weights:
    return Weights(int(weights.size * share), int(weights.read * share), int(weights.active * share))


def _passes(tokens: int, context: Context) -> int:
    return -(-tokens // context.batch_tokens)


def _looked_at(attention: Attention, depth: float) -> float:
    return min(depth, attention.window) if attention.window else depth
