"""The real engine, really out of memory. A stand-in only adds faults that it cannot be made to have."""

import json
import signal
from contextlib import suppress

import httpx2
import pytest

from elbowroom.app.client import Client
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.calibration import Calibration
from elbowroom.app.planning.inputs.oom_limits import OomLimits, model_machine_key
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from tests.support.commands import elbowroom, elbowroom_json, engine_of, eventually, read_json, started
from tests.support.hollow import load_shape, write_hollow
from tests.support.machines import reference_desktop
from tests.support.simulated_gpu import BLENDER
from tests.support.systems import IS_WINDOWS, limiting, needs_memory_limit

ASK = ("--prompt", "Hi", "-n", 2)
pytestmark = pytest.mark.usefixtures("with_engine")


def is_healthy(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health", trust_env=False).is_success


@pytest.mark.main_job
def test_a_stale_plan_fails_and_recovers_at_one_retry(desktop, hollow, tmp_path, home):
    described = elbowroom_json("hardware", env=desktop("2048").env)
    (machine_file := tmp_path / "machine.json").write_text(json.dumps(described))
    env = desktop("2048:game=1000").env
    result = elbowroom_json("run", hollow("llama-3.2-1b"), "--machine", machine_file, *ASK, env=env)
    (recovery,) = result["recoveries"]
    assert recovery["cause"] == "gpu_out_of_memory"
    assert "instead of" in recovery["change"]
    assert result["measured"]["answer_tokens"] == 2
    assert not (home.root / "lessons.json").exists()


@pytest.mark.each_engine
def test_pinned_layers_that_do_not_fit_get_an_offer_and_no_retry(desktop, hollow, wrapped):
    server, starts = wrapped("pass")
    env = desktop("1536:game=900").env
    done = elbowroom("run", hollow("llama-3.2-1b"), "-ngl", 17, *ASK, "--engine", server, env=env)
    assert done.returncode == 1
    assert "Leave out -ngl 17. It should then fit" in done.stderr
    assert len(starts()) == 1


def test_ram_that_runs_out_shortens_the_context_and_is_remembered(wrapped, tmp_path):
    shape = load_shape("tiny")
    shape["keys"] |= {"context_length": 65536}
    path = write_hollow(shape, "Q8_0", tmp_path / "long.gguf")
    said = "alloc_tensor_range: failed to allocate CPU buffer of size 9\\nfailed to allocate buffer for kv cache"
    server, starts = wrapped(f"number('-c') > 32768 and sys.exit('{said}')")
    arguments = ("run", path, "--goal", "documents", *ASK, "--engine", server)
    first, second = elbowroom_json(*arguments), elbowroom_json(*arguments)
    assert [each["cause"] for each in first["recoveries"]] == ["host_out_of_memory"]
    assert (second["recoveries"], second["plan"]["settings"]["ctx_size"], len(starts())) == ([], 32768, 3)


@needs_memory_limit
@pytest.mark.each_engine
def test_a_pinned_context_that_ram_cannot_hold_is_offered_shorter(real_model):
    done = elbowroom("run", real_model, "-c", 262144, *ASK, preexec_fn=limiting("RLIMIT_AS", 4 << 30))
    assert done.returncode == 1
    assert "System memory ran out with a setting that you fixed (-c 262144)" in done.stderr


# Build 9222 crashes like this when it cannot allocate a context, before its log is out.
CRASH = "os._exit(0xC0000005 - (1 << 32))" if IS_WINDOWS else "os.kill(os.getpid(), 11)"


@needs_memory_limit
def test_a_wordless_crash_counts_as_out_of_memory_if_the_plan_could_not_fit(wrapped, real_model):
    server, _ = wrapped(CRASH)
    done = elbowroom(
        "run", real_model, "-c", 262144, *ASK, "--engine", server, preexec_fn=limiting("RLIMIT_AS", 4 << 30)
    )
    assert "System memory ran out with a setting that you fixed (-c 262144)" in done.stderr


def test_a_wordless_crash_of_a_plan_that_fits_is_not_retried(wrapped, hollow):
    server, starts = wrapped(CRASH)
    assert "named no cause" in elbowroom("run", hollow("tiny"), *ASK, "--engine", server).stderr
    assert len(starts()) == 1


def test_nothing_takes_more_than_three_retries(desktop, hollow, wrapped):
    server, starts = wrapped("sys.exit('alloc_tensor_range: failed to allocate Vulkan0 buffer of size 9')")
    done = elbowroom("run", hollow("llama-3.1-8b"), *ASK, "--engine", server, env=desktop("8192").env)
    assert "each of 3 more tries" in done.stderr
    assert len(starts()) == 4


GPU_FULL = "sys.exit('alloc_tensor_range: failed to allocate Vulkan0 buffer of size 9')"


def test_another_programs_spike_teaches_nothing(desktop, hollow, wrapped, tmp_path, home):
    (spike := tmp_path / "spike").touch()
    server, starts = wrapped(f"os.path.exists({str(spike)!r}) and (os.remove({str(spike)!r}), {GPU_FULL})")
    arguments, env = ("run", hollow("tiny"), "-ngl", 99, *ASK, "--engine", server), desktop("2048").env
    (recovery,) = elbowroom_json(*arguments, env=env)["recoveries"]
    assert "with the same settings" in recovery["change"]
    assert len({start.partition("--host")[0] for start in starts()}) == 1
    assert not (home.root / "lessons.json").exists()


def test_our_own_error_is_learned_shown_and_can_be_forgotten(desktop, hollow, wrapped):
    server, _ = wrapped(f"number('-ngl') > 14 and {GPU_FULL}")
    model, env = (hollow("llama-3.2-1b"), "--engine", server), desktop("4096").env

    def limits():
        return [each for each in elbowroom_json("plan", *model, env=env)["reasons"] if "limits" in each]

    assert len(elbowroom_json("run", *model, *ASK, env=env)["recoveries"]) >= 2
    assert elbowroom_json("run", *model, *ASK, env=env)["recoveries"] == []
    assert "of weights on the GPU" in (said := limits()[0])
    assert "context" not in said
    assert "after 2 more good loads, or with `elbowroom forget`" in said
    assert elbowroom_json("forget", hollow("tiny"))["forgotten"] == 0
    assert elbowroom_json("forget", model[0])["forgotten"] == 1
    assert limits() == []


def test_a_run_with_memory_that_the_plan_does_not_count_teaches_nothing(desktop, hollow, wrapped, home):
    server, _ = wrapped(f"number('-ngl') > 14 and {GPU_FULL}")
    command = ("run", hollow("llama-3.2-1b"), "--engine", server, *ASK, "--json", "--", "--swa-full")
    assert len(json.loads(elbowroom(*command, env=desktop("4096").env).stdout)["recoveries"]) >= 2
    assert Client(home).planner.calibration.oom_limits.load() == {}


def test_limits_fade_after_good_loads_and_last_longer_if_they_are_needed_again(home, hollow):
    store, model = CalibrationStore(home), open_file(hollow("tiny"))
    key = model_machine_key(model.variants[0].shape, machine := reference_desktop())
    taught = Situation(machine, calibration=Calibration(oom_limits={key: OomLimits(reserve=1)}))
    plan = plan_variant(model, model.variants[0], taught)
    for expected in (3, 6, 12):
        store.remember_limits(plan)
        for _ in range(expected):
            assert key in store.load().oom_limits
            store.count_good_load(plan)
        assert key not in store.load().oom_limits


@pytest.mark.parametrize("then", ["pass", CRASH, "sys.exit(1)", "os._exit(134)"])
@pytest.mark.each_engine
def test_a_damaged_file_is_not_retried(wrapped, tmp_path, then):
    path = write_hollow("tiny", "Q8_0", tmp_path / "cut.gguf")
    server, starts = wrapped(f"os.truncate({str(path)!r}, {path.stat().st_size - 50_000}); {then}")
    done = elbowroom("run", path, *ASK, "--engine", server)
    assert "damaged or incomplete" in done.stderr
    assert (done.returncode, len(starts())) == (1, 1)


def test_a_damaged_file_is_named_although_the_log_broke_off_before_its_reason(wrapped, tmp_path):
    path = write_hollow("tiny", "Q8_0", tmp_path / "cut.gguf")
    cut = f"os.truncate({str(path)!r}, {path.stat().st_size - 50_000})"
    said = "warning: no usable GPU found\n0.00.044.066 I srv  init: running without SSL"
    server, starts = wrapped(f"{cut}; print({said!r}); sys.exit(1)")
    done = elbowroom("run", path, *ASK, "--engine", server)
    assert (done.returncode, "damaged or incomplete. cut.gguf is cut short" in done.stderr) == (1, True)
    assert len(starts()) == 1


def test_a_failure_that_names_no_cause_is_not_retried(wrapped, hollow):
    server, starts = wrapped("sys.exit('common_init_from_params: failed to create context with model')")
    assert "named no cause" in elbowroom("run", hollow("tiny"), *ASK, "--engine", server).stderr
    assert len(starts()) == 1


def test_a_load_whose_log_broke_off_before_its_reason_is_started_again(wrapped, hollow, tmp_path):
    first = f"len(open({str(tmp_path / 'starts')!r}).readlines()) == 1"
    server, starts = wrapped(f"{first} and (print('0.00.044.066 I srv  init: running without SSL'), sys.exit(1))")
    assert elbowroom_json("run", hollow("tiny"), "--engine", server, *ASK)["recoveries"] == []
    assert len(starts()) == 2


@pytest.mark.each_engine
def test_a_program_that_takes_memory_mid_run_is_named(desktop, hollow):
    card = desktop("2048:Xorg=300")
    with started("run", hollow("llama-3.2-1b"), "--json", env=card.env) as process:
        url = read_json(process.stdout)["url"]
        card.start(BLENDER, 500)
        warning = next(line for line in process.stderr if "reserve" in line)
        assert f"Your desktop has grown into the reserve. {BLENDER} has taken" in warning
        assert is_healthy(url)


@pytest.mark.each_engine
def test_memory_that_runs_out_during_an_answer_is_recovered_and_the_question_sent_again(desktop, hollow):
    card = desktop("2048")
    stays = ("--make-room", "ask")  # Otherwise it might leave the card before the memory had run out.
    question = ("--prompt", "word " * 30, "-n", 2)
    with started("run", hollow("llama-3.2-1b"), *question, *stays, "--json", env=card.env) as process:
        command = eventually(lambda: engine_of(process.pid)).cmdline()
        process.send_signal(signal.SIGSTOP)  # so that the card is full before the question is sent
        eventually(lambda: is_healthy(f"http://127.0.0.1:{command[command.index('--port') + 1]}"))
        card.start("game", 2048 - sum(card.held_mib().values()))
        process.send_signal(signal.SIGCONT)
        printed, complaint = process.communicate()
    assert process.returncode == 0, complaint
    result = json.loads(printed)
    assert [each["cause"] for each in result["recoveries"]] == ["gpu_out_of_memory"]
    assert result["measured"]["answer_tokens"] == 2
