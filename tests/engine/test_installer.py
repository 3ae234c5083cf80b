import io
import os
import shlex
import sys
import tarfile
import time
import zipfile
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path

import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.build import identity_of
from elbowroom.app.engine.child import Outcome
from elbowroom.app.engine.discovery import SERVER, find_engine, known_engines
from elbowroom.app.engine.install import conda_forge
from elbowroom.app.engine.install.assets import Asset, Target, suitable_builds
from elbowroom.app.engine.install.installer import install_engine, install_official, unpack
from elbowroom.app.engine.install.releases import latest_release
from elbowroom.app.hardware.readers.nvidia import CudaSupport
from tests.support.commands import elbowroom_json
from tests.support.real import NO_RELEASES
from tests.support.web import Releases

PLAIN = Target("ubuntu", "x64", None, has_gpu=False)
NVIDIA = Target("ubuntu", "x64", CudaSupport((13, 5), ((8, 6),)), has_gpu=True)
KIND = "Metal" if Target.here(None).is_apple_silicon else "CPU"
FILES = [
    *(f"llama-b1-bin-ubuntu-{x}.tar.gz" for x in ("x64", "arm64", "vulkan-x64", "cuda-12.8-x64", "cuda-13.5-x64")),
    *(f"llama-b1-bin-win-{x}.zip" for x in ("cpu-x64", "cpu-arm64", "vulkan-x64", "cuda-12.4-x64", "sycl-x64")),
    *("cudart-llama-b1-bin-ubuntu-cuda-12.8-x64.tar.gz", "cudart-llama-b1-bin-ubuntu-cuda-13.5-x64.tar.gz"),
    *("cudart-llama-bin-win-cuda-12.4-x64.zip", "llama-b1-bin-macos-arm64.tar.gz"),
    *("llama-b1-bin-win-cuda-13.5-x64.zip", "cudart-llama-bin-win-cuda-13.5-x64.zip"),
]


@pytest.fixture
def releases(monkeypatch):
    monkeypatch.setattr("elbowroom.app.engine.discovery.shutil.which", lambda *_, **__: None)
    monkeypatch.setattr("elbowroom.app.engine.discovery._wheel_folder", lambda: None)
    with Releases() as server:
        yield server


def write_tar(path, members):
    """A member is its content, or ("link", target)."""
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                info.type, info.linkname, content = tarfile.SYMTYPE, content[1], b""
            info.size, info.mode = len(content), 0o755
            archive.addfile(info, io.BytesIO(content))
    return path


@pytest.fixture
def archive(tmp_path, engine):
    """archive(flavour) holds the real llama-server for this system, and is named for `system`."""

    def write(flavour, broken=False, system="ubuntu"):
        if sys.platform == "win32":  # A program finds its libraries beside it, and cannot be a script.
            files = [] if broken else [engine.server, *engine.server.parent.glob("*.dll")]
            members = {f"llama-b1/{SERVER}": b"MZ"} | {f"llama-b1/{path.name}": path.read_bytes() for path in files}
        else:
            script = "exit 127" if broken else f'exec {shlex.quote(str(engine.server))} "$@"'
            members = {
                "llama-b1/server.1": f"#!/bin/sh\n{script}\n".encode(),
                f"llama-b1/{SERVER}": ("link", "server.1"),
            }
        return write_tar(tmp_path / f"llama-b1-bin-{system}-{flavour}.tar.gz", members)

    return write


@pytest.fixture
def archive_here(archive):
    return partial(archive, Target.here(None).processor, system=Target.here(None).system)


def test_a_first_run_installs_the_release_and_answers_with_it(releases, archive_here, home, real_model, monkeypatch):
    releases.publish("b1", [archive_here()])
    monkeypatch.setenv("ELBOWROOM_RELEASE_URL", f"{releases.url}/releases")
    others = [each for each in os.get_exec_path() if not Path(each, SERVER).exists()]
    monkeypatch.setenv("PATH", os.pathsep.join(others))
    assert elbowroom_json("run", real_model, "--prompt", "Hello", "-n", 3)["text"]
    assert find_engine(home, Job()).origin == f"official b1 for {KIND}"


def test_cuda_falls_back_to_vulkan_and_then_to_the_processor(releases, archive, home, tmp_path):
    runtime = write_tar(tmp_path / "cudart-llama-b1-bin-ubuntu-cuda-12.8-x64.tar.gz", {"cudart/libcudart.so": b"x"})
    releases.publish(
        "b1", [archive("cuda-12.8-x64", broken=True), runtime, archive("vulkan-x64", broken=True), archive("x64")]
    )
    stages = []
    engine = install_official(
        home, f"{releases.url}/releases", NVIDIA, Job(lambda progress: stages.append(progress.stage))
    )
    assert [stage.split()[-1] for stage in dict.fromkeys(stages) if "Downloading" in stage] == ["CUDA", "Vulkan", "CPU"]
    assert [path.name for path in home.engines.iterdir()] == ["b1-cpu"]
    assert engine.traits.has("--cache-ram")


@pytest.mark.parametrize(("digest", "message"), [("sha256:" + "0" * 64, "does not match"), (None, "no published")])
def test_an_archive_that_cannot_be_verified_is_never_unpacked(releases, archive, home, digest, message):
    releases.publish("b1", [archive("x64")], lambda _: digest)
    with pytest.raises(Problem, match=message):
        install_official(home, f"{releases.url}/releases", PLAIN, Job())
    assert list(home.engines.glob("*")) == []


def test_a_cancelled_install_leaves_nothing(releases, archive, home):
    releases.publish("b1", [archive("x64")])
    job = Job(lambda progress: progress.done and job.cancel())
    with pytest.raises(Cancelled):
        install_official(home, f"{releases.url}/releases", PLAIN, job)
    assert list(home.engines.glob("*")) == []


def test_when_both_sources_fail_both_are_named(releases, home, monkeypatch):
    async def offline(*_, **__):
        raise RuntimeError("no route")

    monkeypatch.setattr(conda_forge, "solve", offline)
    with pytest.raises(Problem, match=r"could not be reached.*conda-forge could not supply it \(no route\)"):
        install_engine(home, NO_RELEASES, PLAIN, Job())


@pytest.mark.parametrize(
    "members",
    [{"../out": b"x"}, {"/tmp/out": b"x"}, {"a": ("link", "../..")}, {"a": ("link", "."), "b": ("link", "a/..")}],
)
def test_a_tar_cannot_reach_outside_its_folder(tmp_path, members):
    has_links = any(isinstance(each, tuple) for each in members.values())  # which Windows may refuse to make at all
    with pytest.raises(Problem, match=None if has_links and sys.platform == "win32" else "outside its folder"):
        unpack(write_tar(tmp_path / "a.tar.gz", members), tmp_path / "in", Job())
    assert not (tmp_path / "out").exists()


def test_a_zip_is_unpacked_unless_it_reaches_outside(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as bundle:
        bundle.writestr("bin/llama-server.exe", "x")
        bundle.writestr("..\\out", "x")
    with pytest.raises(Problem, match="outside its folder"):
        unpack(tmp_path / "a.zip", tmp_path / "in", Job())
    assert (tmp_path / "in/bin/llama-server.exe").read_text() == "x"


@pytest.mark.parametrize(
    ("target", "flavours"),
    [
        (PLAIN, ["x64"]),
        (NVIDIA, ["cuda-13.5-x64", "cuda-13.5-x64", "vulkan-x64", "x64"]),
        (Target("ubuntu", "x64", CudaSupport((13, 5), ((6, 1),)), True), ["cuda-12.8-x64"] * 2 + ["vulkan-x64", "x64"]),
        (Target("ubuntu", "x64", CudaSupport((11, 4), ((8, 6),)), True), ["vulkan-x64", "x64"]),
        (
            Target("win", "x64", CudaSupport((12, 6), ((8, 9),)), True),
            ["cuda-12.4-x64"] * 2 + ["vulkan-x64", "cpu-x64"],
        ),
        (Target("macos", "arm64", None, True), ["arm64"]),
        # Ubuntu 22.04 and Debian 12, then Ubuntu 24.04
        *((replace(NVIDIA, glibc=(2, minor)), ["vulkan-x64", "x64"]) for minor in (35, 36)),
        (replace(NVIDIA, glibc=(2, 39)), ["cuda-13.5-x64"] * 2 + ["vulkan-x64", "x64"]),
        # An RTX 50 card, for which CUDA 12.4 has no code
        (
            Target("win", "x64", CudaSupport((13, 0), ((12, 0),)), True),
            ["cuda-13.5-x64"] * 2 + ["vulkan-x64", "cpu-x64"],
        ),
        (Target("win", "x64", CudaSupport((12, 8), ((12, 0),)), True), ["vulkan-x64", "cpu-x64"]),
        # An RTX 20 card has only PTX in the 13.5 build, which this driver is too old to compile
        (
            Target("win", "x64", CudaSupport((13, 0), ((7, 5),)), True),
            ["cuda-12.4-x64"] * 2 + ["vulkan-x64", "cpu-x64"],
        ),
    ],
)
def test_builds_are_chosen_for_the_card_and_its_driver(target, flavours):
    builds = suitable_builds([Asset(name, "", 0, None) for name in FILES], target)
    names = [asset.name.removesuffix(".zip").removesuffix(".tar.gz") for build in builds for asset in build.assets]
    assert [name.partition(f"-{target.system}-")[2] for name in names] == flavours


def test_an_update_keeps_the_earlier_build_to_go_back_to_and_it_can_be_removed(
    releases, archive_here, home, monkeypatch
):
    monkeypatch.setenv("ELBOWROOM_RELEASE_URL", f"{releases.url}/releases")
    client, files = Client(home), [archive_here()]

    def state():
        return [(each.known.origin.split()[1], each.in_use) for each in client.engines.listed(Job())]

    for tag in ("b1", "b2", "b2"):
        releases.publish(tag, files)
        client.engines.install_newest(Job())
    assert state() == [("b2", True), ("b1", False)]
    assert sum(path.endswith(".tar.gz") for path, _ in releases.requests) == 2
    client.engines.choose(str(home.engines / f"b1-{KIND.lower()}" / "llama-b1"), Job())
    assert state() == [("b2", False), ("b1", True)]
    with pytest.raises(Problem, match="A model is running"):
        client.engines.remove(f"b1-{KIND.lower()}", Job(), running=True)
    in_use = [identity_of(Path(next(each.choice for each in known_engines(home) if "b2-" in each.choice)))]
    with pytest.raises(Problem, match="A model is running"):  # It was loaded before the other engine was chosen.
        client.engines.remove(f"b2-{KIND.lower()}", Job(), in_use=in_use)
    client.engines.remove(f"b1-{KIND.lower()}", Job())
    assert (state(), client.engines.choice) == ([("b2", True)], "")


@pytest.mark.parametrize("fault", ["cancelled", "corrupt", "broken"])
def test_an_update_that_does_not_finish_leaves_the_old_engine_in_use(releases, archive_here, home, monkeypatch, fault):
    monkeypatch.setenv("ELBOWROOM_RELEASE_URL", f"{releases.url}/releases")
    client = Client(home)
    releases.publish("b1", [archive_here()])
    assert client.engines.install_newest(Job())
    assert not client.engines.install_newest(Job())
    wrong_digest = [lambda _: "sha256:" + "0" * 64] if fault == "corrupt" else []
    releases.publish("b2", [archive_here(broken=fault == "broken")], *wrong_digest)
    job = Job(lambda progress: fault == "cancelled" and progress.done and job.cancel())
    with pytest.raises((Problem, Cancelled)):
        client.engines.install_newest(job)
    assert client.engines.current.origin == find_engine(home, Job()).origin == f"official b1 for {KIND}"
    assert [path.name for path in home.engines.glob("b*")] == [f"b1-{KIND.lower()}"]


def test_an_engines_age_is_that_of_its_release(releases, archive, home):
    releases.publish("b1", [archive("x64")])
    day = date.today() - timedelta(130)
    releases.pages["/releases/tags/b1"]["published_at"] = f"{day}T12:00:00Z"
    install_official(home, f"{releases.url}/releases", PLAIN, Job())
    (listed,) = Client(home).engines.listed(Job())
    assert (listed.age_days, listed.age, listed.is_old) == (130, "Released 4 months ago", True)


def test_windows_without_the_visual_cpp_runtime_is_told_what_to_install(releases, archive, home, monkeypatch):
    monkeypatch.setattr("elbowroom.app.engine.build.run_to_end", lambda *_: Outcome(0xC0000135, ""))
    releases.publish("b1", [archive("vulkan-x64"), archive("x64")])
    with pytest.raises(Problem, match="Visual C") as raised:
        install_official(home, f"{releases.url}/releases", NVIDIA, Job())
    assert "Redistributable" in raised.value.next_step
    assert sum(path.endswith(".tar.gz") for path, _ in releases.requests) == 1  # the next build would fail alike


def test_without_a_pointer_the_newest_release_that_is_fully_uploaded_is_taken(releases):
    def release(tag, *states):
        asset = {"size": 1, "browser_download_url": ""}
        return {
            "tag_name": tag,
            "assets": [asset | {"name": n, "state": s} for n, s in zip(FILES, states, strict=False)],
        }

    releases.pages["/releases/latest"] = release("v1.0.0")
    whole = [release(tag, "uploaded", "uploaded") for tag in ("b2", "b1")]
    releases.pages["/releases"] = [release("b4"), release("b3", "uploaded", "starter"), *whole]
    assert latest_release(f"{releases.url}/releases").tag == "b2"


def test_a_rate_limit_is_named_with_its_wait(releases):
    spent = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1800}
    for reply, message in [
        ((403, spent), "rate limit.*30 min"),
        ((429, {"Retry-After": 120}), "rate limit.*2 min"),
        ((403, {"X-RateLimit-Remaining": 59}), "error 403"),
    ]:
        releases.pages["/releases/latest"] = reply
        with pytest.raises(Problem, match=message):
            latest_release(f"{releases.url}/releases")
