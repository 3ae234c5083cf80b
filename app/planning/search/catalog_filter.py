"""Finds the catalog's models that are worth planning, since a plan takes milliseconds and there are many."""

from dataclasses import replace

from elbowroom.app.models.model import Model, Variant
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.memory import budget
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.plan import SLOW_WRITING, Plan
from elbowroom.app.planning.search.expert_cache import may_cache
from elbowroom.app.planning.search.levers import MOST_GUESSES
from elbowroom.app.planning.settings import NGRAM_TYPE, Context
from elbowroom.app.planning.speed.rates import cpu_rates
from elbowroom.app.planning.speed.times import SpeedModel

_MOST_FROM_A_HEAD = 2.6  # times the speed without it


def unpinned(situation: Situation) -> Situation:
    """Settings that were fixed for one model say nothing about another."""
    return replace(situation, goal=replace(situation.goal, pins=Pins(), vision=False))


def weights_budget(situation: Situation) -> int:
    """Return the most bytes of weights that the cards and RAM could hold together."""
    gpus = situation.machine.gpus
    own_memory = sum(size for index, size in _card_budgets(situation).items() if not gpus[index].unified)
    return own_memory + budget.ram_budget(situation.machine.ram)


def could_be_usable(model: Model, variant: Variant, situation: Situation) -> bool:
    """Return False only where no placement would fit and write at a readable pace."""
    shape, budgets = variant.shape, _card_budgets(situation)
    if shape.size - shape.lazy_size > weights_budget(situation):
        return False
    read = shape.output.read + sum(block.weights.read for block in shape.blocks)
    gain = _MOST_FROM_A_HEAD if model.head_for(variant) or model.twin else 1
    return (read - sum(budgets.values())) * cpu_rates(shape, situation).byte * SLOW_WRITING <= gain


def least_turn(model: Model, variant: Variant, situation: Situation, answer: int | None = None) -> float:
    """Return a time that the `Pace` of no unpinned plan beats, with or without a head. It takes no search.

    `answer` is a number of tokens to write in place of the goal's.
    """
    if situation.calibration.tunings or situation.calibration.guessing:  # what was measured may beat any calculation
        return 0
    turn, gpus = situation.goal.turn, situation.usable_gpus
    budgets = (budget.gpu_budget(situation.machine.gpus[index], situation.goal, False) for index in gpus)
    overheads = situation.overheads(variant.shape)
    on_cards = sum(max(size - overheads[index], 0) for index, size in zip(gpus, budgets, strict=True))
    scale = situation.footprint(variant.shape).calculation.weights
    speed = SpeedModel(Layout(variant.shape), situation)
    head = model.head_for(variant) or (model.twin.head if model.twin else None)
    most = MOST_GUESSES if head else 0
    best = Context(1, 1, other_speculation=(NGRAM_TYPE,), expert_cache=may_cache(variant.shape, situation))
    contexts = (replace(best, guesses=guesses) for guesses in range(most + 1))
    token = min(speed.least_token(context, gpus, on_cards / scale, head) for context in contexts)
    return speed.least_reading(gpus, turn.prompt) + (answer or turn.answer) * token


def twin_model(model: Model) -> Model | None:
    """Return the model as its twin repository has it, with the prediction head inside each file."""
    twin = model.twin
    return Model(model.name, twin.reference, tuple(map(twin.of, model.variants))) if twin else None


def uses_head(plan: Plan) -> bool:
    return plan.settings.context.guesses > 0


def _card_budgets(situation: Situation) -> dict[int, int]:
    gpus = {index: situation.machine.gpus[index] for index in situation.usable_gpus}
    return {
        index: max(budget.gpu_budget(gpu, situation.goal, False) - budget.usual_overhead(gpu), 0)
        for index, gpu in gpus.items()
    }
