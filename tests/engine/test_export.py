import ast
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import PurePosixPath

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.export import Form, export, line_to_type
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.planning.settings import MIN_BATCH_VARIABLE
from tests.support.commands import elbowroom
from tests.support.machines import plan, reference_desktop

AWKWARD = "/m/it's $(a) `b` \u2019é\x1b[2J; x.gguf"


def planned(shape, path):
    chosen = plan(shape, reference_desktop())
    return replace(chosen, variant=replace(chosen.variant, path=PurePosixPath(path)))


@pytest.mark.skipif(not shutil.which("sh"), reason="this system has no sh")
def test_sh_gets_back_exactly_the_plans_words(tmp_path):
    chosen = planned("qwen3-30b-a3b", AWKWARD)
    command = export(chosen, Form.SH)
    (server := tmp_path / "llama-server").write_text(f'#!/bin/sh\nprintf \'%s\\0\' "${MIN_BATCH_VARIABLE}" "$@"')
    server.chmod(0o755)
    script = f"PATH={shlex.quote(str(tmp_path))}:$PATH\n{command}".encode()
    words = subprocess.check_output(["sh"], input=script).decode().split("\0")[:-1]
    assert words == [str(chosen.min_batch), "-m", AWKWARD, *llama_args(chosen), *server_args(chosen)]
    assert "\x1b" not in command


def test_powershell_gets_single_quotes_with_every_kind_doubled():
    command = export(planned("qwen3-1.7b", AWKWARD), Form.POWERSHELL)
    assert "llama-server -m '/m/it''s $(a) `b` \u2019\u2019é; x.gguf' -c " in command


def test_json_in_a_flag_keeps_its_quotes_in_the_powershell_that_comes_with_windows():
    chosen = plan("llama-3.2-1b", reference_desktop(), flags=("--chat-template-kwargs", r'{"a": "b\n\"c"}'))
    command = export(chosen, Form.POWERSHELL)
    assert command.startswith("& { $PSNativeCommandArgumentPassing = 'Legacy'; ")
    assert r"""--chat-template-kwargs '{\"a\": \"b\n\\\"c\"}'""" in command
    assert command.endswith(" }")


@pytest.mark.parametrize(
    ("word", "typed"),
    [
        ("unsloth/Qwen3.5-4B-GGUF:Q4_K_M", "unsloth/Qwen3.5-4B-GGUF:Q4_K_M"),
        (r"C:\Users\Zoë\a.gguf", r"C:\Users\Zoë\a.gguf"),
        (r"C:\Users\O'Neil\My Models (2)\a&b.gguf", r""" "C:\Users\O'Neil\My Models (2)\a&b.gguf" """.strip()),
        (r"C:\$old's\a.gguf", r"'C:\$old''s\a.gguf'"),
    ],
)
def test_a_command_to_type_on_windows_suits_both_cmd_and_powershell(monkeypatch, word, typed):
    monkeypatch.setattr("elbowroom.app.engine.export.OWN_SHELL", Form.POWERSHELL)
    assert line_to_type(["elbowroom", "run", word, "--goal", "coding"]) == f"elbowroom run {typed} --goal coding"


def test_every_form_sets_the_plans_variables_before_the_engine_starts():
    chosen = planned("qwen3.5-9b", "/m.gguf")
    starts = {
        Form.SH: rf"{MIN_BATCH_VARIABLE}={chosen.min_batch} .*llama-server -m ",
        Form.POWERSHELL: rf"\$env:{MIN_BATCH_VARIABLE} = '{chosen.min_batch}'; .*llama-server -m ",
        Form.PYTHON: rf"import os\n\nos.environ\['{MIN_BATCH_VARIABLE}'\] = '\d+'\n.*from llama_cpp import",
        Form.OLLAMA: rf".*\n# Start Ollama with [^\n]* {MIN_BATCH_VARIABLE}=\d+",
    }
    assert [form for form in Form if not re.match(starts[form], export(chosen, form), re.DOTALL)] == []


def test_where_overrides_cannot_be_said_the_layers_that_fit_whole_are():
    chosen = planned("qwen3-30b-a3b", AWKWARD)
    call = ast.parse(export(chosen, Form.PYTHON)).body[-1].value
    arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    assert arguments["model_path"] == AWKWARD
    assert 0 < arguments["n_gpu_layers"] < 6 < chosen.gpu_layers
    assert f"PARAMETER num_gpu {arguments['n_gpu_layers']}\n" in export(
        planned("qwen3-30b-a3b", "/m.gguf"), Form.OLLAMA
    )


@pytest.mark.skipif(not find_spec("llama_cpp"), reason="llama-cpp-python is not installed; .ci/run installs it")
def test_the_exported_python_loads_the_model_in_the_real_library(real_model, with_engine):
    done = elbowroom("export", real_model, "--as", "python", "-c", 768, "-t", 1, "-ctk", "q8_0", "-ctv", "q8_0")
    assert done.returncode == 0, done.stderr
    name = ast.parse(done.stdout).body[-1].targets[0].id
    ask = f"print({name}.n_ctx(), {name}('The capital of France is', max_tokens=1, temperature=0)['choices'][0])"
    ran = subprocess.run([sys.executable, "-"], input=f"{done.stdout}\n{ask}", capture_output=True, encoding="utf-8")
    assert ran.stdout.startswith("768 {'text': ' Paris'"), ran.stdout + ran.stderr


def test_a_name_cannot_add_lines_to_a_modelfile():
    assert 'FROM "/my models/a.gguf"\n' in export(planned("qwen3-1.7b", "/my models/a.gguf"), Form.OLLAMA)
    with pytest.raises(Problem, match="Rename"):
        export(planned("qwen3-1.7b", "/a\nSYSTEM b.gguf"), Form.OLLAMA)
