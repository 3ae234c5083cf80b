"""Settings that were found by measuring one model on one machine."""

from dataclasses import dataclass, replace
from typing import Annotated

from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.extra_flags import uncounted_flags
from elbowroom.app.planning.inputs.oom_limits import model_machine_key
from elbowroom.app.planning.inputs.pins import can_quantize_cache
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.speculation import pinned_types
from elbowroom.app.planning.settings import DraftModel
from elbowroom.app.store.schema import BadValue, Range

MOST_EXTRA_LAYERS = 2
_LEAST_OF_THE_FASTEST = 0.5  # A slower card takes longer over half of a layer than the fastest does over all of it.
_Threads = Annotated[int, Range(1, 512)]
_Scale = Annotated[float, Range(0.05, 20)]


def _tried_cache_type(name: str) -> str:
    if name not in ("f16", "q8_0"):  # a coarser one costs quality, which a stopwatch does not see
        raise BadValue(name, "f16 or q8_0")
    return name


@dataclass(frozen=True)
class Tuning:
    """Holds the settings that measuring found best. None leaves a setting as it was calculated."""

    threads: _Threads | None = None
    batch_threads: _Threads | None = None
    ubatch: Annotated[int, Range(1, 1 << 16)] | None = None
    flash_attn: bool | None = None
    cache_type: Annotated[str, _tried_cache_type] | None = None
    # On the cards, out of their reserve; or fewer.
    extra_layers: Annotated[int, Range(-MOST_EXTRA_LAYERS, MOST_EXTRA_LAYERS)] = 0
    ngram: bool = False
    draft: DraftModel | None = None
    decode_scale: _Scale = 1.0  # measured time over calculated time, beyond the machine's own factors
    prefill_scale: _Scale = 1.0
    gpu_weights: Annotated[int, Range(0, 1 << 50)] | None = None  # what the cards held when it was measured
    plain: bool = False  # without the speculation that the planner would choose
    # With it, the cards cache the experts instead of holding some. So many of the misses go to the processor.
    expert_cache_share: Annotated[float, Range(0, 1)] | None = None
    head_known: bool = False  # it was measured by a release that plans for prediction heads
    no_expert_cache: bool = False  # without the one that the planner would choose
    cache_known: bool = False  # it was measured by a release that plans for the expert cache
    split_tensors: bool = False  # with --split-mode tensor

    @property
    def lean(self) -> "Tuning":
        """Return the part that takes no memory."""
        kept = Tuning(self.threads, self.batch_threads, ngram=self.ngram, plain=self.plain)
        return replace(kept, no_expert_cache=self.no_expert_cache)

    @property
    def unmeasured(self) -> "Tuning":
        return replace(self, decode_scale=1.0, prefill_scale=1.0, gpu_weights=None, head_known=False, cache_known=False)

    def allowed(self, situation: Situation, shape: Shape) -> "Tuning":
        """Return this tuning without the settings that the user has pinned, or that the engine or model cannot have."""
        goal, traits, pins = situation.goal, situation.traits, situation.goal.pins
        placement = (pins.n_gpu_layers, pins.n_cpu_moe, pins.tensor_split, goal.reserve, goal.vram_cap)
        flash = self.flash_attn if pins.flash_attn is None else pins.flash_attn
        cannot_quantize = self.cache_type != "f16" and (flash is False or not can_quantize_cache(shape))
        # Older builds do not speculate beside a projector.
        no_guessing = pinned_types(pins) is not None or (goal.vision and traits.older_graph)
        keeps_placement = any(each is not None for each in placement)
        caches = shape.experts and traits.has("--moe-cache-mib") and pins.moe_cache_mib is None
        barred = {
            "threads": pins.threads is not None,
            "batch_threads": pins.threads or pins.threads_batch,  # -t sets both
            "ubatch": pins.ubatch_size is not None,
            "flash_attn": pins.flash_attn is not None or "q" in (pins.cache_type_v or ""),
            "cache_type": pins.cache_type_k or pins.cache_type_v or cannot_quantize,
            "extra_layers": keeps_placement,
            "ngram": no_guessing,
            "draft": no_guessing or goal.vision,
            "plain": no_guessing,
            "expert_cache_share": not caches or any(each is not None for each in placement[:3]),
            "split_tensors": self.split_tensors and not cards_sharing_layers(situation),
        }
        kept = replace(self, **{name: getattr(UNTUNED, name) for name, is_barred in barred.items() if is_barred})
        return self if kept == self else kept.unmeasured


UNTUNED = Tuning()


def cards_sharing_layers(situation: Situation) -> list[int]:
    """List the cards that could each take an equal part of every layer. llama.cpp needs flash attention for that."""
    pins = situation.goal.pins
    placed = any(each is not None for each in (pins.n_gpu_layers, pins.n_cpu_moe, pins.tensor_split))
    quantized = "q" in f"{pins.cache_type_k or ''}{pins.cache_type_v or ''}"
    if placed or quantized or pins.flash_attn is False or uncounted_flags(pins):
        return []
    return matched_cards(situation) if situation.traits.has("--split-mode") else []


def matched_cards(situation: Situation) -> list[int]:
    """List the cards that are near enough to the fastest to gain by sharing its layers, or none if it is alone."""
    gpus = situation.machine.gpus
    own = [i for i in situation.usable_gpus if not (gpus[i].unified or gpus[i].carved_out or gpus[i].link)]
    if not own:
        return []
    fastest = max((gpus[index] for index in own), key=lambda gpu: gpu.bandwidth.value)
    least = _LEAST_OF_THE_FASTEST * fastest.bandwidth.value
    alike = [index for index in own if gpus[index].backend is fastest.backend and gpus[index].bandwidth.value > least]
    return alike if alike[1:] else []


def model_key(shape: Shape, situation: Situation) -> str:
    """Return what the key of each of a model's tunings here begins with."""
    machine = situation.machine
    return f"{model_machine_key(shape, machine)}, {shape.vocabulary} tokens known, {machine.cpu.name}; "


def tuning_key(shape: Shape, situation: Situation) -> str:
    """A gain holds for one kind of engine, and for one goal's mix of reading and writing."""
    engine = situation.traits.cpu_build or "official"
    return f"{model_key(shape, situation)}{situation.machine.cpu.cores} cores; {engine}; {situation.goal.purpose}"


def remembered(shape: Shape, situation: Situation) -> Tuning:
    tunings = situation.calibration.tunings
    tuning = tunings and tunings.get(tuning_key(shape, situation))
    return tuning.allowed(situation, shape) if tuning and tuning.unmeasured != UNTUNED else UNTUNED


def supposing(tuning: Tuning, shape: Shape, situation: Situation) -> Situation:
    """Return the situation as it would be if `tuning` were remembered."""
    tunings = {tuning_key(shape, situation): tuning}
    return replace(situation, calibration=replace(situation.calibration, tunings=tunings))
