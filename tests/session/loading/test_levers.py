"""Speculation and pinned RAM on the real engine."""

import json

import pytest

from elbowroom.app.session.loading.calibration_store import CalibrationStore
from tests.benchmarks.head_memory import worst_error, write_with_head
from tests.support.commands import elbowroom, elbowroom_json

ASK = ("--prompt", "Hi", "-n", 2)
pytestmark = pytest.mark.usefixtures("with_engine")
NO_PINNING = "ggml_cuda_host_malloc: failed to allocate 900.00 MiB of pinned memory: out of memory"


@pytest.fixture
def current(engine):
    if engine.traits.older_graph:
        pytest.skip("this needs the current llama.cpp")


@pytest.mark.usefixtures("current")
@pytest.mark.parametrize(
    ("shape", "card", "flags"),
    [
        ("qwen3.5-0.8b-mtp", "4096", ["--goal", "coding"]),
        ("qwen3.5-0.8b-mtp", "1536:Xorg=400", ["--spec-draft-n-max", 4]),
        ("qwen3.5-0.8b", "4096", []),
    ],
)
def test_a_plan_with_a_head_is_what_the_server_loads(desktop, tmp_path, shape, card, flags):
    assert abs(worst_error(write_with_head(shape, tmp_path), flags, desktop(card).env)) <= 32


@pytest.mark.usefixtures("current")
def test_accepted_guesses_are_reported_and_synthetic_ones_teach_nothing(hollow, home):
    flags = ("-c", 512, "--spec-draft-n-max", 2, "--prompt", "Hi", "-n", 16, "--json")
    done = elbowroom("run", hollow("qwen3.5-0.8b-mtp"), *flags, "--", "--spec-synth-len", 2.4)
    measured = json.loads(done.stdout)["measured"]
    assert 0 < measured["draft_tokens_accepted"] <= measured["draft_tokens"]
    assert CalibrationStore(home).load().guessing == {}


def test_a_head_that_guesses_nothing_right_is_learned(hollow, home):
    result = elbowroom_json(
        "run", hollow("qwen3.5-0.8b-mtp"), "-c", 256, "--spec-draft-n-max", 1, "--prompt", "Hi", "-n", 8
    )
    assert result["plan"]["settings"]["speculation"] == "mtp"
    assert [each.acceptance < 0.75 for each in CalibrationStore(home).load().guessing.values()] == [True]


def test_a_load_that_fails_with_speculation_starts_again_plain(hollow, wrapped):
    server, starts = wrapped("'--spec-type' in args and sys.exit('failed to create MTP context')")
    arguments = ("run", hollow("tiny"), "--goal", "coding", *ASK, "--engine", server)
    first, second = elbowroom_json(*arguments), elbowroom_json(*arguments)
    assert "no speculative decoding" in first["recoveries"][0]["change"]
    assert (second["recoveries"], ["--spec-type" in each for each in starts()]) == ([], [True, False, False])


@pytest.mark.parametrize("fault", [f"sys.exit('{NO_PINNING}')", f"print('{NO_PINNING}', flush=True)"])
def test_where_pinning_fails_it_starts_again_mapped(desktop, hollow, wrapped, fault):
    server, starts = wrapped(f"('--load-mode' in args or '--no-mmap' in args) and {fault}")
    flags = ("--goal", "documents", "-c", 512, "-ngl", 4, "--engine", server)
    env = desktop("2048").env
    if elbowroom_json("plan", hollow("llama-3.2-1b"), *flags, env=env)["settings"]["load_mode"] != "none":
        pytest.skip("this computer has too little RAM to pin any")
    result = elbowroom_json("run", hollow("llama-3.2-1b"), *flags, *ASK, env=env)
    assert "could not be pinned" in result["recoveries"][0]["change"]
    assert (result["plan"]["settings"]["load_mode"], len(starts())) == ("mmap", 2)


@pytest.mark.each_engine
def test_flags_reach_the_server_last_and_an_unknown_one_starts_nothing(hollow, wrapped):
    server, starts = wrapped("pass")
    assert elbowroom("run", hollow("tiny"), *ASK, "--engine", server, "--", "--top-k", 7).returncode == 0
    refused = elbowroom("run", hollow("tiny"), *ASK, "--engine", server, "--", "--hellaswag")
    assert (refused.returncode, "--hellaswag" in refused.stderr) == (1, True)
    assert [each.endswith(" --top-k 7") for each in starts()] == [True]


@pytest.mark.each_engine
def test_a_bad_value_of_the_user_is_not_blamed_on_speculation(hollow, wrapped):
    server, starts = wrapped("pass")
    done = elbowroom("run", hollow("tiny"), "--goal", "coding", *ASK, "--engine", server, "--", "--temp", "abc")
    assert (done.returncode, "--temp" in done.stderr, len(starts())) == (1, True, 1)
