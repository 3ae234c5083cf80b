"""`elbowroom launch`, with a stand-in for each agent that asks as its settings say."""

import json
import os
import plistlib
import re
import subprocess
import tomllib
from dataclasses import replace

import pytest
import yaml

from elbowroom.app.engine.export import Form
from elbowroom.app.engine.loopback import Endpoint, free_port
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.serving.agents import AGENTS, ClientSetup
from elbowroom.app.serving.login_item import desktop_entry, launch_agent
from elbowroom.app.serving.recipes import recipes
from elbowroom.app.session.address import Serving, ServingStore
from tests.support.commands import elbowroom
from tests.support.hollow import load_shape
from tests.support.served_app import serving
from tests.support.systems import IS_WINDOWS, IS_WINE, python_program

STAND_IN = """
import json, os, sys, urllib.request
base, key = os.environ["ANTHROPIC_BASE_URL"], os.environ["ANTHROPIC_AUTH_TOKEN"]
props = json.load(urllib.request.urlopen(urllib.request.Request(base + "/props", headers={"X-Api-Key": key})))
told = [os.environ["ANTHROPIC_MODEL"], int(os.environ["CLAUDE_CODE_MAX_CONTEXT_TOKENS"])]
print(json.dumps([told, props["default_generation_settings"]["n_ctx"], sys.argv[1:]]))
sys.exit(5)
"""
ODD = ClientSetup(Endpoint("http://127.0.0.1:1", "k'$(x)"), 'a "b" $HOME {env:HOME} é🦙', 65536)


@pytest.fixture
def agent_on_path(tmp_path, monkeypatch):
    python_program(tmp_path / "claude", STAND_IN)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def long_shape():
    shape = load_shape("tiny")
    return shape | {"keys": shape["keys"] | {"context_length": 65536}}


@pytest.mark.usefixtures("agent_on_path")
def test_it_serves_for_the_agent_with_a_long_context_and_leaves_nothing_behind(library, home, tmp_path):
    ServingStore(home).save(Serving(free_port()))
    library("alpha", shape=long_shape())
    done = elbowroom("launch", "claude", "--model", "alpha", "--", "-p", "--json")
    assert (done.returncode, json.loads(done.stdout)) == (5, [["alpha", 65536], 65536, ["-p", "--json"]])
    assert "first prompt is predicted to take" in done.stderr
    assert elbowroom("status").returncode == 1
    assert not (tmp_path / "user" / ".claude").exists()


@pytest.mark.usefixtures("agent_on_path")
def test_it_uses_the_elbowroom_that_serves_and_print_tells_the_truth_without_loading(library):
    library("alpha", shape=long_shape())
    with serving("serve") as app:
        printed = elbowroom("launch", "claude", "--print")
        assert (app.key in printed.stdout, app.engine) == (True, None)
        assert re.search(r"TOKENS ?= ?'?8192", printed.stdout)
        assert "first prompt alone" in printed.stderr
        assert json.loads(elbowroom("launch", "claude").stdout)[1] == 65536
        if IS_WINE:  # It has no PowerShell to paste into.
            return
        shell = ["powershell", "-NoProfile", "-Command"] if IS_WINDOWS else ["sh", "-c"]
        line = elbowroom("launch", "claude", "--print").stdout
        pasted = subprocess.run([*shell, line], capture_output=True, check=False)
        assert json.loads(pasted.stdout) == [["alpha", 65536], 65536, []]


def test_a_missing_agent_gets_its_install_command(tmp_path):
    done = elbowroom("launch", "codex", env=os.environ | {"PATH": str(tmp_path)})
    assert (done.returncode, "npm install -g @openai/codex" in done.stderr) == (1, True)


def test_a_models_name_stays_text_in_each_agents_settings():
    settings = tomllib.loads("\n".join(AGENTS["codex"].invocation(ODD).command[2::2]))
    assert (settings["model"], settings["model_providers"]["elbowroom"]["wire_api"]) == (ODD.model, "responses")
    text = AGENTS["opencode"].invocation(ODD).variables["OPENCODE_CONFIG_CONTENT"]
    assert "{env:" not in text
    assert json.loads(text)["provider"]["elbowroom"]["models"][ODD.model]["limit"]["context"] == 65536


def test_every_client_has_a_recipe_with_the_address_and_the_true_context():
    made = recipes(ODD, Form.SH)
    for name in ("Claude Code", "Codex", "OpenCode", "Continue", "Cline", "Zed", "Open WebUI"):
        assert ODD.endpoint.url in made[name].text
        assert "65536" in made[name].text or "65,536" in made[name].where
    (model,) = json.loads(made["VS Code"].text)[0]["models"]
    assert model["maxInputTokens"] + model["maxOutputTokens"] == 65536


def test_recipes_name_the_models_of_other_roles_or_say_that_there_are_none():
    names = ['Qwen2.5-Coder "1": #x', "vectors", "ranker"]
    made = recipes(replace(ODD, helpers=dict(zip(list(ModelRole)[1:], names, strict=True))), Form.SH)
    helpers = yaml.safe_load(made["Continue"].text)["models"][1:]
    assert [(each["model"], *each["roles"]) for each in helpers] == list(
        zip(names, ("autocomplete", "embed", "rerank"), strict=True)
    )
    predictions = json.loads(made["Zed"].text)["edit_predictions"]["open_ai_compatible_api"]
    assert (predictions["model"], predictions["prompt_format"]) == (names[0], "qwen")
    assert json.loads(made["llama.vim"].text.partition(" = ")[2])["model_fim"] == names[0]
    assert all(each in made["Open WebUI"].text for each in ("Embedding Model: vectors", f"{ODD.api}/rerank"))
    assert not any("here yet" in each.where for each in made.values())
    bare = recipes(ODD, Form.SH)
    assert "There is no embedding or reranking model here yet." in bare["Open WebUI"].where
    assert "edit_predictions" not in bare["Zed"].text


def test_a_login_item_keeps_an_awkward_path_whole():
    command = ["/opt/my apps/100% $a/elbowroom", "--tray"]
    assert plistlib.loads(launch_agent(command))["ProgramArguments"] == command
    assert desktop_entry(command).decode().endswith('Exec="/opt/my apps/100%% \\\\$a/elbowroom" "--tray"\n')
