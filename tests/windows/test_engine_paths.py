"""Many builds for Windows open only paths in ASCII, and a user's home may have any name."""

import asyncio
import shutil
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.common.long_paths import allow_long_paths
from elbowroom.app.engine import plain_paths
from elbowroom.app.engine.child import Child, run_to_end
from elbowroom.app.engine.executable import Executable
from elbowroom.app.engine.http_client import ask_object
from elbowroom.app.engine.plain_paths import PlainPaths
from elbowroom.app.engine.quantize import quantize
from elbowroom.app.models.file_names import shards_of
from elbowroom.app.models.local import read_variant
from elbowroom.app.session.status import State
from elbowroom.app.store.files import write_atomically
from elbowroom.app.store.home import Home
from tests.support.bench import Bench
from tests.support.commands import eventually
from tests.support.hollow import write_hollow

LONG = "/".join(["models--somebody--a-rather-long-name-for-a-model-GGUF"] * 5)


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setattr(plain_paths, "NEEDED", True)
    monkeypatch.setattr(plain_paths, "_short_name", str)  # 8.3 names are off
    (temp := tmp_path / "Søren Łęcki" / "Temp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(temp))
    allow_long_paths()
    return temp.parent


@pytest.mark.parametrize(
    "name", ["a.gguf", "модели/a.gguf", "模型.gguf", "blå/ø-00001-of-00003.gguf", f"{LONG}/a.gguf"], ids=range(5)
)
def test_a_file_and_its_shards_are_reached_in_ascii_and_nothing_is_left(user, name):
    for number, shard in enumerate(shards := shards_of(user / name)):
        write_atomically(shard, b"%d" % number)
    before = sorted(user.rglob("*"))
    paths = PlainPaths(["-m", str(shards[0]), "--alias", "ø"])
    flag, given, *rest = paths.arguments
    assert (flag, rest, given.isascii()) == ("-m", ["--alias", "ø"], True)
    assert len(str(paths.folder / given)) < 260
    assert [each.read_bytes() for each in shards_of(paths.folder / given)] == [b"0", b"1", b"2"][: len(shards)]
    paths.remove()
    assert sorted(user.rglob("*")) == before


def test_a_long_path_in_ascii_can_be_opened_by_a_child(user, tmp_path):
    write_atomically(path := tmp_path / LONG / "a.gguf", b"weights")
    python = Executable(Path(sys.executable), tmp_path)
    code = "import sys; print(open(sys.argv[1]).read(), sys.argv[1].startswith(2 * chr(92) + '?'))"
    assert run_to_end(python, ["-c", code, str(path)], Job()).output.split() == [
        "weights",
        str(sys.platform == "win32"),
    ]


def test_a_model_is_probed_checked_served_and_its_slots_saved_from_such_a_home(user, with_engine, monkeypatch):
    commands, start = [], Child.__init__

    def spy(child, *arguments, **options):
        start(child, *arguments, **options)
        commands.append(child._process.args[1:])

    monkeypatch.setattr(Child, "__init__", spy)
    bench = Bench(home := Home(user / "données"))
    with closing(bench.client):
        bench.start(write_hollow("tiny", "Q8_0", user / "модели" / "blå-Q8_0.gguf"))
        status = bench.supervisor.wait(State.READY)
        assert status.state is State.READY, status.problem
        assert status.plan.memory.confirmed == with_engine.traits.dry_run
        assert asyncio.run(ask_object(status.endpoint, "/v1/models"))["data"][0]["id"] == "blå"
        bench.client.ask("Hello " * 600, lambda piece: None, Job(), 2)
        bench.supervisor.sleep()
        eventually(lambda: [each for each in (home.root / "slots").glob("*/*.bin") if each.stat().st_size])
    assert all(each.isascii() for command in commands for each in command)
    assert not any(each.startswith("sk-") for command in commands for each in command)
    assert not [*(home.root / "slots").iterdir(), *(user / "Temp").iterdir()]


def test_a_model_is_quantized_there(user, engine):
    source = write_hollow("tiny", "F16", user / "blå" / "ø.gguf")
    quantize(engine, source, target := source.with_name("æ.partial"), "Q8_0", Job())
    assert read_variant(Path(shutil.move(target, target.with_suffix(".gguf")))).size < source.stat().st_size
    assert len(list(source.parent.iterdir())) == 2
