"""Places an embedding or reranking model. It takes little, and goes wholly on one card or wholly on the processor."""

from dataclasses import fields, replace

from elbowroom.app.hardware.machine import Backend
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.situation import STANDARD_PROMPT, Situation
from elbowroom.app.planning.memory.allocation import Correction
from elbowroom.app.planning.memory.layout import Layout
from elbowroom.app.planning.search.levers import Searched
from elbowroom.app.planning.search.optimizer import Candidate, ExtraMemory, Search
from elbowroom.app.planning.settings import CELL_PADDING, Context, padded

USUAL_INPUT = 2048  # tokens. Programs cut documents into shorter pieces, and a longer limit would take more memory
_ENCODER_SLOTS = 4  # as llama-server has by default. Their inputs share one micro-batch
_USUAL_UBATCH, _SMALL_UBATCH = 512, 128
_SHORTEST_FLASH_HEAD = 40  # on CUDA and ROCm, whose flash attention leaves a shorter head to the processor
_PINS_IN_USE = (
    *("ctx_size", "n_gpu_layers", "ubatch_size", "batch_size", "flash_attn", "parallel"),
    *("threads", "threads_batch", "load_mode", "flags"),
)


def idle_pins(pins: Pins) -> list[str]:
    """Name the pins that mean nothing to a model that writes no text and is never split."""
    asked = (each.name for each in fields(pins) if getattr(pins, each.name) not in (None, 0, "none", "f16"))
    return [name for name in asked if name not in _PINS_IN_USE]


def output_buffer(shape: Shape, context: Context, situation: Situation) -> int:
    """Return the RAM for a micro-batch's results, which is taken at the first long input and so escapes a dry run.

    Older engines keep a row of logits there for every token, even for a model that has none.
    """
    return 4 * context.batch_tokens * (shape.width + shape.vocabulary * situation.traits.all_logits)


def place_helper(shape: Shape, situation: Situation, correction: Correction) -> Searched:
    search = Search(Layout(shape), situation, correction, ExtraMemory())
    gpus, layers = situation.machine.gpus, situation.goal.pins.n_gpu_layers

    def judged(context: Context, card: int | None) -> Candidate:
        context = replace(context, flash_attn=_uses_flash_attention(shape, situation, card))
        found = search.undivided(context, card)
        tokens = min(STANDARD_PROMPT, shape.trained_context)
        seconds = search.speed.prompt(context, found.placement, tokens, 0, found.paged).total
        ram_spare = found.ram_spare - output_buffer(shape, context, situation)
        return replace(found, ram_spare=ram_spare, turn_seconds=seconds, cost=seconds)

    contexts = _contexts(shape, situation)
    cards = [index for index in situation.usable_gpus if not gpus[index].link and layers != 0]
    on_cards = [judged(context, card) for context in contexts for card in cards]
    if not layers:
        on_cards = [each for each in on_cards if search.is_within_budget(each)]
    candidates = on_cards or [judged(context, None) for context in contexts]
    return Searched(search, min(candidates, key=lambda each: each.rank))


def _contexts(shape: Shape, situation: Situation) -> list[Context]:
    """List the contexts that take the longest input that is wanted, the quickest first."""
    pins, limits = situation.goal.pins, situation.limits(shape)
    slots = pins.parallel or (1 if shape.has_cache else _ENCODER_SLOTS)
    if pins.ctx_size is not None:
        longest = pins.ctx_size // (pins.parallel or 1) or shape.trained_context
    elif limits.lean_ram and limits.most_context:  # A card that ran short is left instead.
        longest = min(max(limits.most_context // slots - CELL_PADDING * shape.has_cache, 1), USUAL_INPUT)
    else:
        longest = USUAL_INPUT
    longest = min(padded(longest), shape.trained_context)
    # With a cache, the server wants a free cell after the input.
    size = slots * (padded(longest) + CELL_PADDING * shape.has_cache)
    if pinned := min(filter(None, (pins.ubatch_size, pins.batch_size)), default=None):
        ubatches = [pinned]
    elif shape.reads_in_pieces:
        ubatches = [each for each in (_USUAL_UBATCH,) if each <= (limits.most_ubatch or each)] + [_SMALL_UBATCH]
    else:
        ubatches = [longest if shape.has_cache else max(longest, _USUAL_UBATCH)]
    return [Context(size, ubatch, slots=slots, pinned_batch=ubatch) for ubatch in ubatches]


def _uses_flash_attention(shape: Shape, situation: Situation, card: int | None) -> bool:
    if (pinned := situation.goal.pins.flash_attn) is not None:
        return pinned
    is_choosy = card is not None and situation.machine.gpus[card].backend in (Backend.CUDA, Backend.ROCM)
    return not is_choosy or all(each.key_length >= _SHORTEST_FLASH_HEAD for each in shape.attentions)
