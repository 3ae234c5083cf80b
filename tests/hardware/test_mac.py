"""A Mac's memory from vm_stat's own format, and an Intel Python on Apple silicon. The readings are made up."""

from types import SimpleNamespace

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.engine.install import assets, conda_forge
from elbowroom.app.hardware import host, mac_memory
from elbowroom.app.hardware.host import read_memory
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.hardware.readers.apple import parse_ioreg
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.picks import picks
from tests.support.machines import machine


def vm_stat(free, files, anonymous, compressor, stored, purgeable=100, page=16384):
    """Take sizes in MiB."""
    pageable = files + anonymous
    sizes = {
        "Pages free": free,
        "Pages active": pageable - 2800,
        "Pages inactive": 2750,
        "Pages speculative": 50,
        "Pages wired down": 15800 - free - pageable - compressor,
        "Pages purgeable": purgeable,
        '"Translation faults"': 987654,
        "File-backed pages": files,
        "Anonymous pages": anonymous,
        "Pages stored in compressor": stored,
        "Pages occupied by compressor": compressor,
    }
    lines = (f"{name + ':':<30} {size * MIB // page:>16}.\n" for name, size in sizes.items())
    return f"Mach Virtual Memory Statistics: (page size of {page} bytes)\n{''.join(lines)}"


BUSY = {"free": 150, "files": 3200, "anonymous": 7000, "compressor": 3000, "stored": 7800}
SWAPPING = {"free": 60, "files": 1200, "anonymous": 3400, "compressor": 8000, "stored": 26000}


def smartest_on_a_mac(available):
    here = machine(ram=16384, available=available // MIB, bandwidth=90)
    gpu = parse_ioreg('"model" = "Apple M2"', min(available, 10922 * MIB))
    return picks(Situation(Machine(here.cpu, here.ram, (gpu,))))[-1].entry.plan


def test_a_busy_mac_is_offered_more_than_a_2b_model_on_its_gpu():
    available = mac_memory.available(vm_stat(**BUSY))
    assert 5 * GIB < available < 6 * GIB
    plan = smartest_on_a_mac(available)
    assert (plan.variant.shape.parameters > 3.5e9, plan.all_on_gpu, plan.fits) == (True, True, True)


def test_a_mac_that_swaps_is_not_promised_even_its_file_cache():
    assert mac_memory.available(vm_stat(**SWAPPING)) == 60 * MIB


def test_less_is_available_as_the_compressor_grows_and_the_page_size_does_not_matter():
    def available(size, page):
        return mac_memory.available(vm_stat(150, 2000, 11000 - size, size, size * 5 // 2, page=page))

    sizes = [available(size, 16384) for size in range(1000, 9000, 500)]
    assert (
        sizes
        == sorted(sizes, reverse=True)
        == [pytest.approx(available(n, 4096), abs=2) for n in range(1000, 9000, 500)]
    )


@pytest.fixture
def rosetta(monkeypatch):
    def tool_output(*command):
        is_native = command[:2] == ("/usr/bin/arch", "-arm64")
        answers = {
            "sysctl.proc_translated": "0" if is_native else "1",
            "machdep.cpu.brand_string": "Apple M2" if is_native else "VirtualApple @ 2.50GHz processor",
            "/usr/bin/vm_stat": vm_stat(**BUSY),
        }
        return answers.get(command[-1], "")

    monkeypatch.setattr(host, "tool_output", tool_output)
    monkeypatch.setattr(host, "platform", SimpleNamespace(machine=lambda: "x86_64", version=lambda: "Darwin"))
    monkeypatch.setattr(host, "_process_limit", lambda: None)
    monkeypatch.setattr(host, "memory_limit", lambda: None)
    for module in (host, assets):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform="darwin"))
    host.is_under_rosetta.cache_clear()
    yield
    host.is_under_rosetta.cache_clear()


def test_under_rosetta_the_real_processor_and_memory_are_read(rosetta):
    assert (host.read_cpu().name, host.read_cpu().avx2) == ("Apple M2", False)
    assert read_memory()[1] == mac_memory.available(vm_stat(**BUSY))


def test_under_rosetta_both_sources_give_metal(rosetta, monkeypatch, tmp_path):
    offered = [assets.Asset(f"llama-b1-bin-macos-{each}.tar.gz", "", 1, None) for each in ("x64", "arm64")]
    assert assets.suitable_builds(offered, assets.Target.here(None)) == [assets.Build("Metal", (offered[1],))]

    async def solve(_channels, _specs, _gateway, platforms, **_):
        raise RuntimeError(" and ".join(map(str, platforms)))

    monkeypatch.setattr(conda_forge, "solve", solve)
    with pytest.raises(Problem, match="osx-arm64 and noarch"):
        conda_forge.install_from_conda_forge(tmp_path, tmp_path, Job())
