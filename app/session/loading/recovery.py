"""What to do when the engine has ended by itself: try again only where memory or another computer was the cause."""

from dataclasses import dataclass, replace
from typing import Literal

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import rate_text
from elbowroom.app.diagnosis.engine_exit import EngineExit
from elbowroom.app.diagnosis.finding import Cause, Finding, Severity
from elbowroom.app.diagnosis.logs.shortage import Buffer, Shortage
from elbowroom.app.engine.flags import pinned_flags
from elbowroom.app.models.local import read_variant
from elbowroom.app.models.model import Model
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.oom_limits import OomLimits
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.speculation import pinned_types
from elbowroom.app.planning.memory import budget
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.recommendation import explain
from elbowroom.app.planning.search.after_oom import MOST_RETRIES, OomFailure, Shrink, is_stale, offer_after, plan_after
from elbowroom.app.planning.search.quant_choice import choose_quant, plan_each
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.speed.network import links_of
from elbowroom.app.planning.wording.changes import describe_change, describe_gain
from elbowroom.app.session.loading.planner import Planner

_OTHER_CAUSES = (Cause.PORT_IN_USE, Cause.ACCESS_DENIED, Cause.UNSUPPORTED_CPU)
_OF_THE_FILE = (Cause.DAMAGED_FILE, Cause.UNSUPPORTED_MODEL)

_GIVES = {Buffer.WEIGHTS: Shrink.WEIGHTS, Buffer.CONTEXT: Shrink.CONTEXT, Buffer.SCRATCH: Shrink.UBATCH}


def plainer_limits(plan: Plan, ending: EngineExit, loaded: bool) -> tuple[OomLimits, Cause, str] | None:
    """Return the limits for the next plan, with the cause and the words for it. None if no lever is to blame."""
    pins, known, shortage = plan.situation.goal.pins, plan.situation.learned(plan.variant.shape), ending.shortage
    mapped = replace(known, mapped=True), Cause.HOST_OUT_OF_MEMORY, "The weights could not be pinned in RAM"
    pinned = plan.settings.placement.pinned and pins.load_mode is None
    if pinned and (ending.pinning_failed or (shortage and not shortage.on_gpu)):
        return mapped
    if plan.settings.split_tensors and not ending.killed and ending.cause not in _OTHER_CAUSES:
        return replace(known, usual_placement=True), Cause.BAD_SETTING, "llama.cpp failed with the tensor split"
    if shortage or ending.killed or ending.cause in _OTHER_CAUSES:
        return None
    # A bad setting is most likely one of the user's own, and only a head can be what is wrong with a file.
    if (ending.cause is Cause.BAD_SETTING and pins.flags) or (
        ending.cause in _OF_THE_FILE and not plan.settings.context.guesses
    ):
        return None
    if plan.chose_expert_cache and ending.cause not in _OF_THE_FILE:
        return replace(known, usual_placement=True), Cause.BAD_SETTING, "llama.cpp failed with the expert cache"
    if loaded:
        return None
    if plan.settings.context.speculation and pinned_types(pins) is None and not known.plain:
        return replace(known, plain=True), Cause.BAD_SETTING, "llama.cpp could not start with speculation"
    return mapped if pinned and ending.cause not in _OF_THE_FILE else None


def lost_servers(failed: Plan, ending: EngineExit, planner: Planner, job: Job) -> list[str]:
    """Ask which servers are lost, since an engine that was ended for their silence has printed nothing."""
    if not (used := list(dict.fromkeys(link.address for link in links_of(failed).values()))):
        return []
    planner.remotes.refresh(job, at_once=True)
    # llama.cpp does not say which one failed.
    return planner.remotes.failed(used) or (used if ending.remote_said and not ending.shortage else [])


def situation_without(lost: list[str], failed: Plan, planner: Planner, job: Job) -> Situation:
    """A pinned split keeps the shares of the devices that are left."""
    planner.remotes.set_aside(lost)
    planner.refresh_devices(job, at_once=True)
    goal, machine = failed.situation.goal, planner.machine()
    shares = dict(
        zip((gpu.device for gpu in failed.situation.machine.gpus), goal.pins.tensor_split or (), strict=False)
    )
    split = tuple(shares.get(gpu.device, 0) for gpu in machine.gpus)
    return planner.situation(goal, machine).with_pins(tensor_split=split if any(split) else None)


def loss_finding(what: str, ending: EngineExit, failed: Plan, plan: Plan) -> Finding:
    return Finding(
        "remote_lost",
        f"{what}.",
        f"The model now runs without it. {describe_gain(failed, plan)}",
        (f"llama.cpp said: “{ending.remote_said}”" if ending.remote_said else "Its RPC server stopped answering",),
        "Check the network and ggml-rpc-server there, and then start the model again.",
        Severity.WARNING,
    )


@dataclass(frozen=True)
class EngineFailure:
    """An engine that ended by itself, or could not go on."""

    plan: Plan
    exit: EngineExit
    answered: bool = False  # it had answered a request
    is_first: bool = True  # since the model was started or woken
    loaded: bool = False


@dataclass(frozen=True)
class Recovery:
    cause: Cause | Literal["remote_lost"]
    change: str
    finding: Finding | None = None
    our_error: bool = False  # the memory was free as planned, twice, so the new limits are worth keeping


class PinnedTooHigh(Problem):
    """Only the user may change a pinned setting, so this carries the offer."""

    def __init__(self, what: str, next_step: str, offer: Plan) -> None:
        super().__init__(what, next_step)
        self.offer = offer


def recover(failure: EngineFailure, retries: int, any_quant: bool, planner: Planner, job: Job) -> tuple[Plan, Recovery]:
    """Return the next plan to try. Raise the Problem where there is to be no retry."""
    failed, ending, planner = failure.plan, failure.exit, planner.on(failure.plan.engine)
    if lost := lost_servers(failed, ending, planner, job):
        return _without(lost, failed, ending, retries, any_quant, planner, job)
    if damage := unlogged_damage(failure):
        raise damage
    shortage = ending.shortage or _unlogged_shortage(failed, ending, planner, job)
    if retries < MOST_RETRIES and (
        plainer := plainer_limits(failed, replace(ending, shortage=shortage), failure.loaded)
    ):
        return _within(*plainer, failed, planner, job)
    if not shortage:
        raise ending.problem
    memory = "The GPU ran out of memory" if shortage.on_gpu else "System memory ran out"
    cause = Cause.GPU_OUT_OF_MEMORY if shortage.on_gpu else Cause.HOST_OUT_OF_MEMORY
    if retries >= MOST_RETRIES:
        raise Problem(f"{memory}, and again in each of {retries} more tries.", ending.problem.next_step)
    job.report(f"{memory}. Planning again")
    planner.refresh_devices(job, at_once=True)
    now = planner.situation(failed.situation.goal)
    limits = {**now.calibration.oom_limits, **failed.situation.calibration.oom_limits}  # the newest are not saved yet
    now = replace(now, calibration=replace(now.calibration, oom_limits=limits))
    shrink = _GIVES.get(shortage.buffer) or _by_size(failed, shortage.size)
    oom = OomFailure(replace(failed, model=_on_disk(failed, any_quant)), shortage.on_gpu, shrink, shortage.device)
    our_error = not is_stale(oom, now)
    if our_error and shortage.on_gpu and failed.fits and failure.is_first:
        # Another program's spike, gone by now, looks the same as our own error. Only a second try tells them apart.
        return failed, Recovery(cause, f"{memory}, but there is room now. Started again with the same settings.")
    if not (plan := plan_after(oom, now, retries)):
        raise _refusal(memory, oom, offer_after(oom, now)) or ending.problem
    plan = replace(plan, model=failed.model)
    rivals = list(plan_each(plan.model, now, but=plan.variant))
    confirmed = planner.confirm(plan, rivals, job)
    if not oom.is_eased_by(confirmed):
        confirmed = replace(plan, warnings=confirmed.warnings, reasons=confirmed.reasons)
    change = f"{memory}. Started again with {describe_change(failed, confirmed)}."
    return confirmed, Recovery(cause, change, our_error=our_error)


def _within(
    limits: OomLimits, cause: Cause, what: str, failed: Plan, planner: Planner, job: Job
) -> tuple[Plan, Recovery]:
    job.report(f"{what}. Planning again")
    planner.refresh_devices(job, at_once=True)
    now = planner.situation(failed.situation.goal).with_limits(limits, failed.variant.shape)
    plan = planner.confirm(plan_variant(failed.model, failed.variant, now), (), job)
    return plan, Recovery(cause, f"{what}. Started again with {describe_change(failed, plan)}.", our_error=True)


def unlogged_damage(failure: EngineFailure) -> Problem | None:
    """Check the model's file after a load that failed without naming a cause.

    Another thread writes llama.cpp's log, so on a busy machine even an orderly exit can lose its last lines.
    """
    ending, path = failure.exit, failure.plan.variant.path
    is_explained = ending.cause is not Cause.UNKNOWN or ending.killed or ending.shortage
    if failure.loaded or not path or (is_explained and not ending.silent_crash):
        return None
    try:
        read_variant(path)
    except Problem as problem:
        return Problem(f"The model's file is damaged or incomplete. {problem.what}", problem.next_step)
    return None


def _unlogged_shortage(failed: Plan, ending: EngineExit, planner: Planner, job: Job) -> Shortage | None:
    """Return the shortage if a load that crashed without a word had asked for more memory than there is.

    Build 9222 crashes when it cannot allocate its context. Another thread writes the log, so on a busy machine the
    lines that say so die with it. CUDA allocates more as it works, so a plan that it aborts on was short as soon as
    most of its reserve was gone.
    """
    if not ending.silent_crash and not ending.may_be_memory:
        return None
    planner.refresh_devices(job, at_once=True)
    machine = planner.machine()
    free = {gpu.device: gpu.free for gpu in machine.gpus}
    for index, buffers in zip(failed.settings.placement.gpus, failed.allocation.cards, strict=True):
        device = failed.situation.machine.gpus[index].device
        use = failed.memory.gpus[index]
        needed = use.taken + use.reserve // 2 if ending.may_be_memory else buffers.total
        if needed > free.get(device, needed):
            return Shortage(True, Buffer.UNKNOWN, device, None)
    host = failed.memory.host.buffers  # mapped weights can be paged, so they make a load slow and never fail it
    fits = host.context + host.compute <= budget.ram_budget(machine.ram)
    return None if fits else Shortage(False, Buffer.CONTEXT, None, None)


def _without(
    lost: list[str], failed: Plan, ending: EngineExit, retries: int, any_quant: bool, planner: Planner, job: Job
) -> tuple[Plan, Recovery]:
    what = f"The connection to {' and '.join(lost)} was lost"
    bring_back = "Check the network and ggml-rpc-server there, and start again"
    if retries >= MOST_RETRIES:
        raise Problem(f"{what}, after {retries} other plans had failed.", f"{bring_back}.")
    job.report(f"{what}. Planning again")
    now, model = situation_without(lost, failed, planner, job), _on_disk(failed, any_quant)
    plan, rivals = choose_quant(model, now)
    if not plan.fits:
        offer = choose_quant(model, replace(now, goal=replace(now.goal, pins=Pins())))[0]
        if offer.fits:
            flags = " ".join(pinned_flags(replace(now.goal, reserve=None)))
            what = f"{what}, and without it the model does not fit with the settings that you fixed ({flags})."
            raise PinnedTooHigh(what, f"{bring_back}, or leave those out.", explain(replace(offer, model=failed.model)))
        raise Problem(f"{what}, and the model does not fit without it.", f"{bring_back}, or choose a smaller model.")
    plan = planner.confirm(replace(plan, model=failed.model), rivals, job)
    change = f"{what}. Started again without it: {plan.summary}."
    return plan, Recovery("remote_lost", change, loss_finding(what, ending, failed, plan))


def _on_disk(failed: Plan, any_quant: bool) -> Model:
    variants = tuple(each for each in failed.model.variants if each is failed.variant or (any_quant and each.path))
    return replace(failed.model, variants=variants)


def _by_size(failed: Plan, size: int | None) -> Shrink | None:
    """A crash can lose the line that names the buffer, and keep the one with its size."""
    for buffers in (use.buffers for use in failed.memory.gpus):
        for shrink, planned in ((Shrink.CONTEXT, buffers.context), (Shrink.UBATCH, buffers.compute)):
            if size and abs(size - planned) < 0.05 * size:
                return shrink
    return None


def _refusal(memory: str, failure: OomFailure, offer: Plan | None) -> Problem | None:
    if not offer:
        return None
    failed = failure.plan
    kept = pinned_flags(offer.situation.goal)
    let_go = " ".join(flag for flag in pinned_flags(failed.situation.goal) if flag not in kept)
    what = f"{memory} with a setting that you fixed ({let_go}), which Elbowroom does not change unasked."
    speed = rate_text(offer.speed.decode.value)
    change = describe_change(failed, offer)
    writing = f", and write about {speed} tokens/s" if offer.role.writes else ""
    fix = f"Leave out {let_go}. It should then fit, with {change}{writing}."
    return PinnedTooHigh(what, fix, offer)
