import json
import subprocess
import sys

import pytest

from elbowroom.app.cli.main import main
from tests.support.commands import REFERENCE_DESKTOP
from tests.support.hollow import write_hollow
from tests.support.systems import IS_WINDOWS


@pytest.fixture
def plan(capsys):
    def run(*arguments):
        try:
            status = main(["plan", *map(str, arguments), "--machine", str(REFERENCE_DESKTOP)])
        except SystemExit as usage:
            status = usage.code
        return status, *capsys.readouterr()

    return run


def test_a_plan_for_a_described_machine_loads_no_network_code(hollow, home):
    script = """
import sys
from elbowroom.app.cli.main import main
assert main(sys.argv[1:]) == 0
assert not {"asyncio", "h11", "ssl"} & sys.modules.keys()
"""
    arguments = ("plan", hollow("llama-3.2-1b", "Q4_K_M"), "--machine", REFERENCE_DESKTOP)
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, timeout=120)


def test_the_json_has_the_promised_keys(plan, hollow, home):
    status, out, _ = plan(hollow("mistral-small-24b", "Q8_0"), "--json")
    content = json.loads(out)
    assert status == 0
    assert (content["file"], content["quant"], content["fits"]) == (
        str(hollow("mistral-small-24b", "Q8_0")),
        "Q8_0",
        True,
    )
    assert {"n_gpu_layers", "ctx_size", "ubatch_size"} <= set(content["settings"])
    assert {"weights_mib", "context_mib", "compute_mib", "overhead_mib", "reserve_mib"} <= set(
        content["memory"]["gpus"][0]
    )
    assert {"weights_mib", "context_mib", "compute_mib"} <= set(content["memory"]["host"])
    assert (
        content["speed"]["prefill_tps"] > content["speed"]["decode_tps"] > content["speed"]["decode_tps_full_context"]
    )
    assert {"--cache-ram", "--ctx-checkpoints"} <= set(content["server_args"]) - set(content["llama_args"])
    assert content["reasons"]
    assert content["alternatives"]
    assert not home.engines.exists()


def test_a_folder_shows_every_quant_and_what_to_run_instead(plan, hollow):
    hollow("mistral-small-24b", "Q8_0")
    folder = hollow("mistral-small-24b", "Q4_K_M").parent
    text = " ".join(plan(folder)[1].split())
    assert "Q8_0 23.3 GiB" in text
    assert "Q4_K_M is the best trade" in text
    assert "Qwen3.5 4B writes faster than you read" in text


def test_long_flags_pin_and_a_misfit_is_no_error(plan, hollow):
    status, out, _ = plan(
        hollow("llama-3.1-8b"), "--n-gpu-layers", "all", "--ctx-size", 2048, "--flash-attn", "off", "--json"
    )
    content = json.loads(out)
    assert (status, content["fits"]) == (0, False)
    assert [content["settings"][key] for key in ("n_gpu_layers", "ctx_size", "flash_attn")] == [33, 2048, "off"]


@pytest.mark.parametrize("arguments", [("-c", "-5"), ("-ub", "0"), ("-fa", "maybe"), ("-ts", "a,b"), ("-ctk", "q3")])
def test_a_value_out_of_range_is_a_usage_error(plan, arguments):
    status, out, err = plan("m.gguf", *arguments)
    assert (status, out) == (2, "")
    assert arguments[0] in err


def test_a_missing_file_is_a_sentence_and_a_next_step(plan, tmp_path):
    status, out, err = plan(tmp_path / "nothing.gguf", "--json")
    assert (status, out) == (1, "")
    assert err.splitlines()[0].endswith("nothing.gguf does not exist.")
    assert err.splitlines()[1].startswith("Check the spelling.")


def test_a_models_name_stays_text(plan, tmp_path):
    escape, emoji = ("", "") if IS_WINDOWS else ("\x1b[2J", " :smile:")  # Windows allows neither in a name.
    status, out, _ = plan(write_hollow("tiny", "Q8_0", tmp_path / f"[bold]a{escape}{emoji} $(x).gguf"))
    assert status == 0
    assert f"\n[bold]a{emoji} $(x)" in out
    assert "\x1b" not in out
