"""Reads a transformers config.json. Nothing in a repository is ever run."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.text import UnreadableText, decode_saved, one_line
from elbowroom.app.models.foreign_files import LFS_POINTER, foreign_file_problem
from elbowroom.app.models.importing.refusals import CONVERT_ELSEWHERE, SAVE_AGAIN, already_quantized, only_as_gguf
from elbowroom.app.models.sketch import Dimensions
from elbowroom.app.store.schema import json_object

# model_type: llama.cpp's architecture, and transformers' defaults where they are not Llama's.
_FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {}),
    "mistral": ("llama", {"num_key_value_heads": 8, "max_position_embeddings": 131_072, "sliding_window": 4096}),
    "qwen2": ("qwen2", {"max_position_embeddings": 32_768}),
    "qwen3": ("qwen3", {"max_position_embeddings": 32_768, "head_dim": 128}),
    "gpt2": ("gpt2", {"max_position_embeddings": 1024, "tie_word_embeddings": True, "rms_norm_eps": 1e-5}),
}
_GPT2_SPELLINGS = {
    "n_embd": "hidden_size",
    "n_head": "num_attention_heads",
    "n_layer": "num_hidden_layers",
    "n_inner": "intermediate_size",
    "n_ctx": "max_position_embeddings",
    "n_positions": "max_position_embeddings",
    "layer_norm_epsilon": "rms_norm_eps",
}
# The settings that llama.cpp takes for granted, and the values that agree with it.
_ROTARY_FIXED: dict[str, tuple[object, ...]] = {
    "hidden_act": ("silu", "swish"),
    "partial_rotary_factor": (1,),
    # Dynamic scaling only starts past the trained length, which plans stay within.
    "rope_type": ("default", "dynamic", "linear", "yarn", "llama3"),
    "beta_fast": (32,),
    "beta_slow": (1,),
    "truncate": (True,),
    "attention_factor": (),
    "mscale_all_dim": (0,),
}
_FIXED: dict[str, dict[str, tuple[object, ...]]] = {
    "llama": _ROTARY_FIXED,
    "qwen2": _ROTARY_FIXED,
    "qwen3": _ROTARY_FIXED | {"attention_bias": (False,)},
    "gpt2": {
        "activation_function": ("gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu"),
        "scale_attn_weights": (True,),
        "scale_attn_by_inverse_layer_idx": (False,),
        "add_cross_attention": (False,),
    },
}


@dataclass(frozen=True)
class Rope:
    kind: str
    base: float
    factor: float
    original_context: int
    low_turns: float
    high_turns: float


@dataclass(frozen=True)
class Config:
    dimensions: Dimensions
    norm_epsilon: float
    rope: Rope
    raw: dict[str, Any]


def read_bytes(path: Path) -> bytes:
    """Read one of a model's files, refusing the pointer that Git LFS leaves in its place."""
    with using_file(path):
        raw = path.read_bytes()
    if raw.startswith(LFS_POINTER):
        raise foreign_file_problem(raw, str(path))
    return raw


def read_text(path: Path) -> str:
    try:
        return decode_saved(read_bytes(path))
    except UnreadableText as error:
        raise Problem(f"{path} is damaged: {error}.", "Download or save the model again.") from None


def read_json(path: Path, required: bool = True) -> dict[str, Any]:
    if not required and not path.exists():
        return {}
    if (content := json_object(read_text(path))) is None:
        raise Problem(f"{path} is damaged: it is not a JSON object.", "Download or save the model again.")
    return content


def read_config(folder: Path, name: str) -> Config:
    raw = read_json(folder / "config.json")
    try:
        family = _family(raw, name)
        settings = _settings(raw, family)
        for key, allowed in _FIXED[_FAMILIES[family][0]].items():
            if settings.get(key) is not None and settings[key] not in allowed:
                setting = f"{key} is {one_line(str(settings[key]), 40)}"
                raise Problem(f"{name} has a setting that cannot be converted here: {setting}.", CONVERT_ELSEWHERE)
        dimensions = _dimensions(settings, family)
        rope = _rope(settings, dimensions.context)
        dimensions = replace(dimensions, context=_usable_context(settings, family, rope, dimensions.context))
        return Config(dimensions, _number(settings, "rms_norm_eps", 1e-6), rope, raw)
    except (TypeError, ValueError, AttributeError) as error:
        what = f"The config.json of {name} lacks a setting, or has a wrong one ({one_line(str(error), 80)})."
        raise Problem(what, SAVE_AGAIN) from error


def _family(raw: dict[str, Any], name: str) -> str:
    classes = [str(each) for each in raw.get("architectures") or ()]
    implied = classes[0].lower().removesuffix("forcausallm").removesuffix("lmheadmodel") if classes else "unknown"
    family = str(raw.get("model_type") or implied)
    if family not in _FAMILIES:
        raise _other_architecture(name, family)
    if quantization := raw.get("quantization_config") or raw.get("compression_config") or raw.get("quantization"):
        raise already_quantized(name, "mlx" if raw.get("quantization") else _method(quantization))
    # GPT-2's head is its embedding, so a file that was saved without a head lacks nothing.
    writers = {f"{family}forcausallm", "gpt2lmheadmodel", "gpt2model", "gpt2doubleheadsmodel"}
    if classes and writers.isdisjoint(each.lower() for each in classes):
        if classes[0].endswith("ForCausalLM"):
            raise _other_architecture(name, classes[0])
        raise only_as_gguf(name, f"an embedding model or a classifier ({one_line(classes[0], 60)})")
    return family


def _other_architecture(name: str, kind: str) -> Problem:
    what = f"{name} has no GGUF files, and its architecture is {one_line(kind, 40)}:"
    return Problem(f"{what} only Llama, Mistral, Qwen 2, Qwen 3 and GPT-2 can be converted here.", CONVERT_ELSEWHERE)


def _method(quantization: object) -> str | None:
    if not isinstance(quantization, dict):
        return None
    older = "bitsandbytes" if quantization.get("load_in_4bit") or quantization.get("load_in_8bit") else ""
    return str(quantization.get("quant_method") or older) or None


def _settings(raw: dict[str, Any], family: str) -> dict[str, Any]:
    """Return the settings in one flat spelling, whichever version of transformers wrote the file."""
    settings = _FAMILIES[family][1] | raw
    if family == "gpt2":
        settings |= {usual: raw[own] for own, usual in _GPT2_SPELLINGS.items() if raw.get(own)}
        return {"intermediate_size": 4 * _count(settings, "hidden_size")} | settings
    for rope in (dict(raw.get(key) or {}) for key in ("rope_parameters", "rope_scaling")):
        settings |= rope | {"rope_type": rope.get("rope_type") or rope.get("type") or settings.get("rope_type")}
    return settings


def _count(settings: dict[str, Any], key: str, default: int | None = None, most: int = 1 << 24) -> int:
    value = settings.get(key) or default
    if type(value) is not int or not 0 < value <= most:
        raise ValueError(key)
    return value


def _number(settings: dict[str, Any], key: str, default: float) -> float:
    value = settings.get(key) or default
    if not isinstance(value, int | float) or not 0 < value < 1e15:
        raise ValueError(key)
    return float(value)


def _dimensions(settings: dict[str, Any], family: str) -> Dimensions:
    width, heads = _count(settings, "hidden_size"), _count(settings, "num_attention_heads")
    kv_heads, head_length = _count(settings, "num_key_value_heads", heads), _count(settings, "head_dim", width // heads)
    if heads % kv_heads:
        raise ValueError("num_key_value_heads")
    if family in ("qwen2", "gpt2") and heads * head_length != width:
        raise ValueError("head_dim")
    return Dimensions(
        blocks=_count(settings, "num_hidden_layers", most=512),
        width=width,
        ffn_width=_count(settings, "intermediate_size"),
        heads=heads,
        kv_heads=kv_heads,
        head_length=head_length,
        vocabulary=_count(settings, "vocab_size", most=1 << 21),
        context=_count(settings, "max_position_embeddings", 2048),
        tied=bool(settings.get("tie_word_embeddings")),
        architecture=_FAMILIES[family][0],
    )


def _rope(settings: dict[str, Any], context: int) -> Rope:
    return Rope(
        kind=settings.get("rope_type") or "default",
        base=_number(settings, "rope_theta", 10_000),
        factor=_number(settings, "factor", 1),
        original_context=_count(settings, "original_max_position_embeddings", context),
        low_turns=_number(settings, "low_freq_factor", 1),
        high_turns=_number(settings, "high_freq_factor", 4),
    )


def _usable_context(settings: dict[str, Any], family: str, rope: Rope, context: int) -> int:
    if rope.kind == "yarn":  # Qwen's instructions add the scaling and leave the length as it was
        context = max(context, min(int(rope.original_context * rope.factor), 1 << 24))
    # llama.cpp gives these architectures no sliding window, so it computes the same only within the window.
    if settings.get("sliding_window") and (family == "mistral" or settings.get("use_sliding_window")):
        return min(context, _count(settings, "sliding_window"))
    return context
