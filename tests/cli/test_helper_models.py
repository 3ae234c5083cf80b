"""The commands, on models that are not for chat."""

import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.models.catalog import helper_listings
from elbowroom.app.planning.inputs.situation import Situation
from tests.support.commands import REFERENCE_DESKTOP, elbowroom, elbowroom_json
from tests.support.hollow import cut_down, write_hollow
from tests.support.machines import reference_desktop
from tests.support.shelves import ollama_model

DESKTOP = ("--machine", REFERENCE_DESKTOP)
SHAPES = {"embedding": "qwen3-embedding-0.6b", "reranking": "qwen3-reranker-0.6b", "autocomplete": "qwen2.5-coder-1.5b"}


def small(role, path, quant="Q8_0"):
    shape = cut_down(SHAPES[role], 1)
    if "general" in shape:  # Its special tokens must lie within the small vocabulary.
        shape["general"] = {key: v % 1024 if isinstance(v, int) else v for key, v in shape["general"].items()}
    return write_hollow(shape, quant, path)


def test_each_recommended_model_is_pulled_listed_and_deleted(hub, library, tmp_path):
    for each in helper_listings():
        files = {f"{each.name}-{quant}.gguf": quant for quant in ("Q8_0", "F16")}
        hub.publish(each.repo, {name: small(each.role, tmp_path / name, quant) for name, quant in files.items()})
    offered = elbowroom_json("recommend", *DESKTOP)["helpers"]
    pulled = elbowroom_json("pull", *(each["model"] for each in offered))["models"]
    assert [each["quant"] for each in pulled] == [each["quant"] for each in offered]
    listed = {each["role"]: each for each in elbowroom_json("models", *DESKTOP)["models"]}
    assert {role: (each["loadable"], each["fits"], bool(each["decode_tps"])) for role, each in listed.items()} == {
        "embedding": (False, True, False),
        "reranking": (False, True, False),
        "autocomplete": (True, True, True),
    }
    assert "is a reranking model. It cannot chat." in listed["reranking"]["problem"]
    table = elbowroom("models", *DESKTOP).stdout
    assert ("Embedding" in table, "cannot chat" in table.lower()) == (True, False)
    assert elbowroom_json("models", "--delete", offered[0]["model"], "--yes")["deleted"]
    assert len(elbowroom_json("models", *DESKTOP)["models"]) == 2


@pytest.mark.parametrize("command", ["run", "tune", "batch"])
def test_a_command_that_needs_text_refuses_before_any_download(hub, with_engine, tmp_path, command):
    hub.publish("maker/vectors", {"vectors-Q8_0.gguf": small("embedding", tmp_path / "vectors.gguf")})
    (prompts := tmp_path / "prompts.txt").write_text("Hello\n")
    done = elbowroom(command, "maker/vectors", *{"run": ["--prompt", "Hi"], "batch": [prompts]}.get(command, []))
    assert (done.returncode, "vectors is an embedding model. It cannot chat." in done.stderr) == (1, True)
    assert not list((tmp_path / "hub").rglob("*.gguf"))


def test_a_plan_in_words_has_no_writing_speed(hollow):
    text = elbowroom("plan", hollow("nomic-embed-text", "F16"), *DESKTOP).stdout
    assert ("inputs of up to 2,048 tokens" in text, "--embeddings" in text, "Writing" in text) == (True, True, False)


def test_ollamas_embedding_models_are_listed_and_only_chat_models_are_suggested(bench, surroundings):
    for tag, shape in {"nomic-embed-text": "nomic-embed-text", "coder": SHAPES["autocomplete"], "tiny": "tiny"}.items():
        ollama_model(surroundings.user / ".ollama/models", f"{tag}:latest", shape, "Q8_0")
    library = bench.client.library
    suggested = library.local_entries(Situation(reference_desktop()), Job())
    assert [each.plan.model.name for each in suggested] == ["tiny:latest"]
    roles = {each.found.name: each.role for each in library.survey(Job()).local_models}  # from the cache
    assert roles == {"nomic-embed-text:latest": "embedding", "coder:latest": "autocomplete", "tiny:latest": "chat"}
