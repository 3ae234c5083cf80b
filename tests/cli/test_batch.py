import json
import os
import shutil

import pytest

from elbowroom.app.batch.answers import Answers
from elbowroom.app.batch.maker import EarlierAnswers, fingerprint
from elbowroom.app.batch.prompt_file import read_prompts
from elbowroom.app.batch.running import SameJob
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.model import Variant
from tests.support.commands import ROOT, elbowroom, elbowroom_json, eventually, started

ENDLESS = 'root ::= "a" root'


def records(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def test_a_batch_resumes_after_a_kill_and_a_bad_line_costs_only_itself(with_engine, hollow, tmp_path):
    lines = [json.dumps({"id": n, "prompt": "Hi", "grammar": ENDLESS}) for n in range(40)]
    lines[4], lines[9] = "{not json", json.dumps({"prompt": "x" * 9000})
    (prompts := tmp_path / "p.jsonl").write_text("\n".join(lines))
    output, command = tmp_path / "p.answers.jsonl", ("batch", hollow("tiny"), prompts, "-n", 20, "-c", 2048, "-np", 4)
    with started(*command):
        eventually(lambda: output.exists() and output.read_text("utf-8").count("\n") > 6)
    kept = output.read_text("utf-8").replace("a" * 20, "kept")
    output.write_text(kept + '{"line": 39, "te')
    done = elbowroom(*command)
    assert done.returncode == 1
    assert "line 5 is not valid JSON" in done.stderr
    assert "line 10 was refused" in done.stderr
    assert [each["line"] for each in records(output)] == list(range(1, 41))
    assert 0 < output.read_text("utf-8").count("kept") == kept.count("kept") < 38
    prompts.write_text("\n".join(line for number, line in enumerate(lines) if number not in (4, 9)))
    assert elbowroom_json(*command, "--engine", "none-is-needed")["answered"] == 38


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_prompts_are_read_as_people_save_them(tmp_path, encoding):
    message = {"role": "user", "content": "Grüß\u2028dich"}
    lines = [message["content"], {"prompt": message["content"]}, {"custom_id": "c", "body": {"messages": [message]}}, 7]
    text = "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    (path := tmp_path / "p.jsonl").write_bytes(text.encode(encoding))
    prompts = read_prompts(path)
    assert [each.line for each in prompts] == [1, 3, 5, 7]
    assert [each.request for each in prompts] == [{"messages": [message]}] * 3 + [None]


@pytest.mark.parametrize(
    "text",
    ['["a", {"prompt": "#b"}]', '[\n "a",\n {\n  "prompt": "#b"\n }\n]\n', '```json\n# note\n"a"\n// note\n"#b"\n```'],
)
def test_an_array_is_a_list_of_prompts_and_remarks_are_skipped(tmp_path, text):
    (path := tmp_path / "p.json").write_text(text)
    assert [each.request["messages"][0]["content"] for each in read_prompts(path)] == ["a", "#b"]


def test_a_file_that_is_not_ours_is_never_overwritten(tmp_path):
    (path := tmp_path / "p.jsonl").write_text('{"prompt": "Hi"}')
    with pytest.raises(Problem, match="something other than"):
        Answers(path)
    assert path.read_text("utf-8") == '{"prompt": "Hi"}'


def test_a_number_in_quotes_fails_its_line_instead_of_being_ignored(tmp_path):
    (path := tmp_path / "p.jsonl").write_text('{"prompt": "a", "max_tokens": "9"}\n{"prompt": "b", "seed": null}')
    assert [each.error for each in read_prompts(path)] == [
        'needs a number, without quotes, for "max_tokens"',
        "",
    ]


def test_only_the_same_job_resumes_and_no_answer_is_lost(with_engine, hollow, tmp_path):
    (prompts := tmp_path / "p.jsonl").write_text(json.dumps({"prompt": "Hi", "grammar": ENDLESS}) + "\n")
    output, model = tmp_path / "p.answers.jsonl", hollow("tiny")
    elbowroom_json("batch", model, prompts, "-n", 4)
    before = output.read_text("utf-8")
    assert records(output)[0]["made_by"]["model"] == model.name
    (twin := tmp_path / model.name).write_bytes(model.read_bytes()[:-1] + b"\1")
    for arguments, cause in [
        ((hollow("tiny", "Q8_0"), prompts, "-n", 4), "another model"),
        ((twin, prompts, "-n", 4), "a different file of the same name"),
        ((model, prompts, "-n", 5), "-n 4, and this run has -n 5"),
        ((model, prompts, "-n", 4, "--", "--temp", 0), "no --temp, and this run has --temp 0"),
    ]:
        done = elbowroom("batch", *arguments)
        assert (done.returncode, done.stdout) == (1, "")
        assert cause in done.stderr
        assert "with -o" in done.stderr
    assert elbowroom("batch", tmp_path / "missing.gguf", prompts, "-n", 4).returncode == 1
    assert output.read_text("utf-8") == before

    (folder := tmp_path / "quants").mkdir()
    shutil.copy(model, folder / "moved-Q4_K_M.gguf")
    shutil.copy(hollow("tiny", "Q8_0"), folder / "moved-Q8_0.gguf")
    prompts.write_text(prompts.read_text("utf-8") + json.dumps({"prompt": "More", "grammar": ENDLESS}))
    assert elbowroom_json("batch", folder, prompts, "-n", 4, "-c", 1024, "-ngl", 0, "-t", 1)["answered"] == 2
    assert [each["made_by"]["model"] for each in records(output)] == [model.name, "moved-Q4_K_M.gguf"]


@pytest.mark.each_engine
def test_the_context_counts_once_it_has_cut_an_answer_short(with_engine, hollow, tmp_path):
    (prompts := tmp_path / "p.jsonl").write_text(json.dumps({"prompt": "Hi", "grammar": ENDLESS}))
    elbowroom_json("batch", hollow("tiny"), prompts, "-c", 256)
    assert "-c 256, and this run has -c 512" in elbowroom("batch", hollow("tiny"), prompts, "-c", 512).stderr


def test_the_last_releases_answers_resume_and_are_not_credited_to_this_model(with_engine, hollow, tmp_path):
    (prompts := tmp_path / "p.jsonl").write_text('"Hi"\n' + json.dumps({"prompt": "More", "grammar": ENDLESS}))
    output = shutil.copy(ROOT / "tests/store/samples/answers.jsonl", tmp_path / "p.answers.jsonl")
    done = elbowroom("batch", hollow("tiny"), prompts, "-n", 2)
    assert done.returncode == 0
    assert "1 older answer of unknown model" in done.stderr
    assert [(each["text"], "made_by" in each) for each in records(output)] == [("Hello", False), ("aa", True)]


@pytest.mark.each_engine
def test_each_line_goes_to_its_own_route_or_is_refused_by_number(with_engine, hollow, tmp_path):
    body = {"prompt": "Hi", "grammar": ENDLESS, "max_tokens": 2}
    lines = [{"url": f"/v1/{route}", "body": body} for route in ("chat/completions", "completions", "responses")]
    (prompts := tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, lines)))
    assert "line 3 names /v1/responses" in elbowroom("batch", hollow("tiny"), prompts).stderr
    chat, bare, _ = records(tmp_path / "p.answers.jsonl")
    assert chat["text"] == bare["text"] == "aa"
    assert bare["prompt_tokens"] < chat["prompt_tokens"]  # it had no chat template around it


def test_a_batch_leaves_the_models_profile_alone(library, tmp_path):
    (prompts := tmp_path / "p.txt").write_text("a\nb\n")
    elbowroom_json("run", model := library("alpha"), "--goal", "coding", "--remember", "--prompt", "Hi", "-n", 1)
    assert elbowroom_json("batch", model, prompts, "-n", 1)["answered"] == 2
    assert elbowroom_json("models")["models"][0]["remembered_args"] == ["--goal", "coding", "--prefer", "balanced"]


def test_the_encoding_and_the_unused_columns_are_named(with_engine, hollow, tmp_path):
    (prompts := tmp_path / "p.csv").write_bytes("prompt,topic\r\n中国的首都是哪里,x\r\n".encode("gbk"))
    done = elbowroom("batch", hollow("tiny"), prompts, "-n", 2, "--json")
    assert "read as GB18030" in done.stderr
    assert '"topic"' in done.stderr
    printed = json.loads(done.stdout)
    assert (printed["answered"], printed["encoding"], printed["unused_keys"]) == (1, "GB18030", ["topic"])


def test_a_model_that_was_edited_between_the_samples_does_not_carry_on(tmp_path):
    with (path := tmp_path / "m.gguf").open("wb") as file:
        file.truncate(40 << 20)
    variant, sampled = Variant("Q8_0", 40 << 20, None, path), fingerprint(path)
    made = SameJob(EarlierAnswers(path, []), {}, {}).maker(variant, Job()).stamp({"text": "a"}, False)
    again = SameJob(EarlierAnswers(path, [made]), {}, {})
    os.utime(path, (1, 1))  # as a copy has it
    assert again.maker(variant, Job()).sha256 == made["made_by"]["sha256"]
    with path.open("r+b") as file:
        file.seek(20 << 20 | 100_000)
        file.write(b"x")
    assert fingerprint(path) == sampled
    with pytest.raises(Problem, match="a different file of the same name"):
        again.maker(variant, Job())
