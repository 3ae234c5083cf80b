"""Argues the plan of an embedding or reranking model, which reads and never writes."""

from collections.abc import Iterator

from elbowroom.app.common.units import count_text, duration_text, rate_text, size_text
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.situation import STANDARD_PROMPT
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.helper_plan import idle_pins
from elbowroom.app.planning.wording.feel import WORDS_PER_TOKEN

_WORK = {
    ModelRole.EMBEDDING: "It turns text into vectors, at /v1/embeddings.",
    ModelRole.RERANKING: "It scores documents against a query, at /v1/rerank.",
}


def helper_feel(plan: Plan) -> str:
    """Complete a sentence that starts with a grade."""
    tokens = min(STANDARD_PROMPT, plan.variant.shape.trained_context)
    passage = f"a passage of {round(tokens * WORDS_PER_TOKEN, -1):.0f} words"
    speed = rate_text(tokens / plan.turn_seconds)
    return f"it reads {passage} in about {duration_text(plan.turn_seconds)} ({speed} tokens/s, predicted)."


def helper_reasons(plan: Plan) -> Iterator[str]:
    yield f"{plan.model.name} is {plan.role.noun}, and writes no text. {_WORK[plan.role]}"
    yield helper_place(plan)
    yield _longest_input(plan)
    yield f"The quant is {plan.variant.quant}. {plan.quality.sentence}."


def helper_place(plan: Plan) -> str:
    situation = plan.situation
    if plan.used_gpus:
        gpu, use = plan.used_gpus[0], plan.memory.gpus[plan.settings.placement.gpus[0]]
        return (
            f"{gpu.name} has {size_text(gpu.free)} free. The whole model takes {size_text(use.taken)} of it, and "
            f"{size_text(use.reserve)} is set aside for your desktop to grow into."
        )
    if not any(not situation.machine.gpus[index].link for index in situation.usable_gpus):
        return "There is no GPU for it, so it runs on the processor."
    if situation.goal.pins.n_gpu_layers == 0 or situation.goal.vram_cap == 0:
        return "It is kept off the GPU, so it runs on the processor."
    return "No card has enough spare memory for all of it, so it runs on the processor and takes nothing of the GPU."


def _longest_input(plan: Plan) -> str:
    longest, trained, slots = plan.context_per_request, plan.variant.shape.trained_context, plan.settings.context.slots
    text = f"An input may have {longest:,} tokens"
    if longest == trained:
        text += ", which is the model's own limit."
    else:
        text += f". The model can take {trained:,}, which would need more memory."
    return f"{text} Up to {count_text(slots, 'input')} are read at once." if slots > 1 else text


def helper_warnings(plan: Plan) -> Iterator[str]:
    memory, pins = plan.memory, plan.situation.goal.pins
    if memory.gpu_shortfall:
        yield (
            f"This plan needs {size_text(memory.gpu_shortfall)} more GPU memory than is spare, and may fail to load. "
            "Leave the GPU layers (-ngl) to Elbowroom, or close a program."
        )
    if memory.ram_shortfall:
        yield (
            f"This plan needs {size_text(memory.ram_shortfall)} more system memory than is available, so it would "
            "crawl or fail. Use shorter inputs or a smaller model, or close programs."
        )
    if plan.gpu_layers and (pins.n_gpu_layers or plan.gpu_layers) < plan.gpu_layers:
        yield f"{plan.role.noun.capitalize()} is never split, so all of its layers go on the GPU. -ngl 0 keeps it off."
    if idle := idle_pins(pins):
        flags = ", ".join(f"--{name.replace('_', '-')}" for name in idle)
        yield f"These settings do nothing for {plan.role.noun}, and are left out: {flags}."
