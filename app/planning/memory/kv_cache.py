"""Calculates the size of the context: the key-value cache and the recurrent state (llama-kv-cache.cpp)."""

from elbowroom.app.models.families import family_of
from elbowroom.app.models.shape import Attention, Block, Shape
from elbowroom.app.models.tensor_types import TYPES
from elbowroom.app.planning.settings import Context, padded

_LEAST_ROTATION = 64


def cells(attention: Attention, context: Context) -> int:
    """Return how many tokens a layer keeps for each slot. A window also holds one more micro-batch."""
    if not attention.window:
        return context.per_slot
    return padded(min(context.per_slot, attention.window + context.batch_tokens))


def token_size(attention: Attention, context: Context, value_width: int | None = None) -> int:
    """Return the bytes of one token's keys and values in one layer."""
    keys = TYPES[context.type_k.upper()].size_of(attention.kv_heads * attention.key_length)
    if attention.caches_keys and not attention.caches_values:
        return keys
    return keys + TYPES[context.type_v.upper()].size_of(value_width or attention.kv_heads * attention.value_length)


def layer_sizes(shape: Shape, context: Context, rotated: bool = False) -> list[int]:
    """Size each block's cache over all slots. `rotated` is for engines that keep a rotation matrix with each layer."""
    # Without flash attention, values are stored transposed, and every layer is as wide as the widest.
    value_width = (
        None if context.flash_attn else max((a.kv_heads * a.value_length for a in shape.attentions), default=0)
    )
    # A recurrent state cannot be rewound, so one is kept for each guess that may turn out wrong.
    states = context.slots * (1 + context.guesses * family_of(shape.architecture).rolls_back)

    def cache_size(attention: Attention) -> int:
        size = cells(attention, context) * token_size(attention, context, value_width) * attention.caches_keys
        size += cells(attention, context) * TYPES[context.type_k.upper()].size_of(attention.index_length)
        return size * context.slots + (_rotation_size(attention, context) if rotated else 0)

    kinds, by_block = shape.cache_kinds
    sizes = [(cache_size(attention) if attention else 0) + state * states for attention, state in kinds]
    return [sizes[kind] for kind in by_block]


def _rotation_size(attention: Attention, context: Context) -> int:
    """Keys and values are rotated before they are quantized: keys in the largest power of two that divides a head."""
    keys = attention.caches_keys and "q" in context.type_k and attention.key_length % _LEAST_ROTATION == 0
    values = attention.caches_values and "q" in context.type_v and attention.value_length % _LEAST_ROTATION == 0
    return 4 * (keys * (attention.key_length & -attention.key_length) ** 2 + values * _LEAST_ROTATION**2)


def rotated_rows(attention: Attention, context: Context) -> int:
    """Return the most rows that one token has in a product with a rotation matrix."""
    keys = attention.key_length // (attention.key_length & -attention.key_length) if "q" in context.type_k else 0
    return attention.heads * max(keys, attention.value_length // _LEAST_ROTATION if "q" in context.type_v else 0)


def checkpoint_size(blocks: tuple[Block, ...], context: Context) -> int:
    """Windows and recurrent state cannot be rewound, so the server keeps copies of them in RAM."""
    windowed = (a for block in blocks if (a := block.attention) and a.window and a.caches_keys)
    return sum(block.state for block in blocks) + sum(cells(a, context) * token_size(a, context) for a in windowed)
