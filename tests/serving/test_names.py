"""Every model on this computer is listed, and chosen by what the list shows."""

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.profiles.local_model import named
from elbowroom.app.serving.directory import ModelDirectory
from elbowroom.app.serving.model_names import means_any_model
from tests.support.hollow import write_hollow, write_projector, write_side_head
from tests.support.shelves import hub_model


def directory_of(client):
    return ModelDirectory(client.library, client.planner.last_loads, Goal)


def test_the_header_decides_what_is_listed(home, surroundings):
    folder = surroundings.user / ".lmstudio/models"
    write_hollow("tiny", "Q4_K_M", folder / "mtp-whole-Q4_K_M.gguf")
    (folder / "MTP").mkdir()
    for name in ("mtp-head.gguf", "MTP/M-F16-MTP.gguf"):
        write_side_head("qwen3.5-0.8b-mtp", "Q8_0", folder / name)
    write_projector(folder / "mmproj-F16.gguf", 256, 1)
    assert [each.found.name for each in Client(home).library.survey(Job()).local_models] == ["mtp-whole"]


def test_files_of_one_name_and_quant_are_marked_by_where_they_are(home, surroundings):
    paths = {
        f"M:Q4_K_M@{maker}": write_hollow(
            "tiny", "Q4_K_M", surroundings.user / f".lmstudio/models/{maker}/M/M-Q4_K_M.gguf"
        )
        for maker in ("one", "two")
    }
    directory = directory_of(client := Client(home))
    assert {each.id: each.request.model for each in directory.models()} == {key: str(paths[key]) for key in paths}
    assert [each.id for each in directory.find("M:Q4_K_M#2")] == ["M:Q4_K_M@two"]
    listed = client.library.survey(Job()).local_models
    assert {(typed := ":".join(each.cells()[:2])): named(typed, listed).found.path for each in listed} == paths


def test_a_label_from_a_plan_finds_the_downloaded_file(home, surroundings, tmp_path):
    names = ("M-Compact", "M-I-Compact", "M-IQ4_XS-3.97bpw", "M-IQ4_XS-4.19bpw")
    paths = {name[2:]: hub_model(tmp_path / "hub", f"{name}.gguf", ours_in=home) for name in names}
    directory = directory_of(client := Client(home))
    listed = client.library.survey(Job()).local_models
    for label, path in paths.items():
        for typed in (f"owner/repo:{label}", f"M:{label}"):
            assert named(typed, listed).found.path == path
            assert [each.request.model for each in directory.find(typed)] == [str(path)]
    with pytest.raises(Problem, match=r"(?s)2 models.*3\.97bpw.*4\.19bpw"):
        named("owner/repo:IQ4_XS", listed)


@pytest.mark.parametrize(
    "name",
    [
        *("", "local", "Default", "openai/local", "gpt-4o", "GPT-4.1-mini", "gpt-3.5-turbo", "gpt-5-codex", "o3-mini"),
        *("chatgpt-4o-latest", "claude-sonnet-4-5", "claude-3-5-haiku-20241022", "claude-opus-4-1[1m]", "sonnet"),
        *("anthropic/claude-haiku-4-5", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "models/gemini-2.5-pro"),
        *("grok-4", "deepseek-chat", "qwen-max", "qwen3-coder-plus", "mistral-large-latest", "gpt-4o:latest"),
        *("model", "local-model", "openai/local_model", "model-identifier", "any", "x", "llama.cpp", "whisper-1"),
    ],
)
def test_placeholders_and_hosted_models_leave_the_choice_to_us(name):
    assert means_any_model(name)


@pytest.mark.parametrize(
    "name",
    [
        *("gpt-oss", "gpt-oss-20b", "openai/gpt-oss-120b", "gpt-oss:latest", "gpt2", "gpt-j", "gpt4all", "gemma-3-27b"),
        *("google/gemma-3-27b-it", "olmo-2", "deepseek-r1", "gpt4-x-alpaca", "Claude-3.7-Distill-Qwen3-8B", "grok-2"),
        *("gemini-flash-distill:Q4_K_M", "localmodel", "llama3", "whisper-large-v3", "owner/repo", "x" * 10_000),
    ],
    ids=lambda name: name[:30],
)
def test_open_models_do_not(name):
    assert not means_any_model(name)


def test_a_model_is_found_under_the_spellings_that_clients_use(home, library):
    for name, quant in (("Qwen3-8B", "Q8_0"), ("Qwen3-8B", "Q4_0"), ("Qwen3.5-8B", "Q8_0"), ("gpt-oss-20b", "Q8_0")):
        library(name, quant)
    directory = Client(home).directory
    for name, ids in {
        "qwen3-8b:latest": {"Qwen3-8B:Q8_0", "Qwen3-8B:Q4_0"},
        "qwen3:8b": {"Qwen3-8B:Q8_0", "Qwen3-8B:Q4_0"},
        "openai/QWEN3-8B:q4_0": {"Qwen3-8B:Q4_0"},
        "Qwen3.5-8B:Q8_0": {"Qwen3.5-8B"},
        "openai/openai/gpt-oss-20b": {"gpt-oss-20b"},
        "Qwen3-8B:Q6_K": set(),
        "Qwen3": set(),
        "qwen3:14b": set(),
        "somebody/Qwen3-8B": set(),
        "openai/": set(),
    }.items():
        assert {each.id for each in directory.find(name)} == ids, name
