import ast
import shutil
import subprocess
from dataclasses import replace
from pathlib import PurePosixPath

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.export import Form, export
from elbowroom.app.engine.flags import llama_args, server_args
from tests.support.machines import plan, reference_desktop

AWKWARD = "/m/it's $(a) `b` \u2019é\x1b[2J; x.gguf"


def planned(shape, path):
    chosen = plan(shape, reference_desktop())
    return replace(chosen, variant=replace(chosen.variant, path=PurePosixPath(path)))


@pytest.mark.skipif(not shutil.which("sh"), reason="this system has no sh")
def test_sh_gets_back_exactly_the_plans_words():
    chosen = planned("qwen3-30b-a3b", AWKWARD)
    command = export(chosen, Form.SH)
    words = subprocess.check_output(["sh"], input=f"printf '%s\\0' {command}".encode()).decode().split("\0")[:-1]
    assert words == ["llama-server", "-m", AWKWARD, *llama_args(chosen), *server_args(chosen)]
    assert "\x1b" not in command


def test_powershell_gets_single_quotes_with_every_kind_doubled():
    assert export(planned("qwen3-1.7b", AWKWARD), Form.POWERSHELL).startswith(
        "llama-server -m '/m/it''s $(a) `b` \u2019\u2019é; x.gguf' -c "
    )


def test_where_overrides_cannot_be_said_the_layers_that_fit_whole_are():
    chosen = planned("qwen3-30b-a3b", AWKWARD)
    call = ast.parse(export(chosen, Form.PYTHON)).body[-1].value
    arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    assert arguments["model_path"] == AWKWARD
    assert 0 < arguments["n_gpu_layers"] < 6 < chosen.gpu_layers
    assert f"PARAMETER num_gpu {arguments['n_gpu_layers']}\n" in export(
        planned("qwen3-30b-a3b", "/m.gguf"), Form.OLLAMA
    )


def test_a_name_cannot_add_lines_to_a_modelfile():
    assert 'FROM "/my models/a.gguf"\n' in export(planned("qwen3-1.7b", "/my models/a.gguf"), Form.OLLAMA)
    with pytest.raises(Problem, match="Rename"):
        export(planned("qwen3-1.7b", "/a\nSYSTEM b.gguf"), Form.OLLAMA)
