"""Reports that are no plain load log, or whose obvious reading is wrong."""

import pytest

from elbowroom.app.common.errors import EngineTooOld
from elbowroom.app.diagnosis.engine_exit import cannot_go_on, refusal_of_model
from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.verdicts import log_verdict
from tests.diagnosis.logs.samples import FAST, NO_ROOM_FOR_WEIGHTS, READY, START, UNKNOWN_MODEL
from tests.support.machines import reference_desktop

RADEON = "ggml_vulkan: 0 = AMD Radeon RX 7900 XTX (RADV NAVI31) (radv) | uma: 0\n"
GEFORCE = "  Device 0: NVIDIA GeForce RTX 4090, compute capability 8.9, VMM: yes\n"
LAPTOP = (
    "ggml_vulkan: 0 = Intel(R) UHD Graphics 770 (Intel Corporation) | uma: 1 | fp16: 1\n"
    "ggml_vulkan: 1 = NVIDIA GeForce RTX 3060 (NVIDIA) | uma: 0 | fp16: 1\n"
)
OLLAMA = "ollama runner --model m --ctx-size 40960 --n-gpu-layers 17 --parallel 5"
SMI = "|    0   N/A  N/A     1000      C   /home/ann/bin/python3        9000MiB |\n"
REREAD = "slot update_slots: id 0 | task 1 | forcing full prompt re-processing due to lack of cache data\n"
LOST = "llama_model_load: error loading model: vk::Queue::submit: ErrorDeviceLost"
FORK = "gguf_init: tensor 'output_norm.weight' has offset 64, expected 96\ngguf_init: failed to read tensor data"


def bench(speed, test="tg128", layers=-1, model="qwen35 27B Q4_K - Small"):
    return (
        "| model | size | params | backend | ngl | test | t/s |\n"
        f"| {model} | 16.68 GiB | 27.32 B | Vulkan | {layers} | {test} | {speed} ± 2.16 |\n"
    )


def on(*devices):
    return "".join(f"load_tensors: {device} model buffer size = 2000.00 MiB\n" for device in devices) + READY


@pytest.mark.parametrize(
    ("log", "cause", "words"),
    [
        (OLLAMA, "partial_offload", "Lower `OLLAMA_NUM_PARALLEL`"),
        ("./llama-server \\\n  -m a.gguf \\\n  -ngl 0", "gpu_not_used", "Raise `-ngl`"),
        ("llama-server.exe -m a.gguf -ngl 99 --n-cpu-moe 20", "partial_offload", "experts"),
        ("cmd: |\n  /app/llama-server\n  --model a.gguf\n  --n-gpu-layers 10", "partial_offload", "Only 10 layers"),
        ("CUDA_VISIBLE_DEVICES=-1 ollama serve", "gpu_not_used", "Unset"),
        ("llama-server -c 8192 -np 4\nexceeds the available context size", "context_overflow", "4 slots of 2,048"),
        ("llama-server -m a.gguf -ngl 99", "unknown", "names no cause"),
        ("llama-server -m a.gguf -ngl 12\n" + FAST, "healthy", "All 33 layers"),
        (SMI, "unknown", "python3 holds 8.8 GiB"),
        (SMI + NO_ROOM_FOR_WEIGHTS, "gpu_out_of_memory", "python3 holds 8.8 GiB"),
        ("| 30% 40C P8 20W / 350W | 23552MiB / 24576MiB | 0% Default |", "unknown", "of VRAM is in use"),
        (RADEON + bench(13.89), "unknown", "Resizable BAR"),
        (RADEON + bench(38), "healthy", "Nothing in this log is wrong"),
        (RADEON + bench(13.89) + bench(38), "healthy", "Nothing in this log is wrong"),
        (RADEON + bench(30, "pp512"), "unknown", "The model reads far more slowly"),
        (RADEON + bench(800, "pp512"), "healthy", "does not show how fast it writes"),
        (RADEON + bench(25, model="qwen3moe 30B.A3B Q4_K"), "unknown", "The model writes far more slowly"),
        (RADEON + bench(4, layers=20), "partial_offload", "Only 20 layers"),
        (GEFORCE + FAST.replace("50.00", "20.00"), "unknown", "RTX 4090 should manage"),
        (GEFORCE + FAST.replace("50.00", "130.00"), "healthy", "Nothing in this log is wrong"),
        (LAPTOP + on("Vulkan0"), "gpu_not_used", "and not on NVIDIA GeForce RTX 3060"),
        (LAPTOP + on("Vulkan0", "Vulkan1"), "partial_offload", "`--device`"),
        (LAPTOP + on("Vulkan1"), "healthy", "not whether all of the model is there"),
        ("ggml_vulkan: 0 = llvmpipe (LLVM 17, 256 bits) (llvmpipe) | uma: 0\n" + READY, "gpu_not_used", "imitating"),
        (GEFORCE + "Device 1: Tesla P40, compute capability 6.1\n" + on("CUDA0"), "healthy", "Tesla P40 is not used"),
        ('msg="amdgpu is not supported" gpu_type=gfx1010\n' + on("ROCm0"), "healthy", "dropped one of the GPUs"),
        ("radv/amdgpu: Not enough memory for command submission.\n" + LOST, "gpu_out_of_memory", "ran out"),
        ("NVRM: Check failed: Out of memory [NV_ERR_NO_MEMORY]\n" + LOST, "gpu_out_of_memory", "lost afterwards"),
        ("I think amdgpu is out of memory\n" + LOST, "driver_problem", "stopped answering"),
        (FORK, "unsupported_model", "Downloading it again does not help"),
        ("error loading model: missing tensor 'blk.0.ffn_down_exps.weight'", "unsupported_model", "too old"),
        ("gguf_init_from_file: invalid magic characters 'tjgg'", "unsupported_model", "current GGUF conversion"),
        (
            "gguf_init_from_file: invalid magic characters 'P???'\nfailed to load model 'a.safetensors'",
            "unsupported_model",
            "not a GGUF",
        ),
        ("load_hparams: unknown projector type: gemma4uv", "unsupported_model", "run without the projector"),
        ("mmproj embedding mismatch (3584 and 5120)!", "bad_setting", "belongs to another model"),
        ("input is too large to process. increase the physical batch size", "bad_setting", "the micro-batch size"),
        (r"Could not find module 'C:\env\llama.dll' (or one of its dependencies).", "driver_problem", "CUDA's"),
        ("error: invalid argument: --no-mmap", "bad_setting", "`--load-mode none`"),
        ('error while handling argument "--draft-max": the argument has been removed.', "bad_setting", "-n-max`"),
        ("error: unknown argument: --n_predict", "bad_setting", "with hyphens"),
        ("OLLAMA_NUM_PARALLEL=8 ollama serve\na 9 GB 30%/70% CPU/GPU", "partial_offload", "8 slots multiply"),
        ("error loading model: tensor 'x' should not be 900-dimensional", "unsupported_model", "not laid out"),
        ("error loading model: missing tensor 'blk.0.ffn_gate_exps.weight'", "unsupported_model", "Update"),
        ("IOException: the file is not a valid GGUF", "damaged_file", "download it again"),
        ("error: prompt bigger than max context (900 tokens)", "context_overflow", "longer than the context"),
        ("error: invalid argument: --n-cpu-moe", "bad_setting", "Update llama.cpp"),
    ],
)
def test_the_cause_and_the_advice(log, cause, words):
    found = diagnose(log)
    assert found.cause == cause
    assert words in " ".join(f"{each.summary} {each.detail} {each.fix}" for each in found.findings)


def test_a_whole_file_is_not_also_called_damaged():
    assert [each.id for each in diagnose(FORK).findings] == ["made_for_a_fork"]


def test_a_given_machine_stands_in_for_a_card_that_the_log_does_not_name():
    found = diagnose(FAST.replace("50.00", "5.00"), reference_desktop())
    assert found.findings[0].id == "slower_than_predicted"


@pytest.mark.parametrize(
    ("log", "start"),
    [
        (REREAD, "The whole conversation is read again."),
        (FAST + REREAD, "The whole conversation is read again."),
        (RADEON + bench(13.89), "The model writes far more slowly"),
        (FAST.replace("33/33", "32/33"), "A small part of the model"),
        (START + UNKNOWN_MODEL + START + FAST, "The last run works, and an earlier one failed."),
        (SMI, "Of the GPU's memory, python3 holds"),
    ],
)
def test_the_headline_is_the_trouble_and_is_not_green(log, start):
    found = diagnose(log)
    verdict = log_verdict(found)
    assert verdict.summary.startswith(start) and verdict.tone == "warning"
    assert not any("Nothing in this log" in each.summary for each in found.findings)


def test_our_own_engine_is_not_called_too_old_for_an_old_file():
    problem = refusal_of_model("error loading model: missing tensor 'blk.0.ffn_down_exps.weight'")
    assert not isinstance(problem, EngineTooOld) and "file is too old" in str(problem)
    assert isinstance(refusal_of_model(UNKNOWN_MODEL), EngineTooOld)


def test_a_clients_words_do_not_stop_our_engine():
    assert not cannot_go_on('{"role": "user", "content": "radv/amdgpu: Not enough memory for command submission"}')
