import json
import os
import threading
from contextlib import suppress

import pytest

from elbowroom.app.batch.prompt_file import LARGEST_PROMPT_FILE, MOST_LINES, PromptLimits, read_prompts
from elbowroom.app.common.errors import Problem

PRETTY = json.dumps({"prompt": "Hi", "stop": ["END", "STOP"]}, indent=1)


@pytest.fixture
def read(tmp_path):
    def prompts(name, content, *limits):
        (path := tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_prompts(path, *limits)

    return prompts


def asked(prompts):
    return [each.request and each.request["messages"][-1]["content"] for each in prompts]


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("p.txt", "Why?\r\n\r\n# note\r\n#1 or #2?\r\n42\r\n[1] is?", ["Why?", "#1 or #2?", "42", "[1] is?"]),
        ("p.txt", 'cue, prompt, hint: which?\n"Ah" means?\n"Hi"', ["cue, prompt, hint: which?", '"Ah" means?', "Hi"]),
        ("p.txt", '{"prompt": "a"}\nbroken', ["a", None]),
        ("p.txt", '"a"\n"b"\n{"prompt": "c"}\n{bad', ["a", "b", "c", None]),
        ("p.txt", '"a"\n"b', ["a", None]),
        ("p.txt", "id\tprompt\r\n1\tGrüß, dich\r\n".encode("utf-16"), ["Grüß, dich"]),
        ("p.jsonl", '"a"\nbroken\nbroken', ["a", None, None]),
        ("p.jsonl", '{"prompt": "a"\n"b"\n{"prompt": "c"}', [None, "b", "c"]),
        ("p.csv", "id,prompt\r\n1,中国的首都是哪里\r\n".encode("gbk"), ["中国的首都是哪里"]),
        ("p.json", PRETTY, ["Hi"]),
        ("p.txt", f"```json\n{PRETTY}\n```", ["Hi"]),
        ("p.jsonl", f'{PRETTY}\n"b"\n{PRETTY}', ["Hi", "b", "Hi"]),
        ("p.jsonl", PRETTY.replace('"Hi",', '"Hi"') + '\n"b"', [None, "b"]),
        ("p.csv", '\ufeffID;Prompt\r\n1;a, b\r\n;\r\n2;"c\r\n# ""d"""\r\n', ["a, b", 'c\n# "d"']),
        ("p.csv", "sep=;\nMy prompts;\n\nid;prompt\n1;a", ["a"]),
        ("p.csv", "prompt\na, b\nc; d", ["a, b", "c; d"]),
        ("p.csv", 'Why?\n"a, b"\n', ["Why?", "a, b"]),
        ("p.csv", "```csv\nid,prompt\n1,a\0\n```\n", ["a"]),
        ("p.txt", "Why?\0\nb", ["Why?", "b"]),
        ("p.csv", "id,question\n1,a", ["a"]),
        ("p.csv", "question,topic\na,sums\nb,Prompts\nc,physics", ["a", "b", "c"]),
        ("p.csv", "prompt\na\nModel, prompt, context\nb\nc, d", ["a", "Model, prompt, context", "b", "c, d"]),
        ("p.csv", 'id,prompt\n1,"a\n|x|prompt|y|\n|1|2|3|"', ["a\n|x|prompt|y|\n|1|2|3|"]),
        ("p.csv", "Prompts,\nid,prompt\n1,a", ["a"]),
        ("p.csv", "Prompts, March\nid;prompt\n1;a", ["a"]),
        ("p.csv", "Questions\nprompt\na", ["a"]),
        ("p.csv", "Questions,March\nid,prompt\n1,a\n2,b", ["a", "b"]),
        ("p.csv", "Prompts\nid,prompt,notes\n1,a\n2,b\n3,c,x", ["a", "b", "c"]),
        ("p.csv", "Prompts\nMade on Monday\n\nid,prompt\n1,a", ["a"]),
        ("p.csv", "Prompts, March\nid,prompt,notes\n1,a,x", ["a"]),
        ("p.csv", "question,topic,notes\na,sums\nb,Prompts\nc,physics", ["a", "b", "c"]),
        ("p.csv", "prompt\na\nModel, prompt, size\nb, c, d", ["a", "Model, prompt, size", "b, c, d"]),
        ("p.txt", '"Hello"\n"Yesterday" is by whom?', ["Hello", '"Yesterday" is by whom?']),
        ("p.csv", "id,prompt\n1,a, b\n2,\n3,c", [None, None, "c"]),
        ("p.csv", '{"prompt": "a"}\n{"prompt": "b"}', ["a", "b"]),
    ],
)
def test_what_is_asked(read, name, content, expected):
    assert asked(read(name, content)) == expected


def test_a_null_is_as_good_as_no_field(read):
    (prompt,) = read("p.jsonl", '{"prompt": "a", "max_tokens": null, "messages": null}')
    assert prompt.request == {"messages": [{"role": "user", "content": "a"}]}


def test_a_table_keeps_its_ids_and_numbers(read):
    first, second = read("p.csv", "id;prompt;Temperature;max tokens;notes\n007;a;0,5;1 200;x\n8;b;;1.000;")
    assert (first.line, first.id) == (2, "007")
    assert first.request == {"temperature": 0.5, "max_tokens": 1200, "messages": [{"role": "user", "content": "a"}]}
    assert (second.id, second.error) == ("8", 'needs a plain number for "max_tokens", not 1.000')


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("p.csv", "1,a\n2,b", 'none is named "prompt"'),
        ("p.csv", "prompt,prompt\na,b", "more than one column"),
        ("p.csv", 'id,prompt\n1,"a\n2,b', "Row 2 .* not closed"),
        ("p.xlsx", b"PK\3\4\x14\0\0\0", "not plain text"),
        ("p.txt", b"\x1f\x8b" + bytes(range(256)), "not plain text"),
        ("p.json", PRETTY[:-4], "line 1 is not valid JSON"),
        ("p.txt", "", "no prompts"),
        ("p.jsonl", '"Übersetze: 你好"\n'.encode() + b'"caf\xe9"', "line 2, column 5.* save it as UTF-8"),
        ("p.csv", "prompt,temprature\na,0", '"temprature", which is not known: write "temperature"'),
        ("p.csv", "prompt,max_token,Max Tokens\na,1,2", "more than one column"),
    ],
)
def test_what_is_unclear_is_refused(read, name, content, cause):
    with pytest.raises(Problem, match=cause):
        read(name, content)


@pytest.mark.parametrize(
    ("line", "route"),
    [
        ({"body": {"prompt": "a"}}, "/v1/chat/completions"),
        ({"url": "/chat/completions", "body": {"prompt": "a"}}, "/v1/chat/completions"),
        ({"url": "https://news.example/article", "prompt": "a"}, "/v1/chat/completions"),
        ({"url": "https://api.example/v1/completions", "body": {"prompt": "a"}}, "/v1/completions"),
        ({"url": "/v1/completions", "prompt": "a"}, "/v1/completions"),
        ({"url": "/v1/completions", "body": {"prompt": ["a", "b"]}}, None),
        ({"url": "/v1/messages", "body": {"messages": [{"role": "user", "content": "a"}]}}, None),
        ({"url": "/v1/images/generations", "body": {"prompt": "a"}}, None),
        ({"url": "/control/pause", "prompt": "a"}, None),
    ],
)
def test_a_line_has_the_route_that_it_names_or_none(read, line, route):
    prompt = read("p.jsonl", f'{json.dumps(line)}\n"b"')[0]
    assert (prompt.request and prompt.route) == route


def test_a_file_past_the_limits_is_refused(read, tmp_path):
    with (path := tmp_path / "large.txt").open("wb") as file:
        file.truncate(LARGEST_PROMPT_FILE + 1)
    with pytest.raises(Problem, match="larger than 256 MiB"):
        read_prompts(path)
    with pytest.raises(Problem, match="more than 1,000,000 lines"):
        read("p.txt", "a\n" * (MOST_LINES + 1))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs a named pipe")
def test_a_pipe_that_never_ends_is_refused(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def flood():
        with suppress(BrokenPipeError), pipe.open("wb", buffering=0) as file:
            while True:
                file.write(b"a" * 65536)

    threading.Thread(target=flood, daemon=True).start()
    with pytest.raises(Problem, match="larger than 2 MiB"):
        read_prompts(pipe, PromptLimits(size=2 << 20))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.jsonl", '{"prompt": "a", "system_prompt": "s", "max_token": 9}'),
        ("p.jsonl", '{"Prompt": "a", "System": "s", "maxTokens": 9, "_sytem": 1}'),
        ("p.jsonl", '{"system": "s", "body": {"prompt": "a", "max_new_tokens": 9}}'),
        ("p.csv", "Prompt,SystemPrompt,max_token\na,s,9"),
    ],
)
def test_other_spellings_of_a_key_are_understood(read, name, content):
    messages = [{"role": "system", "content": "s"}, {"role": "user", "content": "a"}]
    assert read(name, content)[0].request == {"max_tokens": 9, "messages": messages}


@pytest.mark.parametrize(
    ("key", "meant"),
    [("temprature", "temperature"), ("sytem", "system"), ("max_toekns", "max_tokens"), ("temp", "temperature")],
)
def test_a_mistyped_setting_fails_its_line_by_name(read, key, meant):
    slip, whole = read("p.jsonl", json.dumps({"prompt": "a", key: 1}) + '\n"b"')
    assert not slip.request
    assert f'"{key}", which is not known: write "{meant}"' in slip.error
    assert whole.request


def test_two_values_for_one_setting_fail_the_line(read):
    assert "twice" in read("p.jsonl", '{"prompt": "a", "max_tokens": 1, "max_token": 2}\n"b"')[0].error


def test_a_users_own_keys_are_named_and_their_lines_are_asked(tmp_path):
    own = ["topic", "source", "speed", "step", "tool", "answer", "temperature_c", "seed_id", "item"]
    (lines := tmp_path / "p.jsonl").write_text(json.dumps({"prompt": "a", "_x": 1} | dict.fromkeys(own, "x")))
    (table := tmp_path / "p.csv").write_text(f"prompt,_x,{','.join(own)}\na,1{',x' * len(own)}")
    for file in map(read_prompts, (lines, table)):
        assert (asked(file), file.unused_keys) == (["a"], own)


def test_a_huge_array_is_refused_before_it_is_parsed(read, monkeypatch):
    few, three = PromptLimits(lines=3), '["a, b, c", {"prompt": "d", "stop": ["1", "2"]}, "e"]'
    assert asked(read("p.json", three, few)) == ["a, b, c", "d", "e"]
    monkeypatch.setattr(json, "loads", lambda *_, **__: pytest.fail("It was parsed."))
    with pytest.raises(Problem, match="more than 3 items"):
        read("p.json", ' [ "a" , {"prompt": "b"},\n"c", "d"]', few)


@pytest.mark.parametrize("value", ["NaN", "Infinity", "true"])
def test_what_only_passes_for_a_number_fails_its_line(read, value):
    assert "needs a number" in read("p.jsonl", f'{{"prompt": "a", "max_tokens": {value}}}\n"b"')[0].error
