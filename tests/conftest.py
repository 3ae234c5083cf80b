import os
import shutil
import signal
from contextlib import ExitStack, closing
from unittest.mock import patch

import pytest
from huggingface_hub import constants, hf_api
from hypothesis import HealthCheck, settings

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.engine.probes import Probes
from elbowroom.app.models.library.places import Surroundings
from elbowroom.app.session.room import policy
from elbowroom.app.store.home import Home
from elbowroom.app.store.settings import SettingsStore
from tests.support import brief_measuring as brief
from tests.support import commands, real, simulated_gpu
from tests.support.bench import Bench
from tests.support.hollow import write_hollow
from tests.support.homes import decline_measuring
from tests.support.systems import IS_WINDOWS, set_user_folder, wrapper
from tests.support.web import Hub
from tests.support.windows import card

os.environ["QT_QPA_PLATFORM"] = os.environ.get("ELBOWROOM_TEST_QT_PLATFORM", "offscreen")
if IS_WINDOWS:  # Off the screen, Qt does not ask Windows for its fonts.
    os.environ["QT_QPA_FONTDIR"] = os.path.expandvars(r"%WINDIR%\Fonts")
os.environ["ELBOWROOM_RELEASE_URL"] = real.NO_RELEASES
os.environ["OMP_WAIT_POLICY"] = "passive"  # or one test's engine would spin on the core that another's needs
for name in ("ELBOWROOM_ENGINE", "ELBOWROOM_DEBUG"):
    os.environ.pop(name, None)
# A shell that starts the tests in the background ignores Ctrl-C, and every command under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def measured_home(tmp_path_factory):
    """Holds the RAM's bandwidth, so that each test need not measure it again."""

    home = Home(tmp_path_factory.mktemp("measured"))
    with patch("elbowroom.app.hardware.measurements._DISTURBED_READING_LASTS", 24 * 3600):
        Client(home).planner.machine()
    decline_measuring(home.root)
    return home


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, measured_home):
    """No test sees or touches the user's own settings."""
    root = shutil.copytree(measured_home.root, tmp_path / "home")
    monkeypatch.setenv("ELBOWROOM_HOME", str(root))
    monkeypatch.setattr("elbowroom.app.session.address._USUAL_PORT", free_port())  # tests run side by side
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{free_port()}")  # and beside the user's own Ollama
    before = {each: signal.getsignal(each) for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGBREAK")}
    yield Home(root)
    for number, handler in before.items():  # `main` sets its own
        signal.signal(number, handler)


@pytest.fixture(autouse=True)
def surroundings(tmp_path, monkeypatch):
    """Nor the user's own models. The Hub's cache is the one that `hub` downloads into."""
    around = Surroundings("linux", tmp_path / "user", {"HF_HUB_CACHE": str(tmp_path / "hub")}, tmp_path / "root")
    monkeypatch.setattr(Surroundings, "here", lambda: around)
    return around


@pytest.fixture(scope="session")
def engine():
    return real.engine()


@pytest.fixture(scope="session")
def real_model():
    return real.model()


@pytest.fixture(scope="session")
def embedding_model():
    return real.embedding_model()


@pytest.fixture(scope="session")
def reranking_model():
    return real.reranking_model()


@pytest.fixture(scope="session")
def probed_home(engine, tmp_path_factory):
    """Holds what the engine printed when it was probed, so that each test need not probe it again."""
    home = Home(tmp_path_factory.mktemp("probed"))
    Probes(home, lambda: False).probe(engine.server, engine.origin, Job())
    return home


@pytest.fixture
def with_engine(engine, probed_home, home, request, monkeypatch):
    monkeypatch.setenv("ELBOWROOM_ENGINE", str(engine.server))
    if not request.node.get_closest_marker("main_job"):  # The main job is tested from a first start.
        shutil.copytree(probed_home.root, home.root, dirs_exist_ok=True)
    return engine


@pytest.fixture
def quick_return(monkeypatch):
    """Commands return to the card one second after it is free. test_policy.py checks the real delay."""
    code = f"import {policy.__name__} as policy; policy.RETURN_AFTER = 1; import elbowroom.app.cli.__main__"
    monkeypatch.setattr(commands, "PROGRAM", ("-c", code))


@pytest.fixture
def brief_measuring(monkeypatch):
    """Measuring takes seconds and bears busy cores, here and in commands."""
    for change in brief.CHANGES:
        monkeypatch.setattr(*change)
    monkeypatch.setattr(commands, "PROGRAM", brief.PROGRAM)


@pytest.fixture(scope="session")
def hollow(tmp_path_factory):
    """hollow(shape, quant) is the path of such a file. One shape's quants share a folder."""
    folder = tmp_path_factory.mktemp("hollow")

    def path_of(shape, quant="Q4_K_M"):
        path = folder / shape / f"{shape}-{quant}.gguf"
        return path if path.exists() else write_hollow(shape, quant, path)

    yield path_of
    shutil.rmtree(folder, ignore_errors=True)  # On Windows, an engine that is still ending holds its file.


@pytest.fixture
def desktop(with_engine):
    """desktop(card, ...) starts a simulated desktop for this test."""
    if not simulated_gpu.is_available():
        pytest.skip("the simulated card needs Linux, a C compiler, libvulkan-dev and mesa-vulkan-drivers")
    if not any(with_engine.server.resolve().parents[1].glob("*/libggml-vulkan*")):
        pytest.skip("this engine has no Vulkan back end")
    started = []

    def start(*cards, **options):
        started.append(simulated_gpu.SimulatedDesktop(*cards, **options))
        return started[-1]

    yield start
    for each in started:
        each.__exit__()


@pytest.fixture
def windows_card(engine, tmp_path):
    """windows_card(name, total_mib) is a card that the Windows readers see, under Wine."""
    if not card.is_available():
        pytest.skip("the stand-ins for Windows's GPU libraries come with `python -m tests.support.windows`")
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            closing(card.WindowsCard(tmp_path, engine.server, *arguments, **options))
        )


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty Hugging Face Hub on loopback, and an empty cache for it."""
    with Hub() as server:
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
        monkeypatch.setattr(constants, "HF_STORED_TOKENS_PATH", str(tmp_path / "stored_tokens"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)  # The user's wish is about the real Hub.
        for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        for name in ("ENDPOINT", "HF_HUB_CACHE", "HF_TOKEN_PATH"):  # for commands in a process of their own
            monkeypatch.setenv(name if name.startswith("HF_") else f"HF_{name}", getattr(constants, name))
        yield server


@pytest.fixture
def library(home, with_engine, tmp_path, monkeypatch):
    """library(name, quant) puts a small model where an Elbowroom in another process finds it, and nothing else."""
    set_user_folder(monkeypatch, tmp_path / "user")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    (folder := tmp_path / "library").mkdir()
    SettingsStore(home).keep_model_folder(str(folder), True)
    return lambda name, quant="Q8_0", shape="tiny", keys=None: write_hollow(
        shape, quant, folder / f"{name}-{quant}.gguf", keys
    )


@pytest.fixture
def bench(home, with_engine):
    made = Bench(home)
    with closing(made.client):
        yield made


@pytest.fixture
def wrapped(engine, tmp_path):
    """wrapped(code) is a llama-server that runs that Python before each start of a model, and a list of the starts."""

    def make(code):
        (log := tmp_path / "starts").touch()
        first = (
            "if '--api-key-file' in args:\n"
            f"    print(*args, file=open({str(log)!r}, 'a'), flush=True)\n"
            "    number = lambda flag: int(args[args.index(flag) + 1])\n"
            f"    {code}"
        )
        path = wrapper(tmp_path / "llama-server", engine.server, first)
        return path, lambda: log.read_text().splitlines()

    return make
