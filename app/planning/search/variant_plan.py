"""Finds the best plan for one quant, in figures. The words are added later, for the plans that are shown."""

from dataclasses import replace

from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.calibration import Work
from elbowroom.app.planning.inputs.goal import ALL_LAYERS, Purpose
from elbowroom.app.planning.inputs.oom_limits import NO_OOM_LIMITS
from elbowroom.app.planning.inputs.pins import check_pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.tuning import UNTUNED, Tuning, cards_sharing_layers, remembered
from elbowroom.app.planning.memory import budget, kv_cache
from elbowroom.app.planning.memory.allocation import Allocation, Buffers, Correction
from elbowroom.app.planning.memory.reconcile import with_measured
from elbowroom.app.planning.plan import Memory, Plan, Use
from elbowroom.app.planning.search.expert_cache import may_cache
from elbowroom.app.planning.search.helper_plan import output_buffer, place_helper
from elbowroom.app.planning.search.levers import choose_levers
from elbowroom.app.planning.search.optimizer import Candidate, ExtraMemory, is_unsure
from elbowroom.app.planning.search.quality import quality_of
from elbowroom.app.planning.settings import Settings
from elbowroom.app.planning.speed.forecast import forecast

_MOST_CHECKPOINTS = 8
_LARGEST_PROMPT_CACHE = 4 * GIB
_NOTHING = ExtraMemory()
_TUNED_NGRAM = "ngram-simple"  # it guesses sooner than the planner's kind, so only measuring can choose it
_INFILL_UBATCH = 1024  # as in llama.cpp's own presets, so that the code around the cursor is read in one pass
_UNEVEN_PARTS = 1.03  # a tensor divides only between its blocks, and every card holds the small ones whole
_SAME_PLACEMENT = 0.15  # of the weights on the cards: further from what was measured, a tuning says little


def plan_variant(model: Model, variant: Variant, situation: Situation, correction: Correction | None = None) -> Plan:
    """Without a `correction`, that of the model's last load is used."""
    check_pins(model, variant, situation)
    correction = correction or Correction(situation.footprint(variant.shape).calculation)
    situation = replace(situation, set_aside=0) if situation.set_aside else situation
    if (role := variant.shape.role) is not ModelRole.CHAT:
        # Its role is its purpose. The purpose of chat asks for nothing special, and for a modest context.
        goal = replace(situation.goal, purpose=Purpose.CHAT, vision=situation.goal.vision and role.writes)
        situation = replace(situation, goal=goal)
    if not role.writes:
        return _plan(model, variant, situation, correction, _NOTHING, _NOTHING)
    tuning = remembered(variant.shape, situation)
    if tuning.gpu_weights is not None and not tuning.head_known and model.head_for(variant):
        tuning = replace(tuning.lean, ngram=False)  # its gains were measured against a plan without the head
    if tuning.gpu_weights is not None and not tuning.cache_known:
        # It was measured against a plan without an expert cache, and with a speed model that foresaw no gain from one.
        if tuning.expert_cache_share is not None:
            tuning = replace(tuning, decode_scale=1.0, prefill_scale=1.0)
        elif may_cache(variant.shape, situation):
            tuning = replace(tuning, no_expert_cache=True)
    if tuning.no_expert_cache:
        correction = replace(correction, expert_cache=False)
    if tuning.plain or tuning.draft:
        correction = replace(correction, plain=True)
    plan = _calculated(model, variant, situation, correction)
    if tuning == UNTUNED:
        return _for_infill(plan, correction) if role is ModelRole.AUTOCOMPLETE else plan
    # After running out of memory, or a crash in the dry run, nothing is asked for beyond the calculation.
    takes_memory = tuning.unmeasured != tuning.lean
    if not takes_memory or (situation.learned(variant.shape) == NO_OOM_LIMITS and not correction.plainer):
        tuned = _tuned(plan, tuning, correction)
        then = tuned.held_by_cards if tuning.gpu_weights is None else tuning.gpu_weights
        if tuned.fits and abs(tuned.held_by_cards - then) <= _SAME_PLACEMENT * then:
            return tuned
    return replace(with_lean_part(plan, tuning.lean), tuning_held_back=takes_memory)


def _for_infill(plan: Plan, correction: Correction) -> Plan:
    """Take the larger micro-batch where it costs neither layers nor context, and nothing forbids it."""
    situation, pins = plan.situation, plan.situation.goal.pins
    if pins.ubatch_size or pins.batch_size or situation.learned(plan.variant.shape) != NO_OOM_LIMITS:
        return plan
    larger = _calculated(plan.model, plan.variant, situation.with_pins(ubatch_size=_INFILL_UBATCH), correction)
    context = replace(plan.settings.context, ubatch=_INFILL_UBATCH)
    is_free = larger.fits and (larger.settings.context, larger.settings.placement) == (context, plan.settings.placement)
    return replace(larger, situation=situation) if is_free else plan


def with_lean_part(plan: Plan, tuning: Tuning) -> Plan:
    """Apply the part of a tuning that needs no new search."""
    threads = tuning.threads or plan.situation.threads
    readers, context = plan.situation.goal.pins.threads_batch or tuning.batch_threads, plan.settings.context
    if tuning.ngram or plan.tuning.ngram:
        others = tuple(kind for kind in context.other_speculation if kind != _TUNED_NGRAM)
        context = replace(context, other_speculation=others + (_TUNED_NGRAM,) * tuning.ngram)
    settings = replace(
        plan.settings, context=context, threads=threads, batch_threads=None if readers == threads else readers
    )
    return replace(plan, settings=settings, tuning=tuning)


def _tuned(calculated: Plan, tuning: Tuning, correction: Correction) -> Plan:
    """Search for the placement again, around the tuned settings. The context keeps its length."""
    situation, context = calculated.situation, calculated.settings.context
    flash = context.flash_attn if tuning.flash_attn is None else tuning.flash_attn
    cache_type = tuning.cache_type or ("f16" if not flash and "q" in context.type_v else None)
    context = replace(context, ubatch=tuning.ubatch or context.ubatch)
    pinned = situation.with_pins(
        ctx_size=context.size,
        ubatch_size=context.ubatch,
        flash_attn=flash,
        cache_type_k=cache_type or context.type_k,
        cache_type_v=cache_type or context.type_v,
    )
    if tuning.split_tensors:
        cards = cards_sharing_layers(situation)
        shares = tuple(float(index in cards) for index in range(len(situation.machine.gpus)))
        pinned = pinned.with_pins(
            tensor_split=shares,
            n_gpu_layers=ALL_LAYERS,
            flash_attn=True,
            cache_type_k=situation.goal.pins.cache_type_k or "f16",
            cache_type_v=situation.goal.pins.cache_type_v or "f16",
        )
    scales = {Work.DECODE: tuning.decode_scale, Work.PREFILL: tuning.prefill_scale}
    set_aside = -_borrowed(calculated, tuning.extra_layers)
    steered = replace(pinned, calibration=replace(situation.calibration, scales=scales), set_aside=set_aside)
    draft = ExtraMemory(*tuning.draft.memory(context)) if tuning.draft else _NOTHING
    if tuning.expert_cache_share is not None and correction.expert_cache is None:
        correction = replace(correction, expert_cache=True)
    plan = _calculated(calculated.model, calculated.variant, steered, correction, draft)
    memory = _in_equal_parts(plan) if tuning.split_tensors else plan.memory
    if draft.on_gpu and len(plan.used_gpus) != 1:  # it has no card to share with the model
        memory = replace(memory, gpu_shortfall=draft.on_gpu)
    plan = replace(
        plan,
        situation=replace(situation, set_aside=set_aside + draft.on_gpu),  # for the dry run's check
        settings=replace(plan.settings, draft=tuning.draft, split_tensors=tuning.split_tensors),
        memory=memory,
        cost=calculated.cost * plan.turn_seconds / calculated.turn_seconds,
    )
    return with_lean_part(plan, tuning)


def _in_equal_parts(plan: Plan) -> Memory:
    """Share out the weights and the context evenly. Every card holds all of the scratch space and of a tied output."""
    host, cards = plan.allocation
    tied = plan.variant.shape.tied_size
    weights = (plan.gpu_weights - tied) // len(cards) + tied
    context = sum(card.context for card in cards) // len(cards)
    compute, head = max(card.compute for card in cards), max(card.head for card in cards)
    each = Buffers(int(weights * _UNEVEN_PARTS), int(context * _UNEVEN_PARTS), compute, head)
    return replace(
        with_measured(plan, Allocation(host, (each,) * len(cards))).memory,
        host=plan.memory.host,
        ram_spare=plan.memory.ram_spare,
        confirmed=False,
    )


def _borrowed(plan: Plan, layers: int) -> int:
    """Return the bytes that more layers borrow from each card's reserve, of which the desktop always keeps half."""
    uses = [plan.memory.gpus[index] for index in plan.settings.placement.gpus]
    if not uses or plan.all_on_gpu:
        return 0
    cached = sum(use.buffers.context - use.expert_cache for use in (*uses, plan.memory.host))
    layer = (plan.variant.shape.size + cached) // plan.variant.shape.layers
    return min(layers * layer // len(uses), *(use.reserve // 2 for use in uses))


def _calculated(
    model: Model, variant: Variant, situation: Situation, correction: Correction, draft: ExtraMemory = _NOTHING
) -> Plan:
    projector = model.projector.memory if model.projector and situation.goal.vision else 0
    # llama.cpp puts a projector on whichever GPU it lists first. It goes there only if no layer pays for that.
    if projector and sum(not situation.machine.gpus[index].link for index in situation.usable_gpus) == 1:
        plan = _plan(model, variant, situation, correction, ExtraMemory(on_gpu=projector), draft)
        if plan.fits and plan.all_on_gpu:
            return plan
    return _plan(model, variant, situation, correction, ExtraMemory(in_ram=projector), draft)


def _plan(
    model: Model,
    variant: Variant,
    situation: Situation,
    correction: Correction,
    projector: ExtraMemory,
    draft: ExtraMemory,
) -> Plan:
    extra = ExtraMemory(projector.on_gpu + draft.on_gpu, projector.in_ram + draft.in_ram)
    machine, unsure = situation.machine, is_unsure(variant.shape, situation)
    limits, pins = situation.limits(variant.shape), situation.goal.pins
    if variant.shape.role.writes:
        search, best, find_other_way = choose_levers(model, variant, situation, correction, extra)
        checkpoint = kv_cache.checkpoint_size(variant.shape.blocks, best.context) * best.context.slots
        cache_ram, checkpoints = (0, 0) if limits.lean_ram else _growth_in_ram(best, checkpoint)
        cache_ram = cache_ram if pins.cache_ram is None else pins.cache_ram * MIB
        checkpoints = checkpoints if pins.ctx_checkpoints is None else pins.ctx_checkpoints
        growth = cache_ram + checkpoints * checkpoint
    else:
        search, best, find_other_way = place_helper(variant.shape, situation, correction)
        cache_ram, checkpoints, growth = 0, 0, output_buffer(variant.shape, best.context, situation)
    n_cpu_moe, ram_tensors = search.layout.spelled(best.placement)
    settings = Settings(
        best.context,
        best.placement,
        situation.threads,
        cache_ram,
        checkpoints,
        n_cpu_moe,
        ram_tensors,
        projector.on_gpu > 0,
        pins.threads_batch,
    )
    gpus = [Use()] * len(machine.gpus)
    is_cached = best.placement.gpus and not search.layout.all_on_gpu(best.placement)
    cache = best.context.expert_cache // len(best.placement.gpus) if is_cached else 0
    for index, buffers, held in zip(best.placement.gpus, best.cards, best.overheads, strict=True):
        reserve = budget.reserve(machine.gpus[index], situation.goal, unsure) + limits.reserve
        gpus[index] = Use(buffers, held + extra.on_gpu, reserve, projector.on_gpu, draft.on_gpu, cache)
    overhead = budget.HOST_OVERHEAD + growth + extra.in_ram
    host = Use(best.host, overhead, budget.ram_reserve(machine.ram), projector.in_ram, draft.in_ram)
    memory = Memory(tuple(gpus), host, best.gpu_shortfall, best.ram_spare)
    speed = forecast(search.speed, best, situation)
    plan = Plan(model, variant, situation, settings, memory, speed, quality_of(variant), best.turn_seconds, best.cost)
    return replace(plan, find_other_way=find_other_way)


def _growth_in_ram(best: Candidate, checkpoint: int) -> tuple[int, int]:
    """Size the prompt cache and count the checkpoints, out of half of the RAM that is left.

    Both fill up after loading, and llama.cpp's defaults (8 GiB, and 32) have got servers killed.
    """
    spare = max(best.ram_spare, 0) // 2
    checkpoints = min(spare // 2 // checkpoint, _MOST_CHECKPOINTS) if checkpoint else 0
    conversation = best.host.context + sum(card.context for card in best.cards) + checkpoints * checkpoint
    conversation = max(conversation - best.context.expert_cache, 0)
    size = min(spare - checkpoints * checkpoint, 2 * conversation, _LARGEST_PROMPT_CACHE)
    # The server always keeps one conversation, whatever the limit, so a smaller cache would not hold.
    return (size // MIB * MIB if size >= conversation else 0), checkpoints
