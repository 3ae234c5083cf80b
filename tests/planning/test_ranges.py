"""The range that a plan states around its speeds."""

from dataclasses import replace

import pytest

from elbowroom.app.hardware.machine_file import machine_from_json
from elbowroom.app.models.model import Model
from elbowroom.app.planning.inputs.calibration import Calibration, Work, factor_keys
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.speed.ranges import is_laptop
from tests.benchmarks.ranges import scored_reports, share_inside
from tests.support import hollow
from tests.support.machines import card, variant, variant_from


def computer(cpu, cores, ram_gbs, gpu, backend, total, free, **more):
    gpus = [{"name": gpu, "backend": backend, "total_mib": total, "free_mib": free, **more}]
    ram = {"total_mib": 49152, "available_mib": 40000, "bandwidth_gbs": ram_gbs}
    return machine_from_json({"cpu": {"name": cpu, "cores": cores}, "ram": ram, "gpus": gpus})


def sized(name, quant, mib):
    content = hollow.load_shape(name)
    return variant_from(content, hollow.sized_tensors(content, quant, mib, "Q4_K"))


def speed_of(file, situation):
    return plan_variant(Model("", "", (file,)), file, situation).speed


def width(estimate):
    return estimate.high / estimate.low


NARROW_LINK = {"generation": 3, "width": 8}
LAPTOP = computer("Ryzen 7 5800H", 8, 36, "NVIDIA GeForce RTX 3060 Laptop GPU", "Vulkan", 5994, 5226, pcie=NARROW_LINK)
THIN_LAPTOP = computer("Intel Core i7-8550U", 4, 24, "Intel(R) UHD Graphics 620", "Vulkan", 8119, 7457)
MAC = computer("Apple M5 Pro", 15, 150, "Apple M5 Pro", "Metal", 38338, 38338)
RADEON = computer("AMD Ryzen 9 9950X3D", 16, 65, "AMD Radeon RX 9070 XT", "ROCm", 16304, 15900)
GEFORCE = computer("Intel Core i9-14900K", 16, 65, "NVIDIA GeForce RTX 5090", "CUDA", 32607, 31500)
NINE_B = ("qwen3.5-9b", "Q4_K_M", 5680)
THREE_GUESSES = Pins(ctx_size=16384, cache_type_k="q8_0", cache_type_v="q8_0", spec_draft_n_max=3)


@pytest.mark.parametrize(
    ("on", "file", "pins", "prompt", "writing", "reading"),
    [
        (LAPTOP, NINE_B, Pins(n_gpu_layers=20, ctx_size=8192, ubatch_size=2048), 2015, 8.7, 538),
        (THIN_LAPTOP, NINE_B, Pins(), 2015, 2.5, 5.6),
        (MAC, ("gemma-4-26b-a4b", "Q8_0"), Pins(), 512, None, 1610),
        (RADEON, ("qwen3.5-27b-mtp", "IQ3_M", 12250), THREE_GUESSES, 512, 46, 549),
        (GEFORCE, ("qwen3.5-27b-mtp", "Q4_K_M", 16026), Pins(), 512, 136, None),
    ],
)
def test_what_owners_measured_is_inside_their_plans_range(on, file, pins, prompt, writing, reading):
    """The sources are in tests/benchmarks/data/reports.csv."""
    file = sized(*file) if len(file) == 3 else variant(*file)
    speed = speed_of(file, Situation(on, Goal(pins=pins), prompt_tokens=prompt))
    for stated, measured in ((speed.decode, writing), (speed.prefill, reading)):
        assert stated.low <= (measured or stated.value) <= stated.high


@pytest.mark.parametrize("work", Work)
def test_eight_in_ten_published_reports_are_inside(work):
    assert share_inside([row for seen in (True, False) for row in scored_reports(seen) if row.work is work]) >= 0.8


def test_a_well_known_desktop_keeps_a_narrow_range():
    speed = speed_of(variant("llama-3.1-8b", "Q4_K_M"), Situation(GEFORCE))
    assert (width(speed.decode) < 1.6, width(speed.prefill) < 2.5) == (True, True)


def test_a_laptop_may_be_much_slower_and_hardly_faster_until_it_has_run():
    file, situation = variant("llama-3.2-3b", "Q4_K_M"), Situation(LAPTOP)
    mains = speed_of(file, situation).prefill
    assert mains.value / mains.low > 1.5 * mains.high / mains.value
    assert speed_of(file, Situation(replace(LAPTOP, on_battery=True))).prefill.low < 0.7 * mains.low
    key = factor_keys(situation.gpu_key(LAPTOP.gpus[0]), Work.PREFILL, file.shape)[0]
    assert width(speed_of(file, replace(situation, calibration=Calibration({key: 1.0}))).prefill) < 2


@pytest.mark.parametrize(
    ("cpu", "gpu", "laptop"),
    [
        ("13th Gen Intel(R) Core(TM) i7-13700HX", "", True),
        ("11th Gen Intel(R) Core(TM) i7-1185G7 @ 3.00GHz", "", True),
        ("12th Gen Intel(R) Core(TM) i7-1270P", "", True),
        ("Intel(R) Core(TM) Ultra 7 258V", "", True),
        ("AMD Ryzen 7 7840HS w/ Radeon 780M Graphics", "", True),
        ("AMD Ryzen AI 9 HX 370", "", True),
        ("", "NVIDIA GeForce GTX 1650 with Max-Q Design", True),
        ("", "AMD Radeon RX 6600M", True),
        ("AMD Ryzen 7 9800X3D 8-Core Processor", "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", False),
        ("AMD Ryzen 5 5600G with Radeon Graphics", "", False),
        ("AMD EPYC 7302P 16-Core Processor", "", False),
        ("Intel(R) Xeon(R) CPU E5-2680 v4 @ 2.40GHz", "", False),
        ("AMD RYZEN AI MAX+ 395 w/ Radeon 8060S", "AMD Radeon 8060S Graphics", False),
    ],
)
def test_a_laptop_is_known_by_its_parts(cpu, gpu, laptop):
    ram = {"total_mib": 8192, "available_mib": 4096}
    described = {"cpu": {"name": cpu, "cores": 4}, "ram": ram, "gpus": [card(4096, name=gpu)]}
    assert is_laptop(machine_from_json(described)) is laptop
