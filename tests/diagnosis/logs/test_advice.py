"""Advice suits the log's own program and operating system."""

import re
from itertools import product

import pytest

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.controls import controls_of
from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.logs.fixes import fix_for, memory_fix
from elbowroom.app.diagnosis.logs.log import Log
from elbowroom.app.diagnosis.logs.programs import Frontend, System, system_of
from elbowroom.app.diagnosis.logs.shortage import Buffer, Shortage
from elbowroom.app.diagnosis.logs.verdict import RULES
from tests.diagnosis.logs.samples import FAST, READY, SLOW
from tests.diagnosis.logs.test_awkward import GEFORCE, LAPTOP, REREAD, on
from tests.diagnosis.logs.test_kinds import MARGIN, READING, SPLIT

OF_LINUX = r"journalctl|--gpus|vulkaninfo|docker inspect|sudo|CMAKE_ARGS="
OF_WINDOWS = r"LOCALAPPDATA|Task Manager|Device Manager|Visual C|Smart App|Ctrl\+"
OF_A_MAC = r"macOS|\bMac\b|Metal|METAL|Activity Monitor|Apple|~/\.ollama/logs"
FOREIGN_TO_SYSTEM = {
    System.MACOS: rf"{OF_LINUX}|{OF_WINDOWS}|driver|(?i:vulkan|cuda|rocm|nvidia)|AVX|Resizable",
    System.WINDOWS: rf"{OF_LINUX}|{OF_A_MAC}",
    System.LINUX: rf"{OF_WINDOWS}|{OF_A_MAC}",
    None: rf"{OF_LINUX}|{OF_WINDOWS}|{OF_A_MAC}",
}
OWN_WORDS = {
    Frontend.LLAMA_CPP: r"`-[a-z]|llama\.cpp`|--(?:fit|ctx-|cache-ram|n-cpu|no-kv|no-mmproj|list-dev|kv-uni|timeout)",
    Frontend.OLLAMA: r"(?i:ollama)|\bnum_(?:gpu|ctx|batch|thread)",
    Frontend.LM_STUDIO: r"LM Studio|load settings|Developer Logs|My Models",
    Frontend.KOBOLDCPP: r"KoboldCpp|--(?:gpulayers|contextsize|usevulkan|moecpu)",
    Frontend.LLAMA_CPP_PYTHON: r"llama-cpp-python|`n_(?:ctx|gpu_layers|batch)",
}
SIGNATURES = {
    Frontend.LLAMA_CPP: "srv init: starting",
    Frontend.OLLAMA: "source=server.go:1",
    Frontend.LM_STUDIO: "[LM Studio] loading",
    Frontend.KOBOLDCPP: "Welcome to KoboldCpp",
    Frontend.LLAMA_CPP_PYTHON: "llama_cpp.server",
}
PATHS = {System.MACOS: "/Users/a/libx.dylib", System.WINDOWS: r"D:\a\x.exe", System.LINUX: "/home/a/x", None: "x"}
RUNS = [
    SLOW + REREAD + "system_info: n_threads = 32 / 8 | SSE3 = 1 | LLAMAFILE = 1 |\nloaded BLAS backend",
    FAST + 'msg="gpu is too old"\n' + on("CUDA0"),
    GEFORCE + FAST.replace("50.00", "5.00"),
    LAPTOP + on("Vulkan0", "Vulkan1"),
    "llvmpipe\nggml_vulkan: 0 = llvmpipe (LLVM 17) | uma: 0\n" + READY,
    "offloaded 0/33 layers to GPU",
    "llama-server -m a.gguf -ngl 99 --n-cpu-moe 20 --no-kv-offload",
    "llama-server -c 8192 -np 4\nexceeds the available context size",
    READY,
    MARGIN,
    SPLIT,
    READING + "srv stop: cancel task, id_task = 7",
]


def misfits(advice, program, system):
    foreign = [FOREIGN_TO_SYSTEM[system], *(words for owner, words in OWN_WORDS.items() if owner is not program)]
    if program in (Frontend.OLLAMA, Frontend.LM_STUDIO):  # Their users start no command with flags.
        foreign.append(r"`--(?!gpus)")
    return [found[0] for words in foreign if (found := re.search(words, advice))]


@pytest.mark.parametrize(("program", "system"), list(product((None, *Frontend), (None, *System))))
def test_every_rule(program, system):
    controls = controls_of(program, system)
    for rule in RULES:
        if rule.system not in (None, system):  # Its line settles which system the log is from.
            continue
        fixes = [fix_for(rule, controls)] if "out_of_memory" not in rule.cause else []
        for buffer in Buffer if not fixes else ():
            shortage = Shortage(rule.cause is Cause.GPU_OUT_OF_MEMORY, buffer, None, None)
            fixes.append(memory_fix(rule, shortage, controls, on_gaudi=False))
        for fix in fixes:
            assert fix.endswith(".") and not misfits(fix, program, system), (rule.id, fix)


@pytest.mark.parametrize(("program", "system"), list(product(SIGNATURES, PATHS)))
def test_every_finding_about_a_run(program, system):
    for run in RUNS:
        found = diagnose(f"{SIGNATURES[program]} {PATHS[system]}\n{run}")
        assert found.program is program
        for finding in found.findings:
            assert not misfits(finding.fix, program, system), (finding.id, finding.fix)


@pytest.mark.parametrize(
    ("log", "system"),
    [
        ("load_tensors: MTL0_Mapped model buffer size = 5.00 MiB", System.MACOS),
        ("loading /Users/ann/a.gguf\n- kv 30: quantize.imatrix.file str = /home/maker/a.dat", System.MACOS),
        ("loading C:/Users/ann/a.gguf", System.WINDOWS),
        ("exit code 3221225477", System.WINDOWS),
        ("built with cc for x86_64-linux-gnu, loading /mnt/c/Users/ann/a.gguf", System.LINUX),
        ("listening on http://127.0.0.1:8080", None),
    ],
)
def test_the_system_is_read_from_the_log(log, system):
    assert system_of(Log(log)) is system
