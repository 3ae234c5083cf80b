"""Describes a decision about how to run a model, with what it should take and give."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from elbowroom.app.hardware.machine import Gpu
from elbowroom.app.models.model import HubFile, Model, Projector, SideHead, Variant
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Goal, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.tuning import UNTUNED, Tuning
from elbowroom.app.planning.memory.allocation import Allocation, Buffers
from elbowroom.app.planning.search.quality import Quality
from elbowroom.app.planning.settings import CELL_PADDING, Settings
from elbowroom.app.planning.speed.times import PromptTime, SpeedModel, TokenTime

SLOW_WRITING = 5.0  # tokens a second: about the pace of reading


@dataclass(frozen=True)
class Use:
    """Says what a plan takes of one card, or of system memory."""

    buffers: Buffers = field(default_factory=Buffers)
    overhead: int = 0  # the process's own; in RAM, the prompt cache and the checkpoints too
    reserve: int = 0
    projector: int = 0  # its part of the overhead
    draft: int = 0  # and a draft model's
    expert_cache: int = 0  # its part of the buffers' context, which is how llama.cpp counts it

    @property
    def taken(self) -> int:
        return self.buffers.total + self.overhead


@dataclass(frozen=True)
class Memory:
    gpus: tuple[Use, ...]  # every card, in the machine's order
    host: Use
    gpu_shortfall: int = 0
    ram_spare: int = 0  # before the prompt cache and the checkpoints; negative where it does not fit
    confirmed: bool = False  # by the engine's dry run

    @property
    def source(self) -> str:
        return "checked by llama.cpp" if self.confirmed else "calculated"

    @property
    def vram(self) -> int:
        return sum(use.taken for use in self.gpus)

    @property
    def ram_shortfall(self) -> int:
        return max(-self.ram_spare, 0)


@dataclass(frozen=True)
class Estimate:
    """Gives a speed and its range, in tokens a second."""

    value: float
    low: float
    high: float


class Limit(StrEnum):
    GPU_BANDWIDTH = "gpu_bandwidth"
    GPU_COMPUTE = "gpu_compute"
    GPU_OVERHEAD = "gpu_overhead"
    RAM_BANDWIDTH = "ram_bandwidth"
    CPU_COMPUTE = "cpu_compute"
    PCIE = "pcie"
    DISK = "disk"


class SpeedSource(StrEnum):
    """Says where the rates behind a prediction come from."""

    MEASURED = "measured"
    PARTLY_MEASURED = "partly_measured"  # Only some of the plan's devices were.
    DATA_SHEET = "data_sheet"

    @staticmethod
    def of_all(plans: Iterable["Plan"]) -> "SpeedSource":
        sources = {plan.speed.source for plan in plans} or {SpeedSource.DATA_SHEET}
        return SpeedSource.PARTLY_MEASURED if len(sources) > 1 else sources.pop()

    @property
    def words(self) -> str:
        """Complete "Speeds are predicted from ..."."""
        return {
            SpeedSource.MEASURED: "measured rates",
            SpeedSource.PARTLY_MEASURED: "measured rates and data sheets",
            SpeedSource.DATA_SHEET: "data sheets",
        }[self]


@dataclass(frozen=True)
class Speed:
    prefill: Estimate  # for the situation's prompt
    prefill_full: Estimate
    decode: Estimate
    decode_full: Estimate
    prompt_time: PromptTime
    token_time: TokenTime
    prefill_limit: Limit
    decode_limit: Limit
    gpu_read: int  # bytes of weights for each token
    ram_read: int
    paged: float
    model: SpeedModel = field(compare=False, repr=False)
    source: SpeedSource = SpeedSource.DATA_SHEET


@dataclass(frozen=True)
class OtherWay:
    """Sums up the best plan that makes the opposite decision about the prediction head."""

    fits_as_well: bool
    decode: float
    turn_seconds: float


@dataclass(frozen=True)
class Alternative:
    kind: str  # quant, twin, unpin, other_file, context, model, close_program or integrated_gpu
    summary: str
    plan: "Plan"
    pin: str = ""  # the flag of the user's that it lets go

    @property
    def can_be_applied(self) -> bool:
        """The other kinds are the user's to carry out, since we never close a program."""
        return self.kind in ("quant", "twin", "unpin", "context", "model")


@dataclass(frozen=True)
class Plan:
    model: Model
    variant: Variant
    situation: Situation
    settings: Settings
    memory: Memory
    speed: Speed
    quality: Quality
    turn_seconds: float
    cost: float  # that time, with each compromise counted as time; lower is better
    warnings: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    find_other_way: Callable[[], OtherWay] | None = field(default=None, compare=False, repr=False)
    alternatives: tuple[Alternative, ...] = ()
    quicker_with: str = ""  # what a clearly quicker plan would need, such as "a shorter context"
    tuning: Tuning = UNTUNED  # what is used of the one that is remembered
    tuning_held_back: bool = False  # some of it does not suit today's memory

    @property
    def engine(self) -> str:
        """Return the identity of the engine that this plan was made for. No other may check, start or tune it."""
        return self.situation.traits.engine

    @property
    def role(self) -> ModelRole:
        return self.variant.shape.role

    @property
    def fits(self) -> bool:
        return not self.memory.gpu_shortfall and not self.memory.ram_shortfall

    @property
    def other_way(self) -> OtherWay | None:
        """This is None where the head was no choice. Asking may take a search, so only a plan's wording does."""
        return self.find_other_way() if self.find_other_way else None

    @property
    def allocation(self) -> Allocation:
        memory = self.memory
        return Allocation(memory.host.buffers, tuple(memory.gpus[i].buffers for i in self.settings.placement.gpus))

    @property
    def used_gpus(self) -> list[Gpu]:
        """Return the cards that the model is placed on, in the order of their layers."""
        return [self.situation.machine.gpus[index] for index in self.settings.placement.gpus]

    @property
    def use_by_device(self) -> dict[str | None, Use]:
        """Return what it takes of each of those cards, by llama.cpp's name for the card."""
        gpus = self.situation.machine.gpus
        return {gpus[index].device: self.memory.gpus[index] for index in self.settings.placement.gpus}

    @property
    def gpu_layers(self) -> int:
        return self.settings.placement.gpu_layers

    @property
    def gpu_weights(self) -> int:
        return sum(use.buffers.weights for use in self.memory.gpus)

    @property
    def held_by_cards(self) -> int:
        """Return the bytes of weights on the cards, with those in an expert cache."""
        return self.gpu_weights + sum(use.expert_cache for use in self.memory.gpus)

    @property
    def chose_expert_cache(self) -> bool:
        """Say whether it has an expert cache that the user did not ask for."""
        return bool(self.settings.context.expert_cache) and not self.situation.goal.pins.moe_cache_mib

    @property
    def tuned(self) -> bool:
        return self.tuning != UNTUNED

    @property
    def all_on_gpu(self) -> bool:
        return self.gpu_layers == self.variant.shape.layers and not self.settings.placement.parts_in_ram

    @property
    def min_batch(self) -> int | None:
        """Return the fewest tokens for which the weights in RAM are copied to a card, or None where none ever are."""
        return self.speed.model.min_batch(self.settings.context, self.settings.placement)

    @property
    def context_per_request(self) -> int:
        """Return the most tokens of one request. For a model that writes nothing, an input this long still works."""
        shape, context = self.variant.shape, self.settings.context
        longest = context.per_slot - (CELL_PADDING if shape.has_cache and not shape.role.writes else 0)
        longest = longest if shape.reads_in_pieces else min(longest, context.ubatch)
        return min(longest, shape.trained_context)  # llama.cpp uses no more than the model was trained on.

    @cached_property
    def turn_speeds(self) -> tuple[float, float]:
        """Return the seconds for the goal's typical prompt, and the tokens a second that are written after it."""
        turn = self.situation.goal.turn
        reading = self.prompt_time_at(turn.prompt, turn.history).total
        return reading, 1 / self.token_time_at(turn.history + turn.prompt).total

    @property
    def first_prompt_seconds(self) -> float | None:
        """Return how long an agent's opening prompt takes to read, or None for other goals."""
        goal = self.situation.goal
        return self.prompt_time_at(goal.turn.long_prompt, 0).total if goal.purpose is Purpose.AGENT else None

    @property
    def projector(self) -> Projector | None:
        return self.model.projector if self.situation.goal.vision else None

    @property
    def side_head(self) -> SideHead | None:
        """Return the prediction head's own file, if the plan needs one."""
        return self.model.side_head if self.settings.context.guesses and not self.variant.shape.head else None

    @property
    def files_to_fetch(self) -> tuple[HubFile, ...]:
        """Return the files that a start downloads. For a model that is converted, they are its larger safetensors."""
        weights = self.variant.origin.files if self.variant.origin and not self.variant.path else ()
        parts = (self.projector, self.side_head)
        return (*weights, *(each.remote for each in parts if each and each.remote and not each.path))

    @property
    def download_size(self) -> int:
        """Return the bytes that a start downloads. The catalog names no files, so it gives its tensors' sizes."""
        variant, side = self.variant, self.side_head
        listed = 0 if variant.path or variant.origin else variant.size
        listed += side.head.size + side.head.input_size if side and not side.path and not side.remote else 0
        return listed + sum(each.size for each in self.files_to_fetch)

    @property
    def summary(self) -> str:
        if not self.role.writes:
            where = "on the GPU" if self.gpu_layers else "on the processor"
            return f"{self.variant.quant} · {where} · inputs of up to {self.context_per_request:,} tokens"
        places = dict.fromkeys("another computer" if gpu.link else "the GPU" for gpu in self.used_gpus)
        layers = f"{self.gpu_layers} of {self.variant.shape.layers} layers on {' and '.join(places)}"
        layers += ", with parts in RAM" if self.settings.placement.parts_in_ram else ""
        layers += " and an expert cache" if self.settings.placement.parts_in_ram and self.chose_expert_cache else ""
        where = layers if self.gpu_layers else "on the processor"
        return f"{self.variant.quant} · {where} · {self.settings.context.size:,} tokens of context"

    def with_goal(self, goal: Goal) -> "Plan":
        """Present the same decisions as the answer to another goal. Each alternative keeps only its own change."""
        if goal == (old := self.situation.goal):
            return self
        moved = (
            replace(each, plan=each.plan.with_goal(goal.changed_as(old, each.plan.situation.goal)))
            for each in self.alternatives
        )
        # A pin that the user never set is not theirs to let go of.
        alternatives = tuple(each for each in moved if not each.pin or each.plan.situation.goal != goal)
        return replace(self, situation=replace(self.situation, goal=goal), alternatives=alternatives)

    def token_time_at(self, depth: float) -> TokenTime:
        return self.speed.model.token(self.settings.context, self.settings.placement, depth, self.speed.paged)

    def step_time_at(self, depth: float, guessing: bool = True) -> TokenTime:
        """Time one pass through the model, which writes several tokens where guesses are right."""
        context = self.settings.context if guessing else replace(self.settings.context, guesses=0)
        return self.speed.model.step(context, self.settings.placement, depth, self.speed.paged)

    def prompt_time_at(self, tokens: int, depth: float) -> PromptTime:
        return self.speed.model.prompt(self.settings.context, self.settings.placement, tokens, depth, self.speed.paged)


@dataclass(frozen=True)
class Recommendation:
    plans: tuple[Plan, ...]  # one for each quant
    best: Plan
