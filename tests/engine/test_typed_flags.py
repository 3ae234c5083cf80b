"""Flags after --."""

import shlex

import pytest

from elbowroom.app.cli.arguments import goal_of, parse_arguments
from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.export import Form, export
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.engine.typed_flags import typed_pins
from elbowroom.app.models.local import open_file
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.recommendation import recommend
from tests.support.hollow import write_hollow
from tests.support.machines import card, machine, plan
from tests.support.systems import set_user_folder


def planned(*words, shape="qwen3.5-35b-a3b-mtp"):
    return plan(shape, machine(card(12288)), goal_of(parse_arguments(["plan", "model.gguf", *words])))


def test_flags_end_the_server_args_and_the_exports():
    words = ["--temp", "0.2", "--seed", "-1", "--chat-template-kwargs", '{"a": "$(b)"}']
    chosen = planned("--", *words)
    assert (server_args(chosen)[-6:], chosen.warnings) == (words, ())
    assert shlex.split(export(chosen, Form.SH))[-6:] == words
    assert all("--temp 0.2" in export(chosen, form) for form in (Form.PYTHON, Form.OLLAMA))


@pytest.mark.parametrize(
    ("after", "before"),
    [
        ("-c 4096 --ubatch_size=128", "-c 4096 -ub 128"),
        ("--no-mmap", "--load-mode none"),
        ("-cmoe", "--n-cpu-moe 99"),
        ("--spec-default", "--spec-type ngram-mod"),
        ("--spec-type draft-mtp --spec-default -t -1", "--spec-type draft-mtp,ngram-mod"),
        ("--spec-type none -cram 0", "--spec-type none --cache-ram 0"),
    ],
)
def test_a_flag_that_is_planned_is_taken_as_a_pin(after, before):
    one, other = planned("--", *after.split()), planned(*before.split())
    assert (llama_args(one), server_args(one)) == (llama_args(other), server_args(other))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--host 0.0.0.0", "--host would change the engine's address"),
        ("--temp 1 --port=1", "--port would change"),
        ("--api_key k", "--api-key would change the engine's key"),
        ("--api-key-file k", "--api-key-file would"),
        ("-m other.gguf", "-m would load another model"),
        ("--fim-qwen-1.5b-default", "would load another model"),
        ("--help", "would end the engine"),
        ("--tempp 1", "does not know the flag --tempp. Did you mean --temp"),
        ("-c many", "The value of -c must be a whole number"),
        ("--cache-ram -1", "The value of --cache-ram must be a size"),
        ("-ngl", "The value of -ngl"),
        ("hello", "is not a flag"),
        ("--grammar " + "a" * 20_000, "more than 16,000 characters"),
    ],
)
def test_a_flag_is_refused_by_name(words, said):
    with pytest.raises(Problem, match=said):
        planned("--", *words.split())


def test_a_flag_whose_memory_is_not_counted_gets_a_warning_and_replaces_ours():
    chosen = planned("--", "--swa-full", "--cache-reuse", "64", shape="llama-3.1-8b")
    assert "does not count the memory that --swa-full" in chosen.warnings[0]
    assert server_args(chosen)[-2:] == ["--cache-reuse", "64"]
    assert server_args(planned("--", "--fit", "on")).count("--fit") == 1


@pytest.mark.parametrize(
    ("words", "model", "flags"),
    [
        ("plan -- -odd.gguf", "-odd.gguf", []),
        ("plan -c 512 -- -odd.gguf -- --temp 1", "-odd.gguf", ["--temp", "1"]),
        ("batch m.gguf -- -prompts.txt", "m.gguf", []),
        ("batch m.gguf prompts.txt -- --temp 1", "m.gguf", ["--temp", "1"]),
        ("run --json m.gguf --prompt Hi --", "m.gguf", []),
    ],
)
def test_dashes_before_a_name_still_only_end_the_options(words, model, flags):
    options = parse_arguments(words.split())
    assert (options.model, options.flags) == (model, flags)


def test_a_file_is_found_from_where_it_was_typed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = typed_pins("--grammar-file a,b.gbnf --lora x.gguf,y.gguf", EngineTraits())["flags"]
    assert flags[1::2] == (str(tmp_path / "a,b.gbnf"), f"{tmp_path / 'x.gguf'},{tmp_path / 'y.gguf'}")


def test_a_typed_line_keeps_quotes_and_windows_paths():
    typed = typed_pins(r"""-t 3 --alias "C:\\My files\\a.jinja" """, EngineTraits())
    assert typed == {"threads": 3, "flags": ("--alias", r"C:\\My files\\a.jinja")}
    with pytest.raises(Problem, match="never closed"):
        typed_pins("--alias 'a", EngineTraits())


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    set_user_folder(monkeypatch, tmp_path)
    assert typed_pins("--lora=~/a.gguf", EngineTraits())["flags"] == ("--lora", str(tmp_path / "a.gguf"))


@pytest.mark.parametrize(
    ("pattern", "is_counted"),
    [
        ("exps=CPU", True),
        (".ffn_.*_exps.=CPU", True),
        ("ffn_up_exps=CPU", False),
        ("exps=CUDA1", False),
        ("(=CPU", False),
    ],
)
def test_an_override_that_moves_all_experts_is_planned_for(pattern, is_counted):
    chosen = planned("--", "-ngl", "99", "-ot", pattern)
    assert (chosen.fits, server_args(chosen)[-2:]) == (is_counted, ["-ot", pattern])


def test_an_earlier_override_is_not_overruled():
    assert typed_pins("-ot blk.0.ffn=CUDA0 -ot exps=CPU", EngineTraits()).keys() == {"flags"}


def test_a_prompt_cache_beyond_the_spare_ram_gets_a_warning():
    assert "--cache-ram" in "".join(planned("--cache-ram", "512G", shape="llama-3.1-8b").warnings)
    assert not planned("--cache-ram", "1G", shape="llama-3.1-8b").warnings


def test_a_template_of_the_users_own_may_bring_tools(tmp_path):
    model = open_file(write_hollow("tiny", "Q8_0", tmp_path / "m.gguf", {"tokenizer.chat_template": "{{ messages }}"}))
    for flags, is_warned in ((None, True), (("--chat-template-file", "mine.jinja"), False)):
        situation = Situation(machine(card(12288)), Goal(Purpose.AGENT, pins=Pins(flags=flags)))
        assert ("has no tools" in "".join(recommend(model, situation).best.warnings)) is is_warned
