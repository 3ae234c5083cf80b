"""The simulated card covers a healthy driver. These are the faults that it cannot produce."""

import os
from types import SimpleNamespace as Record

import psutil
import pynvml
import pytest

from elbowroom.app.common.units import GB, GIB, MIB
from elbowroom.app.hardware.machine import Source
from elbowroom.app.hardware.readers.nvidia import NvidiaReader


class Driver:
    """Answers with the values given, and as an old driver does to everything else."""

    def __init__(self, **answers):
        self._answers = {
            "nvmlInit": None,
            "nvmlDeviceGetCount": 1,
            "nvmlDeviceGetHandleByIndex": "card",
            "nvmlDeviceGetName": "NVIDIA GeForce RTX 4090",
            "nvmlDeviceGetMemoryInfo": Record(total=24 * GIB, free=20 * GIB, reserved=GIB),
        } | answers
        self.calls = []

    def __getattr__(self, name):
        if not callable(real := getattr(pynvml, name)) or name == "NVMLError":
            return real

        def call(*arguments):
            self.calls.append(name)
            answer = self._answers.get(name, pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND))
            if isinstance(answer, Exception):
                raise answer
            return answer(*arguments) if callable(answer) else answer

        return call


def test_no_driver_is_ordinary():
    reader = NvidiaReader(Driver(nvmlInit=pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)))
    assert (reader.gpus(), reader.note, reader.cuda_support()) == ([], None, None)


def test_a_driver_that_does_not_answer_is_mentioned():
    reader = NvidiaReader(Driver(nvmlInit=pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)))
    assert reader.gpus() == []
    assert "restart" in reader.note


def test_missing_calls_cost_only_their_own_figures():
    (gpu,) = NvidiaReader(Driver()).gpus()
    assert (gpu.used, gpu.unattributed, gpu.pcie, gpu.load) == (3 * GIB, 3 * GIB, None, None)
    assert (gpu.bandwidth.value, gpu.bandwidth.source) == (1010 * GB, Source.PUBLISHED)


def test_an_old_driver_gives_memory_through_the_first_version():
    def memory(_, version=None):
        if version:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
        return Record(total=4 * GIB, free=GIB)

    (gpu,) = NvidiaReader(Driver(nvmlDeviceGetMemoryInfo=memory)).gpus()
    assert (gpu.free, gpu.driver_reserved) == (GIB, 0)


def test_bandwidth_comes_from_the_clock_and_the_bus():
    (gpu,) = NvidiaReader(Driver(nvmlDeviceGetMaxClockInfo=10501, nvmlDeviceGetMemoryBusWidth=384)).gpus()
    assert round(gpu.bandwidth.value / GB) == 1008


def test_a_process_on_both_lists_counts_once_and_unknown_stays_unknown():
    ours, gone = Record(pid=os.getpid(), usedGpuMemory=500 * MIB), Record(pid=2**22 + 1, usedGpuMemory=None)
    driver = Driver(nvmlDeviceGetGraphicsRunningProcesses=[ours, gone], nvmlDeviceGetComputeRunningProcesses=[ours])
    (gpu,) = NvidiaReader(driver).gpus()
    assert [(p.name, p.memory) for p in gpu.programs] == [
        (psutil.Process().name().removesuffix(".exe"), 500 * MIB),
        (f"process {gone.pid}", None),
    ]
    assert gpu.unattributed == 3 * GIB - 500 * MIB


@pytest.fixture
def laptop(tmp_path, monkeypatch):
    """laptop(used, programs) is a reader, its driver, and the power folder of a card that has slept before."""
    monkeypatch.setattr(psutil.Process, "children", lambda _: [])
    power = tmp_path / "0000:01:00.0" / "power"
    power.mkdir(parents=True)
    for name, text in {"control": "auto", "runtime_status": "active", "runtime_suspended_time": "9000"}.items():
        (power / name).write_text(text)

    def make(used, programs=()):
        driver = Driver(
            nvmlDeviceGetPciInfo=Record(busId="00000000:01:00.0"),
            nvmlDeviceGetMemoryInfo=Record(total=8 * GIB, free=8 * GIB - used, reserved=0),
            nvmlDeviceGetComputeRunningProcesses=list(programs),
        )
        return NvidiaReader(driver, tmp_path), driver, power

    return make


def test_an_unused_laptop_card_is_let_go_and_not_asked_until_something_may_use_it(laptop, monkeypatch):
    reader, driver, power = laptop(used=4 * MIB)

    def is_asked(status):
        (power / "runtime_status").write_text(status)
        driver.calls.clear()
        assert len(reader.gpus()) == 1
        assert driver.calls[-1:] in ([], ["nvmlShutdown"])
        return bool(driver.calls)

    assert [is_asked(status) for status in ("active", "active", "suspended", "active")] == [True, False, False, True]
    monkeypatch.setattr(psutil.Process, "children", lambda _: ["an engine"])
    assert is_asked("active")


def test_a_card_that_never_sleeps_is_always_asked_and_stays_open(laptop):
    reader, driver, power = laptop(used=4 * MIB)
    (power / "runtime_suspended_time").write_text("0")
    assert reader.gpus() == reader.gpus()
    assert [driver.calls.count(each) for each in ("nvmlInit", "nvmlDeviceGetName", "nvmlShutdown")] == [1, 2, 0]


def test_a_sleeping_card_has_back_what_an_ended_program_held(laptop):
    reader, _, power = laptop(used=6 * GIB, programs=[Record(pid=2**22 + 1, usedGpuMemory=6 * GIB)])
    assert reader.gpus()[0].free == 2 * GIB
    (power / "runtime_status").write_text("suspended")
    assert [(gpu.free, gpu.programs) for gpu in reader.gpus()] == [(8 * GIB, ())]


def test_a_driver_that_comes_up_later_is_found(monkeypatch):
    monkeypatch.setattr("elbowroom.app.hardware.readers.nvidia._RETRY_SECONDS", 0)
    reader = NvidiaReader(driver := Driver(nvmlInit=pynvml.NVMLError(pynvml.NVML_ERROR_DRIVER_NOT_LOADED)))
    assert reader.read().notes
    driver._answers["nvmlInit"] = None
    assert (len(reader.gpus()), reader.note) == (1, None)


@pytest.mark.parametrize(
    ("answers", "note"),
    [
        ({"nvmlDeviceGetHandleByIndex": pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)}, "fallen off the bus"),
        ({"nvmlDeviceGetMigMode": [1, 1]}, "split by MIG"),
    ],
)
def test_a_lost_or_partitioned_card_is_named_and_not_reported_whole(answers, note):
    readout = NvidiaReader(Driver(**answers)).read()
    assert readout.gpus == ()
    assert note in readout.notes[0]


def test_calls_that_a_driver_has_under_another_version_are_used():
    listed = [Record(pid=os.getpid(), usedGpuMemory=GIB)]
    (gpu,) = NvidiaReader(Driver(nvmlDeviceGetGraphicsRunningProcesses_v2=listed, nvmlDeviceGetTemperatureV=61)).gpus()
    assert (gpu.temperature, gpu.programs[0].memory) == (61, GIB)


@pytest.mark.parametrize(
    ("name", "capability"), [("NVIDIA RTX Spark N1X", (0, 0)), ("NVIDIA JMJWOA-Generic-GPU", (12, 1))]
)
def test_a_carve_out_is_not_taken_for_all_of_a_shared_memory(name, capability, monkeypatch):
    monkeypatch.setattr("elbowroom.app.hardware.host.read_memory", lambda: (128 * GIB, 100 * GIB))
    carve_out = Record(total=8 * GIB, free=7 * GIB, reserved=0)
    driver = Driver(
        nvmlDeviceGetName=name, nvmlDeviceGetMemoryInfo=carve_out, nvmlDeviceGetCudaComputeCapability=capability
    )
    (gpu,) = NvidiaReader(driver).gpus()
    assert (gpu.unified, gpu.total, gpu.free) == (True, 128 * GIB, 100 * GIB)
