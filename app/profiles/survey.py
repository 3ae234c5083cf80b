"""Lists the models on this computer at once, reads and plans them afterwards, and starts or deletes them."""

import math
import os
import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import size_text
from elbowroom.app.models.file_names import file_sets, shards_of
from elbowroom.app.models.library import deleting
from elbowroom.app.models.library.disk_use import disk_use
from elbowroom.app.models.library.download_folders import DownloadFolders
from elbowroom.app.models.library.header_cache import HeaderCache
from elbowroom.app.models.library.places import LibrarySource, Place, Surroundings, known_places
from elbowroom.app.models.library.search import ModelFile, find_models
from elbowroom.app.models.local import HeadFinder, ProjectorFinder, open_file, read_projector
from elbowroom.app.models.model import Model, Projector
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.profiles.last_loads import LastLoad, LastLoads, start_key
from elbowroom.app.profiles.local_model import LocalModel, arranged, told_apart
from elbowroom.app.store.files import real_path
from elbowroom.app.store.home import Home
from elbowroom.app.store.settings import SettingsStore

_SAVE_INTERVAL = 5.0  # seconds


class Survey:
    """Lists the model files, with what the cache knows of them.

    `fill` reads and plans them, on one thread at a time.
    """

    def __init__(self, home: Home, starts: dict[str, LastLoad], job: Job) -> None:
        ownership = deleting.Ownership(home)
        ownership.sweep()
        downloaded = (path for path in sorted(ownership.downloaded) if file_sets([path.name]))
        folders = ownership.folders
        places = [
            *(Place(LibrarySource.CONVERTED, path) for path in folders.conversions),
            *(Place(LibrarySource.HUB, path) for path in downloaded),
            *(Place(LibrarySource.HUB, path) for path in folders.caches),
            *known_places(Surroundings.here()),
            *(Place(LibrarySource.FOLDER, Path(folder)) for folder in SettingsStore(home).load().model_folders),
            *(Place(LibrarySource.OPENED, start.path) for start in starts.values()),
        ]
        scan = find_models(places, job)
        away = "is not there, so its models are not listed. Connect its drive."
        self.notes = (*(f"The download folder {each} {away}" for each in folders.absent), *scan.notes)
        self._projectors = ProjectorFinder(folders.snapshots_elsewhere)
        self._heads = HeadFinder(folders.snapshots_elsewhere)
        self._cache = HeaderCache(home, (*scan.models, *scan.doubtful))
        whole = [found for found in scan.doubtful if (self._cache.recall(found) or self._cache.read(found)).variant]
        listed = arranged(
            LocalModel(
                found,
                bool(ownership.files_of(found)),
                _last_start(found, starts),
                self._cache.recall(found),
                sources=ownership.share_of_sources(found),
                stored=disk_use(shards_of(found.path)),
            )
            for found in (*scan.models, *whole)
        )
        self.local_models = told_apart(listed)
        self.filled = 0  # This many of the models, from the first on, have been read and planned.
        self._plans: dict[Hashable, Plan] = {}
        self._saved = time.monotonic()

    @property
    def complete(self) -> bool:
        return self.filled == len(self.local_models)

    def keep_plans(self, earlier: Iterable[LocalModel]) -> None:
        """Keep the earlier plans until each model is planned again, so that a list on screen does not blink."""
        known = {each.found.path: each for each in earlier}
        for index, local_model in enumerate(self.local_models):
            if (old := known.get(local_model.found.path)) and old.found == local_model.found:
                self.local_models[index] = replace(
                    local_model, plan=old.plan, refusal=old.refusal, projector=old.projector, side_files=old.side_files
                )

    def fill(self, situation: Situation, job: Job, remembered: bool = False, seconds: float = math.inf) -> None:
        """Read and plan models for about `seconds`. With `remembered`, a model's last goal replaces the situation's."""
        deadline = time.monotonic() + seconds
        try:
            while not self.complete:
                job.check()
                local_model = self.local_models[self.filled]
                if not local_model.contents or local_model.contents.may_have_mended:
                    job.report("Reading the models' headers")
                    local_model = replace(local_model, contents=self._cache.read(local_model.found))
                start = local_model.start if remembered else None
                self.local_models[self.filled] = self._planned(self._with_side_files(local_model), situation, start)
                self.filled += 1
                if time.monotonic() > deadline:
                    break
        finally:
            if self.complete:
                self.local_models = told_apart(self.local_models)
            if self.complete or job.cancelled or time.monotonic() - self._saved > _SAVE_INTERVAL:
                self._cache.save()
                self._saved = time.monotonic()

    def read_headers(self, seconds: float) -> None:
        """Read headers for about `seconds`, without planning."""
        deadline = time.monotonic() + seconds
        for index, each in enumerate(self.local_models):
            if (not each.contents or each.contents.may_have_mended) and time.monotonic() < deadline:
                self.local_models[index] = replace(each, contents=self._cache.read(each.found))
        self.local_models = told_apart(list(map(self._with_projector, self.local_models)))
        self._cache.save()

    def _with_projector(self, local_model: LocalModel) -> LocalModel:
        found, variant = local_model.found, local_model.contents and local_model.contents.variant
        projector = self._projectors.find(found.path.parent, found.name, variant) if variant else None
        return replace(local_model, projector=projector.path if projector else None)

    def _with_side_files(self, local_model: LocalModel) -> LocalModel:
        local_model = self._with_projector(local_model)
        start, variant = local_model.start, local_model.contents and local_model.contents.variant
        head = self._heads.find(local_model.found.path.parent, variant) if variant else None
        paths = (local_model.projector, start.projector if start else None, head.path if head else None)
        return replace(local_model, side_files=disk_use(filter(None, paths)))

    def _planned(self, local_model: LocalModel, situation: Situation, start: LastLoad | None) -> LocalModel:
        if not local_model.contents or not (variant := local_model.contents.variant):
            return replace(local_model, plan=None, refusal=None)
        situation = replace(situation, goal=start.goal) if start else situation
        try:
            model = Model(local_model.found.name, str(local_model.found.path), (variant,), projector=_projector(start))
            key = (local_model.contents.shape_key, variant.quant, situation.goal, model.projector)
            if key not in self._plans:
                self._plans[key] = plan_variant(model, variant, situation)
        except Problem as problem:
            return replace(local_model, plan=None, refusal=problem)
        return replace(local_model, plan=replace(self._plans[key], model=model, variant=variant), refusal=None)


class Library:
    def __init__(self, home: Home, last_loads: LastLoads) -> None:
        self._home, self._settings, self._last_loads = home, SettingsStore(home), last_loads

    def survey(self, job: Job) -> Survey:
        return Survey(self._home, self._last_loads.load(), job)

    def local_entries(self, situation: Situation, job: Job) -> list[Entry]:
        """Return the chat models, most recently used first."""
        survey = self.survey(job)
        survey.fill(replace(situation, goal=replace(situation.goal, pins=Pins())), job)
        return [
            Entry(_about(each), each.plan) for each in survey.local_models if each.plan and each.role is ModelRole.CHAT
        ]

    def prepare_deletion(self, local_model: LocalModel, in_use: Sequence[Plan] = ()) -> deleting.Deletion:
        """Work out what would be deleted, so that the user can be asked. Nothing is deleted yet."""
        deletion = deleting.plan_deletion(local_model.found, self._home)
        deleting.refuse_if_running(local_model.found, filter(None, (plan.variant.path for plan in in_use)))
        return deletion

    def delete(self, local_model: LocalModel, in_use: Sequence[Plan] = ()) -> deleting.Deletion:
        """Delete a model. Everything is checked again, since the user may have taken a while to confirm."""
        deletion, key = self.prepare_deletion(local_model, in_use), start_key(local_model.found.path)
        deleting.carry_out(deletion, self._home)
        if not os.path.lexists(key):
            self._last_loads.forget(key)
        return deletion

    def unfinished(self) -> list[deleting.Deletion]:
        return deleting.unfinished(self._home)

    def discard_unfinished(self, repository: str) -> list[deleting.Deletion]:
        return deleting.discard_unfinished(repository, self._home)

    def reset_profile(self, local_model: LocalModel, goal: Goal) -> None:
        for path in local_model.found.paths:
            self._last_loads.reset(start_key(path), goal)

    def download_folders(self) -> DownloadFolders:
        return DownloadFolders(self._home)

    def add_folder(self, folder: Path) -> None:
        with using_file(folder):
            if folder.is_file():
                raise Problem(f"{folder} is a file.", "Choose the folder that holds it.")
            os.scandir(folder).close()
        self._settings.keep_model_folder(str(real_path(folder)), True)

    def remove_folder(self, folder: Path) -> None:
        """Stop looking for models in a folder. Its files stay as they are."""
        added, downloads = self._settings.load().model_folders, self.download_folders()
        if (real := real_path(folder)) in downloads.earlier:
            downloads.forget(real)
            return
        if not (same := [each for each in added if each in (str(folder), str(real_path(folder)))]):
            known = f"Choose one of {', '.join(added)}." if added else "No folder has been added."
            raise Problem(f"{folder} is not among the folders that you added.", known)
        for each in same:
            self._settings.keep_model_folder(each, False)


class NoLongerFits(Problem):
    """The model does not fit as it last ran. The wizard can make another plan, or start this one regardless."""


def plan_again(local_model: LocalModel, today: Situation) -> Plan:
    """Plan a model for today's memory, with the goal and pins of its last start if it had one."""
    found, start = local_model.found, local_model.start
    if local_model.contents and local_model.contents.needs_ollama and local_model.problem:
        raise local_model.problem
    model = replace(open_file(found.path), name=found.name)
    situation = replace(today, goal=start.goal) if start else today
    flags = ", ".join(start.flags) if start else ""
    subject = f"The settings that {found.name} last ran with ({flags})" if flags else found.name
    try:
        model = replace(model, projector=_projector(start) or model.projector or _read(local_model.projector))
        plan = plan_variant(model, model.variants[0], situation)
    except Problem as problem:
        raise NoLongerFits(f"{subject} cannot be used today. {problem.what}", "Plan it afresh.") from None
    if not plan.fits:
        on_gpu, in_ram = plan.memory.gpu_shortfall, plan.memory.ram_shortfall
        lack = f"{size_text(on_gpu or in_ram)} more {'GPU memory' if on_gpu else 'RAM'}"
        what = f"{subject} {'need' if flags else 'needs'} {lack} than is free now."
        raise NoLongerFits(what, "Close other programs and try again, or plan it afresh.")
    return plan


def _last_start(found: ModelFile, starts: dict[str, LastLoad]) -> LastLoad | None:
    keys = map(start_key, found.paths if starts else ())
    return max((starts[key] for key in keys if key in starts), key=lambda start: start.time, default=None)


def _projector(start: LastLoad | None) -> Projector | None:
    return _read(start.projector if start else None)


def _read(projector: Path | None) -> Projector | None:
    return read_projector(projector) if projector else None


def _about(local_model: LocalModel) -> str:
    _, quant, _, origin, *_, used = local_model.cells()
    return " · ".join((quant, origin, *([f"last used {used.lower()}"] if local_model.start else [])))
