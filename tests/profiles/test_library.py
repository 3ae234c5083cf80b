import json
import os
import subprocess
import sys

import pytest
from huggingface_hub import scan_cache_dir

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.models.downloads.record import DownloadRecord
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal, Pins, Preference, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.profiles import survey
from tests.support.hollow import write_hollow, write_projector, write_shards
from tests.support.machines import card, machine
from tests.support.shelves import hub_model, ollama_model, write_text
from tests.support.systems import needs_symlinks

ROOMY = machine(card(8192))


@pytest.fixture
def bench(home):
    return Client(home)


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "hub"


def local_models(bench):
    survey = bench.library.survey(Job())
    survey.fill(Situation(ROOMY), Job(), remembered=True)
    return {each.found.name: each for each in survey.local_models}


def remember(bench, path, goal=None):
    model = open_model(str(path), bench.home, Job())
    bench.planner.last_loads.remember(plan_variant(model, model.variants[0], Situation(ROOMY, goal or Goal())))


def test_entries_can_chat_open_again_and_come_latest_first(bench, surroundings, cache, tmp_path):
    store = surroundings.user / ".ollama/models"
    hub_model(cache, "alpha.gguf")
    ollama_model(store, "gpt-oss:20b", extra_keys={"general.architecture": "gptoss"})
    write_text(surroundings.user / ".lmstudio/models/empty.gguf", "")
    remember(bench, write_hollow("tiny", "Q8_0", tmp_path / "anywhere/dropped.gguf"))
    remember(bench, ollama_model(store, "zeta:1b"))
    entries = bench.library.local_entries(Situation(ROOMY), Job())
    assert [entry.plan.model.name for entry in entries] == ["zeta:1b", "dropped", "alpha"]
    for entry in entries:
        assert open_model(entry.plan.model.reference, bench.home, Job()).variants == (entry.plan.variant,)
    assert local_models(bench)["gpt-oss:20b"].fit[0] == "Ollama only"


def test_equal_shapes_are_planned_once_and_a_second_listing_reads_no_header(bench, cache, monkeypatch):
    for number in range(6):
        hub_model(cache, f"tune{number}.gguf", quant="Q8_0" if number else "Q4_0")
    planned = []
    monkeypatch.setattr(survey, "plan_variant", lambda *given: planned.append(given) or plan_variant(*given))
    first = local_models(bench)
    assert len(planned) == 2
    assert all(each.plan.variant.path == each.found.path for each in first.values())
    assert all(each.can_chat for each in bench.library.survey(Job()).local_models)


def test_a_file_that_could_not_be_read_is_tried_again(bench, cache, monkeypatch):
    def denied(path):
        raise Problem("Access was denied.", "Check its permissions.")

    hub_model(cache, "m.gguf")
    with monkeypatch.context() as patch:
        patch.setattr("elbowroom.app.models.library.header_cache.read_variant", denied)
        assert local_models(bench)["m"].fit[0] == "Cannot chat"
    assert local_models(bench)["m"].plan.fits


def test_a_start_is_planned_again_from_its_goal_and_pins(bench, hollow):
    pins = Pins(ctx_size=2048, n_gpu_layers=17, flash_attn=False, tensor_split=(1.0,), cache_type_k="q8_0")
    goal = Goal(Purpose.CODING, Preference.FASTER, pins, reserve=100 * MIB)
    remember(bench, hollow("llama-3.2-1b"), goal)
    [local_model] = local_models(bench).values()
    today = machine(card(8192, 3000))
    plan = survey.plan_again(local_model, Situation(today))
    assert (plan.situation.goal, plan.situation.machine, plan.gpu_layers) == (goal, today, 17)
    with pytest.raises(survey.NoLongerFits, match=r"-ngl 17.* more GPU memory"):
        survey.plan_again(local_model, Situation(machine(card(8192, 500))))


def test_without_pins_a_start_follows_the_free_memory(bench, hollow):
    remember(bench, hollow("llama-3.2-1b"))
    [local_model] = local_models(bench).values()
    assert local_model.plan.all_on_gpu
    plan = survey.plan_again(local_model, Situation(machine(card(8192, 700))))
    assert plan.fits and not plan.all_on_gpu


def test_stored_settings_that_make_no_sense_cost_only_themselves(bench, cache):
    paths = [hub_model(cache, f"{name}.gguf") for name in ("typed", "split")]
    first = {"path": str(paths[0]), "time": 1e9, "purpose": [], "pins": {"ctx_size": 512, "threads": "4"}}
    second = {"path": str(paths[1]), "time": 1e9, "pins": {"tensor_split": [1, 1]}}
    starts = {os.path.realpath(paths[0]): first, os.path.realpath(paths[1]): second, "x": 3, "y": {"time": 1e99}}
    write_text(bench.home.root / "starts.json", json.dumps({"starts": starts}))
    found = local_models(bench)
    assert found["typed"].start.goal == Goal(pins=Pins(ctx_size=512))
    assert found["split"].fit[0] == "Check settings"
    with pytest.raises(survey.NoLongerFits, match="2 shares"):
        survey.plan_again(found["split"], Situation(ROOMY))


@needs_symlinks
def test_deleting_frees_the_blob_and_leaves_the_cache_sound(bench, cache):
    ours = hub_model(cache, "sub/ours.gguf", ours_in=bench.home)
    ours.write_bytes(ours.read_bytes())  # It is no longer sparse.
    theirs, size = hub_model(cache, "theirs.gguf", commit="b" * 40), ours.stat().st_size
    remember(bench, ours)
    assert bench.library.delete(local_models(bench)["ours"]).freed == size
    assert list((cache / "models--owner--repo/blobs").iterdir()) == [theirs.resolve()]
    assert (list(local_models(bench)), bench.planner.last_loads.load(), scan_cache_dir(cache).warnings) == (
        ["theirs"],
        {},
        [],
    )


@needs_symlinks
def test_a_blob_that_another_snapshot_links_to_stays(bench, cache):
    theirs = hub_model(cache, "m.gguf")
    ours = hub_model(cache, "m.gguf", commit="b" * 40, ours_in=bench.home)
    deletion = bench.library.delete(local_models(bench)["m"])
    assert (deletion.freed, ours.is_symlink(), theirs.exists()) == (0, False, True)
    assert "frees only 0 MiB" in deletion.consequence
    assert not local_models(bench)["m"].ours
    assert scan_cache_dir(cache).warnings == []


def test_our_projector_goes_with_the_last_model_and_then_the_repository(bench, cache):
    hub_model(cache, "one.gguf", ours_in=bench.home)
    hub_model(cache, "two.gguf", ours_in=bench.home)
    projector = hub_model(cache, "mmproj-F16.gguf", ours_in=bench.home, write=lambda to: write_projector(to, 256, 1))
    bench.library.delete(local_models(bench)["one"])
    assert projector.exists()
    bench.library.delete(local_models(bench)["two"])
    assert list(cache.iterdir()) == []


def test_every_shard_goes_where_the_cache_has_no_links(bench, cache):
    shards = write_shards("tiny", "Q8_0", cache / "models--owner--repo/snapshots/abc", "split", 3)
    DownloadRecord(bench.home).add(shards)
    local_model = local_models(bench)["split"]
    assert bench.library.delete(local_model).freed == local_model.size_on_disk > 0
    assert list(cache.iterdir()) == []


def test_a_conversion_is_ours_and_a_file_put_beside_it_is_not(bench):
    converted = write_hollow("tiny", "Q8_0", bench.home.imported_models / "tune-0123456789ab/tune-Q8_0.gguf")
    write_hollow("tiny", "Q8_0", bench.home.imported_models / "mine/own.gguf")
    assert not local_models(bench)["own"].ours
    bench.library.delete(local_models(bench)["tune"])
    assert not converted.parent.exists()


def test_what_other_tools_fetched_is_never_deleted(bench, cache, surroundings):
    again = hub_model(cache, "again.gguf", ours_in=bench.home)
    os.utime(again, (1e9, 1e9))  # removed and fetched again by another tool
    files = [again, hub_model(cache, "theirs.gguf"), ollama_model(surroundings.user / ".ollama/models", "a:b")]
    found = local_models(bench)
    assert len(found) == 3
    for local_model in found.values():
        with pytest.raises(Problem, match="did not download"):
            bench.library.delete(local_model)
    assert all(file.exists() for file in files)


def test_a_model_that_runs_here_or_in_another_process_is_not_deleted(bench, cache):
    path = hub_model(cache, "m.gguf", ours_in=bench.home)
    hub_model(cache, "other.gguf", ours_in=bench.home)
    local_model, other = (local_models(bench)[name] for name in ("m", "other"))
    with pytest.raises(Problem, match="is running"):
        bench.library.delete(local_model, [other.plan, local_model.plan])
    server = [sys.executable, "-c", "print(flush=True); input()", "-m", str(path.resolve())]
    with subprocess.Popen(server, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        with pytest.raises(Problem, match="is running"):
            bench.library.delete(local_model)
        process.communicate(b"\n")
    assert path.exists()
