"""An all-clear needs the model's placement and a fitting speed."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.logs.report import markdown_report
from elbowroom.app.diagnosis.verdicts import log_verdict
from tests.diagnosis.logs.samples import CASES, EVICTING, FAST, NO_ROOM, READY, START, STARTED
from tests.diagnosis.logs.test_awkward import GEFORCE, RADEON, bench
from tests.support.machines import machine, reference_desktop

MLOCK = "warning: failed to mlock 4096-byte buffer: Cannot allocate memory\n"
OFFLOADED = "load_tensors: offloaded 33/33 layers to GPU\nload_tensors: CUDA0 model buffer size = 4400.00 MiB\n"
TIMED = "eval time = 2000.00 ms / 100 tokens (20.00 ms per token, {} tokens per second)\n"
SOUND = [
    START + FAST + READY,
    GEFORCE + OFFLOADED + TIMED.format(130),
    "a:8b 0a1b2c 6 GB 100% GPU 4 minutes from now\neval rate: 70.00 tokens/s\n",
    "msg=offload library=cuda layers.model=41 layers.offload=41\n" + STARTED + "eval rate: 70.00 tokens/s\n",
    "Welcome to KoboldCpp\n" + OFFLOADED + "CtxLimit:90/4096, Process:0.1s (900.00T/s), Generate:2.0s (60.00T/s)\n",
    "load_tensors: CPU_Mapped model buffer size = 140.00 MiB\n" + TIMED.format(90),
    OFFLOADED + "[ Prompt: 900.0 t/s | Generation: 60.0 t/s ]\n",
]
PLACEMENT, SPEED = r"offload|buffer size|% GPU", r"eval |T/s|t/s"
NOISE = [MLOCK, EVICTING, READY, NO_ROOM + "retrying without pipeline parallelism\n" + READY, "I see 100% GPU usage\n"]


def is_all_clear(log, on=None):
    """By any of the three ways in which a reader could take it so."""
    found = diagnose(log, on)
    said = re.search(r"(?i)nothing (in this log is wrong|needs to change)", markdown_report(found))
    return bool(said) or log_verdict(found).tone == "good" or "healthy" in [each.id for each in found.findings]


@pytest.mark.parametrize("log", SOUND)
def test_placement_and_a_fitting_speed_earn_an_all_clear(log):
    found = diagnose(log)
    assert found.findings[0].summary == "Nothing in this log is wrong." and log_verdict(found).tone == "good"


@given(st.sampled_from(SOUND), st.sampled_from([PLACEMENT, SPEED]), st.lists(st.sampled_from(NOISE), max_size=3))
def test_without_either_there_is_none(log, removed, noise):
    kept = [line for line in log.splitlines(keepends=True) if not re.search(removed, line)]
    assert not is_all_clear("".join(noise + kept))
    assert not is_all_clear("".join(noise + kept), reference_desktop())


@given(st.sampled_from(SOUND), st.integers(1, 9))
def test_a_crawl_earns_none(log, speed):
    assert not is_all_clear(re.sub(r"[\d.]+(?= tokens(/s| per)| ?[Tt]/s)", str(speed), log))


def test_no_sample_without_a_speed_earns_one():
    assert not [log for _, _, log in CASES if not re.search(SPEED, log) and is_all_clear(log)]


@pytest.mark.parametrize(
    "log",
    [
        GEFORCE + OFFLOADED + TIMED.format(85),
        RADEON + bench(60, model="qwen3moe 30B.A3B Q4_K"),
        "load_model: loading model 'Qwen3-30B-A3B-Q4_K_M.gguf'\n" + GEFORCE + OFFLOADED + TIMED.format(250),
        OFFLOADED + TIMED.format(15),
    ],
)
def test_a_doubtful_speed_earns_none(log):
    assert diagnose(log).findings[0].id == "speed_not_confirmed" and not is_all_clear(log)


def test_a_machine_without_a_gpu_is_judged_by_its_ram():
    computer = machine()
    log = "load_tensors: CPU_Mapped model buffer size = 4000.00 MiB\n" + TIMED
    fitting = 0.7 * computer.ram.bandwidth.value / (4000 << 20)
    assert diagnose(log.format(f"{fitting:.2f}"), computer).findings[0].id == "healthy"
    assert diagnose(log.format(f"{fitting / 4:.2f}"), computer).findings[0].id != "healthy"


@pytest.mark.parametrize(
    ("signature", "for_placement", "for_speed"),
    [
        ("srv init: starting", "`-lv 4`", "“eval time”"),
        ("source=server.go:1", "`ollama ps`", "`ollama run --verbose`"),
        ("[LM Studio] loading", "Developer Logs", "Developer Logs"),
        ("Welcome to KoboldCpp", "`--quiet`", "“CtxLimit”"),
        ("llama_cpp.server", "`verbose=True`", "`verbose=True`"),
    ],
)
def test_what_is_missing_is_asked_for_in_the_programs_own_terms(signature, for_placement, for_speed):
    unplaced, untimed = (diagnose(f"{signature}\n{lines}{READY}").findings[0] for lines in ("", OFFLOADED))
    assert unplaced.id == "placement_not_shown" and for_placement in unplaced.fix
    assert untimed.id == "speed_not_shown" and for_speed in untimed.fix
