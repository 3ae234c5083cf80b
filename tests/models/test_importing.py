import json
import os
from dataclasses import replace

import numpy
import pytest

from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.local import read_file_header
from elbowroom.app.models.opening import open_model
from tests.benchmarks.import_reference import REAL, REAL_PROMPTS, REAL_TEXTS
from tests.support import real
from tests.support.fine_tunes import (
    MODELS,
    TEXTS,
    prompts,
    texts_for,
    write_fine_tune,
    write_json,
    write_safetensors,
)
from tests.support.imported import convert, expected, served

# llama.cpp approximates Mistral's Tekken pattern, and splits this text, which has combining marks, elsewhere.
SPLIT_DIFFERENTLY = {"mistral-wide-heads": [TEXTS[4]]}
FIRST, SECOND = (f"model-0000{number}-of-00002.safetensors" for number in (1, 2))


@pytest.fixture
def fine_tune(tmp_path):
    return write_fine_tune(MODELS["qwen3"], tmp_path / "my tune")


def assert_agrees(model, name, texts, asked):
    theirs = expected(name)
    differing = [text for text, ids in zip(texts, theirs["ids"], strict=True) if model.ids(text) != ids]
    assert differing in ([], SPLIT_DIFFERENTLY.get(name))
    for prompt, top in zip(asked, theirs["next"], strict=True):
        ours = model.next(prompt)
        assert next(iter(ours)) == top[0][0]
        yield max(abs(ours[token] - value) for token, value in top)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.each_engine
def test_a_random_model_agrees_with_tokenizers_and_transformers(name, tmp_path, home, engine):
    folder = write_fine_tune(MODELS[name], tmp_path / name)
    with served(engine, convert(folder, home, engine).path) as model:
        assert max(assert_agrees(model, name, texts_for(MODELS[name]), prompts())) < 0.03


@pytest.mark.each_engine
def test_the_real_chat_model_agrees_with_tokenizers_and_transformers(real_model, engine):
    with served(engine, real_model) as model:
        assert max(assert_agrees(model, real.REPO, REAL_TEXTS, REAL_PROMPTS)) < 0.5  # it is quantized


def test_gpt2_from_the_hub_agrees_and_continues_the_text_that_it_is_sent(engine):
    with served(engine, convert(REAL[1], real.CACHE, engine).path) as model:
        assert max(assert_agrees(model, REAL[1], REAL_TEXTS, REAL_PROMPTS)) < 0.03
        messages = [{"role": "user", "content": "Thank you very"}]
        answer = model.post("/v1/chat/completions", messages=messages, max_tokens=1, temperature=0)
    assert answer["choices"][0]["message"]["content"] == " much"


@pytest.mark.parametrize("name", ["gpt2", "qwen2-tied", "qwen3-untied-by-training", "mistral-sharded"])
@pytest.mark.parametrize("quant", ["Q8_0", "Q4_K_M"])
def test_the_size_that_was_offered_is_the_size_that_is_made(name, quant, tmp_path, home, engine):
    folder = write_fine_tune(MODELS[name], tmp_path / name)
    offered = open_model(f"{folder}:{quant}", home, Job()).variants[0]
    assert offered.path is None
    assert offered.shape.size == convert(folder, home, engine, quant).shape.size


def test_the_size_that_the_hub_model_was_offered_at_is_made(real_model, home):
    offered = open_model(f"{real.REPO}:Q8_0", home, Job()).variants[0]
    assert offered.path is None
    assert offered.shape.size == open_model(str(real_model), home, Job()).variants[0].shape.size


def test_an_import_is_kept_until_the_weights_change(fine_tune, home, engine):
    made = convert(fine_tune, home, engine, "Q4_K_M")
    assert [v.path for v in open_model(str(fine_tune), home, Job()).variants if v.path] == [made.path]
    os.utime(fine_tune / FIRST, (0, 0))
    assert not any(variant.path for variant in open_model(str(fine_tune), home, Job()).variants)


def test_a_cancelled_import_leaves_nothing(fine_tune, home, engine):
    job = Job(lambda progress: job.cancel())
    with pytest.raises(Cancelled):
        convert(fine_tune, home, engine, "Q8_0", job)
    assert not [path for path in home.imported_models.rglob("*") if path.is_file() and path.stat().st_size]


def test_code_pickles_and_shards_of_an_earlier_save_are_passed_over(fine_tune, home, engine):
    clean = convert(fine_tune, home, engine).path.read_bytes()
    (fine_tune / "modeling.py").write_text(f"open({str(fine_tune / 'ran')!r}, 'w')")
    (fine_tune / "pytorch_model.bin").write_bytes(b"\x80\x02")
    configure(auto_map={"AutoModelForCausalLM": "modeling.Model"})(fine_tune)
    write_safetensors(fine_tune / "model-00003-of-00003.safetensors", {"model.norm.weight": numpy.zeros(64)})
    assert convert(fine_tune, home, engine).path.read_bytes() == clean
    assert not (fine_tune / "ran").exists()


def test_a_template_and_an_end_token_of_the_fine_tune_are_kept(fine_tune, home, engine):
    (fine_tune / "chat_template.jinja").write_text("{{ messages[0].content }}!")
    write_json(fine_tune / "generation_config.json", {"eos_token_id": [77]})
    keys = read_file_header(convert(fine_tune, home, engine).path).keys
    assert (keys["tokenizer.chat_template"], keys["tokenizer.ggml.eot_token_id"]) == ("{{ messages[0].content }}!", 77)


@pytest.mark.parametrize("window", [1024, 4096])
def test_a_sliding_window_bounds_the_context(tmp_path, home, window):
    model = replace(MODELS["mistral-sharded"], settings={"sliding_window": window, "max_position_embeddings": 32768})
    folder = write_fine_tune(model, tmp_path / "m")
    assert open_model(str(folder), home, Job()).variants[0].shape.trained_context == window


def configure(**changes):
    def change(folder):
        write_json(folder / "config.json", json.loads((folder / "config.json").read_text()) | changes)

    return change


def write(name, content):
    return lambda folder: (folder / name).write_bytes(content)


def store(name, dtype="F32"):
    return lambda folder: write_safetensors(folder / "model.safetensors", {name: numpy.zeros((2, 2))}, dtype)


def leave_only(*names):
    def change(folder):
        for file in folder.glob("model*"):
            file.unlink()
        for name in names:
            (folder / name).write_text("{}")

    return change


KNOWN_FROM_THE_LISTING_OR_CONFIG = [
    (configure(model_type="gemma3"), "architecture is gemma3: only Llama, Mistral.*GGUF"),
    (configure(architectures=["Qwen3ForSequenceClassification"]), "classifier"),
    (configure(quantization_config={"quant_method": "gptq"}), "quantized with GPTQ.*original 16-bit"),
    (configure(quantization_config={"quant_method": "awq"}), "quantized with AWQ"),
    (configure(quantization_config={"quant_method": "fp8"}), "quantized with FP8"),
    (configure(quantization_config={"load_in_4bit": True}), "quantized with bitsandbytes"),
    (configure(quantization={"bits": 4}), "quantized with MLX"),
    (configure(rope_scaling={"type": "longrope"}), "rope_type is longrope"),
    (configure(rope_scaling={"type": "yarn", "factor": "4"}), "factor"),
    (configure(hidden_size=None), "hidden_size"),
    (configure(num_hidden_layers=10**9), "num_hidden_layers"),
    (write("quantize_config.json", b"{}"), "quantized with GPTQ"),
    (write("modules.json", b"[]"), "embedding model"),
    (write("model_index.json", b"{}"), "image model"),
    (leave_only("adapter_config.json", "adapter_model.safetensors"), "only an adapter.*merge_and_unload"),
    (leave_only("pytorch_model.bin"), "pickled"),
    (lambda folder: (folder / "tokenizer.json").unlink(), "no tokenizer.json"),
    (lambda folder: (folder / SECOND).unlink(), f"{SECOND} is missing"),
]


@pytest.mark.parametrize(("damage", "message"), KNOWN_FROM_THE_LISTING_OR_CONFIG)
def test_a_repository_is_refused_before_its_weights_are_fetched(fine_tune, hub, home, damage, message):
    damage(fine_tune)
    hub.publish("me/tune", {file.name: file for file in fine_tune.iterdir()})
    with pytest.raises(Problem, match=message):
        open_model("me/tune", home, Job())
    assert not [path for path, _ in hub.requests if path.endswith((".safetensors", ".bin"))]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        *KNOWN_FROM_THE_LISTING_OR_CONFIG,
        (configure(intermediate_size=1024), "does not have the shape"),
        (configure(num_hidden_layers=1), "does not explain"),
        (configure(num_hidden_layers=3), "layers.2.* is missing"),
        (store("layers.0.q_proj.qweight", "I8"), "already quantized"),
        (store("layers.0.q_proj.weight", "F8_E4M3"), "quantized with FP8"),
        (store("base_model.model.q_proj.lora_A.weight"), "adapter"),
        (write(SECOND, b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
        (write(SECOND, b"\xff" * 5 + b"\0\0\0{"), "damaged"),
        (lambda folder: os.truncate(folder / SECOND, 5000), "cut short"),
    ],
)
def test_a_folder_that_cannot_be_converted_says_why_before_it_is_planned(fine_tune, home, damage, message):
    damage(fine_tune)
    with pytest.raises(Problem, match=message):
        open_model(str(fine_tune), home, Job())


def spoil_last_weight(folder):
    (folder / SECOND).write_bytes((folder / SECOND).read_bytes()[:-2] + b"\xc0\x7f")


@pytest.mark.parametrize(
    ("damage", "message"),
    [(write("tokenizer.json", b"{}"), "tokenizer in .* is damaged"), (spoil_last_weight, "diverged")],
)
def test_what_only_the_conversion_finds_is_named(fine_tune, home, engine, damage, message):
    damage(fine_tune)
    with pytest.raises(Problem, match=message):
        convert(fine_tune, home, engine)
