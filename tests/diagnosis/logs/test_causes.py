import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.diagnose import diagnose
from elbowroom.app.diagnosis.logs.verdict import RULES
from tests.diagnosis.logs.samples import CASES, FAST, NO_ROOM, NO_ROOM_FOR_WEIGHTS, READY, SLOW, START, UNKNOWN_MODEL
from tests.support.machines import reference_desktop

MEMORY = (Cause.GPU_OUT_OF_MEMORY, Cause.HOST_OUT_OF_MEMORY)


def each_line(change):
    return lambda log: "\n".join(map(change, log.splitlines()))


DISGUISES = {
    "colour": each_line(lambda line: "\x1b[1;31m" + line.replace(": ", ":\x1b[0m ", 1)),
    "journal": each_line(lambda line: f"Mar 03 10:00:01 box run[12]: {line}"),
    "json": each_line(lambda line: json.dumps({"log": f"\x1b[31m{line}\n", "stream": "stderr"})),
    "one json string": lambda log: json.dumps({"message": log}),
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "decimal commas": lambda log: re.sub(r"(?<=\d)\.(?=\d)", ",", log),
    "quoted": each_line(lambda line: f"> {line}"),
    "prose": lambda log: (
        f"Is this a CUDA out of memory error? My GPU is out of memory, I think.\n```\n{log}\n```\nHelp"
    ),
}


def ids(log, machine=None):
    return [finding.id for finding in diagnose(log, machine).findings]


@pytest.mark.parametrize(("cause", "first", "log"), CASES, ids=[case[1] for case in CASES])
def test_a_log_has_one_answer_however_it_arrives(cause, first, log):
    plain = diagnose(log)
    assert (plain.cause, plain.findings[0].id) == (cause, first)
    assert (plain.shortage is not None) == (cause in MEMORY)
    assert all(
        each.fix and (each.evidence or each.id in ("no_cause", "placement_not_shown")) for each in plain.findings
    )
    for name, disguise in DISGUISES.items():
        other = diagnose(disguise(log))
        assert (other.cause, other.shortage) == (cause, plain.shortage), name
        assert [(f.id, f.detail) for f in other.findings] == [(f.id, f.detail) for f in plain.findings], name


def test_every_cause_and_rule_has_a_case_and_a_sound_log_raises_none():
    assert {cause for cause, _, _ in CASES} == set(Cause)
    assert {rule.id for rule in RULES} <= {key for _, _, log in CASES for key in ids(log)}
    assert ids(START + FAST + READY) == ["healthy", "decode_gpu_bandwidth"]


@pytest.mark.parametrize(
    "mention",
    [
        "INFO If you are running out of memory, consider decreasing `gpu_memory_utilization`",
        "To avoid CUDA error: out of memory, lower the batch",
        "    except torch.cuda.OutOfMemoryError:",
        '{"role": "user", "content": "what does CUDA error: out of memory mean"}',
        "request prompt='explain std::bad_alloc'",
        "State: OOMKilled: false",
        "I do not see CUDA error: out of memory anywhere",
        "ImportError: libgomp.so: cannot allocate memory in static TLS block",
        "llama_params_fit: failed to fit params to free device memory: n_gpu_layers already set by user",
        "ValueError: Failed to create llama_context",
    ],
)
def test_a_mention_of_memory_is_no_evidence(mention):
    assert diagnose(mention).shortage is None
    assert diagnose(f"{mention}\n{UNKNOWN_MODEL}").cause is Cause.UNSUPPORTED_MODEL


def test_the_last_run_counts_and_an_earlier_failure_is_mentioned():
    log = START + NO_ROOM_FOR_WEIGHTS + START + UNKNOWN_MODEL
    assert (ids(log), diagnose(log).shortage) == (["unknown_model", "earlier_run"], None)
    assert diagnose(START + FAST + START + NO_ROOM_FOR_WEIGHTS + START).cause is Cause.GPU_OUT_OF_MEMORY


def test_an_allocation_that_was_got_past_does_not_take_the_blame():
    retry = NO_ROOM + "retrying without pipeline parallelism\n"
    assert ids(retry + "couldn't bind HTTP server socket") == ["port_in_use", "got_past"]
    assert diagnose(retry + NO_ROOM + "failed to create context").cause is Cause.GPU_OUT_OF_MEMORY


@pytest.mark.parametrize("filler", ["slot update: task {}\n", "{:x} of some data without an end "])
def test_a_cause_in_the_middle_of_a_long_log_is_found(filler):
    half = "".join(filler.format(number * 7919) for number in range(50_000))
    assert diagnose(half + NO_ROOM_FOR_WEIGHTS + half).shortage == diagnose(NO_ROOM_FOR_WEIGHTS).shortage


@given(st.lists(st.sampled_from([line for _, _, log in CASES for line in log.splitlines()]) | st.text()), st.data())
def test_any_mixture_of_lines_and_figures_gets_an_answer(lines, data):
    figure = st.sampled_from(["0", "1", "7", "4096", "999999999"])
    log = re.sub(r"\d+", lambda _: data.draw(figure), "\n".join([*lines[:12], SLOW]))
    found = ids(log, reference_desktop())
    assert found and len(set(found)) == len(found)
