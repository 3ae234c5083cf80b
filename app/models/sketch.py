"""Estimates the header that a dense model will have at a quant, for planning before its file exists."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from elbowroom.app.models.derive_shape import derive_shape
from elbowroom.app.models.gguf_reader import Header, Tensor
from elbowroom.app.models.model import Variant
from elbowroom.app.models.tensor_types import TYPES

# llama-quantize's choices: most matrices, the sensitive ones, the output. None needs an importance matrix.
MIXES = {
    "F16": ("F16", "F16", "F16"),
    "Q8_0": ("Q8_0", "Q8_0", "Q8_0"),
    "Q6_K": ("Q6_K", "Q6_K", "Q6_K"),
    "Q5_K_M": ("Q5_K", "Q6_K", "Q6_K"),
    "Q5_K_S": ("Q5_K", "Q5_K", "Q6_K"),
    "Q5_1": ("Q5_1", "Q5_1", "Q6_K"),
    "Q5_0": ("Q5_0", "Q5_0", "Q6_K"),
    "Q4_K_M": ("Q4_K", "Q6_K", "Q6_K"),
    "Q4_K_S": ("Q4_K", "Q4_K", "Q6_K"),
    "Q4_1": ("Q4_1", "Q4_1", "Q6_K"),
    "Q4_0": ("Q4_0", "Q4_0", "Q6_K"),
    "IQ4_NL": ("IQ4_NL", "IQ4_NL", "Q6_K"),
    "IQ4_XS": ("IQ4_XS", "IQ4_XS", "Q6_K"),
    "Q3_K_L": ("Q3_K", "Q5_K", "Q6_K"),
    "Q3_K_M": ("Q3_K", "Q4_K", "Q6_K"),
    "Q3_K_S": ("Q3_K", "Q3_K", "Q6_K"),
    "Q2_K": ("Q2_K", "Q3_K", "Q6_K"),
}
USUAL_QUANTS = ("Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q3_K_M")
_Q4_K_M_BITS = 4.9
# What it takes instead when a row is no multiple of 256.
_FALLBACKS = {"Q6_K": "Q8_0", "Q5_K": "Q5_1", "Q4_K": "Q5_0", "Q3_K": "Q4_0", "Q2_K": "Q4_0", "IQ4_XS": "IQ4_NL"}


@dataclass(frozen=True)
class Dimensions:
    blocks: int
    width: int
    ffn_width: int
    heads: int
    kv_heads: int
    head_length: int
    vocabulary: int
    context: int
    tied: bool
    architecture: str = "llama"  # or qwen2, qwen3 or gpt2

    def keys(self) -> dict[str, int]:
        settings = {
            "block_count": self.blocks,
            "context_length": self.context,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn_width,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_length,
            "attention.value_length": self.head_length,
            "rope.dimension_count": self.head_length,
            "vocab_size": self.vocabulary,
        }
        return {f"{self.architecture}.{key}": value for key, value in settings.items()}

    def tensor_shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        yield "token_embd.weight", (self.width, self.vocabulary)
        yield "output_norm.weight", (self.width,)
        if not self.tied:
            yield "output.weight", (self.width, self.vocabulary)
        if self.architecture == "gpt2":
            yield "output_norm.bias", (self.width,)
            yield "position_embd.weight", (self.width, self.context)
        block = self._block()
        biased = {"gpt2": tuple(block), "qwen2": ("attn_q", "attn_k", "attn_v")}.get(self.architecture, ())
        for layer in range(self.blocks):
            yield from ((f"blk.{layer}.{name}.weight", shape) for name, shape in block.items())
            yield from ((f"blk.{layer}.{name}.bias", block[name][-1:]) for name in biased)

    def _block(self) -> dict[str, tuple[int, ...]]:
        width, queries, cached = self.width, self.heads * self.head_length, self.kv_heads * self.head_length
        block = {
            "attn_norm": (width,),
            "attn_output": (queries, width),
            "ffn_norm": (width,),
            "ffn_up": (width, self.ffn_width),
            "ffn_down": (self.ffn_width, width),
        }
        if self.architecture == "gpt2":
            return block | {"attn_qkv": (width, queries + 2 * cached)}
        if self.architecture == "qwen3":
            block |= {"attn_q_norm": (self.head_length,), "attn_k_norm": (self.head_length,)}
        block |= {"attn_q": (width, queries), "attn_k": (width, cached), "attn_v": (width, cached)}
        return block | {"ffn_gate": (width, self.ffn_width)}


def keeps_full_precision(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) == 1 or name == "position_embd.weight"


def sketch_variant(dimensions: Dimensions, quant: str) -> Variant:
    tensors = []
    for name, shape in dimensions.tensor_shapes():
        kind = TYPES[_type_of(name, shape, dimensions, quant)]
        tensors.append(Tensor(name, shape, kind.name, kind.size_of(math.prod(shape))))
    header = Header({"general.architecture": dimensions.architecture, **dimensions.keys()}, tuple(tensors))
    model = derive_shape([header], "The model")
    return Variant(quant, model.size, model)


def _type_of(name: str, shape: tuple[int, ...], dimensions: Dimensions, quant: str) -> str:
    if keeps_full_precision(name, shape):
        return "F32"
    kind, sensitive, output = MIXES[quant]
    if name == ("token_embd.weight" if dimensions.tied else "output.weight"):
        kind = output
    elif name.startswith("blk.") and _is_sensitive(name, dimensions.blocks, quant):
        kind = sensitive
    if shape[0] % TYPES[kind].block:
        kind = _FALLBACKS.get(kind, "F16")
    return "F16" if shape[0] % TYPES[kind].block else kind


def _is_sensitive(name: str, blocks: int, quant: str) -> bool:
    _, number, role, _ = name.split(".")
    if quant.startswith(("Q2", "Q3")):
        return role in ("attn_v", "attn_qkv", "attn_output", "ffn_down")
    return use_more_bits(int(number), blocks) and role in ("attn_v", "attn_qkv", "ffn_down")


def use_more_bits(layer: int, layers: int) -> bool:
    """Apply llama-quantize's rule: more bits go to the outer eighths, and to every third layer between."""
    return layer < layers // 8 or layer >= 7 * layers // 8 or (layer - layers // 8) % 3 == 2


def requantized(variant: Variant) -> Variant:
    """Estimate any model at Q4_K_M."""
    shape = variant.shape.scaled(_Q4_K_M_BITS / variant.bits_per_weight)
    return Variant(
        "Q4_K_M", shape.size, replace(shape, type_shares={"Q4_K": 0.85, "Q6_K": 0.15}, expert_type_shares={})
    )
