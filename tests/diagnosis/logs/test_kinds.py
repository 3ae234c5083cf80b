"""Troubles that different programs, systems and versions put in different words."""

from pathlib import Path

import pytest

from elbowroom.app.diagnosis.engine_exit import cannot_go_on, judge_exit
from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.logs.report import markdown_report
from elbowroom.app.diagnosis.logs.source import read_log_file
from tests.diagnosis.logs.samples import FAST, READY, START
from tests.support.machines import reference_desktop

INPUTS = Path(__file__).with_name("inputs")
MARGIN, SPLIT = ((INPUTS / name).read_text() for name in ("fit-margin-8gb.log", "quiet-split-cuda.log"))
READING = "slot print_timing: id 0 | task 7 | prompt processing, n_tokens = 4096, progress = 0.25, t = 60.00 s\n"
CANCEL = "srv stop: cancel task, id_task = 7\n"
DISCONNECTED = "[LM STUDIO SERVER] Client disconnected. Stopping generation...\n"
TENSOR_OFF = "ggml_metal_device_init: has tensor = false\n"
PROBE = (
    "ggml_metal_library_init_from_source: error: Error Domain=MTLLibraryErrorDomain Code=3\n"
    "ggml_metal_device_init: - the tensor API is not supported in this environment - disabling\n"
)
REFUSED = (
    'srv operator(): got exception: {"error":{"code":500,"message":"\\n---\\nWhile executing CallExpression at line 8:'
    "\\n...{{- raise_exception('System message must be at the beginnin...\\n ^\\n"
    'Error: Jinja Exception: System message must be at the beginning.","type":"server_error"}}\n'
)


def first_words(found):
    first = found.findings[0]
    return f"{first.summary} {first.detail} {first.fix}"


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("quiet-current-engine", "unknown", ["does not show where the model is", "`-lv 4`"]),
        ("quiet-split-cuda", "partial_offload", ["Layer 0 is on the processor", "262,144"]),
        ("timeout-should-stop", "bad_setting", ["gave up while the prompt", "Raise the timeout", "send less"]),
        ("m5-tensor-off-short", "driver_problem", ["2 to 3 times", "Update llama.cpp"]),
        ("macos-too-old-dyld", "driver_problem", ["needs a newer macOS"]),
        ("app-control-4551", "access_denied", ["Smart App Control", "unsigned"]),
        ("template-lmstudio", "bad_setting", ["“No user query found in messages.”", "Prompt Template"]),
        ("metal-compile-ollama", "driver_problem", ["shaders did not compile", "Update Ollama"]),
        ("ollama-new-runner-ram", "host_out_of_memory", ["`num_ctx`"]),
        ("fit-margin-8gb", "partial_offload", ["The whole model fits", "`-np 1`", "`--fit-target 768`"]),
    ],
)
def test_a_reported_log(name, cause, words):
    found = diagnose(read_log_file(INPUTS / f"{name}.log"))
    assert found.cause == cause and all(each in first_words(found) for each in words)


@pytest.mark.parametrize(
    ("log", "first", "words"),
    [
        (SPLIT.replace("the fused Gated Delta Net tensor", "Flash Attention"), "decode_ram_bandwidth", "Layer 0"),
        ("W tensor overrides to CPU are used with mmap enabled\n" + READY, "decode_ram_bandwidth", "Part of the model"),
        (FAST + READING + CANCEL, "client_gave_up", "25% of the prompt"),
        ("[a] Prompt processing progress: 41.0%\n" + DISCONNECTED, "client_gave_up", "41% of the prompt"),
        ("Processing Prompt [BLAS] (512 / 2048 tokens)\nGeneration Aborted", "client_gave_up", "25% of the prompt"),
        ('[GIN] 2026/01/01 - 10:00:00 | 500 | 5m0s | 127.0.0.1 | POST "/api/chat"', "client_gave_up", "time ran out"),
        ("srv next: request cancelled after 30s, potentially a client-side timeout", "client_gave_up", "timeout"),
        ("openai.APITimeoutError: Request timed out.", "client_gave_up", "timeout"),
        ('msg="aborting completion request due to client closing the connection"', "client_gave_up", "pressed Stop"),
        ("GPU name: Apple M5 Max\n" + TENSOR_OFF + START + FAST, "tensor_api_off", "Update llama.cpp"),
        ("[LM Studio] loading\n" + PROBE + FAST, "tensor_api_off", "Update LM Studio"),
        ("GPU family: MTLGPUFamilyApple10 (1010)\n" + TENSOR_OFF, "tensor_api_off", "2 to 3 times"),
        (
            "OSError: dlopen(llama_cpp/libllama.dylib): Symbol not found: _OBJC_CLASS_$_MTLResidencySetDescriptor",
            "system_too_old",
            "Update macOS",
        ),
        (
            "dyld[6]: Symbol not found: _a\n Expected in: <02B4-7DB2> /System/Library/Frameworks/Accelerate.framework",
            "system_too_old",
            "newer macOS",
        ),
        ("ollama: libstdc++.so.6: version `GLIBCXX_3.4.30' not found", "system_too_old", "newer Linux"),
        (
            "Failed to load shared library 'llama.dll': [WinError 4551] Eine Richtlinie",
            "blocked_by_system",
            "Smart App",
        ),
        ("failed to spawn: (os error 4551)", "blocked_by_system", "Smart App"),
        ("Error loading model. (Exit code: 3236495362)", "blocked_by_system", "Smart App"),
        ("llama runner process has terminated: exit status 0xc0e90002", "blocked_by_system", "Smart App"),
        ("'a.exe' was blocked by your organization's Device Guard policy.", "blocked_by_system", "administrator"),
        ("not valid for use in process: library load disallowed by system policy", "blocked_by_system", "Open Anyway"),
        (REFUSED, "template_refused", "“System message must be at the beginning.”"),
        ("vllm jinja2.exceptions.TemplateError: System role not supported", "template_refused", "“System role not"),
        ('{"error":{"code":500,"message":"No tools here at row 9, column 2:', "template_refused", "“No tools here”"),
        ("While executing Filter at line 9, column 2 in source:\nError: no such", "template_unreadable", "Update"),
        ("error: static_assert failed due to requirement '__tensor_ops_detail::a'", "metal_shaders", "Update"),
        ("ValueError: Conversation roles must alternate user/assistant", "template_refused", "“Conversation roles"),
        ('Error rendering prompt with jinja template: "Unknown test: sequence".', "template_unreadable", "Update LM"),
        (
            "Welcome to KoboldCpp\nggml_metal_library_init: error: failed to create library",
            "metal_shaders",
            "KoboldCpp",
        ),
        ("llama-server reported out-of-memory during startup: cudaMalloc failed", "gpu_out_of_memory", "`num_gpu`"),
        ("Error: llama-server process has terminated: signal: killed", "killed", "smaller model"),
        ("source=server.go:1\n" + MARGIN, "decode_ram_bandwidth", "set `num_gpu` to 33"),
        (
            MARGIN.replace("0.04.490", "llama_model_loader: loaded meta data\n0.04.490"),
            "decode_ram_bandwidth",
            "The whole model fits",
        ),
        (
            MARGIN.replace("6010", "9010").replace(
                "0.04.490", "context size reduced from 65536 to 4096 -> need 3000 MiB less memory in total\n0.04.490"
            ),
            "decode_ram_bandwidth",
            "`--fit-target 768`",
        ),
    ],
)
def test_other_words_for_the_same_trouble(log, first, words):
    found = diagnose(log)
    assert found.findings[0].id == first and words in first_words(found)


@pytest.mark.parametrize(
    "line",
    [
        READING + "slot update_slots: id 0 | task 7 | prompt done, n_tokens = 16384\n" + CANCEL,
        READING + READING.replace("0.25", "0.75") + CANCEL,
        READING.replace("task 7", "task 8") + CANCEL,
        "[a] Prompt processing progress: 100.0%\n" + DISCONNECTED,
        "GPU name: Apple M4 Pro\ntensor API disabled for pre-M5 and pre-A19 devices\n" + TENSOR_OFF,
        "GPU name: Apple M5\n" + TENSOR_OFF.replace("false", "true"),
        "chat_template: {{ raise_exception('Conversation roles must alternate user/assistant') }}",
        "slot release: id 0 | task 4551 | stop processing: n_tokens = 4551, truncated = 0",
        "resolve_fused_ops: layer 2 is assigned to device CUDA0 but Flash Attention is assigned to device CPU",
    ],
)
def test_a_line_that_only_resembles_one_raises_no_alarm(line):
    assert diagnose(FAST + line).cause == "healthy"
    assert not {"client_gave_up", "tensor_api_off"} & {each.id for each in diagnose(FAST + line).findings}


def test_a_smaller_model_is_advised_only_where_this_one_does_not_fit():
    assert "smaller" not in markdown_report(diagnose(MARGIN, reference_desktop()))
    assert "The whole model fits" not in first_words(diagnose(MARGIN.replace("6010", "7010")))
    assert "The whole model fits" not in first_words(diagnose(MARGIN + START + SPLIT))
    assert "--fit-target" not in first_words(diagnose(MARGIN.replace("6010", "6850")))


def test_a_quoted_reason_holds_no_markup_and_no_secret():
    detail = diagnose("Error: Jinja Exception: bad ![a](b) <img> `c` in /home/ann/a").findings[0].detail
    assert not set("[]<>`") & set(detail) and "ann" not in detail


def test_an_earlier_request_is_not_blamed_for_our_engines_end(tmp_path):
    for earlier in (REFUSED, READING + CANCEL):
        ending = judge_exit(-11, READY + earlier, tmp_path)
        assert ending.cause == "unknown" and "named no cause" in str(ending.problem)
    assert cannot_go_on(READY + REFUSED + "error: the GPU ran out of memory")


def test_windows_statuses_of_our_own_engine(tmp_path):
    blocked, aborted = (judge_exit(status, "", tmp_path) for status in (0xC0E90002, 0xC0000409))
    assert blocked.cause == "access_denied" and "Smart App Control" in str(blocked.problem)
    assert aborted.shortage is None and "CUDA error" in str(aborted.problem)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp850"])
def test_a_log_with_broken_bytes_is_read(tmp_path, encoding):
    (log := tmp_path / "a.log").write_bytes("main: loading\nUngültiger Maschinenbefehl\n".encode(encoding) + b"\xe4")
    assert diagnose(read_log_file(log)).cause == "unsupported_cpu"
