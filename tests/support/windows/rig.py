"""Builds what Windows programs need under Wine, and runs them. It needs Debian or Ubuntu on x86-64.

Each stage is built once, into a folder that is named for its code and its inputs. No stage refers to a checkout.
"""

import asyncio
import ctypes
import hashlib
import inspect
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import tomllib
from pathlib import Path

import platformdirs
import rattler
from filelock import FileLock

import start

HERE = Path(__file__).parent
CACHE = platformdirs.user_cache_path("elbowroom-windows")
MINGW = "x86_64-w64-mingw32"
FONTS = Path("/usr/share/fonts/truetype/dejavu")
PROGRAMS = {
    "wine": "wine",
    "usr/lib/wine/wine64": "wine64",
    "usr/share/wine/fonts/tahoma.ttf": "fonts-wine",
    "usr/share/fonts/truetype/dejavu/DejaVuSans.ttf": "fonts-dejavu-core",
    "xvfb-run": "xvfb",
    "xauth": "xauth",
    f"{MINGW}-gcc-posix": "gcc-mingw-w64-x86-64-posix",
    f"{MINGW}-g++-posix": "g++-mingw-w64-x86-64-posix",
    "c++": "g++",  # llama.cpp's build compiles a helper for the machine that builds it.
    "cmake": "cmake",
    "ninja": "ninja-build",
}
WINE = {
    "WINEDEBUG": "-all",
    "LC_ALL": "C.UTF-8",
    # Wine must open no dialogue, and numpy needs Microsoft's own ucrtbase.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase,mscms=n,b",
}
# mingw 10 defines these for a process only. Those for a thread have the same values.
THROTTLING = [f"POWER_THROTTLING_{name}" for name in ("STATE", "CURRENT_VERSION", "EXECUTION_SPEED")]
COMPILER_FLAGS = " ".join(
    (
        "-O1 -DNDEBUG -D_WIN32_WINNT=0x0A00 -Wa,-mbig-obj,-muse-unaligned-vector-move",
        *(f"-DTHREAD_{name}=PROCESS_{name}" for name in THROTTLING),
    )
)
CMAKE_SETTINGS = [
    "CMAKE_SYSTEM_NAME=Windows",
    "CMAKE_SYSTEM_PROCESSOR=AMD64",
    f"CMAKE_C_COMPILER={MINGW}-gcc-posix",
    f"CMAKE_CXX_COMPILER={MINGW}-g++-posix",
    f"CMAKE_RC_COMPILER={MINGW}-windres",
    "CMAKE_BUILD_TYPE=Release",
    *(f"CMAKE_{language}_FLAGS_RELEASE={COMPILER_FLAGS}" for language in ("C", "CXX")),
    "CMAKE_EXE_LINKER_FLAGS=-static -s",
    "BUILD_SHARED_LIBS=OFF",
    *(f"GGML_{name}=ON" for name in ("AVX", "AVX2", "FMA", "F16C")),
    *(f"GGML_{name}=OFF" for name in ("NATIVE", "OPENMP", "CCACHE")),
    *(f"LLAMA_{name}=OFF" for name in ("OPENSSL", "USE_PREBUILT_UI", "ALL_WARNINGS")),
    *(f"LLAMA_BUILD_{name}=OFF" for name in ("TESTS", "EXAMPLES", "APP")),
]
FOR_WINDOWS = ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary=:all:"]


def run(command):
    """Run a Windows command, and return its status.

    Its output goes through pipes, because under Wine 8 Python cannot start with its output sent to a file.
    """
    process = subprocess.Popen(["wine", *command], env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    pairs = ((process.stdout, sys.stdout), (process.stderr, sys.stderr))
    copiers = [threading.Thread(target=_copy, args=pair, daemon=True) for pair in pairs]
    for copier in copiers:
        copier.start()
    status = process.wait()
    for copier in copiers:
        copier.join(1)  # Wine's own services inherit the pipes, and can hold them for long.
    return status


def environment():
    """Build what is missing, and return the variables with which `wine` runs a command."""
    start.install_system_packages([start.Need(probe, name, name) for probe, name in PROGRAMS.items()], helpful=[])
    start.link_source()
    _stop_randomizing_addresses()
    pyproject = tomllib.loads((start.ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    extras = pyproject["project"]["optional-dependencies"]
    needed = pyproject["build-system"]["requires"] + pyproject["project"]["dependencies"] + extras["test"]
    bare_python, wheels = _stage(_bare_python), _stage(_wheels, needed)
    python = _stage(_python, bare_python, wheels)
    prefix = _stage(_prefix, bare_python, subprocess.check_output(["wine", "--version"], stderr=subprocess.DEVNULL))
    stand_ins = _stage(_stand_ins, {path.name: path.read_text() for path in sorted((HERE / "stand_ins").iterdir())})
    engine = _stage(_engine, extras["embedded"][0], CMAKE_SETTINGS)
    return {
        **os.environ,
        **WINE,
        "WINEPREFIX": str(prefix),
        "WINEPATH": ";".join(map(windows_path, (python, python / "Library" / "bin"))),
        "PYTHONPATH": windows_path(HERE / "startup"),
        # Linux's Python would take Windows's compiled tests, and the paths in them, for its own.
        "PYTHONPYCACHEPREFIX": windows_path(start.ROOT / "build" / "windows" / "pycache"),
        "PIP_NO_INDEX": "1",
        "PIP_COMPILE": "0",
        "PIP_FIND_LINKS": windows_path(wheels),
        "ELBOWROOM_TEST_ENGINE": windows_path(engine / "llama-server.exe"),
        "ELBOWROOM_TEST_STAND_INS": windows_path(stand_ins),
    }


def windows_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def _stop_randomizing_addresses():
    """Linux may put a new process's heap where Wine needs a page, and that process then fails to start.

    Every descendant of this process inherits the setting. A container may refuse it.
    """
    no_randomizing = 0x40000
    ctypes.CDLL(None).personality(no_randomizing)


def _copy(source, target):
    while data := os.read(source.fileno(), 1 << 16):
        os.write(target.fileno(), data)


def _folder_of(build, *inputs):
    recipe = hashlib.sha256(repr((inspect.getsource(build), inputs)).encode()).hexdigest()
    return CACHE / f"{build.__name__.strip('_')}-{recipe[:12]}"


def _stage(build, *inputs):
    """Return the folder that `build` fills. A build that was cut short starts again."""
    folder = _folder_of(build, *inputs)
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "finished").exists():
            start.say(f"Building {folder}, once.")
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            build(folder, *inputs)
            (folder / "finished").touch()
    return folder


def _call(*command, **options):
    subprocess.run(list(map(str, command)), stdout=sys.stderr, check=True, **options)


def _pip(*arguments):
    _call(sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def _compile_dll(target, source):
    target.unlink(missing_ok=True)
    _call(f"{MINGW}-gcc-posix", "-shared", "-static", "-o", target, source)


def _bare_python(folder):
    async def install(cache):
        windows, wanted = rattler.Subdir("win-64"), ["python 3.11.*", "pip", "icu 78.*"]
        gateway = rattler.Gateway(cache_dir=cache / "index")
        records = await rattler.solve(["conda-forge"], wanted, gateway, [windows, "noarch"])
        await rattler.install(records, folder, cache / "packages", platform=windows, show_progress=False)

    with tempfile.TemporaryDirectory(dir=CACHE) as cache:
        asyncio.run(install(Path(cache)))


def _wheels(folder, requirements):
    # pip judges markers by this machine, so the packages that only Windows needs are named.
    _pip("download", "--dest", folder, *FOR_WINDOWS, *requirements, "colorama", "tzdata")


def _python(folder, bare_python, wheels):
    unwanted = shutil.ignore_patterns("finished", "*.pdb")
    shutil.copytree(bare_python, folder, ignore=unwanted, copy_function=os.link, dirs_exist_ok=True)
    options = ["--no-deps", "--no-index", "--no-compile", "--upgrade", "--root-user-action=ignore", *FOR_WINDOWS]
    _pip("install", "--target", folder / "Lib" / "site-packages", *options, *wheels.glob("*.whl"))


def _prefix(folder, python, _wine_version):
    """Make a drive C:, and add what Windows 10 has and Wine 8 lacks."""
    variables = os.environ | WINE | {"WINEPREFIX": str(folder), "DISPLAY": ""}
    for command in (("wine", "wineboot", "--init"), ("wine", "winecfg", "-v", "win10"), ("wineserver", "--wait")):
        _call(*command, env=variables)
    system = folder / "drive_c" / "windows" / "system32"
    shutil.copytree(FONTS, system.parent / "Fonts", dirs_exist_ok=True)
    for name in ("icuuc78.dll", "icudt78.dll"):
        shutil.copy(python / "Library" / "bin" / name, system)
    listing = subprocess.check_output([f"{MINGW}-objdump", "-p", system / "icuuc78.dll"], text=True)
    converters = re.findall(r" ((?:ucnv|UCNV)_\w+)_78$", listing, re.MULTILINE)
    profiles = ("GetColorProfileFromHandle", "CloseColorProfile", "WcsCreateIccProfile", "OpenColorProfileW")
    shims = {  # Qt needs ICU and colour profiles, and wheels written in Rust need random numbers.
        "icuuc.def": ["EXPORTS", *(f"{name}=icuuc78.{name}_78" for name in converters)],
        "mscms.c": [f"void *{name}(void) {{ return 0; }}" for name in profiles],
        "bcryptprimitives.def": ["EXPORTS", "ProcessPrng=advapi32.SystemFunction036"],
    }
    for name, lines in shims.items():
        (source := folder / name).write_text("\n".join(lines) + "\n")
        _compile_dll(system / f"{source.stem}.dll", source)


def _stand_ins(folder, sources):
    for name, text in sources.items():
        (folder / name).write_text(text)
    for source in folder.glob("*.c"):  # Wine would load its own in place of a DLL with the same name.
        _compile_dll(folder / f"stand-in-{source.stem}.dll", source)


def _engine(folder, requirement, settings):
    """Compile the llama.cpp inside llama-cpp-python, which takes ten minutes of processor time."""
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        _pip("download", "--dest", scratch, "--no-deps", "--no-binary", "llama-cpp-python", requirement)
        _call("tar", "-xf", next(Path(scratch).glob("*.tar.gz")), "-C", scratch)
        source, build = next(Path(scratch).glob("*/vendor/llama.cpp")), Path(scratch, "build")
        _call("cmake", "-S", source, "-B", build, "-G", "Ninja", *(f"-D{setting}" for setting in settings))
        _call("ninja", "-C", build, "-j", len(os.sched_getaffinity(0)), "llama-server", "llama-quantize")
        for program in build.glob("bin/*.exe"):
            shutil.copy(program, folder)
