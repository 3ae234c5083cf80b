import struct
import sys
from pathlib import Path

import pytest

from elbowroom.app.common.units import GB, GIB, MIB
from elbowroom.app.hardware.machine import Pcie, Source
from elbowroom.app.hardware.readers import drm
from elbowroom.app.hardware.readers.drm import DrmReader, Held, parse_fdinfo
from tests.hardware.sources import Linux, machine_reader, write

pytestmark = [pytest.mark.skipif(sys.platform == "win32", reason="sysfs has colons"), pytest.mark.usefixtures("ram")]

SLOT, CARD = "0000:00:01.1", "0000:03:00.0"
RADV = "Vulkan0: AMD Radeon RX 6600 (RADV NAVI23) (8176 MiB, 7000 MiB free)"


@pytest.fixture
def linux(tmp_path):
    return Linux(tmp_path / "root")


def radeon(linux, files=None):
    files = {"mem_info_vram_vendor": "samsung", "gpu_busy_percent": 37} | (files or {})
    return linux.card(f"{SLOT}/{CARD}", "amdgpu", "0x73ff", files, vram_total=8176, vram_used=1500, gtt_total=16000)


def regions(driver, total, used):
    figure = used if driver == "xe" else total - used
    rows = struct.pack("=H6xQQ64x", 0, 32 * GIB, 0) + struct.pack("=H6xQQ64x", 1, total, figure)
    return struct.pack("=I4x" if driver == "xe" else "=I12x", 2) + rows


def refuse(*_):
    raise PermissionError


def test_views_of_one_buffer_are_not_added_and_cycles_are_not_memory():
    client = parse_fdinfo(
        "pasid:\t32771\ndrm-client-id:\t9\ndrm-total-cycles-rcs:\t28257900\ndrm-total-vram:\t700 MiB\n"
        "drm-memory-vram:\t665600 KiB\ndrm-resident-vram:\t650 MiB\ndrm-total-gtt:\t4096\ndrm-memory-cpu:\t8 KiB\n"
    )
    assert (client.identity, client.on_card, client.in_ram) == ("9", Held(650 * MIB), Held(4096))
    assert parse_fdinfo("pos:\t0\n") is None


def test_a_driver_has_the_kernels_version_unless_it_has_its_own(linux):
    radeon(linux)
    write(linux.root, {"proc/sys/kernel/osrelease": "6.8.0-45-annas-build"})
    assert DrmReader(linux.root).read().gpus[0].driver == "amdgpu 6.8.0"
    write(linux.root, {"sys/module/amdgpu/version": "6.12.12"})
    assert DrmReader(linux.root).read().gpus[0].driver == "amdgpu 6.12.12"


def test_a_radeon_has_its_programs_sensors_and_slowest_link(linux, home):
    link = {"max_link_speed": "16.0 GT/s PCIe", "max_link_width": 16, "current_link_width": 16}
    card = radeon(linux, link | {"hwmon/hwmon3/temp1_input": 101000, "hwmon/hwmon3/temp1_crit": 100000})
    write(card.parent, {"max_link_speed": "8.0 GT/s PCIe", "max_link_width": 8, "current_link_width": 4})
    write(
        linux.root, {"usr/share/libdrm/amdgpu.ids": "73FF,\tC1,\tAMD Radeon RX 6600 XT\n73FF,\tC7,\tAMD Radeon RX 6600"}
    )
    desktop = {"memory-vram": "409600 KiB", "memory-gtt": "20 MiB"}
    linux.client(1, 5, CARD, 7, desktop, "card0", "systemd")
    linux.client(900, 11, CARD, 7, desktop, "card0")
    linux.client(900, 12, CARD, 7, desktop, "card0")
    linux.client(950, 3, CARD, 8, {"resident-vram": "600 MiB", "resident-gtt": "300 MiB"})
    (gpu,) = machine_reader(home, DrmReader(linux.root)).read().gpus
    assert (gpu.name, gpu.used, gpu.unattributed, gpu.unified) == ("AMD Radeon RX 6600", 1500 * MIB, 500 * MIB, False)
    assert [(p.pid, p.memory // MIB, p.spilled // MIB) for p in gpu.programs] == [(950, 600, 300), (900, 400, 20)]
    assert (gpu.pcie, gpu.lanes_now, gpu.load, gpu.temperature, gpu.throttle) == (Pcie(3, 8), 4, 0.37, 101, "heat")
    assert (gpu.bandwidth.value, gpu.uuid) == (224 * GB, f"PCI-{CARD}")


@pytest.mark.parametrize("ids", ["", "1002  AMD\n\t73ff  Navi 23 [Radeon RX 6600/6600 XT/6600M]\n\t\t1462 5021  MSI"])
@pytest.mark.parametrize("listed", [RADV, "ROCm0: AMD Radeon RX 6600 (8176 MiB, 8100 MiB free)"])
def test_a_card_known_only_by_its_ids_takes_the_engines_name(linux, home, ids, listed):
    radeon(linux)
    write(linux.root, {"usr/share/misc/pci.ids": ids})
    (gpu,) = machine_reader(home, DrmReader(linux.root), engine=[listed]).read().gpus
    assert (gpu.device, gpu.used, gpu.bandwidth.source) == (listed.split(":")[0], 1500 * MIB, Source.PUBLISHED)
    assert gpu.name.startswith("AMD Radeon RX 6600")


def test_rocm_memory_is_found_where_fdinfo_lacks_it(linux):
    radeon(linux)
    linux.client(950, 3, CARD, 8, {"memory-vram": "12 KiB"})
    node = {"topology/nodes/1/properties": "simd_count 56\ndrm_render_minor 128", "topology/nodes/1/gpu_id": 4242}
    write(linux.root / "sys/class/kfd/kfd", node | {"proc/950/vram_4242": GIB})
    assert [(p.pid, p.memory) for p in DrmReader(linux.root).read().gpus[0].programs] == [(950, GIB)]


def test_an_apu_shares_the_ram_and_is_capped_by_it(linux, home):
    linux.card("0000:c5:00.0", "amdgpu", "0x1586", vram_total=512, vram_used=400, gtt_total=30000, gtt_used=600)
    linux.client(950, 3, "0000:c5:00.0", 8, {"memory-vram": "100 MiB", "memory-gtt": "500 MiB"})
    listed = "Vulkan0: Radeon 8060S Graphics (RADV GFX1151) (30512 MiB, 29000 MiB free)"
    (gpu,) = machine_reader(home, DrmReader(linux.root), engine=[listed]).read().gpus
    assert (gpu.unified, gpu.device, gpu.free, gpu.bandwidth.value) == (True, "Vulkan0", 20 * GIB, 256 * GB)
    assert [(p.memory, p.spilled) for p in gpu.programs] == [(600 * MIB, None)]


def test_a_large_carve_out_is_not_capped_by_the_ram_that_is_left(linux, home):
    linux.card("0000:c5:00.0", "amdgpu", "0x1586", {"hwmon/h/in1_label": "vddnb"}, vram_total=98304, gtt_total=16000)
    listed = "Vulkan0: AMD Radeon Graphics (RADV GFX1151) (114304 MiB, 114000 MiB free)"
    (gpu,) = machine_reader(home, DrmReader(linux.root), engine=[listed]).read().gpus
    assert (gpu.unified, gpu.device, gpu.free) == (False, "Vulkan0", 96 * GIB)


@pytest.mark.parametrize(("driver", "region"), [("i915", "local0"), ("xe", "vram0")])
@pytest.mark.parametrize("answers", [True, False])
def test_an_arc_is_told_from_the_integrated_gpu_of_the_same_size(linux, home, driver, region, answers):
    linux.card("0000:00:02.0", "i915", "0xa780")
    linux.card(CARD, driver, "0x56a0")
    for pid, size in ((900, 300), (950, 500)):
        sizes = {f"resident-{region}": f"{size} MiB", f"shared-{region}": "100 MiB"}
        linux.client(pid, 3, CARD, pid, sizes, "renderD129")
    listed = [
        "Vulkan0: Intel(R) Graphics (RPL-S) (16000 MiB, 15500 MiB free)",
        "Vulkan1: Intel(R) Arc(tm) A770 Graphics (DG2) (16288 MiB, 14000 MiB free)",
    ]
    query = (lambda *_: regions(driver, 16288 * MIB, 0)) if answers else refuse
    arc, integrated = machine_reader(home, DrmReader(linux.root, query), engine=listed).read().gpus
    assert (arc.device, arc.total, arc.used, arc.bandwidth.value) == ("Vulkan1", 16288 * MIB, 700 * MIB, 512 * GB)
    assert (integrated.device, integrated.unified) == ("Vulkan0", True)


def test_an_old_kernel_leaves_intels_free_memory_to_the_engine(linux, home):
    linux.card(CARD, "i915", "0x56a5")
    linux.client(900, 3, CARD, 1, {"engine-render": "100 ns"})
    reader = DrmReader(linux.root, lambda *_: regions("i915", 6 * GIB, 0))
    listed = "SYCL0: Intel(R) Arc(TM) A380 Graphics (5800 MiB, 5000 MiB free)"
    (gpu,) = machine_reader(home, reader, engine=[listed]).read().gpus
    assert (gpu.uuid, gpu.free) == (None, 5000 * MIB)


def test_an_integrated_gpu_that_the_engine_leaves_out_is_only_listed(linux, home):
    linux.card("0000:00:02.0", "i915", "0xa780")
    radeon(linux)
    machine = machine_reader(home, DrmReader(linux.root), engine=[RADV]).read()
    assert [gpu.device for gpu in machine.gpus] == ["Vulkan0"]
    assert [each.name for each in machine.accelerators] == ["Intel GPU 8086:a780"]


def test_a_sleeping_card_is_asked_nothing_that_wakes_it(linux, monkeypatch):
    asleep = {"power/runtime_status": "suspended", "power/control": "auto", "hwmon/h/temp1_input": 40000}
    radeon(linux, asleep)
    linux.card("0000:04:00.0", "xe", "0xe20b", asleep)
    linux.client(900, 3, "0000:04:00.0", 1, {"resident-vram0": "1 MiB"}, "renderD129")
    opened, read_text = [], Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda path, **how: opened.append(str(path)) or read_text(path, **how))
    gpus = DrmReader(linux.root, lambda *_: pytest.fail("it was opened")).read().gpus
    assert (gpus[0].total, gpus[0].load) == (8176 * MIB, 0)
    assert not [path for path in opened if any(each in path for each in ("busy_p", "_input", "_link_", "fdinfo/"))]


def test_processes_are_scanned_at_a_pace_but_their_figures_are_fresh(linux, monkeypatch):
    radeon(linux)
    linux.client(950, 3, CARD, 8, {"memory-vram": "100 MiB"})
    monkeypatch.setattr(drm, "_SCAN_SECONDS", 3600)
    (reader := DrmReader(linux.root)).read()
    linux.client(960, 3, CARD, 9, {"memory-vram": "5 MiB"})
    info = linux.root / "proc/950/fdinfo/3"
    info.write_text(info.read_text().replace("100 MiB", "900 MiB"))
    assert [program.memory for program in reader.read().gpus[0].programs] == [900 * MIB]
