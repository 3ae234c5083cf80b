"""A graphics card for programs under Wine, seen through stand-ins for NVML, DXGI and the performance counters.

The stand-ins read its figures from a file at every call, so a test can change them while Elbowroom runs.
No engine can compute on this card.
"""

import os
import shutil
import subprocess
from contextlib import suppress

from elbowroom.app.common.units import MIB
from tests.support.commands import eventually
from tests.support.systems import wrapper

VENDORS = {"NVIDIA": 0x10DE, "AMD": 0x1002, "Intel": 0x8086}


def is_available():
    return "ELBOWROOM_TEST_STAND_INS" in os.environ


class WindowsCard:
    """Run Elbowroom with `env`, and it sees this card, and an engine that lists it."""

    def __init__(self, folder, server, name, total_mib, has_counters=True):
        self._folder, self._file, self._programs, self._held = folder, folder / "card", [], {}
        maker = name.split()[0]
        self._heading = f"{name}\n{VENDORS[maker]} {total_mib * MIB} {has_counters:d}\n"
        self._write()
        device = f"{'CUDA' if maker == 'NVIDIA' else 'Vulkan'}0: {name} ({total_mib} MiB, {total_mib} MiB free)"
        listing = f"if '--list-devices' in args: print('Available devices:\\n  {device}'); sys.exit()"
        engine = wrapper(folder / "llama-server", server, listing)
        self.env = os.environ | {"SIMULATED_WINDOWS_CARD": str(self._file), "ELBOWROOM_ENGINE": str(engine)}

    def start(self, name, dedicated_mib, shared_mib=0):
        """Start an idle program of that name, which ends with its input and so never outlives the test."""
        if not (path := self._folder / f"{name}.exe").exists():
            shutil.copy(os.environ["COMSPEC"], path)
        program = subprocess.Popen([path, "/c", "set /p _="], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        self._programs.append(program)
        self.hold(program.pid, dedicated_mib, shared_mib)
        return program

    def hold(self, pid, dedicated_mib, shared_mib=0):
        """Set what any process has on the card, and what Windows has moved from there to RAM."""
        self._held[pid] = f"{pid} {dedicated_mib * MIB} {shared_mib * MIB}\n"
        self._write()

    def end(self, program):
        program.stdin.close()
        program.wait()
        self._held.pop(program.pid, None)
        self._write()

    def close(self):
        for program in self._programs:
            self.end(program)

    def _write(self):
        (draft := self._file.with_suffix(".new")).write_text(self._heading + "".join(self._held.values()), "utf-8")

        def replaced():
            with suppress(PermissionError):  # A stand-in is reading it.
                return draft.replace(self._file)

        eventually(replaced)
