"""Simulated graphics cards, seen alike by NVML and by Vulkan.

A card is its size in MiB, then the desktop programs that hold part of it: "4096:Xorg=1100,firefox=746".
Each program is a real idle process of that name, and ending it frees its share.

Placement, buffer sizes and out-of-memory failures are llama.cpp's own. Speeds mean nothing: the shaders run
on the CPU or, by default, not at all. A card then takes no RAM and reads as zeros, and the text is garbage.
As on real machines, Vulkan does not list the cards in NVML's order. One buffer holds at most 2 GiB.

By default an allocation fails once a card is full, as with NVIDIA on Linux. With `evicts`, it succeeds, and the
engine's memory is moved out until that many MiB are free, as on Windows and with AMD.

Needs Linux, a C compiler, and Debian's libvulkan-dev and mesa-vulkan-drivers.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
MIB = 1 << 20
REFERENCE_CARD = "4096:Xorg=1100,firefox=746"
# An Elbowroom that has seen a program fill the card makes room for every later process of that name, even another
# test's. So each of the processes that run tests side by side has a name of its own for it.
BLENDER = f"blender-{os.getpid()}"


def _lavapipe():
    return next(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*.json"), None)


def is_available():
    headers = Path("/usr/include/vulkan/vulkan.h").exists()
    return sys.platform == "linux" and headers and bool(shutil.which("cc") and _lavapipe())


@cache
def _compiled(source, *flags):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HERE / source, "-ldl", *flags], check=True)
        return library.read_bytes()


class SimulatedDesktop:
    """Run programs with `env`, and they see these cards."""

    def __init__(self, *cards, compute=False, blas=False, evicts=None, games=False):
        """Every Elbowroom on this computer sees a game's process, so a desktop with `games` runs by itself."""
        import fcntl

        self._turn = Path(tempfile.gettempdir(), f"simulated-gpu-{os.getuid()}.lock").open("w")  # noqa: SIM115
        fcntl.flock(self._turn, fcntl.LOCK_EX if games else fcntl.LOCK_SH)
        self._evicts, self._timers = evicts, []
        self._folder = tempfile.TemporaryDirectory(prefix="simulated-gpu-")
        self._root = Path(self._folder.name)
        self._programs = []
        for index, card in enumerate(cards):
            self._add_card(index, card)
        self._compile("nvml.c", "libnvidia-ml.so.1")
        self.env = os.environ | {
            "SIMULATED_GPU_DIR": str(self._root),
            "VK_ICD_FILENAMES": ":".join(self._build_driver(len(cards))),
            "VK_LOADER_DISABLE_SELECT": "1",
            "NODEVICE_SELECT": "1",
            "LD_LIBRARY_PATH": ":".join(filter(None, [str(self._root), os.environ.get("LD_LIBRARY_PATH")])),
        }
        if not blas:
            self.env["LD_PRELOAD"] = str(self._compile("no_blas.c", "no_blas.so"))
        if not compute:
            self.env["SIMULATED_GPU_SKIP_COMPUTE"] = "1"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for timer in self._timers:
            timer.cancel()
            timer.join()
        for program in self._programs:
            self.end(program)
        self._folder.cleanup()
        self._turn.close()

    def start(self, name, mib, card=0, env=None):
        """Start a program that holds so much of a card."""
        if not (path := self._root / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(shutil.which("cat"), path)
        # cat ends with its input, so the desktop never outlives this process.
        program = subprocess.Popen([path], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, env=env)
        self._programs.append(program)
        if mib:
            self.hold(program, mib, card)
        return program

    def hold(self, program, mib, card=0):
        (draft := self._root / str(card) / "draft").write_text(str(mib * MIB))
        draft.replace(draft.with_name(str(program.pid)))

    def start_game(self, name, mib, after=2.0, env=None):
        """Start a game that allocates all at once after some seconds, and gives up if it cannot.

        Its `had_room` is a future, which says whether so much was free at that moment.
        """
        game = self.start(name, 0, env=env)
        game.had_room = Future()

        def allocate():
            free = int((self._root / "0" / "total").read_text()) // MIB - sum(self.held_mib().values())
            if free >= mib or self._evicts is not None:
                self.hold(game, mib)
            else:
                self.end(game)
            game.had_room.set_result(free >= mib)

        self._timers.append(threading.Timer(after, allocate))
        self._timers[-1].start()
        return game

    def install_on_steam(self, title, app=1000):
        """Return the name to start it by."""
        (library := self._root / "steamapps").mkdir(exist_ok=True)
        manifest = f'"AppState"\n{{\n\t"appid"\t\t"{app}"\n\t"name"\t\t"{title}"\n\t"installdir"\t\t"app{app}"\n}}\n'
        (library / f"appmanifest_{app}.acf").write_text(manifest)
        return f"steamapps/common/app{app}/bin/start"

    def page_out(self, idle=True, card=0):
        """Move all of the engine's memory to RAM with no rival, as an idle AMD or Intel card does."""
        flag = self._root / str(card) / "idle"
        flag.touch() if idle else flag.unlink()

    def end(self, program):
        program.stdin.close()
        program.wait()

    def held_mib(self, card=0):
        """Return what each process has allocated, whether or not it has been evicted since."""
        held = {}
        for path in (self._root / str(card)).iterdir():
            with suppress(FileNotFoundError):  # its process has just ended
                if path.name.isdigit() and Path("/proc", path.name).exists():
                    held[int(path.name)] = int(path.read_text()) // MIB
        return held

    def _add_card(self, index, card):
        total, _, programs = card.partition(":")
        (self._root / str(index)).mkdir()
        (self._root / str(index) / "total").write_text(str(int(total) * MIB))
        if self._evicts is not None:
            (self._root / str(index) / "evicts").write_text(str(self._evicts * MIB))
        for program in filter(None, programs.split(",")):
            name, mib = program.split("=")
            self.start(name, int(mib), index)

    def _compile(self, source, output, *flags):
        (self._root / output).write_bytes(_compiled(source, *flags))
        return self._root / output

    def _build_driver(self, cards):
        """Yield one manifest for each card."""
        driver = json.loads(_lavapipe().read_text())
        defines = (f"-DCARDS={cards}", f'-DLAVAPIPE="{driver["ICD"]["library_path"]}"')
        library = self._compile("vulkan_card.c", "vulkan_card.so", *defines)
        for index in range(cards):
            alias, manifest = self._root / f"card{index}.so", self._root / f"card{index}.json"
            # The loader lists a library once, so each card gets an empty one that depends on the driver.
            subprocess.run(["cc", "-shared", "-o", alias, "-Wl,--no-as-needed", library], check=True)
            driver["ICD"]["library_path"] = str(alias)
            manifest.write_text(json.dumps(driver))
            yield str(manifest)
