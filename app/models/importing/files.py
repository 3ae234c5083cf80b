"""Decides which files of a folder or repository an import needs, from their names alone."""

import re
from collections.abc import Collection

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.importing.refusals import (
    CONVERT_ELSEWHERE,
    FIND_GGUF,
    adapter_alone,
    already_quantized,
    not_for_chat,
    only_as_gguf,
)

INDEX = "model.safetensors.index.json"
_TOKENIZERS = (("tokenizer.json",), ("vocab.json", "merges.txt"), ("tokenizer.model",))
_OPTIONAL = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "generation_config.json",
    "chat_template.jinja",
    "chat_template.json",
    INDEX,
)
_QUANTIZER_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}  # from before config.json said so
# Mistral's repositories hold the weights twice: "consolidated" is in a layout of their own.
_WEIGHTS = re.compile(r"(?!\.|adapter_|consolidated|optimizer)[^/]*\.safetensors", re.IGNORECASE)
_SHARD = re.compile(r"(.*-)([0-9]{1,6})(-of-0*([0-9]{1,4})\.safetensors)", re.IGNORECASE)


def weight_files(names: Collection[str]) -> list[str]:
    if "model.safetensors" in names:
        return ["model.safetensors"]
    found = sorted(filter(_WEIGHTS.fullmatch, names))
    return list(filter(_SHARD.fullmatch, found)) or found


def tokenizer_files(names: Collection[str]) -> tuple[str, ...]:
    return next((files for files in _TOKENIZERS if all(file in names for file in files)), ())


def files_needed(names: Collection[str], name: str) -> list[str]:
    """List the files that an import needs, with the weights last."""
    if "model_index.json" in names:
        raise not_for_chat(name, "an image model")
    if "modules.json" in names:  # sentence-transformers'
        raise only_as_gguf(name, "an embedding model")
    if not (weights := weight_files(names)):
        raise _no_weights(names, name)
    for file, method in _QUANTIZER_FILES.items():
        if file in names:
            raise already_quantized(name, method)
    if "config.json" not in names:
        if "adapter_config.json" in names:
            raise adapter_alone(name)
        raise Problem(f"{name} has weights but no config.json.", "Save the model there with save_pretrained().")
    if missing := _missing_shard(weights):
        what = f"{missing} is missing from {name}: the weights are split into several files."
        raise Problem(what, "Download it, or save the model again.")
    return ["config.json", *tokenizer_files(names), *(file for file in _OPTIONAL if file in names), *weights]


def _missing_shard(weights: list[str]) -> str | None:
    """Name a missing shard, if any. One whole set is enough, since an earlier save may have left parts of another."""
    sets: dict[tuple[str, str, int, int], set[int]] = {}
    for found in filter(None, map(_SHARD.fullmatch, weights)):
        sets.setdefault((found[1], found[3], len(found[2]), int(found[4])), set()).add(int(found[2]))
    missing = None
    for (stem, ending, digits, count), present in sets.items():
        first = 0 if 0 in present else 1
        if not (absent := set(range(first, first + count)) - present):
            return None
        missing = f"{stem}{min(absent):0{digits}d}{ending}"
    return missing


def _no_weights(names: Collection[str], name: str) -> Problem:
    if "adapter_config.json" in names or any(file.startswith("adapter_model.") for file in names):
        return adapter_alone(name)
    if any(file.startswith("consolidated") and file.endswith(".safetensors") for file in names):
        return Problem(f"{name} holds weights only in Mistral's own layout.", CONVERT_ELSEWHERE)
    if any(file.startswith("pytorch_model") or file.endswith((".pt", ".pth", ".ckpt")) for file in names):
        what = f"{name} holds only pickled PyTorch weights, which can run code when opened."
        return Problem(what, f"{FIND_GGUF} If the model is your own, save it as safetensors with save_pretrained().")
    if INDEX in names:
        return Problem(f"The safetensors files that {name} lists are missing.", "Download them into that folder.")
    if checkpoints := sorted(file for file in names if re.fullmatch(r"checkpoint-[0-9]+", file)):
        latest = max(checkpoints, key=lambda file: (len(file), file))
        return Problem(f"{name} holds training checkpoints, not one model.", f"Choose one of them, such as {latest}.")
    return Problem(f"{name} holds no GGUF or safetensors model.", "Choose another folder or repository.")
