"""Reads Ollama's store, whose manifests name blobs. Only Ollama's own patched llama.cpp can load some of them."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.gguf_reader import Header
from elbowroom.app.models.library.places import settings_json

_MODEL_LAYER = "application/vnd.ollama.image.model"
_OWN_REGISTRY = "registry.ollama.ai"
# What Ollama translates as it loads (llama/compat/README.md in its repository), as far as a header shows it.
_OWN_ARCHITECTURES = (
    "gptoss",
    "olmo3",
    "qwen25vl",
    "deepseekocr",
    "glmocr",
    "glm4moelite",
    "nemotron_h_omni",
    "mllama",
)
_EMBEDDED_TOWERS = ("v.", "mm.", "a.", "s.", "mtp.")
_FOUR_ROPE_SECTIONS = ("qwen2vl", "qwen3vl", "qwen3vlmoe", "qwen35", "qwen35moe")


def tagged_blobs(store: Path, on_error: Callable[[OSError], None] | None = None) -> Iterator[tuple[str, Path]]:
    """Yield each name that `ollama list` shows, with its GGUF file. Cloud models have no file, and are left out."""
    manifests = store / "manifests"
    files = [Path(folder, name) for folder, _, names in os.walk(manifests, onerror=on_error) for name in names]
    for manifest in sorted(files, key=lambda file: (file.name == "latest", file)):  # "8b" says more than "latest"
        *owner, tag = manifest.relative_to(manifests).parts
        layers = settings_json(manifest).get("layers")
        if len(owner) < 3 or tag.startswith(".") or not isinstance(layers, list):
            continue
        if owner[0] == _OWN_REGISTRY:
            owner = owner[2:] if owner[1] == "library" else owner[1:]
        for layer in layers:
            is_model = isinstance(layer, dict) and layer.get("mediaType") == _MODEL_LAYER
            if is_model and (digest := re.fullmatch("sha256[:-]([0-9a-f]{64})", str(layer.get("digest")))):
                yield f"{'/'.join(owner)}:{tag}", store / "blobs" / f"sha256-{digest[1]}"


def tag_of(path: Path) -> str | None:
    """Return the name of a file that is a blob in Ollama's store."""
    if path.parent.name != "blobs" or not path.name.startswith("sha256-"):
        return None
    return next((tag for tag, blob in tagged_blobs(path.parent.parent) if blob == path), None)


def upstream_refusal(header: Header, name: str) -> Problem | None:
    if not (reason := _departure(header)):
        return None
    what = f"{name} is in Ollama's own layout, which llama.cpp cannot load: {reason}."
    return Problem(what, "Run it in Ollama, or get the same model as an ordinary GGUF file from Hugging Face.")


def _departure(header: Header) -> str | None:
    architecture = header.keys.get("general.architecture")
    names = {tensor.name for tensor in header.tensors}
    sections = header.keys.get(f"{architecture}.rope.dimension_sections")
    if architecture in _OWN_ARCHITECTURES:
        return f"it calls its architecture {architecture}"
    if "token_embd.weight" in names and any(name.startswith(_EMBEDDED_TOWERS) for name in names):
        return "its vision, audio or draft weights are in the model's own file"
    if architecture == "gemma3" and "gemma3.attention.layer_norm_rms_epsilon" not in header.keys:
        return "it lacks the setting layer_norm_rms_epsilon"
    if architecture in _FOUR_ROPE_SECTIONS and (
        sections is None or (isinstance(sections, tuple) and len(sections) != 4)
    ):
        return "it does not have four rope.dimension_sections"
    if architecture == "lfm2" and "token_embd_norm.weight" not in names:
        return "its last norm has another name"
    if architecture in ("qwen3next", "qwen35", "qwen35moe") and any(name.endswith(".ssm_dt") for name in names):
        return "its ssm_dt tensors have other names"
    return None
