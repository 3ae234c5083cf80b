import csv
import io
from dataclasses import replace

import pytest

from elbowroom.app.history.store import HistoryStore
from tests.history.records import GAME, NEW_ENGINE, SETUP, embeddings, requests
from tests.support.commands import elbowroom, elbowroom_json, eventually
from tests.support.served_app import chat, serving
from tests.support.systems import needs_signals


def test_days_show_their_speeds_and_what_changed_until_they_are_cleared(home):
    assert "No requests yet" in elbowroom("history").stdout
    HistoryStore(home).add(requests(1, 40, 42, 41) + requests(0, 20, setup=NEW_ENGINE, programs=GAME))
    text = elbowroom("history").stdout
    assert "It wrote 20 tokens/s today, and 41 yesterday." in text
    assert "a new engine (build 9400, was build 9222); game on the card (2.0 GiB)." in text
    days = elbowroom_json("history")["days"]
    assert [(day["decode_tps"], [each["kind"] for each in day["changes"]]) for day in days] == [
        (41, []),
        (20, ["engine", "program"]),
    ]
    assert elbowroom("history", "--csv", "--clear").returncode == 2
    assert "Cleared 4 requests" in elbowroom("history", "--clear").stdout
    assert elbowroom_json("history") == {"requests": [], "days": []}


def test_an_embedding_model_has_its_memory_and_no_writing_speed(home):
    HistoryStore(home).add(embeddings(2, requests=600))
    text = elbowroom("history").stdout
    assert "Vectors Q4_K_M (embedding): It read 900 tokens/s today. It was last loaded with 300 MiB RAM" in text
    assert ("1,200" in text, "Writes" in text) == (True, False)
    (day,) = elbowroom_json("history")["days"]
    assert [day[key] for key in ("role", "requests", "decode_tps", "ram_mib")] == ["embedding", 1200, None, 300]


def test_outside_text_stays_text(home):
    odd = {
        "setup": replace(SETUP, model="=1+1\x1b[2J\x07"),
        "client": " @SUM(1);-2",
        "programs": (("+x\x9b", 1 << 30),),
    }
    HistoryStore(home).add(requests(1, 40) + requests(0, 40, **odd))
    plain, as_json, as_csv = (elbowroom("history", *form).stdout for form in ((), ("--json",), ("--csv",)))
    assert not set(plain + as_json + as_csv) & set("\x1b\x07\x9b")
    row = list(csv.DictReader(io.StringIO(as_csv)))[1]
    assert (row["model"], row["client"], row["programs_mib"]) == ("'=1+1", "'@SUM(1);'-2", "'+x=1024")


def test_run_and_batch_keep_every_request_and_no_words(home, with_engine, real_model, tmp_path):
    measured = elbowroom_json("run", real_model, "--prompt", "Tell me of zebras", "-n", 4)["measured"]
    (prompts := tmp_path / "prompts.jsonl").write_text('{"prompt": "More on zebras"}\n' * 3)
    elbowroom_json("batch", real_model, prompts, "-n", 4)
    kept = elbowroom_json("history")["requests"]
    assert [each["outcome"] for each in kept] == ["answered"] * 4
    assert kept[0]["decode_tps"] == pytest.approx(measured["decode_tps"], abs=0.001)
    assert (kept[0]["prompt_tokens"], kept[0]["file"]) == (measured["prompt_tokens"], real_model.name)
    assert b"zebra" not in HistoryStore(home).path.read_bytes()


def test_serving_keeps_the_card_and_the_last_request(desktop, hollow):
    with serving("run", hollow("qwen3-1.7b"), env=desktop("4096:Xorg=1100").env) as app:
        app.ask()
        eventually(lambda: app.command("history")["requests"])
        app.ask()
    first, _ = elbowroom_json("history")["requests"]
    assert first["programs_mib"] == {"Xorg": 1100}
    assert 0 < first["free_vram_mib"] < 2000
    assert (first["settings"]["n_gpu_layers"], first["client"][:6]) == (29, "python")


def test_a_history_that_cannot_be_written_stops_no_answer(home, with_engine, real_model):
    HistoryStore(home).path.mkdir()
    assert elbowroom_json("run", real_model, "--prompt", "Hi", "-n", 2)["measured"]["answer_tokens"] == 2
    failed = elbowroom("history", "--json")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "permissions" in failed.stderr


def test_a_run_that_is_slower_than_yesterday_says_so(home, with_engine, real_model):
    ask = ("run", real_model, "--prompt", "Write a long story about a fox.", "-n", 40, "--", "--ignore-eos")
    assert elbowroom(*ask).returncode == 0
    store = HistoryStore(home)
    _, real = store.oldest()
    store.clear()
    setup = replace(real.setup, engine_id="an older one")
    store.add([real._replace(setup=setup, time=real.time - 86400, decode_tps=1e6)] * 3)
    assert "What has changed since: " in "".join((done := elbowroom(*ask)).stdout + done.stderr)


@pytest.mark.parametrize("stop", ["pause", "unload", pytest.param("terminate", marks=needs_signals)])
def test_a_request_that_is_cut_short_is_kept_once(with_engine, real_model, stop):
    endless = chat(tokens=4000, stream=True)
    with serving("run", real_model) as app, app.http.stream("POST", "/v1/chat/completions", json=endless) as reply:
        lines = reply.iter_lines()
        for _ in range(10):
            next(lines)
        app.process.terminate() if stop == "terminate" else app.command(stop)
        eventually(lambda: elbowroom_json("history")["requests"])
    (kept,) = elbowroom_json("history")["requests"]
    assert kept["outcome"] == "interrupted"
    assert kept["answer_tokens"] > 0
