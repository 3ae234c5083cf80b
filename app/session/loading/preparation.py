"""From a LoadRequest to a Plan that can start: the file on disk, and the memory that is free now."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.environment import own_min_batch
from elbowroom.app.hardware.machine import Machine
from elbowroom.app.models.local import read_projector
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.pins import check_pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.recommendation import explain
from elbowroom.app.planning.request import LoadRequest, is_sketch
from elbowroom.app.planning.search.quant_choice import choose_quant, plan_each
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.session.loading.planner import Planner
from elbowroom.app.store.home import Home


def prepare(
    request: LoadRequest,
    opened: Model | None,
    planner: Planner,
    job: Job,
    may_download: bool = True,
    steer: Callable[[Plan], Plan] = lambda plan: plan,
    keeps_engine: bool = False,
    take_turn: Callable[[Model, Variant], None] = lambda model, variant: None,
) -> Plan:
    """`opened` is the request's model, where its headers have been read already. `steer` may change the first plan.

    `take_turn` is called once the files are there, and returns when the memory that is free may be planned for.
    """
    goal = request.goal
    is_open = opened and not all(map(is_sketch, opened.variants))
    model = opened if opened and is_open else _open(request, planner.home, job, waits=may_download)
    if request.projector and request.projector != (model.projector and model.projector.path):
        model = replace(model, projector=read_projector(request.projector))
    if not may_download:
        model = _as_on_disk(model, planner, job)
    engine = planner.engines.require(job)
    described = request.machine and Situation(
        request.machine, goal, _only_flags(engine.traits), own_min_batch=own_min_batch()
    )
    variant = request.variant_in(model) or choose_quant(model, described or planner.situation(goal))[0].variant
    check_pins(model, variant, described or planner.situation(goal))  # before the download
    _require_files(variant.path, model.projector.path if model.projector and goal.vision else None)
    model, variant = planner.obtain(model, variant, goal.vision, job)
    take_turn(model, variant)
    if not described and not keeps_engine and variant.shape.role.writes:
        planner.use_fastest_engine(model, variant, goal, job)
    planner = planner.on(engine.traits.engine if described else planner.traits.engine)
    planner.refresh_devices(job)
    situation = described or planner.situation(goal)
    rivals = list(plan_each(model, situation, but=variant))
    plan = planner.with_head_file(steer(plan_variant(model, variant, situation)), job)
    if described:
        return _on_these_devices(explain(plan, rivals), planner.machine())
    if not plan.side_head and (head := plan.model.side_head) and not head.path:  # no later plan can count on it
        plan = replace(plan, model=replace(plan.model, side_head=None))
    return planner.confirm(plan, rivals, job)


def _as_on_disk(model: Model, planner: Planner, job: Job) -> Model:
    if not planner.engines.find(job):
        raise Problem(
            "llama.cpp is not installed yet.", "Install it in Settings, or with `elbowroom engines --install`."
        )
    if not (variants := tuple(each for each in model.variants if each.path)):
        raise Problem(f"{model.name} is not on this computer yet.", "Start it in Elbowroom, which downloads it.")
    return replace(
        model,
        variants=variants,
        projector=model.projector if model.projector and model.projector.path else None,
        side_head=model.side_head if model.side_head and model.side_head.path else None,
    )


def _only_flags(traits: EngineTraits) -> EngineTraits:
    """A machine file is planned for a current official build, but it can be started only with this engine's flags."""
    return EngineTraits(traits.flags, spec_types=traits.spec_types, described=True, runs_on=traits.engine)


def _open(request: LoadRequest, home: Home, job: Job, waits: bool) -> Model:
    model = open_model(request.model, home, job, waits=waits, needed_quant=request.quant)
    return replace(model, name=request.name or model.name)


def _require_files(*paths: Path | None) -> None:
    """A running engine outlives its files, so their loss first shows at a wake or a restart."""
    for path in paths:
        if path and not path.exists():
            what = f"The model's file {path} has been deleted or moved, or its disk is gone."
            raise Missing(what, "Put it back and start again, or choose another model.")


def _on_these_devices(plan: Plan, here: Machine) -> Plan:
    """Give a described machine's cards this engine's names: by identity where the file has it, or else in order."""
    described, used = plan.situation.machine, plan.settings.placement.gpus
    real = [gpu for gpu in here.gpus if gpu.device and not gpu.link]
    if len(used) > max(len(real), 1):
        what = f"The machine file's plan uses {len(used)} GPUs, and llama.cpp finds {len(real)} here."
        raise Problem(what, "Leave out --machine to plan for this computer.")
    # With no device, llama.cpp leaves every layer on the processor.
    names: dict[int, str | None] = {} if real else dict.fromkeys(used, "none")
    for index in used if real else ():
        left = [gpu for gpu in real if gpu.device not in names.values()]
        same = [gpu for gpu in left if gpu.uuid and gpu.uuid == described.gpus[index].uuid]
        in_order = [gpu for gpu in real[index : index + 1] if gpu in left]
        names[index] = (same or in_order or left)[0].device
    gpus = tuple(replace(gpu, device=names.get(index)) for index, gpu in enumerate(described.gpus))
    return replace(plan, situation=plan.situation.with_gpus(gpus))
