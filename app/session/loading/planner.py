"""Plans for this computer as it is now, with its engines and all that has been learned about it."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from elbowroom.app.common.errors import EngineTooOld, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.engines import Engines
from elbowroom.app.engine.quantize import quantize
from elbowroom.app.engine.remotes.registry import Remotes
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.model import Download, Model, Variant
from elbowroom.app.models.opening import fetch, fetch_head, fetch_projector
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.speculation import wants_head
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.recommendation import explain
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.profiles.last_loads import LastLoads
from elbowroom.app.session.loading.calibration_store import CalibrationStore
from elbowroom.app.session.loading.confirmation import confirm
from elbowroom.app.store.home import Home

_WORTH_SWITCHING = 1.03  # the earlier of two engines can do more


class Planner:
    """Safe to call from several threads. `confirm` runs llama.cpp, so its caller must hold the card."""

    def __init__(self, home: Home, engines: Engines) -> None:
        self.home, self.engines, self.remotes = home, engines, Remotes(home, engines)
        self.calibration, self.last_loads = CalibrationStore(home), LastLoads(home)
        self._refusals: set[tuple[str, str]] = set()  # an engine's identity, and an architecture too new for it
        self._reading = threading.RLock()

    def refresh_devices(self, job: Job, at_once: bool = False) -> None:
        """Ask for the free memory that no driver reports: that of the engine's own cards, and of other computers."""
        self.engines.refresh_devices(job, at_once)
        self.remotes.refresh(job, at_once)

    def machine(self) -> Machine:
        with self._reading:
            machine, engine = self.remotes.joined(self.engines.reader.read()), self.engines.current
            return replace(machine, notes=machine.notes + (engine.notes if engine else ()))

    def situation(self, goal: Goal, machine: Machine | None = None) -> Situation:
        """`machine` is a reading of this computer that was just taken."""
        traits = engine.traits if (engine := self.engines.current) else EngineTraits()
        return Situation(machine or self.machine(), goal, traits, self.calibration.load())

    def use_fastest_engine(self, model: Model, variant: Variant, goal: Goal, job: Job) -> bool:
        """Switch to the engine that is fastest for this model, unless the user chose one. Return whether it changed."""
        engines = self.engines
        if not engines.candidates[1:] or not (before := engines.current):
            return False
        ranks = {}
        refusers = {identity for identity, refused in self._refusals if refused == variant.shape.architecture}
        with self._reading:
            for position, engine in enumerate(engines.candidates):
                if engine.traits.identity in refusers or (refusers and not engine.traits.dry_run):
                    continue  # one without a dry run would refuse the model only after its download
                engines.use(engine)
                with suppress(Problem):  # it lacks something that was pinned
                    plan = plan_variant(model, variant, self.situation(goal))
                    ranks[position] = (not plan.fits, plan.cost * _WORTH_SWITCHING**position)
            best = engines.candidates[min(ranks, key=lambda position: ranks[position])] if ranks else before
            engines.use(before if best.origin == before.origin else best)
        if changed := engines.current is not before:
            self.refresh_devices(job, at_once=True)
        return changed

    def confirm(self, plan: Plan, rivals: Sequence[Plan], job: Job) -> Plan:
        """Check a plan with the engine's dry run, where it has one. A model that is too new for it goes to another."""
        while engine := self.engines.current:
            try:
                return explain(confirm(plan, engine, self.home, job), rivals)
            except EngineTooOld:
                self._refusals.add((engine.traits.identity, plan.variant.shape.architecture))
                if not self.use_fastest_engine(plan.model, plan.variant, goal := plan.situation.goal, job):
                    raise
                plan = plan_variant(plan.model, plan.variant, self.situation(goal))
        return explain(plan, rivals)

    def with_head_file(self, plan: Plan, job: Job) -> Plan:
        """Download the prediction head that a plan uses, where it is a file of its own."""
        if not plan.side_head or plan.side_head.path:
            return plan
        try:
            return replace(plan, model=replace(plan.model, side_head=fetch_head(plan.side_head, job, self.home)))
        except Problem:
            if wants_head(plan.situation.goal.pins):
                raise
            return plan_variant(replace(plan.model, side_head=None), plan.variant, plan.situation)

    def obtain(self, model: Model, variant: Variant, vision: bool, job: Job) -> tuple[Model, Variant]:
        """Download or convert a variant. A model that the engine cannot load is refused before it arrives."""
        if isinstance(variant.origin, Download) and self.engines.find(job):
            on_processor = replace(self.machine(), gpus=())  # so that a running model keeps the card to itself
            self.confirm(
                plan_variant(model, variant, self.situation(Goal(pins=Pins(spec_type="none")), on_processor)), (), job
            )
        fetched = fetch(variant, lambda *work: quantize(self.engines.require(job), *work), job, self.home)
        projector = fetch_projector(model.projector, job, self.home) if model.projector and vision else model.projector
        variants = tuple(fetched if each is variant else each for each in model.variants)
        return replace(model, variants=variants, projector=projector), fetched
