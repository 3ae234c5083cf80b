import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.models.gguf_reader import Header, Tensor
from elbowroom.app.models.library import header_cache
from elbowroom.app.models.library.header_cache import HeaderCache, shape_from_text, shape_to_text
from elbowroom.app.models.library.ollama import upstream_refusal
from elbowroom.app.models.library.places import LibrarySource, Place, known_places
from elbowroom.app.models.library.search import find_models, name_of
from elbowroom.app.models.local import read_variant
from tests.support.hollow import SHAPES, write_hollow, write_shards
from tests.support.machines import variant
from tests.support.shelves import hub_model, ollama_model, write_text
from tests.support.systems import has_symlinks


def tiny(path):
    return write_hollow("tiny", "Q4_K_M", path)


def found_in(*folders):
    return find_models([Place(LibrarySource.FOLDER, folder) for folder in folders], Job())


def found_around(around):
    return {each.name: each.source for each in find_models(known_places(around), Job()).models}


@pytest.mark.parametrize(
    ("system", "cache", "data", "local"),
    [
        ("linux", ".cache", ".local/share", ".local/share"),
        ("win32", "AppData/Local", "AppData/Roaming", "AppData/Local"),
        ("darwin", "Library/Caches", "Library/Application Support", "Library/Application Support"),
    ],
)
def test_each_tool_is_found_in_its_usual_place(surroundings, system, cache, data, local):
    user = surroundings.user
    hub_model(user / ".cache/huggingface/hub", "hubbed-Q4_K_M.gguf")
    ollama_model(user / ".ollama/models", "llama3:8b")
    tiny(user / cache / "llama.cpp/old.gguf")
    tiny(user / ".lmstudio/models/publisher/model/studio.gguf")
    tiny(user / data / "Jan/data/llamacpp/models/jan-nano/model.gguf")
    tiny(user / local / "nomic.ai/GPT4All/all.gguf")
    tiny(user / local / "nomic.ai/GPT4All/incomplete-other.gguf")
    assert found_around(replace(surroundings, system=system, variables={})) == {
        "hubbed": "hub",
        "llama3:8b": "ollama",
        "old": "llama.cpp",
        "studio": "lm_studio",
        "jan-nano": "jan",
        "all": "gpt4all",
    }


def test_each_tool_is_followed_to_where_it_was_moved(surroundings, tmp_path):
    user, disk = surroundings.user, tmp_path / "other disk"
    hub_model(disk / "hf/hub", "hubbed.gguf")
    ollama_model(disk / "mine", "mine:1b")
    ollama_model(disk / "served", "served:1b")
    for name in ("cpp", "studio", "all"):
        tiny(disk / name / f"{name}.gguf")
    unit = surroundings.root / "etc/systemd/system/ollama.service.d/override.conf"
    write_text(unit, f'[Service]\nEnvironment="OLLAMA_MODELS={disk}/served"\n')
    write_text(user / ".lmstudio-home-pointer", f"{disk}/lms\n")
    write_text(disk / "lms/settings.json", json.dumps({"downloadsFolder": f"{disk}/studio"}))
    write_text(user / ".lmstudio/settings.json", '{"downloadsFolder": [1')
    write_text(user / ".config/nomic.ai/GPT4All.ini", f"[General]\nmodelPath={disk}/all/\n")
    write_text(user / ".config/Jan/settings.json", json.dumps({"data_folder": f"{disk}/jan"}))
    write_text(disk / "jan/llamacpp/models/x/model.yml", f"model_path: {tiny(disk / 'imported.gguf')}\n")
    variables = {"HF_HOME": f"{disk}/hf", "OLLAMA_MODELS": f"{disk}/mine", "LLAMA_CACHE": f"{disk}/cpp"}
    found = found_around(replace(surroundings, variables=variables))
    assert set(found) == {"hubbed", "mine:1b", "served:1b", "cpp", "studio", "all", "imported"}


def test_ollama_models_go_by_their_tags_and_odd_manifests_cost_nothing(tmp_path):
    store = tmp_path / "store"
    ollama_model(store, "llama3:latest")
    blob = ollama_model(store, "llama3:8b")
    ollama_model(store, "tuned:v1", quant="Q8_0", host="registry.ollama.ai/someone")
    ollama_model(store, "repo:Q6_K", quant="Q6_K", host="hf.co/owner")
    ollama_model(store, "gone:1b", quant="F16").unlink()
    outside = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:../../x"}
    for number, text in enumerate(('{"layers": null}', "[", "[]", json.dumps({"layers": [3, outside]}))):
        write_text(store / f"manifests/registry.ollama.ai/library/odd/{number}", text)
    assert {each.name for each in found_in(store).models} == {"llama3:8b", "someone/tuned:v1", "hf.co/owner/repo:Q6_K"}
    assert name_of(blob) == "llama3:8b"


@pytest.mark.parametrize(
    ("architecture", "keys", "tensor", "said"),
    [
        ("gptoss", {}, "output.weight", "gptoss"),
        ("gpt-oss", {}, "output.weight", None),
        ("mistral3", {}, "v.blk.0.attn_q.weight", "vision"),
        ("gemma3", {}, "output.weight", "epsilon"),
        ("gemma3", {"gemma3.attention.layer_norm_rms_epsilon": 1e-6}, "output.weight", None),
        ("qwen35", {"qwen35.rope.dimension_sections": (11, 11, 10)}, "output.weight", "four"),
        ("qwen35", {"qwen35.rope.dimension_sections": (11, 11, 10, 0)}, "blk.0.ssm_dt.bias", None),
        ("qwen3next", {}, "blk.0.ssm_dt", "ssm_dt"),
        ("lfm2", {}, "output_norm.weight", "norm"),
        ("lfm2", {}, "token_embd_norm.weight", None),
    ],
)
def test_ollamas_own_layouts_are_told_from_ordinary_files(architecture, keys, tensor, said):
    tensors = tuple(Tensor(name, (32,), "F32", 128) for name in ("token_embd.weight", tensor))
    refusal = upstream_refusal(Header({"general.architecture": architecture, **keys}, tensors), "name:tag")
    assert said in refusal.what if said else refusal is None


def test_links_and_shards_make_one_model_each(tmp_path):
    first, second = tmp_path / "a", tmp_path / "b"
    shards = write_shards("tiny", "Q8_0", first, "split", 3)
    whole = tiny(first / "whole.gguf")
    second.mkdir()
    (Path.symlink_to if has_symlinks() else Path.hardlink_to)(second / "soft.gguf", whole)
    (second / "hard.gguf").hardlink_to(whole)
    split, single = found_in(first, second, first).models
    assert (split.path, split.size) == (shards[0], sum(shard.stat().st_size for shard in shards))
    assert (single.path, {link.name for link in single.links}) == (whole, {"soft.gguf", "hard.gguf"})


def test_junk_loops_and_unreadable_folders_cost_only_themselves(tmp_path, monkeypatch):
    folder = tmp_path / "models"
    for name in ("deep/er/模型 one.GGUF", "no-ending-7.5b", "locked/hidden.gguf", "mmproj-f16.gguf", "x.gguf.part"):
        tiny(folder / name)
    if has_symlinks():
        (folder / "deep/loop").symlink_to(folder)
        (folder / "self.gguf").symlink_to(folder / "self.gguf")
        (folder / "broken.gguf").symlink_to(folder / "nowhere")
    (folder / "folder.gguf").mkdir()
    write_text(folder / "LICENSE", "words" * (1 << 19))
    if hasattr(os, "mkfifo"):
        os.mkfifo(folder / "pipe.gguf")
    scandir = os.scandir

    def unless_locked(path):  # permissions do not stop root
        if path == folder / "locked":
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", unless_locked)
    scan = found_in(folder, tmp_path / "unplugged")
    assert {each.name for each in scan.models} == {"模型 one", "no-ending-7.5b"}
    assert ["locked was denied" in scan.notes[0], "unplugged is not there" in scan.notes[1]] == [True, True]


def test_every_shape_survives_being_stored():
    for path in SHAPES.rglob("*.json"):
        shape = variant(path.stem, "Q4_K_M").shape
        assert (stored := shape_from_text(shape_to_text(shape))) == shape
        assert stored.role is shape.role


def cached(home, folder):
    models = found_in(folder).models
    cache = HeaderCache(home, models)
    known = {each.name: cache.recall(each) for each in models}
    for each in models:
        cache.read(each)
    cache.save()
    return known


def test_a_header_is_kept_until_its_file_changes(home, tmp_path, monkeypatch):
    path = tiny(tmp_path / "m/good.gguf")
    write_text(tmp_path / "m/page.gguf", "<html>")
    assert cached(home, path.parent) == {"good": None, "page": None}
    known = cached(home, path.parent)
    assert known["good"].variant == read_variant(path)
    assert "web page" in known["page"].problem.what
    write_hollow("tiny", "Q8_0", path)
    assert cached(home, path.parent)["good"] is None
    assert cached(home, path.parent)["good"].variant.quant == "Q8_0"
    monkeypatch.setattr(header_cache, "_READER", "another release")
    assert cached(home, path.parent)["good"] is None


def test_a_missing_shard_is_named_until_it_arrives(home, tmp_path):
    shards = write_shards("tiny", "Q8_0", tmp_path / "m", "split", 2)
    aside = shards[0].rename(tmp_path / "aside")
    cached(home, tmp_path / "m")
    assert "split-00001-of-00002.gguf is missing" in cached(home, tmp_path / "m")["split"].problem.what
    aside.rename(shards[0])
    assert cached(home, tmp_path / "m")["split"] is None


@pytest.mark.parametrize(
    ("old", "new"), [("256", "512"), ('"stamp"', '"other"'), ('"says": {', '"says": 1, "x": {'), ("{", "")]
)
def test_a_damaged_cache_is_read_afresh(home, tmp_path, old, new):
    path = tiny(tmp_path / "m/good.gguf")
    cached(home, path.parent)
    file = home.root / "cache/library.json"
    file.write_text(file.read_text().replace(old, new))
    assert cached(home, path.parent)["good"] is None
    assert cached(home, path.parent)["good"].variant == read_variant(path)
