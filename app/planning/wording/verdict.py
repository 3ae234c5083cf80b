"""Answers "is this all my hardware can do?" with how a plan will feel, and the one change that gains most."""

from contextlib import suppress
from dataclasses import dataclass, replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import duration_text, rate_text, size_text
from elbowroom.app.hardware.gpu_table import maker_of
from elbowroom.app.hardware.machine import Backend, Gpu
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import uncounted_flags
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.inputs.tuning import Tuning, cards_sharing_layers, matched_cards, supposing
from elbowroom.app.planning.pace import FELT, Grade, Pace, completion_seconds, grade_of
from elbowroom.app.planning.plan import SLOW_WRITING, Alternative, Plan
from elbowroom.app.planning.search.alternatives import alternatives_for, felt_alternatives
from elbowroom.app.planning.search.quicker_plans import speedup
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording import limits
from elbowroom.app.planning.wording.feel import with_download, writing_feel
from elbowroom.app.planning.wording.helpers import helper_feel, helper_place

ALL_IT_CAN_DO = "This is all that your hardware can do with this model."
CAN_DO_MORE = "Your hardware can do more."
_USES = {
    Purpose.CHAT: "to chat",
    Purpose.CODING: "for coding",
    Purpose.DOCUMENTS: "for long documents",
    Purpose.AGENT: "for an agent",
}
_PROMPTS = {
    Purpose.CHAT: "a question",
    Purpose.CODING: "a file of code",
    Purpose.DOCUMENTS: "a 25-page document",
    Purpose.AGENT: "the first prompt",
}
_OPENINGS = {Grade.INSTANT: "Instant", Grade.COMFORTABLE: "Comfortable", Grade.SLOW: "Slow"}
_BUTTONS = {"unpin": "Leave it to Elbowroom", "context": "Shorten the context"}


@dataclass(frozen=True)
class Fix:
    summary: str
    button: str = ""  # empty where only the user can do it
    plan: Plan | None = None  # what the button starts. Without one, it gets a better engine


@dataclass(frozen=True)
class Verdict:
    grade: Grade | None  # None where no speed is known
    feel: str
    ceiling: str  # whether this is all that the hardware can do
    fix: Fix | None = None
    why: str = ""

    @property
    def summary(self) -> str:
        return f"{self.feel} {self.ceiling}".strip()

    @property
    def tone(self) -> str:
        return "good" if self.grade and self.grade.is_good else "warning" if self.grade is Grade.SLOW else "bad"


BETTER_ENGINE = Fix("The official build of llama.cpp would be faster.", "Get the official build")


def verdict_on(plan: Plan, measured: Grade | None = None) -> Verdict:
    """Judge a plan that has its alternatives. A grade that was `measured` takes the place of the predicted one."""
    grade = measured or grade_of(plan)
    felt = felt_alternatives(plan, grade.is_good)
    if grade.is_good:
        felt = [each for each in felt if each.kind != "model"]
    fix = _as_fix(felt[0]) if felt else None
    if not plan.fits:
        on_gpu, in_ram = plan.memory.gpu_shortfall, plan.memory.ram_shortfall
        lack = f"{size_text(on_gpu or in_ram)} more {'GPU memory' if on_gpu else 'RAM'}"
        feel = f"Does not fit: it needs {lack} than is free."
        return Verdict(grade, feel, _pins_cost(felt, "leaves no room"), fix)
    if not plan.role.writes:
        return Verdict(grade, f"{_OPENINGS.get(grade, 'Too slow')}: {helper_feel(plan)}", "", why=helper_place(plan))
    feel, why = feel_of(Pace.of(plan), plan.situation.goal.purpose, plan.speed.decode.value), _why(plan)
    if plan.role is ModelRole.AUTOCOMPLETE:
        feel = _completion_feel(plan, grade)
    if ceiling := _pins_cost(felt, "costs speed"):
        return Verdict(grade, feel, ceiling, fix, why)
    faster = plan.situation.traits.faster_build
    better = Fix(f"{faster.obstacle} {faster.remedy}", faster.button) if faster else BETTER_ENGINE
    if _engine_costs(plan) and not (felt and felt[0].kind == "model"):
        return Verdict(grade, feel, "Your hardware can do more than this build of llama.cpp lets it.", better, why)
    if not grade.is_good and felt and not any(_keeps_the_file(each) and grade_of(each.plan).is_good for each in felt):
        return Verdict(grade, feel, "No setting makes this file fast here.", fix, why)
    if fix:
        return Verdict(grade, feel, CAN_DO_MORE, fix, why)
    return Verdict(grade, feel, _ceiling(plan), better if faster else None, why)


def feel_of(pace: Pace, purpose: Purpose, writing: float, source: str = "predicted") -> str:
    """Say how a pace feels. `writing` is the speed to name, which for a prediction is that of an empty context."""
    grade, use = pace.grade, _USES[purpose]
    opening = _OPENINGS.get(grade, f"Too slow {use}")
    is_shown_slow = (pace.writing < SLOW_WRITING) == (writing < SLOW_WRITING)
    rate, later = (writing, "") if is_shown_slow else (pace.writing, " once the context fills")
    writes = f"writes {writing_feel(rate)}{later} ({rate_text(rate)} tokens/s, {source})"
    if purpose is Purpose.CHAT and pace.strain <= 1:
        return f"{opening}: it {writes}."
    wait = duration_text(pace.first_prompt or pace.reading)
    return f"{opening}: it reads {_PROMPTS[purpose]} in about {wait}, and {writes}."


def own_model_feel(plan: Plan) -> str:
    """Say in one sentence how a chat model that the user already has would run."""
    own, goal = f"Your {plan.model.name}", plan.situation.goal
    if not plan.fits:
        return f"{own} is too large for the memory that is free."
    pace, use = Pace.of(plan), _USES[goal.purpose]
    if pace.grade.is_good and plan.context_per_request < goal.turn.least_context:
        return f"{own} holds too little {use} here: {plan.context_per_request:,} tokens."
    if pace.grade.is_good:
        return f"{own} runs well here: it writes {writing_feel(plan.speed.decode.value)}."
    how = writing_feel(pace.writing)
    if pace.writing >= SLOW_WRITING or pace.reading > pace.seconds / 2:
        how = f"it reads {_PROMPTS[goal.purpose]} in about {duration_text(pace.first_prompt or pace.reading)}"
    return f"{own} is {'slow' if pace.grade is Grade.SLOW else f'too slow {use}'} here: {how}."


def own_model_ceiling(plan: Plan) -> str:
    """Say what would make a slow model run well as it is, or that nothing would."""
    if grade_of(plan).is_good or (plan.situation.machine.gpus and not plan.situation.usable_gpus):
        return ""  # With an engine that can use the card, it may yet be fast.
    cures = (each for each in alternatives_for(plan, ()) if _keeps_the_file(each) and grade_of(each.plan).is_good)
    return next((each.summary for each in cures), "No setting makes it fast." if plan.fits else "")


def _completion_feel(plan: Plan, grade: Grade) -> str:
    wait, rate = duration_text(completion_seconds(plan)), rate_text(plan.speed.decode.value)
    opening = _OPENINGS.get(grade, "Too slow to type with")
    return f"{opening}: it suggests a line of code in about {wait} (writing {rate} tokens/s, predicted)."


def is_at_ceiling(plan: Plan) -> bool:
    """Say whether no setting, quant or card that we know of would make this plan clearly quicker."""
    return _ceiling(plan) == ALL_IT_CAN_DO


def _ceiling(plan: Plan) -> str:
    """Say whether a plan with no fix is the most that the hardware can do."""
    situation = plan.situation
    if flags := uncounted_flags(situation.goal.pins):
        return f"Elbowroom cannot tell whether your hardware could do more, since it does not plan for {flags[0]}."
    if faster := situation.traits.faster_build:
        return f"It may be somewhat quicker with {faster.name} of llama.cpp."
    if matched_cards(situation) and not plan.settings.split_tensors:
        trial = " Tuning tries that." if cards_sharing_layers(situation) and _cards_could_hold(plan) else ""
        return f"Your cards may do more if they share each layer (--split-mode tensor).{trial}"
    return f"It would be somewhat quicker with {plan.quicker_with}." if plan.quicker_with else ALL_IT_CAN_DO


def _cards_could_hold(plan: Plan) -> bool:
    situation = supposing(Tuning(split_tensors=True), plan.variant.shape, plan.situation)
    return plan_variant(plan.model, plan.variant, situation).settings.split_tensors


def _keeps_the_file(alternative: Alternative) -> bool:
    return alternative.kind in ("unpin", "context", "close_program", "integrated_gpu")


def _pins_cost(felt: list[Alternative], harm: str) -> str:
    flags = dict.fromkeys(flag for each in felt if each.pin for flag in each.pin.split(", "))
    return f"What you fixed ({', '.join(flags)}) {harm}." if flags else ""


def _engine_costs(plan: Plan) -> bool:
    situation = plan.situation
    traits, has_idle_gpu = situation.traits, bool(situation.machine.gpus and not situation.usable_gpus)
    lacks_kernels = not traits.fast_cpu_kernels and situation.machine.cpu.avx2
    if not (has_idle_gpu or traits.slow_blas or lacks_kernels or traits.faster_build):
        return False
    if traits.faster_build and traits.faster_build.is_cuda:
        situation = situation.with_gpus(map(_on_cuda, situation.machine.gpus))
    official = EngineTraits() if has_idle_gpu else replace(traits, cpu_features=None, blas=False)
    with suppress(Problem):  # that build may not take one of the pins
        there = replace(situation.with_pins(flags=None), traits=official)
        return speedup(plan, plan_variant(plan.model, plan.variant, there)) >= FELT
    return False


def _on_cuda(gpu: Gpu) -> Gpu:
    is_nvidia = not gpu.link and maker_of(gpu.name, gpu.backend) == maker_of("", Backend.CUDA)
    return replace(gpu, backend=Backend.CUDA) if is_nvidia else gpu


def _why(plan: Plan) -> str:
    pace = Pace.of(plan)
    return str(limits.prefill_limit(plan) if pace.reading > pace.seconds / 2 else limits.decode_limit(plan))


def _as_fix(alternative: Alternative) -> Fix:
    if not alternative.can_be_applied:
        return Fix(alternative.summary)
    button = with_download(_BUTTONS.get(alternative.kind, "Switch"), alternative.plan)
    return Fix(alternative.summary, button, alternative.plan)
