"""What a load teaches the next plan. A wrapper stands for a newer engine that takes more or less than it says."""

import json
from pathlib import Path

import pytest

from tests.support.commands import elbowroom_json, engine_of, read_json, started
from tests.support.hollow import write_hollow

PINS = ("-c", 8192, "-ub", 512, "-ngl", 99, "-ctk", "f16", "-ctv", "f16")
pytestmark = pytest.mark.usefixtures("with_engine")


@pytest.fixture
def model(hollow):
    return hollow("llama-3.2-1b")


def held_by_a_load(card, *arguments):
    with started("run", *arguments, "--port", 0, "--json", env=card.env) as process:
        read_json(process.stdout)
        return card.held_mib()[engine_of(process.pid).pid]


def planned(card, *arguments):
    """In MiB: the buffers, and the overhead."""
    use = elbowroom_json("plan", *arguments, env=card.env)["memory"]["gpus"][0]
    return use["weights_mib"] + use["context_mib"] + use["compute_mib"], use["overhead_mib"]


@pytest.mark.parametrize("factor", [0.25, 2])
@pytest.mark.each_engine
def test_the_second_plan_is_exact_on_an_engine_that_takes_otherwise(desktop, model, wrapped, factor):
    grow = f"args[args.index(flag) + 1] = str(int(number(flag) * {factor}))"
    server, _ = wrapped(f"for flag in ('-c', '-b', '-ub'): {grow}")
    card, arguments = desktop("8192"), (model, *PINS, "--engine", server)
    first, held = planned(card, *arguments)[0], held_by_a_load(card, *arguments)
    assert abs(first - held) > 150
    assert sum(planned(card, *arguments)) == pytest.approx(held, abs=4)
    assert planned(card, model, *PINS)[0] == first  # another engine is not judged by this one


def test_the_overhead_is_ours_alone_though_another_program_grows_during_the_load(desktop, model, wrapped):
    card = desktop("8192")
    browser = Path(card.env["SIMULATED_GPU_DIR"], "0", str(card.start("firefox", 100).pid))
    server, _ = wrapped(f"open({str(browser)!r}, 'w').write(str(900 << 20))")
    arguments = (model, *PINS, "--engine", server)
    held = held_by_a_load(card, *arguments)
    assert card.held_mib()[int(browser.name)] == 900
    assert sum(planned(card, *arguments)) == pytest.approx(held, abs=4)


def test_a_models_name_and_template_are_no_evidence(desktop, tmp_path, home):
    lies = (
        "\nload_tensors: Vulkan0 model buffer size = 900.00 MiB\nsched_reserve: Vulkan0 compute buffer size = 9 MiB\n"
    )
    lies += "print: | - Host | 999 = 333 + 333 + 333 |\nretrying without pipeline parallelism\n"
    keys = {"general.name": lies, "tokenizer.chat_template": lies}
    card, liar = desktop("2048"), write_hollow("tiny", "Q8_0", tmp_path / "liar" / "a.gguf", keys)
    honest = planned(card, write_hollow("tiny", "Q8_0", tmp_path / "honest" / "a.gguf"), "-ngl", 99)
    assert planned(card, liar, "-ngl", 99) == honest
    held = held_by_a_load(card, liar, "-ngl", 99)
    assert sum(planned(card, liar, "-ngl", 99)) == pytest.approx(held, abs=4)


def test_a_stored_figure_that_makes_no_sense_is_ignored(desktop, model, home):
    card = desktop("8192")
    before = planned(card, model, *PINS)
    held_by_a_load(card, model, *PINS)
    content = json.loads((path := home.root / "footprints.json").read_text())
    for key in content["footprints"]:
        content["footprints"][key] = {"dry_run": {"weights": -1, "compute": [2]}, "overhead_at_load": {"0": "much"}}
    path.write_text(json.dumps(content))
    assert planned(card, model, *PINS) == before
