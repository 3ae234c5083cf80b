"""Describes our models as Ollama lists and shows its own. Nothing here names a file, since no key may be asked for."""

import hashlib
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.gguf_reader import HAS_INFILL_TOKENS, Value
from elbowroom.app.models.local import read_file_header
from elbowroom.app.models.roles import INFILL_KEYS
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.serving.ollama.keyless import names_a_path
from elbowroom.app.serving.ollama.replies import timestamp
from elbowroom.app.session.tickets import Json, ModelState, ServedModel

_NEVER = 100 * 365 * 86400  # seconds. Ollama too gives a distant date for a model that stays
_TEMPLATE = "tokenizer.chat_template"


def tagged(model: ServedModel) -> str:
    """Return the model's name with a tag. One with a quant, or from Ollama's own store, has one already."""
    return model.id if ":" in model.id else f"{model.id}:latest"


def tags(models: list[ServedModel]) -> Json:
    """List every model but those that rerank, for which Ollama has no route."""
    usable = [each for each in models if each.role is not ModelRole.RERANKING]
    return {"models": [_entry(each) | {"capabilities": _capabilities(each, {})} for each in usable]}


def running(models: list[ServedModel]) -> Json:
    entries = []
    for model in models:
        if model.state is ModelState.LOADED and (plan := model.plan):
            vram = sum(use.taken for use in plan.use_by_device.values())
            # Clients take whatever is not VRAM for layers on the processor.
            ram = 0 if plan.all_on_gpu else plan.memory.host.buffers.total
            leaves_at = timestamp(min(model.leaves_at or math.inf, time.time() + _NEVER))
            sizes = {"size": vram + ram, "size_vram": vram, "context_length": model.context}
            entries.append(_entry(model) | sizes | {"expires_at": leaves_at})
    return {"models": entries}


def shown(model: ServedModel) -> Json:
    keys, entry = _keys_of(model), _entry(model)
    subjects = ("general.", "tokenizer.ggml.", f"{keys.get('general.architecture')}.")
    info = {key: value for key, value in keys.items() if key.startswith(subjects) and _can_be_shown(key, value)}
    if model.variant:
        info["general.parameter_count"] = model.variant.shape.parameters
    return {
        "modelfile": f"FROM {tagged(model)}\nPARAMETER num_ctx {model.context}\n",
        "parameters": f"num_ctx {model.context}",
        "template": str(keys.get(_TEMPLATE, "")),
        "license": str(info.get("general.license", "")),
        "details": entry["details"],
        "model_info": info,
        "capabilities": _capabilities(model, keys),
        "modified_at": entry["modified_at"],
    }


def as_openai_model(model: ServedModel) -> Json:
    return {"id": tagged(model), "object": "model", "created": int(_modified(model)), "owned_by": "library"}


def has_raw_vectors(model: ServedModel) -> bool:
    """Tell whether Ollama's older route leaves this model's vectors unscaled. Users may have stored such vectors."""
    keys = _keys_of(model)
    family = keys.get("general.architecture")
    is_scaled = keys.get(f"{family}.normalize_embeddings", family == "bert")
    if family == "bert":
        return not is_scaled or keys.get("tokenizer.ggml.model", "bert") != "bert"
    return family in ("nomic-bert", "nomic-bert-moe") and not is_scaled


def _entry(model: ServedModel) -> Json:
    variant, modified = model.variant, _modified(model)
    size, family = (variant.size, variant.shape.architecture) if variant else (0, "")
    details: Json = {
        "parent_model": "",
        "format": "gguf",
        "family": family,
        "families": [family] * bool(family),
        "parameter_size": _count_text(variant.shape.parameters) if variant else "",
        "quantization_level": variant.quant if variant else "",
    }
    if variant:
        details |= {"context_length": variant.shape.trained_context, "embedding_length": variant.shape.width}
    return {
        "name": tagged(model),
        "model": tagged(model),
        "modified_at": timestamp(modified),
        "size": size,
        # Clients only tell models apart by it, and hashing the files would take minutes.
        "digest": hashlib.sha256(ascii((model.id, size, modified)).encode()).hexdigest(),
        "details": details,
    }


def _capabilities(model: ServedModel, keys: Mapping[str, Value]) -> list[str]:
    if not model.role.writes:
        return ["embedding"] if model.role is ModelRole.EMBEDDING else []
    has = {
        "completion": True,
        "tools": model.calls_tools,
        "insert": model.role is ModelRole.AUTOCOMPLETE or any(key in keys for key in INFILL_KEYS),
        "vision": model.projector or model.request.goal.vision,
        "thinking": model.variant and model.variant.shape.thinks,
    }
    return [name for name, is_there in has.items() if is_there]


def _can_be_shown(key: str, value: Value) -> bool:
    """Leave out the reader's own keys, what JSON cannot hold, and paths from the computer that made the file."""
    items = value if isinstance(value, tuple) else (value,)
    is_plain = all(not names_a_path(each) if isinstance(each, str) else math.isfinite(each) for each in items)
    return is_plain and not key.endswith(".length") and key != HAS_INFILL_TOKENS


def _count_text(parameters: int) -> str:
    return f"{parameters / 1e9:.1f}B" if parameters >= 1e9 else f"{parameters / 1e6:.2f}M"


def _path_of(model: ServedModel) -> Path | None:
    return (model.variant and model.variant.path) or next(map(Path, sorted(model.files)), None)


def _modified(model: ServedModel) -> float:
    with suppress(OSError):
        if path := _path_of(model):
            return min(max(path.stat().st_mtime, 0), time.time() + _NEVER)
    return 0


def _keys_of(model: ServedModel) -> Mapping[str, Value]:
    with suppress(Problem):
        if path := _path_of(model):
            return read_file_header(path).keys
    return {}
