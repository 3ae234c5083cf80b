"""llama.cpp from conda-forge, for where GitHub cannot be reached."""

from contextlib import suppress
from datetime import date
from pathlib import Path

from rattler import Gateway, Subdir, VirtualPackage, install, solve
from rattler.install import InstallerReporter

from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.hardware.host import is_under_rosetta
from elbowroom.app.store.files import require_space

_PACKAGE = "llama.cpp >=9222"
_UNPACKED_TO_PACKED = 6


class _Reporter(InstallerReporter):
    """rattler calls this from its own threads."""

    def __init__(self, job: Job, total: int) -> None:
        self._job = job
        self._total = total
        self._done: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._done[download_idx] = progress
        with suppress(Cancelled):  # Job.run acts on it
            self._job.report("Downloading llama.cpp from conda-forge", sum(self._done.copy().values()), self._total)


def install_from_conda_forge(prefix: Path, scratch: Path, job: Job) -> tuple[str, date | None]:
    """Return the build's number and its date."""
    job.report("Asking conda-forge for llama.cpp")
    try:
        return job.run(_install(prefix, scratch, job))
    except (Problem, Cancelled):
        raise
    except Exception as error:  # rattler's errors share no base class
        what = f"conda-forge could not supply it ({one_line(str(error), 160)})."
        raise Problem(what, "Check the internet connection and the free disk space.") from error


async def _install(prefix: Path, scratch: Path, job: Job) -> tuple[str, date | None]:
    # Without __cuda, the solver takes the Vulkan build instead of gigabytes of CUDA libraries.
    unwanted, subdir = ["__cuda"], Subdir.current()
    if is_under_rosetta():  # rattler would take the Intel build, which lacks Metal
        unwanted, subdir = [*unwanted, "__archspec"], Subdir("osx-arm64")
    virtual = [
        each for each in VirtualPackage.detect() if not each.into_generic().name.normalized.startswith(tuple(unwanted))
    ]
    gateway = Gateway(cache_dir=scratch / "index")
    records = await solve(["conda-forge"], [_PACKAGE], gateway, [subdir, "noarch"], virtual_packages=virtual)
    total = sum(record.size or 0 for record in records)
    require_space(prefix, total * _UNPACKED_TO_PACKED, "llama.cpp")
    reporter = _Reporter(job, total)  # type: ignore[abstract]  # the other callbacks default to doing nothing
    await install(records, prefix, scratch / "packages", platform=subdir, show_progress=False, reporter=reporter)
    build = next(record for record in records if record.name.normalized == "llama.cpp")
    return str(build.version), build.timestamp.date() if build.timestamp else None
