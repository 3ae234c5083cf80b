"""Writes the header of a model of our own making. The gguf package would bring numpy into every start."""

import math
import struct
from collections.abc import Mapping, Sequence

from elbowroom.app.models.gguf_reader import Tensor
from elbowroom.app.models.tensor_types import TYPES, TYPES_BY_ID

HeaderKeys = Mapping[str, str | int | float | list[int]]

ALIGNMENT = 32
FIRST_WORD = 259  # The tokens before it are control tokens and bytes.
_UINT32, _INT32, _FLOAT32, _STRING, _ARRAY = 4, 5, 6, 8, 9
_TYPE_IDS = {kind.name: number for number, kind in TYPES_BY_ID.items()}


def tensor_of(name: str, shape: Sequence[int], kind: str) -> Tensor:
    return Tensor(name, tuple(shape), kind, TYPES[kind].size_of(math.prod(shape)))


def header_bytes(keys: HeaderKeys, tensors: Sequence[Tensor], vocabulary: int) -> bytes:
    """Return all that comes before the tensors' data, with a made-up vocabulary of this size."""
    keys = {**keys, "tokenizer.ggml.model": "llama"}
    parts = [b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys) + 2)]
    parts += [_text(key) + _value(value) for key, value in keys.items()]
    parts += _vocabulary(vocabulary)
    offset = 0
    for tensor in tensors:
        shape = tensor.shape
        parts += [
            _text(tensor.name),
            struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, _TYPE_IDS[tensor.type], offset),
        ]
        offset += tensor.size + -tensor.size % ALIGNMENT
    return aligned(b"".join(parts))


def aligned(content: bytes) -> bytes:
    return content + bytes(-len(content) % ALIGNMENT)


def _vocabulary(size: int) -> list[bytes]:
    """The server aborts on a model without one. It needs three control tokens and every byte; the rest is filler."""
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *map(str, range(size - FIRST_WORD))]
    kinds = [2, 3, 3, *[6] * 256, *[1] * (size - FIRST_WORD)]  # llama_token_type
    return [
        _text("tokenizer.ggml.tokens") + struct.pack("<IIQ", _ARRAY, _STRING, size),
        *map(_text, tokens),
        _text("tokenizer.ggml.token_type") + _value(kinds),
    ]


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def _value(value: str | int | float | list[int]) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", _STRING) + _text(value)
    if isinstance(value, list):
        return struct.pack(f"<IIQ{len(value)}i", _ARRAY, _INT32, len(value), *value)
    return struct.pack("<II", _UINT32, value) if isinstance(value, int) else struct.pack("<If", _FLOAT32, value)
