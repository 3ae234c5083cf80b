import os
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from elbowroom.app.common.units import MIB
from elbowroom.app.models.local import read_variant
from elbowroom.app.models.model import Model
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.recommendation import recommend
from tests.support.commands import REFERENCE_DESKTOP, elbowroom, elbowroom_json, eventually, started
from tests.support.machines import card, machine
from tests.support.web import sha256


def test_a_download_killed_ten_times_ends_with_the_right_hash(hub, hollow, tmp_path):
    chance, source = random.Random(5), tmp_path / "source.gguf"
    source.write_bytes(hollow("tiny").read_bytes() + chance.randbytes(12_000_000))
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": source})
    hub.pause, held = 0.004, 0

    def arrived():
        return sum(path.stat().st_size for path in Path(os.environ["HF_HUB_CACHE"]).rglob("*.incomplete"))

    for _ in range(10):
        with started("pull", "maker/tiny"):
            target = held + chance.randint(1, 600_000)
            eventually(lambda target=target: arrived() >= target)
        before, held = held, arrived()
        assert before < held < source.stat().st_size
    assert sha256(Path(elbowroom_json("pull", "maker/tiny")["file"])) == sha256(source)
    assert hub.requests[-1][1] == f"bytes={held}-"


def test_each_model_gets_its_quant_and_a_missing_one_costs_only_itself(hub, hollow):
    hub.publish("maker/tiny", {f"tiny-{quant}.gguf": hollow("tiny", quant) for quant in ("Q8_0", "Q2_K")})
    done = elbowroom("pull", "maker/gone", "maker/tiny", "--machine", REFERENCE_DESKTOP)
    assert done.returncode == 1
    assert "maker/gone was not found" in done.stderr
    assert done.stdout.strip().endswith("tiny-Q8_0.gguf")


def test_a_quant_on_disk_is_used_and_the_better_one_is_named(hub, hollow):
    hub.publish("maker/tiny", {f"tiny-{quant}.gguf": hollow("tiny", quant) for quant in ("Q8_0", "Q4_K_M")})
    flags = ("--machine", REFERENCE_DESKTOP)
    assert elbowroom_json("plan", "maker/tiny", *flags)["quant"] == "Q8_0"
    elbowroom_json("pull", "maker/tiny:Q4_K_M")
    assert elbowroom_json("plan", "maker/tiny", *flags)["quant"] == "Q4_K_M"
    done = elbowroom("pull", "maker/tiny", *flags)
    assert done.stdout.strip().endswith("Q4_K_M.gguf")
    assert "`elbowroom pull maker/tiny:Q8_0`" in done.stderr
    assert elbowroom_json("pull", "maker/tiny:Q8_0")["quant"] == "Q8_0"
    plan = elbowroom_json("plan", "maker/tiny", *flags)
    assert (plan["quant"], plan["warnings"]) == ("Q8_0", [])


@pytest.mark.parametrize(("vram", "ram", "kept"), [(24576, 32768, True), (8192, 2048, False), (8192, 65536, False)])
def test_a_quant_on_disk_that_does_not_fit_or_crawls_is_passed_over(hollow, vram, ram, kept):
    here, other = (read_variant(hollow("llama-3.1-8b", quant)) for quant in ("F16", "Q4_K_M"))
    model = Model("m", "maker/m", (here, replace(other, path=None)))
    computer = machine(card(vram))
    computer = replace(computer, ram=replace(computer.ram, total=ram * MIB, available=ram * MIB))
    assert (recommend(model, Situation(computer)).best.variant is here) == kept


def test_the_hub_gets_only_the_requests_that_were_asked_for(hub, hollow, tmp_path):
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": hollow("tiny")})
    code = (
        "import os, huggingface_hub.constants; from elbowroom.app.models.hub.client import list_files;"
        "list_files('maker/tiny', 'main'); assert 'HF_HUB_DISABLE_TELEMETRY' not in os.environ"
    )
    unswitched = dict.fromkeys(("HF_HUB_DISABLE_TELEMETRY", "DISABLE_TELEMETRY", "DO_NOT_TRACK"), "")
    env = os.environ | unswitched | {"HF_HOME": str(tmp_path / "hf"), "AI_AGENT": "some-agent", "CLAUDECODE": "1"}
    elbowroom_json("pull", "maker/tiny", env=env)
    without = {name: value for name, value in env.items() if name not in unswitched}
    subprocess.run([sys.executable, "-c", code], env=without, check=True)
    assert [path for path, _ in hub.requests if "maker/tiny" not in path] == []
    assert [agent for agent in hub.agents if "agent/" in agent] == []


def test_run_downloads_nothing_while_a_quant_that_suits_is_on_disk(hub, hollow, with_engine):
    hub.publish("maker/tiny", {f"tiny-{quant}.gguf": hollow("tiny", quant) for quant in ("Q8_0", "Q2_K")})
    elbowroom_json("pull", "maker/tiny:Q2_K")
    done = elbowroom("run", "maker/tiny", "--prompt", "Hi", "-n", 1)
    assert "Q2_K is used because it is already on this computer" in done.stderr
    assert [path.name for path in Path(os.environ["HF_HUB_CACHE"]).rglob("*.gguf")] == ["tiny-Q2_K.gguf"]
