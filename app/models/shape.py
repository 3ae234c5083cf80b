"""Describes a model as the planner sees it: what each layer holds, reads and remembers. Sizes are bytes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property


class ModelRole(StrEnum):
    """Says what a model is for."""

    CHAT = "chat"
    AUTOCOMPLETE = "autocomplete"
    EMBEDDING = "embedding"
    RERANKING = "reranking"

    @property
    def writes(self) -> bool:
        """Tell whether it writes text. The others only read, and give numbers."""
        return self in (ModelRole.CHAT, ModelRole.AUTOCOMPLETE)

    @property
    def noun(self) -> str:
        """Name such a model with its article, as in "an embedding model"."""
        return f"{'an' if self[0] in 'ae' else 'a'} {self} model"


@dataclass(frozen=True, slots=True)
class Weights:
    size: int = 0
    read: int = 0  # for one token: idle experts are not read
    active: int = 0  # how many weights one token is multiplied by

    def __add__(self, other: "Weights") -> "Weights":
        return Weights(self.size + other.size, self.read + other.read, self.active + other.active)

    def __sub__(self, other: "Weights") -> "Weights":
        return Weights(self.size - other.size, self.read - other.read, self.active - other.active)

    def scaled(self, factor: float) -> "Weights":
        return Weights(int(self.size * factor), int(self.read * factor), self.active)


@dataclass(frozen=True)
class Part:
    """A feed-forward matrix, or a stack of experts, can stay in RAM while its layer is on a GPU."""

    name: str  # such as ffn_down_exps
    weights: Weights


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    key_length: int
    value_length: int
    window: int = 0  # tokens looked back over; 0 for all
    caches_keys: bool = True  # false where a layer reads an earlier layer's cache
    caches_values: bool = True  # latent attention keeps its values inside its keys
    index_length: int = 0  # of the extra key that sparse attention caches, to choose the tokens that it looks at
    biased: bool = False  # every head adds a learned bias to each score, so flash attention spares no memory


@dataclass(frozen=True)
class Block:
    weights: Weights  # the parts included
    parts: tuple[Part, ...]
    attention: Attention | None
    state: int  # recurrent state, for each conversation
    mixer_width: int  # the widest activation before the feed-forward network, for one token
    ffn_width: int  # and inside it, over all the experts in use
    largest_fixed: int  # the largest tensor that is not a part

    def scaled(self, factor: float) -> "Block":
        parts = tuple(Part(part.name, part.weights.scaled(factor)) for part in self.parts)
        return replace(
            self, weights=self.weights.scaled(factor), parts=parts, largest_fixed=int(self.largest_fixed * factor)
        )


UNLOADED = Block(Weights(), (), None, 0, 0, 0, 0)


@dataclass(frozen=True)
class Head:
    """A model's own prediction head (MTP) is a few more layers, trained to guess the tokens after the next."""

    blocks: tuple[Block, ...]
    work: Weights  # for one guess, with the output layer that it ends in
    # Only a head in a file of its own has these.
    output_size: int = 0
    input_size: int = 0

    @property
    def size(self) -> int:
        """Return the bytes that a card holds for it."""
        return self.output_size + sum(block.weights.size for block in self.blocks)


@dataclass(frozen=True)
class Shape:
    architecture: str
    known_family: bool
    blocks: tuple[Block, ...]
    input_size: int  # embeddings, which always stay in RAM
    output: Weights
    tied_size: int  # of the output, where it is the input embedding again: a GPU then holds a second copy
    width: int
    per_layer_width: int  # of the extra embeddings that some models feed to every layer
    vocabulary: int
    trained_context: int
    experts: int
    experts_used: int
    parameters: int
    type_shares: Mapping[str, float]  # of the active weights, by tensor type
    thinks: bool = False
    head: Head | None = None  # inside the file. Its layers are the last of `blocks`, which are empty until it is loaded
    expert_type_shares: Mapping[str, float] = field(default_factory=dict)  # as `type_shares`, of the experts alone
    calls_tools: bool | None = None  # by its chat template. None where it has none
    lazy_size: int = 0  # of the input: a table so large that llama.cpp reads its rows from disk
    role: ModelRole = ModelRole.CHAT
    pooling: str = ""  # how a text's tokens become one vector, where the header says: mean, cls, last or rank
    causal: bool = True  # a token sees only those before it
    has_cache: bool = True  # an encoder keeps nothing between passes, and computes no logits
    trained_for_4_bits: bool = False
    passes: int = 1  # over the looped layers. Their weights count every pass, and each further pass is a block too
    looped: tuple[int, ...] = ()  # the numbers of those layers

    @property
    def reads_in_pieces(self) -> bool:
        """Say whether every engine can read one input in several micro-batches."""
        return self.role.writes or (self.role is ModelRole.EMBEDDING and self.causal and self.pooling == "last")

    @property
    def layers(self) -> int:
        """Count the layers as llama.cpp does for -ngl: the blocks and the output."""
        return len(self.blocks) + 1

    @cached_property
    def cache_kinds(self) -> tuple[list[tuple[Attention | None, int]], list[int]]:
        """List each distinct attention and recurrent state, and give every block's place in that list."""
        places: dict[tuple[Attention | None, int], int] = {}
        by_block = [places.setdefault((block.attention, block.state), len(places)) for block in self.blocks]
        return list(places), by_block

    @cached_property
    def attentions(self) -> list[Attention]:
        """List each distinct attention. Even a model of many layers has only a few."""
        return list(dict.fromkeys(attention for attention, _ in self.cache_kinds[0] if attention))

    @cached_property
    def mean_passes(self) -> float:
        """Return how often a token passes through the average stored layer."""
        return len(self.blocks) / (len(self.blocks) - (self.passes - 1) * len(self.looped))

    @cached_property
    def active_parameters(self) -> int:
        return sum(block.weights.active for block in self.blocks) + self.output.active

    @cached_property
    def size(self) -> int:
        """Return the bytes of all that llama.cpp loads."""
        return self.input_size + self.output.size - self.tied_size + sum(block.weights.size for block in self.blocks)

    def with_head_loaded(self) -> "Shape":
        """The head's layers are placed like any others, and an ordinary token does not pass through them."""
        if not self.head:
            return self
        idle = []
        for block in self.head.blocks:
            parts = tuple(Part(part.name, Weights(part.weights.size)) for part in block.parts)
            idle.append(replace(UNLOADED, weights=Weights(block.weights.size), parts=parts))
        return replace(self, blocks=(*self.blocks[: -len(self.head.blocks)], *idle))

    def scaled(self, factor: float) -> "Shape":
        """Multiply every tensor's bytes by `factor`."""
        return replace(
            self,
            blocks=tuple(block.scaled(factor) for block in self.blocks),
            input_size=int(self.input_size * factor),
            output=self.output.scaled(factor),
            tied_size=int(self.tied_size * factor),
            head=self.head and Head(tuple(b.scaled(factor) for b in self.head.blocks), self.head.work.scaled(factor)),
            lazy_size=int(self.lazy_size * factor),
        )
