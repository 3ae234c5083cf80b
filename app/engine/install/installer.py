"""Installs the best build that works here: CUDA, then Vulkan, then the processor's, then conda-forge's."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.build import Engine, MissingRuntime, Probe, probe
from elbowroom.app.engine.child import BlockedBySystem
from elbowroom.app.engine.discovery import BUILT_IN, SERVER, chosen_engine, find_engine, known_engines, register
from elbowroom.app.engine.install.assets import Build, Target, cuda_builds, suitable_builds
from elbowroom.app.engine.install.releases import Release, archive_path, download_assets, find_release, release_patience
from elbowroom.app.engine.install.setback import FindsNoGpu, Setbacks
from elbowroom.app.models.downloads.resuming import PATIENCE, Outage
from elbowroom.app.store.document import Document
from elbowroom.app.store.files import locked, replace_file, require_space
from elbowroom.app.store.home import Home

_EXECUTABLE = 0o755

_STAGE = "Downloading llama.cpp for"
_PATIENCE_OF_A_RETRY = 3.0  # seconds


class _Unsafe(Exception):
    pass


def unpack(archive: Path, folder: Path, job: Job) -> None:
    try:
        with using_file(folder):
            if zipfile.is_zipfile(archive) and archive.suffix == ".zip":
                _unpack_zip(archive, folder, job)
            else:
                _unpack_tar(archive, folder, job)
    except _Unsafe as error:
        raise Problem(f"{archive.name} tries to write outside its folder.", "Check the release address.") from error
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError) as error:
        raise Problem(f"{archive.name} could not be unpacked.", "Check the release address, and try again.") from error


def _destination(folder: Path, name: str) -> Path:
    """Return a member's resolved path, so that a link unpacked earlier cannot lead it out of the folder."""
    path = (folder / PurePosixPath(name.replace("\\", "/"))).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise _Unsafe
    return path


def _unpack_zip(archive: Path, folder: Path, job: Job) -> None:
    with zipfile.ZipFile(archive) as bundle:
        require_space(folder, sum(member.file_size for member in bundle.infolist()), "llama.cpp")
        for member in bundle.infolist():
            job.report("Unpacking llama.cpp")
            _destination(folder, member.filename)
            Path(bundle.extract(member, folder)).chmod(_EXECUTABLE)


def _unpack_tar(archive: Path, folder: Path, job: Job) -> None:
    """Unpack an archive member by member, since tarfile's own filter is missing from the Python of Debian 12."""
    links = []
    with tarfile.open(archive) as bundle:
        for member in bundle:
            job.report("Unpacking llama.cpp")
            path = _destination(folder, member.name)
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                links.append((path, member.linkname))
            elif member.islnk():
                path.hardlink_to(_destination(folder, member.linkname))
            elif member.isfile() and (content := bundle.extractfile(member)):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(_EXECUTABLE if member.mode & 0o100 else 0o644)
    for path, target in links:  # last, so that nothing is written through one
        _destination(folder, str(path.parent))
        path.symlink_to(target)
    for path, _ in links:
        _destination(folder, str(path))


def install_engine(home: Home, release_url: str, target: Target, job: Job, probe: Probe = probe) -> Engine:
    with locked(home.engines / ".lock", job):
        if engine := find_engine(home, job, probe):  # another instance may have installed it while this one waited
            return engine
        try:
            return install_official(home, release_url, target, job, probe=probe)
        except Problem as official:
            return _instead_of_official(official, home, target, job, probe)


def update_engine(
    home: Home, release_url: str, target: Target, job: Job, for_gpu: bool, probe: Probe = probe
) -> Engine:
    """Install the newest official build, or else conda-forge's if there would be no engine, or none for the GPU."""
    with locked(home.engines / ".lock", job):
        try:
            target = replace(target, has_gpu=target.has_gpu or for_gpu)
            return install_official(home, release_url, target, job, for_gpu, probe=probe)
        except BlockedBySystem:
            raise
        except Problem as official:
            if (home.engines / "conda-forge" / "engine.json").exists() or (
                not for_gpu and find_engine(home, job, probe)
            ):
                raise
            return _install_fallback(official, home, job, probe)


def retry_best_build(home: Home, release_url: str, target: Target, job: Job, probe: Probe = probe) -> None:
    """Try again for the build that was missed. There is an engine to fall back on, so this waits only briefly."""
    with locked(home.engines / ".lock", job), suppress(Problem):
        if (setbacks := Setbacks(home, target)).is_due():  # another instance may have tried meanwhile
            setbacks.count_retry()
            install_official(home, release_url, target, job, is_retry=True, probe=probe)


def _instead_of_official(official: Problem, home: Home, target: Target, job: Job, probe: Probe) -> Engine:
    """The built-in engine is quicker on the processor than conda-forge's, but may lack the GPU."""
    built_in = None
    with suppress(Problem):
        built_in = chosen_engine(BUILT_IN, job, home, probe)
    if built_in and (built_in.devices or not target.has_gpu):
        return built_in
    try:
        if isinstance(official, BlockedBySystem):
            raise official
        return _install_fallback(official, home, job, probe)
    except Problem:
        if built_in:
            return built_in
        raise


def install_official(
    home: Home,
    release_url: str,
    target: Target,
    job: Job,
    for_gpu: bool = False,
    is_retry: bool = False,
    probe: Probe = probe,
) -> Engine:
    """Install the fastest build that works, and keep the reason where a faster one was missed."""
    setbacks, seconds, missed = Setbacks(home, target), _PATIENCE_OF_A_RETRY if is_retry else PATIENCE, None
    try:
        _refuse_if_blocked(home, job, probe)
        job.report("Looking for the newest llama.cpp")
        release = find_release(release_url, job, seconds)
    except Problem as problem:
        setbacks.note(problem, pause=None if isinstance(problem, BlockedBySystem) else _pause_after(problem))
        raise
    setbacks.note_cuda_builds(tuple(cuda_builds(release.assets, target)))
    builds = [each for each in suitable_builds(release.assets, target) if each.kind != "CPU" or not for_gpu]
    _keep_archives(home, builds)
    failure = Problem(f"Release {release.tag} has no build for this computer.", "Choose a llama-server of your own.")
    patience, had = release_patience(release_url, job, seconds), {known.folder for known in known_engines(home)}
    unfinished: list[Build] = []
    for build in builds:
        if missed and _folder_of(home, release, build) in had:
            raise failure  # Nothing would change, and the user should hear why.
        was_downloaded = False
        try:
            if not (engine := _installed(home, release, build, job, probe)):
                archives = download_assets(build.assets, _archives(home), patience, f"{_STAGE} {build.kind}")
                was_downloaded = True
                engine = _install_build(home, release, build, archives, job, probe)
        except Problem as problem:
            failure = problem
            unfinished += [build] if isinstance(problem, Outage | MissingRuntime) else []
            _keep_archives(home, [*unfinished, *builds[builds.index(build) + 1 :]])
            has_no_gpu = isinstance(problem, FindsNoGpu) and not target.cuda  # so nothing is lost with that build
            if not missed and not has_no_gpu:
                missed = build.kind
                setbacks.note(
                    problem,
                    missed,
                    None if was_downloaded or isinstance(problem, FindsNoGpu) else _pause_after(problem),
                )
            if isinstance(problem, MissingRuntime | BlockedBySystem) or (is_retry and missed):
                raise
        else:
            _keep_archives(home, unfinished)
            if not missed:
                setbacks.clear()
            return setbacks.explain([engine])[0]
    raise failure


def _refuse_if_blocked(home: Home, job: Job, probe: Probe) -> None:
    """A build that Windows blocked is kept, so that trying it again costs no download."""
    if newest := next((each for each in known_engines(home) if each.folder), None):
        try:
            newest.probe(job, probe)
        except BlockedBySystem:
            raise
        except Problem:
            pass  # A new build may mend any other fault.


def _archives(home: Home) -> Path:
    return home.root / "cache" / "engines"


def _keep_archives(home: Home, builds: Sequence[Build]) -> None:
    """Delete what has been downloaded for any other build."""
    wanted = {archive_path(asset, _archives(home)).parent for build in builds for asset in build.assets}
    for folder in set(_archives(home).glob("*")) - wanted:
        shutil.rmtree(folder, ignore_errors=True)


def _folder_of(home: Home, release: Release, build: Build) -> Path:
    return home.engines / f"{release.tag}-{build.kind.lower()}"


def _pause_after(problem: Problem) -> float:
    return (problem.pause or 0) if isinstance(problem, Outage) else 0


def _installed(home: Home, release: Release, build: Build, job: Job, probe: Probe) -> Engine | None:
    destination, engine = _folder_of(home, release, build), None
    with suppress(Problem):
        if known := next((each for each in known_engines(home) if each.folder == destination), None):
            engine = known.probe(job, probe)
    return engine and _with_gpu(engine, build)


def _install_build(
    home: Home, release: Release, build: Build, archives: Sequence[Path], job: Job, probe: Probe
) -> Engine:
    (programs, *runtimes), origin, engine = archives, f"official {release.tag} for {build.kind}", None
    with _installing(_folder_of(home, release, build)) as (folder, scratch):
        unpack(programs, folder, job)
        server = _server_in(folder)
        for runtime in runtimes:
            unpack(runtime, scratch / "runtime", job)
            for library in [path for path in (scratch / "runtime").rglob("*") if not path.is_dir()]:
                replace_file(library, server.parent / library.name)
        with suppress(BlockedBySystem):
            engine = _with_gpu(_try(server, origin, job, probe), build)
        register(folder, server, origin, release.published)
    if not engine:
        raise BlockedBySystem
    return engine


def _with_gpu(engine: Engine, build: Build) -> Engine:
    if build.kind in ("CUDA", "Vulkan") and not engine.devices:
        raise FindsNoGpu(f"The {build.kind} build finds no GPU.", "Update the graphics driver.")
    return engine


def _install_fallback(official: Problem, home: Home, job: Job, probe: Probe) -> Engine:
    from elbowroom.app.engine.install.conda_forge import install_from_conda_forge

    remedy = official.next_step if isinstance(official, MissingRuntime) else ""
    try:
        with _installing(home.engines / "conda-forge") as (folder, scratch):
            number, released = install_from_conda_forge(folder, scratch, job)
            engine = _try(_server_in(folder), f"build {number} from conda-forge", job, probe)
            register(folder, engine.server, engine.origin, released)
    except BlockedBySystem:
        raise
    except Problem as fallback:
        what = f"llama.cpp could not be installed. {official.what} {fallback.what}"
        raise Problem(what, f"{remedy or fallback.next_step} Or choose a llama-server of your own.") from fallback
    return engine


@contextmanager
def _installing(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yield an empty folder and scratch space. A failure leaves neither, and the next try clears what a kill left."""
    Document(folder / "engine.json").refuse_if_newer()
    scratch = folder.with_name(".scratch")
    for leftover in (folder, scratch):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        with using_file(folder):
            folder.mkdir(parents=True, exist_ok=True)
            yield folder, scratch
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _server_in(folder: Path) -> Path:
    if not (server := min(folder.rglob(SERVER), key=lambda path: len(path.parts), default=None)):
        raise Problem(f"The download holds no {SERVER}.", "Check the release address.")
    return server


def _try(server: Path, origin: str, job: Job, probe: Probe) -> Engine:
    job.report("Trying llama.cpp on this computer")
    return probe(server, origin, job)
