"""Holds the large tensors of one micro-batch, in bytes."""

from typing import NamedTuple

from elbowroom.app.common.units import GIB
from elbowroom.app.hardware.machine import Backend
from elbowroom.app.models.shape import Attention, Block, Shape
from elbowroom.app.planning.memory import kv_cache
from elbowroom.app.planning.settings import Context

VULKAN_CHUNK = GIB  # a tensor that does not fit the rest of a chunk gets a new one, and reuses nothing
PIPELINE_COPIES = 4
_EARLY_LAYERS = 3


class Role(NamedTuple):
    """Says what a device does while a prompt is read."""

    backend: Backend | None  # None for the processor
    first: bool = True  # it turns tokens into the first layer's input
    output: bool = True
    kinds_copied: int = 0  # so many kinds of block, in the order that they appear, are in RAM and are copied to it
    parts_copied: bool = False
    output_copied: bool = False
    pipelined: bool = False  # several cards hold everything, and each keeps several copies of its inputs


class BlockTensors(NamedTuple):
    hidden: int  # of the feed-forward network, over all the experts in use
    expert_outputs: int
    mixer: int  # the widest activation before it
    recurrent: bool
    scores: int  # of attention, where there is no flash attention
    cache: int
    half_cache: int  # the keys and values as 16-bit floats
    converted_cache: int  # those of them that are stored as another type
    largest: int  # of its weights
    largest_part: int
    down: int  # its experts' last matrix

    def bytes_for_scores(self, backend: Backend | None) -> int:
        return 2 * self.scores if backend is Backend.VULKAN and self.scores >= VULKAN_CHUNK else self.scores


class Tensors:
    def __init__(self, shape: Shape, kinds: list[tuple[Block, int, int]], context: Context) -> None:
        """`kinds` has one block of each kind, with the sizes of its largest weight and its largest part."""
        row = 4 * context.batch_tokens  # bytes for each unit of an activation's width
        cells = {attention.window: kv_cache.cells(attention, context) for attention in shape.attentions}
        sizes = {attention: _attention_sizes(attention, context) for attention in shape.attentions}
        self.flash_attn = context.flash_attn
        self.residual = shape.width * row
        self.mask = sum(cells.values()) * row  # as 32-bit floats
        self.mask *= 2 if any(each.index_length for each in shape.attentions) else 1  # Sparse attention makes its own.
        biases = (each.heads * cells[each.window] for each in shape.attentions if each.biased)
        self.bias = max(biases, default=0) * row  # one number for each score of a layer
        early = {block.attention.window for block in shape.blocks[:_EARLY_LAYERS] if block.attention}
        self.late_mask = sum(count for window, count in cells.items() if window not in early) * row  # of that sum
        self.per_layer_inputs = shape.per_layer_width * len(shape.blocks) * row
        self.logits = shape.vocabulary * row * shape.has_cache
        self.checked_logits = 4 * shape.vocabulary * context.checked_tokens * shape.role.writes
        self.blocks = [
            BlockTensors(
                block.ffn_width * row,
                shape.experts_used * self.residual if block.parts else 0,
                block.mixer_width * row,
                block.state > 0,
                *(sizes[block.attention] if block.attention else (0, 0, 0, 0)),
                largest,
                largest_part,
                sum(part.weights.size for part in block.parts if part.name == "ffn_down_exps"),
            )
            for block, largest, largest_part in kinds
        ]
        self.hybrid = any(block.recurrent for block in self.blocks)


def _attention_sizes(attention: Attention, context: Context) -> tuple[int, int, int, int]:
    cells = kv_cache.cells(attention, context)
    stored = cells * kv_cache.token_size(attention, context) * context.slots
    if not context.flash_attn:
        return 4 * attention.heads * cells * context.batch_tokens, stored, 0, 0
    latent = attention.caches_keys and not attention.caches_values
    keys, values = (
        2 * cells * context.slots * attention.kv_heads * length
        for length in (attention.key_length, 0 if latent else attention.value_length)
    )
    return 0, stored, keys + values, keys * (context.type_k != "f16") + values * (context.type_v != "f16")
