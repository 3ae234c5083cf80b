"""Plans for this computer as it is now, with its engines and all that has been learned about it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

from elbowroom.app.common.errors import EngineTooOld, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.engines import Engines
from elbowroom.app.engine.environment import own_min_batch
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
from elbowroom.app.session.loading.neighbours import Neighbours
from elbowroom.app.store.home import Home

_WORTH_SWITCHING = 1.03  # The earlier of two candidates is the more capable, so a tie goes to it.


class Planner:
    """Its methods are safe to call from several threads. `confirm` runs llama.cpp, so its caller holds the card."""

    def __init__(self, home: Home, engines: Engines) -> None:
        self.home, self.engines, self.remotes = home, engines, Remotes(home, engines)
        self.calibration, self.last_loads = CalibrationStore(home), LastLoads(home)
        self._refusals: set[tuple[str, str]] = set()  # an engine's identity, and an architecture too new for it
        self._engine_name = ""
        self._beside: Callable[[], Neighbours] = Neighbours

    def on(self, engine_name: str) -> "Planner":
        """Return a planner that keeps to one engine, such as a plan's, whichever becomes the current one."""
        planner = copy(self)
        planner._engine_name = engine_name
        return planner

    def beside(self, neighbours: Callable[[], Neighbours]) -> "Planner":
        """Return a planner that leaves our other engines all that their plans count on."""
        planner = copy(self)
        planner._beside = neighbours
        return planner

    @property
    def engine(self) -> Engine | None:
        return self.engines.named(self._engine_name) if self._engine_name else self.engines.current

    @property
    def traits(self) -> EngineTraits:
        return engine.traits if (engine := self.engine) else EngineTraits()

    def engine_of(self, plan: Plan) -> Engine:
        if not (engine := self.engines.named(plan.engine)):
            raise Problem("This plan was made before llama.cpp had been found.", "Start the model again.")
        return engine

    def refresh_devices(self, job: Job, at_once: bool = False) -> None:
        """Ask for the free memory that no driver reports: that of the engine's own cards, and of other computers."""
        if not self._beside().monitors:  # Such a figure is kept as it was without them, and their plans are taken off.
            self.engines.refresh_devices(job, at_once, self.engine if self._engine_name else None)
        self.remotes.refresh(job, at_once)

    def machine(self) -> Machine:
        engine = self.engine
        machine = self.remotes.joined(self.engines.reader_for(engine).read(), engine)
        return self._beside().left_over(replace(machine, notes=machine.notes + (engine.notes if engine else ())))

    def situation(self, goal: Goal, machine: Machine | None = None) -> Situation:
        """`machine` is a reading of this computer that was just taken."""
        traits = self.traits
        machine = machine or self.on(traits.engine).machine()
        return Situation(machine, goal, traits, self.calibration.load(), own_min_batch=own_min_batch())

    def use_fastest_engine(self, model: Model, variant: Variant, goal: Goal, job: Job) -> bool:
        """Switch to the engine that is fastest for this model, unless the user chose one. Return whether it changed."""
        if not self.engines.candidates[1:] or not (best := self._fastest_engine(model, variant, goal)):
            return False
        if changed := best.traits.engine != self.traits.engine:
            self.engines.use(best)
            self.refresh_devices(job, at_once=True)
        return changed

    def _fastest_engine(self, model: Model, variant: Variant, goal: Goal) -> Engine | None:
        ranks, candidates = {}, self.engines.candidates
        refusers = {identity for identity, refused in self._refusals if refused == variant.shape.architecture}
        for position, engine in enumerate(candidates):
            if engine.traits.identity in refusers or (refusers and not engine.traits.dry_run):
                continue  # One without a dry run would refuse the model only after its download.
            with suppress(Problem):  # It lacks something that was pinned.
                plan = plan_variant(model, variant, self.on(engine.traits.engine).situation(goal))
                ranks[position] = (not plan.fits, plan.cost * _WORTH_SWITCHING**position)
        return candidates[min(ranks, key=lambda position: ranks[position])] if ranks else None

    def confirm(self, plan: Plan, rivals: Sequence[Plan], job: Job) -> Plan:
        """Check a plan with its engine's dry run. A model that is too new for it gets a new plan on another engine."""
        while engine := self.engines.named(plan.engine):
            if (engine := self.engines.obeying_pause(engine)).hides_gpus and plan.used_gpus:
                break
            try:
                return explain(confirm(plan, engine, self.home, job), rivals)
            except EngineTooOld:
                self._refusals.add((engine.traits.identity, plan.variant.shape.architecture))
                if not (other := self._fastest_engine(plan.model, plan.variant, goal := plan.situation.goal)):
                    raise
                self.engines.use(other)
                (planner := self.on(other.traits.engine)).refresh_devices(job, at_once=True)
                plan = plan_variant(plan.model, plan.variant, planner.situation(goal))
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
        engines = self.engines
        fetched = fetch(
            variant, lambda *work: quantize(engines.obeying_pause(engines.require(job)), *work), job, self.home
        )
        projector = fetch_projector(model.projector, job, self.home) if model.projector and vision else model.projector
        variants = tuple(fetched if each is variant else each for each in model.variants)
        return replace(model, variants=variants, projector=projector), fetched
