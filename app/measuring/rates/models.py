"""Generates the small models that are timed. Their weights are noise: not zero, and small enough to stay finite."""

import random
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elbowroom.app.common.errors import using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.measured_rates import REFERENCE_TYPE
from elbowroom.app.models.derive_shape import derive_shape
from elbowroom.app.models.gguf_header import ALIGNMENT, HeaderKeys, aligned, header_bytes, tensor_of
from elbowroom.app.models.gguf_reader import Header, Tensor
from elbowroom.app.models.shape import Shape

VOCABULARY = 512
HEAD_LENGTH = 128
_STATE_LENGTH, _STATE_HEADS, _STATE_GROUPS, _CONVOLUTION = 128, 32, 16, 4  # as in Qwen3.5 4B and 9B
_CHUNK = 4 * MIB


def _either_sign(values: range) -> bytes:
    return bytes(values[byte % len(values)] | byte & 0x80 for byte in range(256))


# Nearly every type keeps its scales as 16-bit floats at even offsets, and any bits are valid for the rest. So noise
# whose odd bytes are those of the smallest normal floats is a model of each of these types at once.
_ANY_BYTE = bytes(range(256))
_COMMON_NOISE = (_ANY_BYTE, _either_sign(range(0x04, 0x08)))  # tables for the even bytes and for the odd ones
_EXPONENTS = bytes(range(0x70, 0x78)) * 32  # An MXFP4 block has 17 bytes, so any byte may be its exponent.
_OWN_NOISE = {"BF16": (_ANY_BYTE, _either_sign(range(0x3A, 0x3C))), "MXFP4": (_EXPONENTS, _EXPONENTS)}


@dataclass(frozen=True)
class MadeUpModel:
    """Describes a Llama, or a Qwen3.5 in which all layers but the last are `recurrent`."""

    layers: int
    width: int
    ffn_width: int
    heads: int
    type: str = REFERENCE_TYPE
    recurrent: bool = False

    @cached_property
    def keys(self) -> HeaderKeys:
        own: dict[str, int | float | list[int]] = {
            "block_count": self.layers,
            "context_length": 8192,
            "embedding_length": self.width,
            "feed_forward_length": self.ffn_width,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self._kv_heads,
            "attention.key_length": HEAD_LENGTH,
            "attention.value_length": HEAD_LENGTH,
            "attention.layer_norm_rms_epsilon": 1e-5,
            "rope.dimension_count": HEAD_LENGTH // 2 if self.recurrent else HEAD_LENGTH,
        }
        if self.recurrent:
            own |= {"ssm.conv_kernel": _CONVOLUTION, "ssm.state_size": _STATE_LENGTH, "ssm.group_count": _STATE_GROUPS}
            own |= {"ssm.time_step_rank": _STATE_HEADS, "ssm.inner_size": _STATE_HEADS * _STATE_LENGTH}
            own |= {"full_attention_interval": self.layers, "rope.dimension_sections": [11, 11, 10, 0]}
        architecture = "qwen35" if self.recurrent else "llama"
        return {"general.architecture": architecture, **{f"{architecture}.{key}": each for key, each in own.items()}}

    @cached_property
    def tensors(self) -> tuple[Tensor, ...]:
        shapes = {"token_embd.weight": (self.width, VOCABULARY), "output_norm.weight": (self.width,)}
        shapes |= {f"blk.{n}.{name}": shape for n in range(self.layers) for name, shape in self._layer(n).items()}
        return tuple(
            tensor_of(name, shape, "F32" if len(shape) == 1 or "conv1d" in name else self.type)
            for name, shape in shapes.items()
        )

    @cached_property
    def shape(self) -> Shape:
        keys = {key: tuple(each) if isinstance(each, list) else each for key, each in self.keys.items()}
        return derive_shape([Header(keys, self.tensors)], "The model")

    @property
    def _kv_heads(self) -> int:
        return max(self.heads // 4, 1)

    def _layer(self, number: int) -> dict[str, tuple[int, ...]]:
        width, queries, keys = self.width, self.heads * HEAD_LENGTH, self._kv_heads * HEAD_LENGTH
        shapes: dict[str, tuple[int, ...]] = {
            "attn_norm": (width,),
            "post_attention_norm" if self.recurrent else "ffn_norm": (width,),
            "ffn_gate": (width, self.ffn_width),
            "ffn_up": (width, self.ffn_width),
            "ffn_down": (self.ffn_width, width),
        }
        unsuffixed: dict[str, tuple[int, ...]] = {}
        if self.recurrent and number < self.layers - 1:
            inner = _STATE_HEADS * _STATE_LENGTH
            mixed = inner + 2 * _STATE_GROUPS * _STATE_LENGTH
            shapes |= {"attn_qkv": (width, mixed), "attn_gate": (width, inner), "ssm_out": (inner, width)}
            shapes |= {"ssm_alpha": (width, _STATE_HEADS), "ssm_beta": (width, _STATE_HEADS)}
            shapes |= {"ssm_conv1d": (_CONVOLUTION, mixed), "ssm_norm": (_STATE_LENGTH,)}
            unsuffixed = {"ssm_a": (_STATE_HEADS,), "ssm_dt.bias": (_STATE_HEADS,)}
        else:
            shapes |= {"attn_q": (width, queries), "attn_k": (width, keys), "attn_v": (width, keys)}
            shapes |= {"attn_output": (queries, width)}
            if self.recurrent:  # Each query has a gate beside it.
                shapes |= {"attn_q": (width, 2 * queries), "attn_q_norm": (HEAD_LENGTH,), "attn_k_norm": (HEAD_LENGTH,)}
        return {f"{name}.weight": shape for name, shape in shapes.items()} | unsuffixed


class NoiseFile:
    """Holds one model after another. Most share their noise, so only the front of the file is written again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._tables, self._front, self._size = _COMMON_NOISE, 0, 0

    def hold(self, keys: HeaderKeys, tensors: Iterable[Tensor], job: Job, vocabulary: int = VOCABULARY) -> None:
        """Make the file this model. No engine may have it open."""
        ordered = sorted(tensors, key=lambda tensor: tensor.type != "F32")
        floats = [each for each in ordered if each.type == "F32"]
        front = header_bytes(keys, ordered, vocabulary) + b"".join(map(_floats, floats))
        size = len(front) + sum(each.size + -each.size % ALIGNMENT for each in ordered[len(floats) :])
        if (tables := _OWN_NOISE.get(ordered[-1].type, _COMMON_NOISE)) != self._tables:
            self._tables, self._size = tables, 0
        noise = _noise(*tables)
        with using_file(self.path), self.path.open("r+b" if self._size else "wb") as file:
            file.write(front)
            for start, end in ((len(front), self._front), (max(self._size, len(front)), size)):
                file.seek(start)
                for place in range(start, end, _CHUNK):
                    job.check()
                    file.write(noise[: end - place])
        self._front, self._size = len(front), max(self._size, size)


def write_model(path: Path, job: Job) -> None:
    """Write a Llama of 215 MiB."""
    model = MadeUpModel(4, 3072, 8192, 24)
    NoiseFile(path).hold(model.keys, model.tensors, job)


def _floats(tensor: Tensor) -> bytes:
    """A recurrent state must decay, which takes a negative `ssm_a`."""
    return aligned(struct.pack("<f", -0.01 if tensor.name.endswith("ssm_a") else 1.0) * tensor.weights)


def _noise(even: bytes, odd: bytes) -> bytes:
    noise = bytearray(random.Random(0).randbytes(_CHUNK))
    noise[::2], noise[1::2] = noise[::2].translate(even), noise[1::2].translate(odd)
    return bytes(noise)
