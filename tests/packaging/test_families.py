"""The generator, on a few lines in the form of llama.cpp's source. The weekly workflow runs it on the real one."""

import json
import shutil
import subprocess

import pytest
import refresh_families

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.families import Family, family_of

ARCHES = ("PLAIN", "WINDOWED", "HEIR", "RNN", "ENCODER", "NOISY")
SOURCE = {
    "llama-arch.cpp": "".join(f'{{ LLM_ARCH_{name}, "{name.lower()}" }},\n' for name in ARCHES)
    + "".join(
        f"bool llm_arch_is_{kind}(llm_arch arch) {{\n    case LLM_ARCH_{name}:\n    // case LLM_ARCH_PLAIN:\n}}\n"
        for kind, name in (("diffusion", "NOISY"), ("recurrent", "RNN"), ("hybrid", "RNN"))
    )
    + "bool llm_arch_supports_rs_rollback(llm_arch arch) {\n    case LLM_ARCH_RNN:\n}\n",
    "../common/arg.cpp": '    add_opt(common_arg(\n        {"-c", "--ctx-size"}, "N",\n        {"--jinja"},\n'
    '        {"--no-jinja"},\n',
    "llama-model.cpp": "".join(f"case LLM_ARCH_{name}:\n return new llama_model_{name.lower()}();\n" for name in ARCHES)
    + "memory * llama_model::create_memory() {\n    case LLM_ARCH_ENCODER: {\n res = nullptr; }\n    default:\n}\n",
    "models/models.h": "struct llama_model_heir : public llama_model_windowed {};",
    "models/windowed.cpp": "void llama_model_windowed::load_arch_hparams(loader & ml) {\n"
    "    hparams.n_swa = 4096;\n    load_swa_pattern(ml, 4, true);\n}\n",
    "models/plain.cpp": "void llama_model_plain::build_arch_graph() {\n    LLM_GRAPH_TYPE_DECODER_MTP\n}\n",
}


@pytest.fixture
def clone(tmp_path):
    if not shutil.which("git"):
        pytest.skip("this system has no git")
    (tmp_path / "src" / "models").mkdir(parents=True)
    (tmp_path / "common").mkdir()
    for name, text in SOURCE.items():
        (tmp_path / "src" / name).write_text(text)
    for command in (["init"], ["-c", "user.name=test", "-c", "user.email=test", "commit", "--allow-empty", "-m", "a"]):
        subprocess.run(["git", "-C", tmp_path, *command], check=True, capture_output=True)
    return tmp_path


def test_each_family_is_read_from_the_source(clone):
    refresh_families.refresh(clone, table := clone / "families.json", check=False)
    windowed = {"usual_memory": True, "window_period": 4, "full_layer_first": True, "window": 4096}
    assert json.loads(table.read_text())["families"] == {
        "plain": {"usual_memory": True, "guesses": True},
        "windowed": windowed,
        "heir": windowed,
        "rnn": {"usual_memory": False, "rolls_back": True},
        "encoder": {"kind": "embedding"},
        "noisy": {"kind": "diffusion"},
    }
    assert json.loads(table.read_text())["flags"] == "--ctx-size --jinja --no-jinja -c"


def test_a_check_names_what_changed_and_writes_nothing(clone, capsys):
    refresh_families.refresh(clone, table := clone / "families.json", check=False)
    before = table.read_text()
    assert not refresh_families.refresh(clone, table, check=True)
    (clone / "src/models/windowed.cpp").write_text(SOURCE["models/windowed.cpp"].replace("4096", "512"))
    capsys.readouterr()
    assert refresh_families.refresh(clone, table, check=True)
    assert (capsys.readouterr().out, table.read_text()) == ("heir: changed\nwindowed: changed\n", before)


def test_a_rearranged_source_is_an_error_and_not_an_empty_table(clone):
    (clone / "src/llama-model.cpp").write_text("")
    with pytest.raises(Problem, match="Nothing in the source matches"):
        refresh_families.refresh(clone, clone / "families.json", check=False)


def test_the_shipped_table_holds_what_headers_leave_out():
    assert [family_of(name).window_period for name in ("llama", "gemma2", "gemma3", "gpt-oss")] == [None, 2, 6, 2]
    assert (family_of("bert").kind, family_of("mamba").usual_memory) == ("embedding", False)
    assert family_of("from-the-future") == Family()
