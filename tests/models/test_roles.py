"""The header says what a model is for."""

import pytest

from elbowroom.app.models.catalog import catalog, recommended
from elbowroom.app.models.local import read_variant
from elbowroom.app.models.reference import HubReference, parse_reference
from elbowroom.app.models.shape import ModelRole
from tests.support import machines
from tests.support.hollow import load_shape, write_hollow

CHAT, AUTOCOMPLETE, EMBEDDING, RERANKING = ModelRole
TEMPLATE = {"tokenizer.chat_template": "{{ messages }}"}
ENDS_DOCUMENTS = {"tokenizer.ggml.bos_token_id": 7, "tokenizer.ggml.eos_token_id": 7}
ENDS_TURNS = {"tokenizer.ggml.bos_token_id": 7, "tokenizer.ggml.eos_token_id": 9}


def role_of(path, keys=None, tensors=None):
    shape = load_shape("tiny")
    shape["tensors"] |= tensors or {}
    return read_variant(write_hollow(shape, "Q8_0", path, keys)).shape.role


@pytest.mark.parametrize(
    ("keys", "tensors", "role"),
    [
        ({}, {}, CHAT),
        ({"llama.pooling_type": 0}, {}, CHAT),
        ({"llama.pooling_type": 3}, {}, EMBEDDING),
        ({"llama.attention.causal": False}, {}, EMBEDDING),
        ({"llama.pooling_type": 2}, {"cls.weight": [256, 256]}, EMBEDDING),
        ({"llama.pooling_type": 4}, {}, RERANKING),
        ({"llama.attention.causal": False}, {"cls.output.weight": [256, 1]}, RERANKING),
        ({"llama.attention.causal": False}, {"cls.weight": [256, 1]}, RERANKING),
    ],
)
def test_pooling_and_classifiers_decide(tmp_path, keys, tensors, role):
    assert role_of(tmp_path / "m.gguf", keys, tensors) is role


@pytest.mark.parametrize(
    ("name", "token", "keys", "role"),
    [
        ("Qwen2.5 Coder 1.5B", "<|fim_prefix|>", TEMPLATE | ENDS_DOCUMENTS, AUTOCOMPLETE),
        ("starcoder2-3b", "<fim_prefix>", {}, AUTOCOMPLETE),
        ("codellama_CodeLlama-7b-hf", "\u2581<PRE>", {}, AUTOCOMPLETE),
        ("DeepSeek Coder V2 Lite Base", "<\uff5cfim\u2581begin\uff5c>", TEMPLATE | ENDS_TURNS, AUTOCOMPLETE),
        ("Refact 1.6B", "word", {"tokenizer.ggml.prefix_token_id": 1}, AUTOCOMPLETE),
        ("Qwen2.5 Coder 1.5B Instruct", "<|fim_prefix|>", TEMPLATE | ENDS_TURNS, CHAT),
        ("Qwen3 Coder Next", "<|fim_prefix|>", TEMPLATE | ENDS_TURNS, CHAT),
        ("Qwen3 8B", "<|fim_prefix|>", TEMPLATE | ENDS_TURNS, CHAT),
        ("Granite 3.3 8B", "<fim_prefix>", TEMPLATE | ENDS_DOCUMENTS, CHAT),
        ("Granite 8b Code Instruct", "<fim_prefix>", TEMPLATE | ENDS_DOCUMENTS, CHAT),
        ("My Coder 7B Sql", "<|fim_prefix|>", TEMPLATE | ENDS_DOCUMENTS | {"general.finetune": "sql"}, CHAT),
        ("codellama_codellama-7b-instruct-hf", "\u2581<PRE>", {}, CHAT),
        ("codegemma-7b-it", "<|fim_prefix|>", {}, CHAT),
        ("Some Coder", "fim", {}, CHAT),
    ],
)
def test_only_a_base_code_model_is_for_autocomplete(tmp_path, name, token, keys, role):
    vocabulary = {"tokenizer.ggml.tokens": [*(f"word{number}" for number in range(40_000)), token]}
    assert role_of(tmp_path / "m.gguf", {"general.name": name, **vocabulary, **keys}) is role


def test_an_encoder_has_no_cache_and_no_output_layer():
    shape = machines.variant("nomic-embed-text", "F16").shape
    assert (shape.role, shape.has_cache, shape.tied_size) == (EMBEDDING, False, 0)
    assert not any(each.caches_keys for each in shape.attentions)


def test_the_catalog_is_for_chat_and_each_other_role_has_its_recommendation():
    assert {each.everyday.variants[0].shape.role for each in catalog()} == {CHAT}
    for role in (AUTOCOMPLETE, EMBEDDING, RERANKING):
        assert isinstance(parse_reference(recommended(role).repo), HubReference)
        assert recommended(role).role is role
