"""Holds a model's settings and the sizes of its matrices, from which its header at any quant is approximated."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from elbowroom.app.models.derive_shape import TABLE, Layer, derive_shape
from elbowroom.app.models.gguf_reader import Header, Tensor, Value
from elbowroom.app.models.model import Variant
from elbowroom.app.models.sketch import MIXES, use_more_bits
from elbowroom.app.models.tensor_types import TYPES

Matrices = Mapping[str, tuple[int, ...]]

_NEVER_QUANTIZED = ("ffn_gate_inp", "ssm_conv1d", "shortconv.conv")
_HEAD_INPUT = "nextn.eh_proj.weight"
_SENSITIVE = ("attn_v.", "attn_qkv.", "ffn_down")
_BY_DIGIT = {"2": "Q2_K", "3": "Q3_K_M", "4": "Q4_K_M", "5": "Q5_K_M", "6": "Q6_K", "8": "Q8_0"}


@dataclass(frozen=True)
class Quant:
    name: str
    size: int | None = None  # of its tensors as published, where that is known
    experts: int | None = None  # their part of it: publishers' mixes spend far more bits on the rest
    table: int | None = None  # the part that is a per-layer table, which has a type of its own


@dataclass(frozen=True)
class Outline:
    """Norms and biases are left out: they are a few thousandths of a file at most."""

    architecture: str
    keys: Mapping[str, Value]  # without the architecture's prefix
    outer: Matrices
    blocks: tuple[tuple[tuple[int, ...], Matrices], ...]  # the layers that are alike, and what each holds

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        blocks = tuple((tuple(block["layers"]), _tuples(block["tensors"])) for block in content["blocks"])
        return cls(content["architecture"], _tuples(content["keys"]), _tuples(content["tensors"]), blocks)

    @property
    def parameters(self) -> int:
        """Count the weights as a Shape does, without a prediction head's."""
        trunk = [(len(layers), matrices) for layers, matrices in self.blocks if _HEAD_INPUT not in matrices]
        groups = [(1, self.outer), *trunk]
        return sum(count * math.prod(shape) for count, matrices in groups for shape in matrices.values())

    def extended(self, more: Self) -> Self:
        """Add the layers of `more` after these, with the settings that this changes."""
        return replace(self, keys={**self.keys, **more.keys}, blocks=(*self.blocks, *more.blocks))

    def variant(self, quant: Quant, thinks: bool, trained_for_4_bits: bool = False) -> Variant:
        outer, layers = self._tensors(quant)
        size = quant.size or sum(tensor.size for each in (outer, *layers.values()) for tensor in each.values())
        shape = derive_shape([Header(self._header_keys, tuple(outer.values()))], "The model", layers)
        return Variant(quant.name, size, replace(shape, thinks=thinks, trained_for_4_bits=trained_for_4_bits))

    def header(self, quant: Quant) -> Header:
        outer, layers = self._tensors(quant)
        inner = [Tensor(f"blk.{n}.{t.name}", t.shape, t.type, t.size) for n in layers for t in layers[n].values()]
        return Header(self._header_keys, (*outer.values(), *inner))

    @property
    def _header_keys(self) -> dict[str, Value]:
        keys = {f"{self.architecture}.{key}": value for key, value in self.keys.items()}
        return {"general.architecture": self.architecture, **keys}

    def _tensors(self, quant: Quant) -> tuple[Layer, dict[int, Layer]]:
        """Mix the types as llama-quantize would, and scale to the published size. Alike layers share one object."""
        mix = _mix_for(quant.name)
        outer, groups = self._outer_tensors(mix), list(self._layer_groups(mix))
        sizes = dict.fromkeys(("experts", "table", "rest"), 0)
        for count, tensors in ((1, outer), *((len(numbers), tensors) for numbers, tensors in groups)):
            for tensor in tensors:
                sizes[share_of(tensor)] += count * tensor.size
        known = {share: size for share, size in (("experts", quant.experts), ("table", quant.table)) if size}
        others = sum(size for share, size in sizes.items() if share not in known)
        usual = (quant.size - sum(known.values())) / others if quant.size else 1
        factors = {share: known[share] / size if share in known else usual for share, size in sizes.items()}

        def scaled(tensors: list[Tensor]) -> Layer:
            return {t.name: Tensor(t.name, t.shape, t.type, int(t.size * factors[share_of(t)])) for t in tensors}

        layers: dict[int, Layer] = {}
        for numbers, tensors in groups:
            layers |= dict.fromkeys(numbers, scaled(tensors))
        return scaled(outer), layers

    def _outer_tensors(self, mix: str) -> list[Tensor]:
        usual, _, output = MIXES["Q8_0" if mix == "MXFP4" else mix]
        head = "output.weight" if "output.weight" in self.outer else "token_embd.weight"
        return [_tensor(name, shape, output if name == head else usual) for name, shape in self.outer.items()]

    def _layer_groups(self, mix: str) -> Iterator[tuple[list[int], list[Tensor]]]:
        """Yield the numbers of layers that are alike, with the tensors that each of them holds."""
        usual, more, _ = MIXES["Q8_0" if mix == "MXFP4" else mix]
        numbers = [layer for layers, _ in self.blocks for layer in layers]
        # The smallest mixes spend more bits in every layer.
        favoured_layers = {n for n in numbers if mix.startswith(("Q2", "Q3")) or use_more_bits(n, len(numbers))}

        def type_of(name: str, favoured: bool) -> str:
            if mix == "MXFP4" and "_exps." in name:
                return "MXFP4"
            return more if favoured and name.startswith(_SENSITIVE) else usual

        for layers, matrices in self.blocks:
            for favoured in (False, True):
                if alike := [layer for layer in layers if (layer in favoured_layers) is favoured]:
                    yield alike, [_tensor(name, shape, type_of(name, favoured)) for name, shape in matrices.items()]


def share_of(tensor: Tensor) -> str:
    """Name the field of a Quant that counts this tensor, or return "rest"."""
    return "experts" if "_exps." in tensor.name else "table" if tensor.name == TABLE else "rest"


def _tuples(content: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in content.items()}


def _mix_for(quant: str) -> str:
    """A publisher's own mix, such as UD-Q4_K_XL, is nearest to llama-quantize's with the same digit."""
    if (quant := quant.removeprefix("UD-")) in MIXES or quant == "MXFP4":
        return quant
    return next((_BY_DIGIT[mark] for mark in quant if mark in _BY_DIGIT), "F16")


def _tensor(name: str, shape: tuple[int, ...], kind: str) -> Tensor:
    if name.startswith(_NEVER_QUANTIZED):
        kind = "F32"
    elif shape[0] % TYPES[kind].block:
        kind = "F16" if shape[0] % TYPES["Q8_0"].block else "Q8_0" if kind == "Q6_K" else "Q5_0"
    return Tensor(name, shape, kind, TYPES[kind].size_of(math.prod(shape)))
