"""Tells from a header what a model is for."""

import re
from collections.abc import Collection

from elbowroom.app.models.families import family_of
from elbowroom.app.models.gguf_reader import HAS_INFILL_TOKENS, Header
from elbowroom.app.models.shape import ModelRole

# llama_pooling_type, by its names on the command line.
_POOLINGS: dict[object, str] = {1: "mean", 2: "cls", 3: "last", 4: "rank"}
INFILL_KEYS = (HAS_INFILL_TOKENS, "tokenizer.ggml.fim_pre_token_id", "tokenizer.ggml.prefix_token_id")
_TUNED = re.compile(r"instruct|chat|assistant|think|wizard|(?<![a-z])(?:it|ins|inst|sft|dpo|rl)(?![a-z])")
_BASE = re.compile(r"(?<![a-z])base(?![a-z])")


def pooling_of(header: Header) -> str:
    """Name the way in which a text's tokens become one vector. The name is empty where the header gives none."""
    return _POOLINGS.get(_own_key(header, "pooling_type"), "")


def is_causal(header: Header) -> bool:
    """Say whether a token sees only those before it."""
    is_encoder = family_of(str(header.keys.get("general.architecture"))).kind == "embedding"
    return not is_encoder and _own_key(header, "attention.causal") is not False


def role_of(header: Header, tensors: Collection[str], file_name: str) -> ModelRole:
    """`tensors` are the names of those outside the layers, from all shards."""
    pooling = pooling_of(header)
    # The converter gives a BERT reranker no pooling type, so only its classifier shows what it is.
    if pooling == "rank" or "cls.output.weight" in tensors or ("cls.weight" in tensors and not pooling):
        return ModelRole.RERANKING
    # An embedding model that is built on a chat model differs from it only in its pooling.
    if pooling or not is_causal(header):
        return ModelRole.EMBEDDING
    return ModelRole.AUTOCOMPLETE if _is_base_code_model(header, file_name) else ModelRole.CHAT


def _is_base_code_model(header: Header, file_name: str) -> bool:
    """Many chat models have the tokens for filling in the middle too, so any doubt counts for chat."""
    keys = header.keys
    if not any(key in keys for key in INFILL_KEYS):
        return False
    name, fine_tune = str(keys.get("general.name", file_name)).lower(), str(keys.get("general.finetune", "")).lower()
    if _TUNED.search(f"{name} {fine_tune} {file_name.lower()}"):
        return False
    if not any(key.startswith("tokenizer.chat_template") for key in keys):
        return True
    # Qwen ships its template with base models too. Those end a text with the token that starts one, and not a turn.
    end = keys.get("tokenizer.ggml.eos_token_id")
    ends_documents = end is not None and end == keys.get("tokenizer.ggml.bos_token_id")
    return "code" in name and bool(_BASE.search(name) or (ends_documents and not fine_tune))


def _own_key(header: Header, key: str) -> object:
    return header.keys.get(f"{header.keys.get('general.architecture')}.{key}")
