"""Describes the settings that a model is run with."""

from dataclasses import dataclass
from functools import cached_property

# For a batch of fewer tokens than this variable says, llama.cpp leaves the weights in RAM to the processor.
MIN_BATCH_VARIABLE, DEFAULT_MIN_BATCH = "GGML_OP_OFFLOAD_MIN_BATCH", 32
HEAD_TYPE = "draft-mtp"  # llama.cpp's names for speculation: by the model's own prediction head,
NGRAM_TYPE = "ngram-mod"  # and from text that it has seen
CELL_PADDING = 256
_LONGEST_NGRAM_GUESS = 64
_HEAD_UBATCH = 256  # the head is one layer, so reading in small steps costs little time and saves scratch space
_PROGRESS_BATCH = 512  # the server reports a prompt's progress once for each batch
_PIPELINED_BATCH = 2048  # several cards work on one batch's micro-batches at once


def padded(cells: int) -> int:
    return -(-cells // CELL_PADDING) * CELL_PADDING


@dataclass(frozen=True)
class Context:
    """Holds the settings that decide the size of the cache and of the scratch space."""

    size: int  # shared between the slots
    ubatch: int
    flash_attn: bool = True
    type_k: str = "f16"
    type_v: str = "f16"
    slots: int = 1
    guesses: int = 0  # so many tokens ahead, by the prediction head
    other_speculation: tuple[str, ...] = ()  # llama.cpp's names for the other ways to guess
    expert_cache: int = 0  # bytes on the cards, for the experts in RAM that were used last
    pinned_batch: int | None = None

    @property
    def speculation(self) -> tuple[str, ...]:
        return (HEAD_TYPE, *self.other_speculation) if self.guesses else self.other_speculation

    @property
    def checked_tokens(self) -> int:
        """Return the most tokens that one pass needs logits for."""
        guesses = max(self.guesses, _LONGEST_NGRAM_GUESS if self.other_speculation else 0)
        return min((1 + guesses) * self.slots, self.batch_tokens)

    def batch(self, cards: int) -> int:
        return self.pinned_batch or max(self.ubatch, _PIPELINED_BATCH if cards > 1 else _PROGRESS_BATCH)

    def of_head(self, own_ubatch: bool) -> "Context":
        """The head keeps a context of its own. Only newer engines can give it its `own_ubatch`."""
        ubatch = min(self.ubatch, _HEAD_UBATCH) if own_ubatch else self.ubatch
        return Context(self.size, ubatch, self.flash_attn, self.type_k, self.type_v, self.slots)

    @cached_property
    def per_slot(self) -> int:
        return padded(max(padded(self.size) // self.slots, 1))

    @cached_property
    def batch_tokens(self) -> int:
        """Return the most tokens that one pass works on."""
        return min(self.ubatch, self.size)

    @cached_property
    def quantized(self) -> bool:
        return "q" in self.type_k or "q" in self.type_v


@dataclass(frozen=True)
class Placement:
    """The first layers stay in RAM, and the cards take the rest in turn, the last card with the output."""

    gpus: tuple[int, ...] = ()  # indexes into Machine.gpus
    layers: tuple[int, ...] = ()  # how many each of those takes
    parts_in_ram: int = 0  # so many of the model's Parts, from the first, stay in RAM wherever their layer is
    pinned: bool = False  # the weights in RAM are locked there, and not mapped from the file

    @property
    def gpu_layers(self) -> int:
        return sum(self.layers)


@dataclass(frozen=True)
class DraftModel:
    """A draft model is a small one that guesses the next tokens, for the main one to check in one pass."""

    path: str
    file_size: int
    weights: int
    embeddings: int  # which stay in RAM
    token_size: int  # of its own cache
    scratch: int  # for each token of the micro-batch
    on_gpu: bool = False

    def memory(self, context: Context) -> tuple[int, int]:
        """Return its bytes on the card and in RAM."""
        size = self.weights + self.token_size * context.per_slot * context.slots + self.scratch * context.batch_tokens
        return (size, self.embeddings) if self.on_gpu else (0, size + self.embeddings)


@dataclass(frozen=True)
class Settings:
    context: Context
    placement: Placement
    threads: int
    cache_ram: int = 0  # bytes for earlier conversations
    checkpoints: int = 0  # for each slot
    n_cpu_moe: int = 0  # placement.parts_in_ram, as llama.cpp spells it
    ram_tensors: tuple[tuple[int, str], ...] = ()  # and the rest of them, as (layer, part)
    projector_on_gpu: bool = False
    batch_threads: int | None = None  # for reading prompts, where that differs from `threads`
    draft: DraftModel | None = None
    split_tensors: bool = False  # each card takes an equal part of every layer, instead of some whole layers
