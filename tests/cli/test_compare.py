import json
import os
import shutil
import subprocess
import sys

import pytest

from elbowroom.app.comparing.comparison import ComparisonStore
from elbowroom.app.comparing.tally import ballots
from elbowroom.app.session.pauses import Pauses
from tests.support import real
from tests.support.commands import PROGRAM, elbowroom, elbowroom_json, engine_of, eventually, started
from tests.support.hollow import write_hollow
from tests.support.systems import IS_WINDOWS

ENDLESS = 'root ::= "a" root'


@pytest.fixture
def pair(hollow):
    return hollow("tiny", "Q8_0"), hollow("tiny", "Q4_K_M")


@pytest.fixture
def prompts(tmp_path):
    def write(*texts):
        (path := tmp_path / "p.jsonl").write_text(
            "\n".join(json.dumps({"prompt": each, "grammar": ENDLESS}) for each in texts)
        )
        return "--prompts", path

    return write


def answer_files(home):
    return sorted(home.root.glob("comparisons/*/answers-*.jsonl"))


def mark_answers(home):
    """An answer that is still marked afterwards was not asked again."""
    for path in answer_files(home):
        path.write_text(path.read_text().replace('"text": "a', '"text": "kept a'))


def kept(result):
    return [[str(each["text"]).startswith("kept") for each in model["answers"]] for model in result["models"]]


@pytest.mark.each_engine
def test_two_real_quants_answer_in_order_with_every_token_read(with_engine, home, tmp_path):
    system = "Answer in one short sentence."
    rows = [f"{system};What is the capital of {each}?" for each in ("France", "Italy", "France")]
    (path := tmp_path / "p.csv").write_text("\r\n".join(["System;Prompt", *rows]), "utf-16")
    result = elbowroom_json("compare", real.model(), real.model("Q4_K_M"), "--prompts", path, "-n", 10)
    assert [each["quant"] for each in result["models"]] == ["Q8_0", "Q4_K_M"]
    for model, answers in zip(result["models"], answer_files(home), strict=True):
        first, second, third = (each["text"] for each in model["answers"])
        assert ("Paris" in first, "Rome" in second, third) == (True, True, first)
        stored = [json.loads(line) for line in answers.read_text().splitlines()]
        assert [each["measured"]["read_tokens"] for each in stored] == [each["prompt_tokens"] for each in stored]
        timed = [each for each in stored if each["measured"]["alone"]] or stored  # Another test may disturb some.
        seconds = sum(each["measured"]["write_seconds"] for each in timed)
        assert model["decode_tps"] == pytest.approx(sum(each["answer_tokens"] - 1 for each in timed) / seconds)
        assert model["prefill_tps"] > 0
        assert (model["ram_source"], model["ram_mib"] > 50, model["error"]) == ("measured", True, None)
    assert not (home.root / "starts.json").exists()
    assert not (home.root / "uses.json").exists()


def test_it_resumes_after_a_kill_and_never_serves_stale_answers(with_engine, home, pair, prompts, tmp_path):
    second, texts = shutil.copy(pair[1], tmp_path), [f"Question {n}" for n in range(30)]
    command = ("compare", pair[0], second, *prompts(*texts), "-n", 8)
    with started(*command):
        eventually(lambda: any(each.read_text().count("\n") > 1 for each in answer_files(home)))
    mark_answers(home)
    before = sum(each.read_text().count('"kept') for each in answer_files(home))
    assert 0 < sum(map(sum, kept(elbowroom_json(*command)))) == before
    mark_answers(home)
    prompts("New", texts[0])
    assert kept(elbowroom_json(*command)) == [[False, True]] * 2
    assert [each.read_text().count("\n") for each in answer_files(home)] == [2, 2]
    with open(second, "r+b") as file:  # noqa: PTH123
        file.seek(-1, os.SEEK_END)
        file.write(b"\x01")
    assert kept(elbowroom_json(*command)) == [[False, True], [False, False]]
    shorter = elbowroom_json(*command[:-1], 4)
    assert [each["answer_tokens"] for model in shorter["models"] for each in model["answers"]] == [4] * 4
    assert elbowroom_json("compare", "--clear") == {"deleted": 2}
    assert not answer_files(home)


def test_a_failed_download_a_failed_load_and_a_long_prompt_cost_only_themselves(wrapped, hub, pair, prompts, tmp_path):
    engine, _ = wrapped("if any('Q4_K_M' in each for each in args): sys.exit('error loading model')")
    remote = write_hollow("tiny", "Q6_K", tmp_path / "far-Q6_K.gguf")
    hub.publish("some/far-GGUF", {remote.name: remote}, digest=lambda path: "0" * 64)
    asked = prompts("Hi", "x " * 9000, "Bye")
    done = elbowroom(
        "compare", "some/far-GGUF", pair[1], pair[0], *asked, "-n", 4, "-c", 512, "--engine", engine, "--json"
    )
    far, broken, whole = json.loads(done.stdout)["models"]
    assert done.returncode == 1
    assert (
        done.stderr.index("to download. The disk has")
        < done.stderr.index("Predicted")
        < done.stderr.index("Downloading")
    )
    assert "1 prompt may be too long" in done.stderr
    assert "checksum" in far["error"]
    assert (bool(broken["error"]), broken["decode_tps"], len(broken["answers"])) == (True, None, 3)
    assert [each["text"] for each in whole["answers"]] == ["aaaa", None, "aaaa"]
    assert "refused" in whole["answers"][1]["error"]


def test_it_waits_out_a_pause_and_prints_a_plain_report(with_engine, home, pair, prompts):
    (pauses := Pauses(home)).pause()
    with started("compare", *pair, *prompts("Say \x1b[31mhi"), "-n", 4) as process:
        assert any("Loading the model" in line for line in process.stderr)
        assert not engine_of(process.pid)
        assert pauses.holds()
        pauses.resume()
        report = process.communicate(timeout=120)[0]
    assert process.returncode == 0
    assert report.count("    aaaa\n") == 2
    assert "    Say hi\n" in report
    assert "tokens/s" in report


@pytest.mark.skipif(IS_WINDOWS, reason="it needs a pseudo-terminal")
def test_a_terminal_asks_blind_and_then_shows_the_tally(with_engine, home, pair, prompts):
    ours, theirs = os.openpty()
    command = [sys.executable, *PROGRAM, *map(str, ("compare", *pair, *prompts("One", "Two"), "-n", 4))]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=subprocess.DEVNULL):
        os.close(theirs)
        os.write(ours, b"what\na\np\nB\ntie\n")
        shown = b""
        while b"To use it" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    (record,), _ = ComparisonStore(home).records()
    first, second = ballots(record)
    assert (first.picked, second.picked) == ("B", "tie")
    picking, tally = shown.decode().split("You picked ")
    assert "Answer B" in picking
    assert not any(word in picking for word in ("tiny", "Q8", "Q4", "tokens/s"))
    assert tally.startswith(record.comparison.entrants[first.entrants[1]].label)


@pytest.mark.parametrize(
    ("models", "lines", "status", "said"),
    [(1, 1, 2, "two to four"), (5, 1, 2, "two to four"), (2, 1001, 1, "1,000 prompts"), (2, 10**6, 1, "50,000 lines")],
)
def test_what_is_past_a_limit_is_refused_before_any_model_is_opened(tmp_path, models, lines, status, said):
    (path := tmp_path / "p.txt").write_text("Hi\n" * lines)
    done = elbowroom("compare", *["absent.gguf"] * models, "--prompts", path, "--json")
    assert (done.returncode, done.stdout, said in done.stderr) == (status, "", True)
