"""Describes how a transformers model's tensors and settings are spelled in GGUF."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy
from numpy.typing import NDArray

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.text import one_line
from elbowroom.app.models.importing.config import Config, read_json
from elbowroom.app.models.importing.files import INDEX, weight_files
from elbowroom.app.models.importing.refusals import CONVERT_ELSEWHERE, SAVE_AGAIN, adapter_alone, already_quantized
from elbowroom.app.models.importing.safetensors import STORAGE, StoredTensor, list_tensors
from elbowroom.app.models.sketch import Dimensions, keeps_full_precision

if TYPE_CHECKING:
    from gguf import GGUFWriter

TensorReader = Callable[[numpy.dtype[Any]], NDArray[Any]]

_LLAMA_SOURCES = {
    "token_embd": "embed_tokens",
    "output_norm": "norm",
    "output": "lm_head",
    "attn_norm": "layers.{}.input_layernorm",
    "attn_q": "layers.{}.self_attn.q_proj",
    "attn_k": "layers.{}.self_attn.k_proj",
    "attn_v": "layers.{}.self_attn.v_proj",
    "attn_q_norm": "layers.{}.self_attn.q_norm",
    "attn_k_norm": "layers.{}.self_attn.k_norm",
    "attn_output": "layers.{}.self_attn.o_proj",
    "ffn_norm": "layers.{}.post_attention_layernorm",
    "ffn_gate": "layers.{}.mlp.gate_proj",
    "ffn_up": "layers.{}.mlp.up_proj",
    "ffn_down": "layers.{}.mlp.down_proj",
}
_GPT2_SOURCES = {
    "token_embd": "wte",
    "position_embd": "wpe",
    "output_norm": "ln_f",
    "output": "lm_head",
    "attn_norm": "h.{}.ln_1",
    "attn_qkv": "h.{}.attn.c_attn",
    "attn_output": "h.{}.attn.c_proj",
    "ffn_norm": "h.{}.ln_2",
    "ffn_up": "h.{}.mlp.c_fc",
    "ffn_down": "h.{}.mlp.c_proj",
}
_HEAD = "lm_head.weight"
_WRAPPERS = re.compile(r"^(?:(?:_orig_mod|module|model|transformer)\.)+")  # torch.compile and DDP add their own
# Masks and tables that older versions saved, and heads that only training uses.
_SPARE = re.compile(r".*\.(?:attn\.(?:masked_)?bias|inv_freq)|rotary_emb\..*|(?:v_head|multiple_choice_head)\..*")
_QUANTIZER_MARKS = {".g_idx": "gptq", ".qweight": None, ".absmax": "bitsandbytes", ".SCB": "bitsandbytes"}


@dataclass(frozen=True)
class Pending:
    """Stands for a tensor that is read only when its turn to be written comes."""

    name: str
    shape: tuple[int, ...]
    load: TensorReader

    @property
    def kind(self) -> numpy.dtype[Any]:
        return numpy.dtype(numpy.float32 if keeps_full_precision(self.name, self.shape) else numpy.float16)

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.kind.itemsize


def write_settings(writer: "GGUFWriter", config: Config) -> None:
    from gguf import RopeScalingType

    for key, value in config.dimensions.keys().items():
        writer.add_uint32(key, value)
    if config.dimensions.architecture == "gpt2":
        writer.add_layer_norm_eps(config.norm_epsilon)
        return
    writer.add_layer_norm_rms_eps(config.norm_epsilon)
    writer.add_rope_freq_base(config.rope.base)
    if config.rope.kind in ("linear", "yarn"):
        writer.add_rope_scaling_type(RopeScalingType(config.rope.kind))
        writer.add_rope_scaling_factor(config.rope.factor)
        writer.add_rope_scaling_orig_ctx_len(config.rope.original_context)


def list_pending(folder: Path, config: Config) -> tuple[Dimensions, list[Pending]]:
    """Check the files' headers against config.json. The dimensions say whether the output really is tied."""
    stored = _stored_tensors(folder)
    sources = _GPT2_SOURCES if config.dimensions.architecture == "gpt2" else _LLAMA_SOURCES
    dimensions = replace(config.dimensions, tied=_tie(stored, f"{sources['token_embd']}.weight", config))
    pending = []
    for name, shape in dimensions.tensor_shapes():
        *block, role, suffix = name.split(".")
        source = sources[role].format(*block[1:])
        pending.append(_take(stored, f"{source}.{suffix}", name, shape[::-1], dimensions))
        if dimensions.architecture == "llama" and block and shape[1:] and f"{source}.bias" in stored:
            pending.append(_take(stored, f"{source}.bias", name.replace("weight", "bias"), shape[1:], dimensions))
    if stored:  # leaving one out would quietly change the model
        what = f"{folder} has a tensor that its config.json does not explain ({one_line(min(stored), 80)})."
        raise Problem(what, CONVERT_ELSEWHERE)
    if config.rope.kind == "llama3":
        if dimensions.architecture != "llama":
            raise Problem(f"{folder} uses Llama 3's rope scaling, which llama.cpp has only for Llama.", SAVE_AGAIN)
        pending.append(Pending("rope_freqs.weight", (dimensions.head_length // 2,), partial(_rope_factors, config)))
    return dimensions, pending


def _stored_tensors(folder: Path) -> dict[str, StoredTensor]:
    with using_file(folder):
        files = weight_files([file.name for file in folder.iterdir()])
    listed = read_json(folder / INDEX, required=False).get("weight_map") if len(files) > 1 else None
    if isinstance(listed, dict):  # an earlier save may have left other shards
        files = [file for file in files if file in listed.values()] or files
    tensors = {_WRAPPERS.sub("", name): each for file in files for name, each in list_tensors(folder / file).items()}
    tensors = {name: tensor for name, tensor in tensors.items() if not _SPARE.fullmatch(name)}
    if any(".lora_A" in name for name in tensors):
        raise adapter_alone(str(folder))
    for mark, method in _QUANTIZER_MARKS.items():
        if any(name.endswith(mark) for name in tensors):
            raise already_quantized(str(folder), method)
    if other := {tensor.dtype for tensor in tensors.values()} - STORAGE.keys():
        raise already_quantized(str(folder), "fp8" if min(other).startswith("F8") else None)
    return tensors


def _tie(stored: dict[str, StoredTensor], embedding: str, config: Config) -> bool:
    """Keep a tied matrix under the embedding's name only. Training can untie it and leave config.json as it was."""
    if _HEAD not in stored:
        return bool(config.raw.get("tie_word_embeddings", True))
    if not config.dimensions.tied or (embedding in stored and not stored[embedding].equals(stored[_HEAD])):
        return False
    stored[embedding] = stored.pop(_HEAD)
    return True


def _take(
    stored: dict[str, StoredTensor], source: str, name: str, shape: tuple[int, ...], dimensions: Dimensions
) -> Pending:
    # GPT-2's Conv1D layers keep their matrices the other way round.
    transposed = dimensions.architecture == "gpt2" and name.startswith("blk.")
    tensor = stored.pop(source, None)
    if tensor is None or tensor.shape != (shape[::-1] if transposed else shape):
        fault = "is missing" if tensor is None else "does not have the shape that config.json gives"
        raise Problem(f"The tensor {source} {fault}.", SAVE_AGAIN)
    if transposed:
        return Pending(name, shape, lambda kind: numpy.ascontiguousarray(tensor.load(kind).T))
    heads = {"attn_q": dimensions.heads, "attn_k": dimensions.kv_heads}.get(name.split(".")[-2])
    if heads and dimensions.architecture == "llama":
        return Pending(name, shape, lambda kind: _interleave_halves(tensor.load(kind), heads))
    return Pending(name, shape, tensor.load)


def _interleave_halves(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    """transformers rotates a head's two halves against each other, and llama.cpp's Llama its neighbouring pairs."""
    return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _rope_factors(config: Config, kind: numpy.dtype[Any]) -> NDArray[Any]:
    """Llama 3 slows its long wavelengths by `factor`, keeps the short ones, and blends between."""
    length, rope = config.dimensions.head_length, config.rope
    turns = rope.original_context / (2 * math.pi * rope.base ** (numpy.arange(0, length, 2) / length))
    kept = numpy.clip((turns - rope.low_turns) / max(rope.high_turns - rope.low_turns, 1e-9), 0, 1)
    return numpy.asarray(1 / ((1 - kept) / rope.factor + kept), kind)
