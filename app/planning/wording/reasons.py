"""Argues a plan in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from elbowroom.app.common.units import count_text, duration_text, rate_text, size_text
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import brings_draft_file, may_call_tools, uncounted_flags
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.inputs.oom_limits import NO_OOM_LIMITS
from elbowroom.app.planning.inputs.speculation import head_is_barred
from elbowroom.app.planning.memory import kv_cache
from elbowroom.app.planning.memory.allocation import table_on_disk
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.plan import SLOW_WRITING, Plan
from elbowroom.app.planning.search.expert_cache import may_cache
from elbowroom.app.planning.search.levers import USUAL_GUESSES, WORTH_PINNING, reading_speeds
from elbowroom.app.planning.search.optimizer import WORTH_A_DRAWBACK, is_unsure
from elbowroom.app.planning.settings import DEFAULT_MIN_BATCH, MIN_BATCH_VARIABLE, NGRAM_TYPE
from elbowroom.app.planning.speed.times import SpeedModel
from elbowroom.app.planning.wording import limits
from elbowroom.app.planning.wording.changes import describe_tuning
from elbowroom.app.planning.wording.feel import WORDS_PER_TOKEN
from elbowroom.app.planning.wording.helpers import helper_reasons, helper_warnings


def lever_reasons(plan: Plan) -> Iterator[str]:
    context = plan.settings.context
    if plan.model.head_for(plan.variant):
        yield _head_on(plan) if context.guesses else f"The model's prediction head (MTP) is off: {_why_off(plan)}."
    if NGRAM_TYPE in context.other_speculation:
        yield "Where an answer repeats earlier text, as rewritten code does, whole lines are guessed at once (n-gram)."
    yield from _expert_cache(plan)
    yield from _pinning(plan)
    yield from _short_prompts(plan)
    if context.ubatch > 512 and plan.speed.prompt_time.copy and not plan.situation.goal.pins.ubatch_size:
        yield f"Prompts are read {context.ubatch:,} tokens at a time, so the weights in RAM are copied less often."
    if size := table_on_disk(plan.variant.shape, plan.situation):
        yield f"A table of {size_text(size)} stays on disk and needs no RAM. It is quick only on an SSD."


def _expert_cache(plan: Plan) -> Iterator[str]:
    context, placement, model = plan.settings.context, plan.settings.placement, plan.speed.model
    was_slow = model.caching and model.caching.step_scale > 1
    if share := model.cached_share(context, placement):
        if model.caching or plan.tuning.expert_cache_share is not None:
            source = "Its speed was measured here."
        elif plan.chose_expert_cache:
            source = "Its gain is predicted from others' reports. If it proves slower here, later plans leave it out."
        else:
            source = "Its speed is predicted from others' reports."
        size = size_text(context.expert_cache)
        yield f"An expert cache of {size} holds the {share:.0%} of the experts that were used last. {source}"
    elif was_slow and not plan.all_on_gpu and may_cache(plan.variant.shape, plan.situation):
        yield "The expert cache is off: it was slower here than predicted. `elbowroom forget` gives it another try."


def _short_prompts(plan: Plan) -> Iterator[str]:
    if (least := plan.min_batch) is None:
        return
    if plan.situation.own_min_batch is not None:
        yield f"The weights in RAM are copied to the card for {least:,} tokens or more, by your {MIN_BATCH_VARIABLE}."
    elif least > DEFAULT_MIN_BATCH and plan.situation.copies_weights(plan.settings.context):
        yield f"For a prompt of under {least} tokens, the weights in RAM are not copied to the card."


def _head_on(plan: Plan) -> str:
    context, guessing = plan.settings.context, plan.speed.model.guessing
    text = f"The model's prediction head (MTP) is on, and guesses {count_text(context.guesses, 'token')} ahead"
    if plan.other_way:
        text += f": {rate_text(plan.speed.decode.value)} tokens/s instead of {rate_text(plan.other_way.decode)}"
    right = (guessing.tokens_per_step(context.guesses) - 1) / context.guesses
    source = "as measured here" if guessing.steps else "as others have published"
    size = size_text(_head_memory(plan))
    return f"{text}. That counts on {right:.0%} of its guesses being right, {source}. It takes {size}."


def _head_memory(plan: Plan) -> int:
    shape, context = plan.variant.shape, plan.settings.context
    states = sum(kv_cache.layer_sizes(shape, context)) - sum(kv_cache.layer_sizes(shape, replace(context, guesses=0)))
    return (
        (shape.head.size if shape.head else 0)
        + states
        + sum(use.buffers.head for use in (*plan.memory.gpus, plan.memory.host))
    )


def _why_off(plan: Plan) -> str:
    if plan.tuning.plain or plan.tuning.draft:
        return "tuning measured it to be faster without"
    if barred := head_is_barred(plan.variant.shape, plan.situation):
        return barred
    if plan.other_way is None:
        return "llama.cpp could not load it"
    if not plan.other_way.fits_as_well:
        return "there is no room for it"
    other, guessing = plan.other_way, plan.speed.model.guessing
    longer = other.turn_seconds / plan.turn_seconds - 1
    effect = (
        f"{longer:.0%} longer" if longer >= 0.005 else f"only {-longer:.0%} less time" if longer < -0.005 else "as long"
    )
    turn = f"A typical turn would take {effect} with it"
    if longer < 1 / WORTH_A_DRAWBACK - 1:
        return "it would be quicker, but only at the cost of context or precision"
    if guessing.steps and guessing.acceptance < plan.situation.usual_guessing.acceptance * 0.8:
        return f"too few of its guesses were right here. {turn}. `elbowroom forget` gives it another try"
    if plan.speed.paged:
        return f"part of the model is read from disk, and checking guesses would read more. {turn}"
    if plan.speed.model.head_reading(replace(plan.settings.context, guesses=1), plan.settings.placement) > 1.1:
        source = "was seen to" if guessing.reading_scale else "is reported to"
        return f"it {source} slow the reading of prompts on this hardware. {turn}"
    reading = plan.prompt_time_at(plan.situation.goal.turn.prompt, plan.situation.goal.turn.history).total
    if other.decode >= WORTH_A_DRAWBACK * plan.speed.decode.value and reading > plan.turn_seconds / 2:
        return f"it speeds up only writing, and this goal is mostly reading. {turn}"
    if _gain_if_it_took_no_memory(plan) >= WORTH_A_DRAWBACK**2 and plan.used_gpus:
        return f"its memory would crowd layers or context off the card, which eats the gain. {turn}"
    return f"checking guesses takes this hardware nearly as long as writing them. {turn}"


def _gain_if_it_took_no_memory(plan: Plan) -> float:
    model = SpeedModel(Layout(plan.variant.shape, plan.model.head_for(plan.variant)), plan.situation)
    context = replace(plan.settings.context, guesses=USUAL_GUESSES)
    guessing = model.token(context, plan.settings.placement, 0, plan.speed.paged)
    return plan.speed.token_time.total / guessing.total


def _pinning(plan: Plan) -> Iterator[str]:
    situation, placement, context = plan.situation, plan.settings.placement, plan.settings.context
    if not plan.speed.prompt_time.copy or plan.all_on_gpu or not situation.traits.pins_ram:
        return
    mapped, pinned = reading_speeds(plan.speed.model, context, placement, situation, plan.speed.paged)
    faster = f"prompts are read {pinned / mapped - 1:.0%} faster"
    if placement.pinned:
        yield (
            f"The {size_text(plan.memory.host.buffers.weights)} of weights in RAM are pinned there, so {faster}. "
            "The model takes longer to load, and other programs cannot borrow that RAM."
        )
    elif situation.goal.turn.reads_much and not situation.goal.pins.load_mode and pinned >= WORTH_PINNING * mapped:
        failed = situation.learned(plan.variant.shape).mapped
        why = "pinning them failed before" if failed else "RAM is too tight to pin them"
        yield f"The weights in RAM stay mapped from the file: {why}. Where they are pinned, {faster}."


def reasons_for(plan: Plan, rivals: Sequence[Plan]) -> tuple[str, ...]:
    if not plan.role.writes:
        return *helper_reasons(plan), *_oom_limits(plan)
    return (
        *_autocomplete(plan),
        str(limits.decode_limit(plan)),
        *_instead(plan),
        *filter(None, [first_prompt(plan)]),
        _quant(plan, rivals),
        *_cards(plan),
        str(limits.prefill_limit(plan)),
        *lever_reasons(plan),
        _context(plan),
        *_projector(plan),
        *_oom_limits(plan),
        *_tuning(plan),
    )


def _autocomplete(plan: Plan) -> Iterator[str]:
    if plan.role is ModelRole.AUTOCOMPLETE:
        yield f"{plan.model.name} is a base model for code. It serves an editor's autocomplete, at /infill."


def warnings_for(plan: Plan) -> Iterator[str]:
    situation, shape = plan.situation, plan.variant.shape
    yield from _shortages(plan) if shape.role.writes else helper_warnings(plan)
    for index, gpu in enumerate(situation.machine.gpus):
        if index not in situation.usable_gpus:
            yield (
                f"This build of llama.cpp cannot use {gpu.name}. Update the card's driver, or choose a build with "
                "CUDA or Vulkan."
            )
    if situation.goal.pins.n_gpu_layers and not situation.machine.gpus:
        yield "There is no GPU here, so the GPU layers that you set stay on the processor."
    if shape.role.writes and plan.settings.context.per_slot > shape.trained_context + 255:
        yield f"This model was trained on {shape.trained_context:,} tokens, and llama.cpp will use no more than that."
    if situation.goal.purpose is Purpose.AGENT:
        yield from _unfit_for_agent(plan)
    if flags := uncounted_flags(situation.goal.pins):
        yield (
            f"The plan does not count the memory that {' and '.join(flags)} may take or move, so its figures may be "
            "wrong. If the model fails to load, raise the reserve."
        )
    if (least := plan.min_batch) is not None and least <= 1 + plan.settings.context.guesses:
        yield (
            f"Your {MIN_BATCH_VARIABLE} of {least} copies the weights in RAM to the card for every token that is "
            "written, so writing will be slower than predicted. Take that variable out of your environment."
        )
    if brings_draft_file(situation.goal.pins) and situation.goal.pins.spec_type is None:
        yield "Unless your draft file is a prediction head, llama.cpp uses it only if you add --spec-type draft-simple."
    if is_unsure(shape, situation):
        yield (
            f"Elbowroom does not know the {shape.architecture} family, and has no dry run to check its figures "
            "with, so it leaves a wider reserve."
        )


def _shortages(plan: Plan) -> Iterator[str]:
    situation, memory = plan.situation, plan.memory
    if memory.gpu_shortfall:
        yield (
            f"This plan needs {size_text(memory.gpu_shortfall)} more GPU memory than there is room for, and may fail "
            "to load. Put fewer layers on the GPU, shorten the context, or close a program."
        )
    if memory.ram_shortfall:
        yield (
            f"This plan needs {size_text(memory.ram_shortfall)} more system memory than is available, so it would "
            "crawl or fail. Choose a smaller model or quant, shorten the context, or close programs."
        )
    elif situation.goal.pins.cache_ram and plan.settings.cache_ram > memory.ram_spare:
        yield (
            f"Earlier conversations may grow to {size_text(plan.settings.cache_ram)} (--cache-ram), and only "
            f"{size_text(memory.ram_spare)} of system memory is spare. Choose less, or leave it to Elbowroom."
        )


def first_prompt(plan: Plan) -> str:
    """Say how long an agent's first prompt takes, or nothing for any other goal."""
    if not (seconds := plan.first_prompt_seconds):
        return ""
    turn = plan.situation.goal.turn
    return (
        f"An agent's first prompt, of about {turn.long_prompt:,} tokens, takes about {duration_text(seconds)} to read. "
        f"Later turns take about {duration_text(plan.turn_seconds)}."
    )


def _unfit_for_agent(plan: Plan) -> Iterator[str]:
    turn = plan.situation.goal.turn
    if not may_call_tools(plan.variant.shape, plan.situation.goal.pins):
        yield "This model's chat template has no tools, so an agent cannot work with it. Choose another model."
    if plan.context_per_request < turn.least_context:
        yield (
            f"The context holds {plan.context_per_request:,} tokens, and an agent needs about {turn.least_context:,}: "
            f"its first prompt alone can be {turn.long_prompt:,}. Choose a model with room for more."
        )


def _instead(plan: Plan) -> Iterator[str]:
    better = [each.summary for each in plan.alternatives if each.kind in ("quant", "other_file", "model")]
    if better and plan.speed.decode.value < SLOW_WRITING:
        unpinned = plan.situation.goal.pins.n_gpu_layers is None
        yield " ".join((*(["No setting makes this file fast here."] if unpinned else []), *better))


def _quant(plan: Plan, rivals: Sequence[Plan]) -> str:
    quant, loss = plan.variant.quant, plan.quality.loss
    if not rivals:
        return f"The quant is {quant}. {plan.quality.sentence}."
    sentences = [f"{quant} is the best trade of quality for speed here. {plan.quality.sentence}."]
    if better := max((r for r in rivals if r.quality.loss < loss), key=lambda r: r.quality.loss, default=None):
        speeds = (
            f"write {rate_text(better.speed.decode.value)} tokens/s instead of {rate_text(plan.speed.decode.value)}"
        )
        slower = better.speed.decode.value < plan.speed.decode.value
        cost = "not fit" if not better.fits else speeds if slower else "leave less room for the context"
        sentences.append(f"{better.variant.quant} is closer still, but would {cost}.")
    if worse := min((r for r in rivals if r.quality.loss > loss), key=lambda r: r.quality.loss, default=None):
        gain = worse.speed.decode.value / plan.speed.decode.value - 1
        faster = f"writes {gain:.0%} faster, but" if gain >= 0.01 else "is no faster, and"
        sentences.append(f"{worse.variant.quant} {faster} loses {worse.quality.loss / loss:.1f} times as much.")
    return " ".join(sentences)


def _cards(plan: Plan) -> Iterator[str]:
    machine, placement = plan.situation.machine, plan.settings.placement
    if not machine.gpus:
        yield "No GPU was found, so the model runs on the processor."
    elif not placement.gpus and plan.situation.usable_gpus:
        yield "The GPU has too little room or speed to help, so the model runs on the processor."
    for index, layers in zip(placement.gpus, placement.layers, strict=True):
        gpu, use = machine.gpus[index], plan.memory.gpus[index]
        share = f" for {layers} of the layers" if len(placement.gpus) > 1 else ""
        share = " for its part of every layer" if plan.settings.split_tensors else share
        yield (
            f"{gpu.name} has {size_text(gpu.free)} free. The plan takes {size_text(use.taken)}{share}, and sets "
            f"{size_text(use.reserve)} aside for {'its own programs' if gpu.link else 'your desktop'} to grow into."
        )


def _context(plan: Plan) -> str:
    context, goal = plan.settings.context, plan.situation.goal
    words = round(context.per_slot * WORDS_PER_TOKEN, -2)
    text = f"The context holds {context.per_slot:,} tokens, about {words:,.0f} words"
    text += f", in each of {context.slots} slots." if context.slots > 1 else "."
    if goal.pins.ctx_size is None and context.per_slot < goal.turn.wanted_context:
        if context.per_slot >= plan.variant.shape.trained_context:
            text += " That is all that the model was trained on."
        elif context.size != plan.situation.learned(plan.variant.shape).most_context:  # that limit has its own reason
            text += " More would crowd out the weights."
    if context.quantized and not (goal.pins.cache_type_k or goal.pins.cache_type_v):
        text += " It is stored at 8 bits, which halves its size at almost no loss."
    return text


def _projector(plan: Plan) -> Iterator[str]:
    if projector := plan.projector:
        where = "on the GPU" if plan.settings.projector_on_gpu else "in RAM, where it reads images slowly"
        yield f"The vision projector takes {size_text(projector.memory)} {where}."


def _oom_limits(plan: Plan) -> Iterator[str]:
    if (learned := plan.situation.learned(plan.variant.shape)) == NO_OOM_LIMITS:
        return
    kept = (
        learned.reserve and f"{size_text(learned.reserve)} more kept free",
        learned.most_weights > 1 and f"at most {size_text(learned.most_weights)} of weights on the GPU",
        learned.most_weights == 1 and "no weights on the GPU",
        learned.most_context and f"a context of at most {learned.most_context:,} tokens",
        learned.most_ubatch and f"a micro-batch of at most {learned.most_ubatch:,}",
        learned.lean_ram and "no prompt cache",
        learned.mapped and "no pinned RAM",
        learned.plain and "no speculation",
        learned.usual_placement and "no expert cache or tensor split",
    )
    of_memory = replace(learned, mapped=False, plain=False, usual_placement=False)
    failed = "failed to load" if of_memory == NO_OOM_LIMITS else "run out of memory"
    yield (
        f"This model has {failed} here before, so the plan has limits: "
        f"{', '.join(each for each in kept if each)}. "
        f"They end after {count_text(learned.loads_left, 'more good load')}, or with `elbowroom forget`."
    )


def _tuning(plan: Plan) -> Iterator[str]:
    if plan.tuned:
        yield f"Tuning measured these settings to be faster on this computer: {describe_tuning(plan.tuning)}."
    if plan.settings.draft:
        size = sum(use.draft for use in (*plan.memory.gpus, plan.memory.host))
        yield f"The draft model takes {size_text(size)}, {'on the GPU' if plan.settings.draft.on_gpu else 'in RAM'}."
    if plan.tuning_held_back:
        yield "Some tuned settings do not suit the memory that is free today, so they are left out."
