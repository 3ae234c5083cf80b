import pytest

from elbowroom.app.common.units import MIB
from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.logs.shortage import Buffer, Shortage
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.picks import picks
from tests.diagnosis.logs.samples import FAST, NO_ROOM, NO_ROOM_FOR_WEIGHTS, READY, SLOW, pytorch_full
from tests.support.machines import card, machine, reference_desktop


def findings(log, on=None):
    return {finding.id: finding for finding in diagnose(log, on).findings}


def test_a_slow_run_is_explained_from_its_own_figures():
    found = findings(SLOW)
    assert list(found) == ["decode_ram_bandwidth", "context_below_trained"]
    slow = found["decode_ram_bandwidth"]
    assert "reads 21.6 GiB of weights from RAM, at about 16 GB/s. Only 2 of 41 layers" in slow.detail
    assert "Q4_K_M would write about 1.3 tokens/s" in slow.fix and "assumes Q8_0" in slow.fix
    assert "Q4_K_M" not in findings("print_info: file type = Q4_K - Medium\n" + SLOW)["decode_ram_bandwidth"].fix


def test_a_machine_adds_a_recommendation():
    small = findings(SLOW, reference_desktop())
    assert small["best_settings"].summary == "No setting makes this file fast here."
    (marked,) = (pick.entry for pick in picks(Situation(reference_desktop())) if pick.preferred)
    assert small["smaller_model"].fix == f"Switch to {marked.reference}."
    large = findings(SLOW, machine(card(49152, 48000, 900)))
    assert large["best_settings"].fix.startswith("Set `-ngl` to 41.") and "smaller_model" not in large


def test_a_machine_without_a_gpu_has_none_to_leave_unused():
    assert diagnose("warning: no usable GPU found\n" + READY, machine()).cause == "healthy"


@pytest.mark.parametrize(
    ("key", "line"),
    [
        ("no_avx2", "system_info: n_threads = 4 / 8 | CPU : SSE3 = 1 | LLAMAFILE = 1 |"),
        ("too_many_threads", "system_info: n_threads = 32 / 8 | CPU : AVX2 = 1 |"),
        ("blas_prefill", "load_backend: loaded BLAS backend from libggml-blas.so"),
        ("context_reread", "forcing full prompt re-processing due to lack of cache data"),
        ("weights_paging", "eval time = 99.00 ms / 9 tokens (11.00 ms per token, 0.05 tokens per second)"),
    ],
)
def test_what_slows_a_run(key, line):
    sound = SLOW + "system_info: n_threads = 4 / 8 | CPU : SSE3 = 1 | AVX2 = 1 | LLAMAFILE = 1 |\n"
    assert key in findings(sound + line) and key not in findings(sound)


@pytest.mark.parametrize(
    ("after", "buffer"),
    [
        ("error loading model: unable to allocate CUDA1 buffer", Buffer.WEIGHTS),
        ("failed to initialize the context: failed to allocate buffer for kv cache", Buffer.CONTEXT),
        ("graph_reserve: failed to allocate compute buffers", Buffer.SCRATCH),
        ("", Buffer.UNKNOWN),
    ],
)
def test_the_buffer_that_failed(after, buffer):
    assert diagnose(NO_ROOM + after).shortage == Shortage(True, buffer, "CUDA1", int(3000.5 * MIB))


def test_memory_is_still_the_cause_where_the_engine_lost_its_last_lines():
    log = "ggml_vulkan: Device memory allocation of size 4096 failed.\nggml_vulkan: ErrorOutOfDeviceMemory\n"
    assert diagnose(log).shortage == Shortage(True, Buffer.UNKNOWN, None, 4096)


def test_a_failure_after_loading_is_scratch_space():
    assert diagnose(FAST + READY + "CUDA error: out of memory").shortage.buffer is Buffer.SCRATCH


@pytest.mark.parametrize(
    ("signature", "setting"),
    [
        ("", "-ngl"),
        ("llama runner terminated", "num_gpu"),
        ("Welcome to KoboldCpp", "--gpulayers"),
        ("[LM Studio] GPU Configuration", "GPU Offload"),
        ('File "site-packages/llama_cpp/llama.py"', "n_gpu_layers"),
        ("loading /data/.ollama/models/blobs/a", "-ngl"),
    ],
)
def test_the_fix_is_in_the_programs_own_settings(signature, setting):
    assert setting in diagnose(f"{signature}\n{NO_ROOM_FOR_WEIGHTS}").findings[0].fix


def test_vllm_is_told_of_its_settings_and_on_gaudi_of_more():
    plain = diagnose("INFO vllm\n" + pytorch_full()).findings[0].fix
    assert all(flag in plain for flag in ("--gpu-memory-utilization", "--tensor-parallel-size", "--max-model-len"))
    gaudi = diagnose("vllm: FATAL ERROR :: MODULE:PT_DEVMEM Allocation failed for size::4096").findings[0].fix
    assert all(word in gaudi and word not in plain for word in ("HPU graphs", "buckets", "hl-smi"))


def test_pytorchs_message_says_who_holds_which_card():
    assert findings(pytorch_full())["gpu_holders"].summary == "GPU 2 is held by this program itself."
    shared = findings(pytorch_full(own="8.00 GiB", allocated="7.50 GiB"))["gpu_holders"]
    assert shared.summary.startswith("Other programs") and "others about 15.4 GiB" in shared.detail


def test_fragmentation_needs_enough_idle_memory():
    assert "no_fragmentation" in findings(pytorch_full())
    assert "fragmentation" in findings(pytorch_full(allocated="18.00 GiB", idle="5.00 GiB"))
    old = (
        "RuntimeError: CUDA out of memory. Tried to allocate 1.00 GiB (GPU 0; 8.00 GiB total capacity; 4.00 GiB "
        "already allocated; 200.00 MiB free; 7.00 GiB reserved in total by PyTorch)"
    )
    assert findings(old)["fragmentation"].detail.startswith("3.0 GiB is reserved")


def test_one_full_card_of_four_may_mean_no_sharding():
    host = 'text_generation_router compute_type=ComputeType("4-nvidia-l4")\n'
    assert "--num-shard 4" in findings(host + pytorch_full())["not_sharded"].fix
    assert "not_sharded" in findings(pytorch_full(), machine(*[card(15360)] * 4))
    assert "not_sharded" not in findings(pytorch_full())
    assert "not_sharded" not in findings(host + "Sharding model on 4 processes\n" + pytorch_full())


def test_a_file_that_does_not_fit_is_not_to_be_kept_as_it_is():
    found = {each.id: each for each in diagnose(SLOW, machine(ram=8192)).findings}["best_settings"]
    assert "does not fit" in found.summary and "smaller" in found.fix
