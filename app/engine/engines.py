"""Which llama.cpp is in use: finding, choosing, installing and removing engines."""

import os
import threading
import time
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.build import WHEEL_ORIGIN, Engine, identity_of, list_devices
from elbowroom.app.engine.discovery import (
    BUILT_IN,
    EngineLocation,
    chosen_engine,
    known_engines,
    resolve,
    working_engines,
)
from elbowroom.app.engine.install.assets import Target
from elbowroom.app.engine.install.setback import Setbacks
from elbowroom.app.engine.listing import ListedEngine
from elbowroom.app.engine.probes import Probes
from elbowroom.app.hardware.reader import MachineReader
from elbowroom.app.planning.inputs.traits import FasterBuild
from elbowroom.app.store.files import delete_file, delete_folder, locked
from elbowroom.app.store.home import Home
from elbowroom.app.store.settings import SettingsStore

_DEVICES_STAY_FRESH = 5.0  # seconds


class Engines:
    """Its methods are safe to call from several threads. Most of them start a program, and so are slow."""

    def __init__(
        self,
        home: Home,
        choice: str | None = None,
        is_paused: Callable[[], bool] = lambda: False,
        has_made_room: Callable[[], bool] = lambda: False,
    ) -> None:
        """No engine is shown a GPU while `is_paused` holds, nor merely for a list while `has_made_room` holds."""
        self.is_paused, self._has_made_room, self._probes = is_paused, has_made_room, Probes(home, is_paused)
        self.current: Engine | None = None  # once one has been found
        self.candidates: list[Engine] = []  # to choose between, the most capable first
        self.on_change: Callable[[Job], None] = lambda job: None  # called with new candidates in place
        self.reader = MachineReader(home)
        self._home, self._settings = home, SettingsStore(home)
        self._choice = choice or os.environ.get("ELBOWROOM_ENGINE")
        self._finding = threading.Lock()
        # These hold every engine that a plan may name, by its identity.
        self._named: dict[str, Engine] = {}
        self._readers: dict[str, MachineReader] = {}
        self._devices_read: dict[str, float] = {}

    @property
    def choice(self) -> str:
        """Return the engine that the user chose, or nothing if the fastest is to be used."""
        return self._choice or self._settings.load().engine

    @property
    def has_gpu(self) -> bool:
        return bool(self.current and self.current.devices)

    @property
    def release_url(self) -> str:
        return os.environ.get("ELBOWROOM_RELEASE_URL") or self._settings.load().release_url

    def install_target(self) -> Target:
        return Target.here(self.reader.nvidia.cuda_support())

    def find(self, job: Job) -> Engine | None:
        """Return the current engine, without installing one. One that was found during a pause is probed after it."""
        with self._finding:
            if self.current is None or (self.current.is_remembered and not self.is_paused()):
                job.report("Looking for llama.cpp")
                self._adopt(self._working(self.choice, job), job)
            return self.current

    def require(self, job: Job) -> Engine:
        """Return the current engine, and install one if there is none.

        At the app's start, this also tries again for a faster build that the network or an old driver had ruled out.
        """
        is_start = self.current is None
        if (engine := self.find(job)) and not (is_start and self._is_retry_due(engine)):
            return engine
        from elbowroom.app.engine.install.installer import install_engine, retry_best_build

        if engine:
            retry_best_build(self._home, self.release_url, self.install_target(), job, self._probes.trial)
            self._adopt(self._working("", job) or [engine], job)
        else:
            self._refuse_to_install_if_paused()
            installed = install_engine(self._home, self.release_url, self.install_target(), job, self._probes.trial)
            self._adopt([installed], job)
        return self.candidates[0]

    @property
    def faster_build(self) -> FasterBuild | None:
        return self.current.traits.faster_build if self.current else None

    def choose(self, choice: str, job: Job) -> None:
        """Try an engine, and then save it as the choice. An empty choice goes back to the fastest."""
        engines = self._working(choice, job)
        self._settings.save(engine=choice and resolve(choice, self._home).choice)
        self._choice = None
        self._adopt(engines, job)

    def use(self, engine: Engine | None) -> None:
        """Make new plans for this engine. The plans that exist keep their own."""
        if engine:
            self._take_devices(engine, self.reader)
        else:
            self.reader.use_devices(())
        self.current = engine

    def named(self, identity: str) -> Engine | None:
        """Return the engine that a plan names, even if it has been replaced since."""
        current = self.current
        return current if current and current.traits.identity == identity else self._named.get(identity)

    def reader_for(self, engine: Engine | None) -> MachineReader:
        """Return a reader that calls the cards by this engine's names, which differ between back ends."""
        return self.reader if not engine or self._is_current(engine) else self._readers[engine.traits.identity]

    def obeying_pause(self, engine: Engine) -> Engine:
        """Return the engine for work that needs no GPU. During a pause, its programs are shown none."""
        return replace(engine, hides_gpus=self.is_paused())

    def refresh_devices(self, job: Job, at_once: bool = False, engine: Engine | None = None) -> None:
        """Ask an engine, or else the current one, about the cards that have no other source for their free memory."""
        if self.is_paused() or not (engine := engine or (self.current and self.find(job))):
            return
        reader, age = self.reader_for(engine), time.monotonic() - self._devices_read.get(engine.traits.identity, 0)
        if (at_once or age > _DEVICES_STAY_FRESH) and any(not gpu.uuid for gpu in reader.read().gpus):
            engine = replace(engine, devices=list_devices(engine, job))
            if self._is_current(engine):
                self.use(engine)
            else:
                self._take_devices(engine, self._readers[engine.traits.identity])

    def listed(self, job: Job) -> list[ListedEngine]:
        """Try each engine, as far as that can be done without disturbing a game."""
        found, current = known_engines(self._home), None
        try:
            current = self.find(job)
            if self.choice and (own := resolve(self.choice, self._home)) not in found:
                found.insert(0, own)
        except Problem:  # the chosen one is listed, with why it fails
            if self.choice and self.choice not in (known.choice for known in found):
                found.insert(0, EngineLocation(self.choice, "your own"))
        in_use = current and (BUILT_IN if current.origin == WHEEL_ORIGIN else str(current.server))
        probe = self._probes.recall if self._has_made_room() else self._probes.probe
        listed = []
        for known in found:
            job.report("Trying each engine")
            try:
                listed.append(ListedEngine(known, known.probe(job, probe), None, known.choice == in_use))
            except Problem as problem:
                listed.append(ListedEngine(known, None, problem, False))
        return listed

    def install_newest(self, job: Job, for_gpu: bool = False) -> bool:
        """Install the newest build and make the choice of engine automatic. Return whether that changed anything.

        Earlier builds stay, so that the user can go back.
        """
        from elbowroom.app.engine.install.installer import update_engine

        self._refuse_to_install_if_paused()
        before = known_engines(self._home), self.choice
        in_use = self.current.devices if self.current else ()
        if not for_gpu or all(len(each.devices) <= len(in_use) for each in self._working("", job)):
            try:
                update_engine(self._home, self.release_url, self.install_target(), job, for_gpu, self._probes.trial)
            except Problem:
                self._explain_anew()
                raise
        self.choose("", Job())  # too late to cancel: the next start would switch anyway
        return before != (known_engines(self._home), "")

    def remove(self, choice: str, job: Job, running: bool = False, in_use: Collection[str] = ()) -> None:
        """`running` protects the chosen engine, and `in_use` those with these identities, on which models run."""
        named = (
            each for each in known_engines(self._home) if each.folder and choice in (each.choice, each.folder.name)
        )
        if not (known := next(named, None)) or not known.folder:
            raise Problem(f"{choice} is not an engine that Elbowroom installed.", "`elbowroom engines` lists them.")
        is_chosen, program = self.current and str(self.current.server) == known.choice, Path(known.choice)
        if (running and is_chosen) or (program.exists() and identity_of(program) in in_use):
            raise Problem("A model is running on this engine.", "Stop it first.")
        with locked(self._home.engines / ".lock", job), using_file(known.folder):
            delete_file(known.folder / "engine.json")  # first, so that half an engine is never used
            delete_folder(known.folder)
        saved = self._settings.load().engine
        self.choose("" if saved == known.choice else saved, job)

    def _working(self, choice: str, job: Job) -> list[Engine]:
        probe = self._probes.probe
        return [chosen_engine(choice, job, self._home, probe)] if choice else working_engines(self._home, job, probe)

    def _refuse_to_install_if_paused(self) -> None:
        if self.is_paused():
            what = "llama.cpp cannot be installed while Elbowroom is paused, because a new build is tried on the GPU."
            raise Problem(what, "Press Resume or run `elbowroom resume`, and try again.")

    def _is_current(self, engine: Engine) -> bool:
        return self.current is not None and self.current.traits.identity == engine.traits.identity

    def _take_devices(self, engine: Engine, reader: MachineReader) -> None:
        """Match an engine's devices to the cards. A copy of a reader shares its sources, and keeps this match."""
        reader.use_devices(engine.devices)
        name = engine.traits.identity
        self._named[name], self._readers[name], self._devices_read[name] = engine, copy(reader), time.monotonic()

    def _is_retry_due(self, engine: Engine) -> bool:
        lacks_one = engine.traits.faster_build is not None and not self.choice and not self.is_paused()
        return lacks_one and Setbacks(self._home, self.install_target()).is_due()

    def _explained(self, engines: list[Engine]) -> list[Engine]:
        return engines and Setbacks(self._home, self.install_target()).explain(engines, bool(self.choice))

    def _explain_anew(self) -> None:
        if self.current:
            self.current, *self.candidates = self._explained([self.current, *self.candidates])

    def _adopt(self, engines: list[Engine], job: Job) -> None:
        self.candidates = self._explained(engines)
        for engine in self.candidates[1:]:
            self._take_devices(engine, copy(self.reader))
        self.use(next(iter(self.candidates), None))
        self.on_change(job)
