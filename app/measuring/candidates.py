"""Lists the changes that are worth measuring, with the likeliest gains first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.inputs.tuning import MOST_EXTRA_LAYERS, Tuning
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.choices import SENSITIVE_TO_CACHE
from elbowroom.app.planning.settings import DraftModel
from elbowroom.app.planning.wording.changes import describe_tuning

_BUSY_PROCESSOR = 0.1  # Threads hardly matter where the processor has less than this share of the time.
_SMALLEST_UBATCH, _LARGEST_UBATCH = 64, 8192


@dataclass(frozen=True)
class Change:
    label: str
    values: dict[str, Any]  # fields of a Tuning
    needs_depth: bool = False  # its cost grows with the context, so a short prompt would flatter it
    may_miscalculate: bool = False  # llama.cpp calls it experimental, so its answers are checked

    def applied_to(self, tuning: Tuning, plan: Plan) -> Tuning:
        """Return `tuning` with this change. `plan` is the plan that `tuning` gives."""
        if "threads" in self.values:  # Without this, llama.cpp would use the new count for reading too.
            tuning = replace(tuning, batch_threads=plan.settings.batch_threads or plan.settings.threads)
        return replace(tuning, **self.values)


def changes_for(
    plan: Plan, logical_cores: int, draft: DraftModel | None = None, draft_given: bool = False
) -> list[Change]:
    """List the changes to try on this plan. None of them touches what is pinned, or asks for what the engine lacks."""
    drafts, ngram = list(_drafts(plan, draft)), [_change(ngram=True, draft=None)]
    threads, more_threads = _threads(plan, logical_cores)
    chosen = bool(plan.settings.context.speculation and not plan.tuning.ngram) or plan.tuning.plain
    plain = Change("no speculative decoding", {"ngram": False, "draft": None, "plain": chosen})
    repeats = plan.situation.goal.purpose is not Purpose.CHAT  # code and quotations repeat what is in the prompt
    ordered: Sequence[Change] = (
        *(drafts if draft_given else ()),
        *_tensor_split(plan),
        *threads,
        *([plain] if plan.settings.context.guesses else ()),
        *_expert_caches(plan),
        *_layers(plan, range(1, MOST_EXTRA_LAYERS + 1)),
        *(ngram if repeats else ()),
        *(() if draft_given else drafts),
        *_ubatches(plan),
        _change(needs_depth=True, flash_attn=not plan.settings.context.flash_attn),
        *(() if repeats else ngram),
        *more_threads,
        *_cache_types(plan),
        *_layers(plan, (0, -1)),
        plain,
        *([Change("the calculated speculation", {"plain": False})] if plan.tuning.plain else ()),
    )
    alone = [(change, Tuning(**change.values)) for change in ordered]
    return [change for change, tuning in alone if tuning.allowed(plan.situation, plan.variant.shape) == tuning]


def _change(needs_depth: bool = False, **values: Any) -> Change:
    return Change(describe_tuning(Tuning(**values)), values, needs_depth)


def _drafts(plan: Plan, draft: DraftModel | None) -> Iterator[Change]:
    if draft:
        for on_gpu in (True, False) if len(plan.settings.placement.gpus) == 1 else (False,):
            yield _change(draft=replace(draft, on_gpu=on_gpu), ngram=False)


def _threads(plan: Plan, logical_cores: int) -> tuple[list[Change], list[Change]]:
    """Return the likely thread counts, and the rest.

    Writing waits for memory, so fewer threads often do better, while reading likes more.
    """
    token, prompt, cores = plan.speed.token_time, plan.speed.prompt_time, plan.situation.machine.cpu.cores
    usual, half = plan.situation.threads, max(plan.situation.threads // 2, 1)
    writing = [half, max(usual - 1, 1), max(usual * 3 // 4, 1), usual]
    reading = [min(max(logical_cores, cores), 2 * cores), max(usual - 1, 1), half, usual]
    writers = [_change(threads=count) for count in dict.fromkeys(writing)]
    readers = [_change(batch_threads=count) for count in dict.fromkeys(reading)]
    writers *= token.on_cpu >= _BUSY_PROCESSOR * token.total
    readers *= prompt.cpu >= _BUSY_PROCESSOR * prompt.total
    return [*writers[:2], *readers[:2]], [*writers[2:], *readers[2:]]


def _expert_caches(plan: Plan) -> Iterator[Change]:
    """Yield the expert cache's shares that llama.cpp's own scripts/moe-cache-tune.py tries."""
    if plan.chose_expert_cache:
        yield Change("no expert cache", {"expert_cache_share": None, "no_expert_cache": True})
    cards = plan.used_gpus
    if (
        plan.variant.shape.experts
        and not plan.all_on_gpu
        and cards
        and not any(gpu.unified or gpu.link for gpu in cards)
    ):
        for share in (0.5, 0.0, 0.95):
            label = describe_tuning(Tuning(expert_cache_share=share))
            yield Change(label, {"expert_cache_share": share, "no_expert_cache": False})


def _tensor_split(plan: Plan) -> Iterator[Change]:
    if plan.tuning.split_tensors:
        yield Change("whole layers on each card", {"split_tensors": False})
    else:
        yield replace(_change(split_tensors=True), may_miscalculate=True)


def _cache_types(plan: Plan) -> Iterator[Change]:
    if plan.settings.context.quantized:
        yield _change(needs_depth=True, cache_type="f16")
    elif plan.variant.shape.architecture not in SENSITIVE_TO_CACHE:
        yield _change(needs_depth=True, cache_type="q8_0")


def _layers(plan: Plan, counts: Sequence[int]) -> Iterator[Change]:
    if plan.settings.placement.gpus and (not plan.all_on_gpu or plan.tuning.extra_layers):
        for count in counts:
            yield _change(extra_layers=count) if count else Change("the calculated layers", {"extra_layers": 0})


def _ubatches(plan: Plan) -> Iterator[Change]:
    """Yield the micro-batch sizes to try.

    A size that no prompt of the goal fills changes nothing, unless its memory goes to the weights.
    """
    context, prompt = plan.settings.context, plan.situation.goal.turn.prompt
    frees_vram = bool(plan.settings.placement.gpus) and not plan.all_on_gpu
    if context.ubatch < prompt:
        for size in (2 * context.ubatch, 4 * context.ubatch):
            if size <= min(_LARGEST_UBATCH, context.size) and size // 2 < prompt:
                yield _change(ubatch=size)
    smaller = (size for size in (context.ubatch >> step for step in range(1, 5)) if frees_vram or size < prompt)
    if (size := next(smaller, 0)) >= _SMALLEST_UBATCH:
        yield _change(ubatch=size)
