"""In this process, where the tests' surroundings stand in for the user's folders."""

import io
import json

import pytest

from elbowroom.app.cli.main import main
from tests.support.commands import REFERENCE_DESKTOP, elbowroom, elbowroom_json
from tests.support.hollow import write_hollow
from tests.support.shelves import hub_model, ollama_model, write_text
from tests.support.systems import allowed_name


@pytest.fixture
def models(capsys):
    def run(*arguments):
        status = main(["models", "--machine", str(REFERENCE_DESKTOP), *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def test_the_list_has_fit_speed_and_size_and_says_what_cannot_run(models, surroundings):
    store = surroundings.user / ".ollama/models"
    assert "No models were found" in models()[1]
    blob = ollama_model(store, "small:1b")
    ollama_model(store, "gpt-oss:20b", extra_keys={"general.architecture": "gptoss"})
    write_text(surroundings.user / ".lmstudio/models" / allowed_name("[red]odd\x1b[2J.gguf"), "")
    odd, patched, small = json.loads(models("--json")[1])["models"]
    assert (small["name"], small["file"], small["fits"], small["deletable"]) == ("small:1b", str(blob), True, False)
    assert small["decode_tps"] > 0
    assert (patched["loadable"], patched["fits"], "is empty" in odd["problem"]) == (False, None, True)
    text = models()[1]
    assert all(words in text for words in ("Fits on the GPU", "Ollama only", "[red]odd", "3 models"))
    assert "\x1b" not in text


def test_listing_installs_no_engine(home, tmp_path, capsys, monkeypatch):
    hub_model(tmp_path / "hub", "m.gguf")
    monkeypatch.setenv("PATH", "")
    assert main(["models"]) == 0
    assert "1 model" in capsys.readouterr().out
    assert not home.engines.exists()


def test_a_folder_is_added_and_removed(models, tmp_path):
    file = write_hollow("tiny", "Q8_0", tmp_path / "mine/m.gguf")
    assert [models("--add-folder", bad)[0] for bad in (file, tmp_path / "none")] == [1, 1]
    models("--add-folder", file.parent)
    listed = json.loads(models("--add-folder", file.parent, "--json")[1])
    assert (listed["folders"], listed["models"][0]["source"]) == ([str(file.parent)], "folder")
    assert json.loads(models("--remove-folder", file.parent, "--json")[1])["models"] == []
    assert "not among" in models("--remove-folder", file.parent)[2]
    assert file.exists()


def test_deleting_needs_one_model_and_a_yes(models, home, tmp_path, monkeypatch):
    small, large = (hub_model(tmp_path / "hub", f"m-{q}.gguf", quant=q, ours_in=home) for q in ("Q4_0", "Q8_0"))
    assert "names 2 models" in models("--delete", "m", "--yes")[2]
    assert "No model" in models("--delete", "", "--yes")[2]
    monkeypatch.setattr("sys.stdin", keyboard := io.StringIO("\ny\n"))
    assert "Add --yes" in models("--delete", "m:q4_0")[2]
    keyboard.isatty = lambda: True
    assert (models("--delete", small)[0], small.exists()) == (1, True)
    assert (models("--delete", small)[0], small.exists(), large.exists()) == (0, False, True)
    status, printed, said = models("--delete", "owner/repo:Q8_0", "--yes", "--json")
    assert status == 0, said
    assert json.loads(printed)["deleted"] == [str(large)]


def test_a_models_remembered_arguments_can_be_given_again(library):
    typed = ["-c", "768", "--max-vram", "2048", "--", "--reverse-prompt", "two words"]
    elbowroom("run", library("alpha"), "--remember", "--prompt", "Hi", "-n", 1, *typed).check_returncode()
    (model,) = elbowroom_json("models")["models"]
    assert model["remembered_args"] == ["--goal", "chat", "--prefer", "balanced", *typed]
