"""The values in the table of settings that take more than a line to work out."""

from collections import defaultdict

from elbowroom.app.hardware.machine import Link
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import brings_draft_file
from elbowroom.app.planning.memory.allocation import table_on_disk
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.settings import HEAD_TYPE
from elbowroom.app.planning.speed.network import links_of

_DRAFT_GUESSES = 8


def device_list(plan: Plan) -> str | None:
    """Return the value of --device, or None if a described machine's cards are all used in their order."""
    gpus, used = plan.situation.machine.gpus, plan.settings.placement.gpus
    if used and not any(gpu.device for gpu in gpus) and used == tuple(range(len(gpus))):
        return None
    return ",".join(device_names(plan)) or "none"


def servers_of(plan: Plan) -> list[str]:
    """List only the RPC servers that the plan uses, so that no other can stop it from starting."""
    return list(dict.fromkeys(link.address for link in _links(plan).values()))


def device_names(plan: Plan) -> list[str]:
    """Return the names in the placement's order. llama.cpp numbers the servers' devices in the order of --rpc."""
    gpus, links = plan.situation.machine.gpus, _links(plan)
    counts, servers = {link.address: link.devices for link in links.values()}, servers_of(plan)

    def name(index: int) -> str:
        if link := links.get(index):
            return f"RPC{sum(counts[each] for each in servers[: servers.index(link.address)]) + link.index}"
        gpu = gpus[index]
        number = sum(other.backend is gpu.backend for other in gpus[:index])
        return gpu.device or f"{gpu.backend.replace('Metal', 'MTL')}{number}"

    return [name(index) for index in plan.settings.placement.gpus]


def _links(plan: Plan) -> dict[int, Link]:
    """Return the plan's links, except those of a machine file for which a device of this computer stands in."""
    gpus = plan.situation.machine.gpus
    return {index: link for index, link in links_of(plan).items() if gpus[index].device == link.device}


def tensor_split(plan: Plan) -> str | None:
    placement = plan.settings.placement
    if plan.settings.split_tensors:  # llama.cpp then makes equal parts.
        return None
    return ",".join(map(str, placement.layers)) if placement.gpus[1:] and placement.gpu_layers else None


def layers_by_card(plan: Plan) -> list[int]:
    """Count the layers on every card of the machine, with 0 for a card that is not used."""
    layers = dict(zip(plan.settings.placement.gpus, plan.settings.placement.layers, strict=True))
    return [layers.get(index, 0) for index in range(len(plan.memory.gpus))]


def tensor_overrides(plan: Plan) -> str | None:
    parts_of_layer: dict[int, list[str]] = defaultdict(list)
    for layer, part in plan.settings.ram_tensors:
        parts_of_layer[layer].append(part)
    layers_of_parts: dict[str, list[str]] = defaultdict(list)
    for layer, parts in parts_of_layer.items():
        layers_of_parts["|".join(parts)].append(str(layer))
    patterns = (rf"blk\.({'|'.join(layers)})\.({parts})\.=CPU" for parts, layers in layers_of_parts.items())
    return ",".join(patterns) or None


def load_mode(plan: Plan) -> str:
    return plan.situation.goal.pins.load_mode or ("none" if plan.settings.placement.pinned else "mmap")


def load_mode_flag(plan: Plan) -> str | None:
    """llama.cpp's own choice is to map, except on an integrated GPU. A table that stays on disk needs it there too."""
    situation = plan.situation
    matters = (
        plan.settings.placement.pinned or situation.goal.pins.load_mode or table_on_disk(plan.variant.shape, situation)
    )
    return load_mode(plan) if matters and situation.traits.has("--load-mode") else None


def misses_on_processor(plan: Plan) -> float | None:
    """Mapped experts reach the card slowly, so the processor takes half of those that the cache lacks."""
    if not plan.chose_expert_cache or not plan.situation.traits.has("--moe-cache-cpu-share"):
        return None
    if plan.tuning.expert_cache_share is not None:
        return plan.tuning.expert_cache_share or None
    return None if plan.settings.placement.pinned else 0.5


def draft_file(plan: Plan) -> str | None:
    if plan.side_head:
        return str(plan.side_head.path or "HEAD.gguf")
    return plan.settings.draft.path if plan.settings.draft else None


def draft_layers(plan: Plan) -> int | None:
    return 999 * _draft_is_on_gpu(plan) if draft_file(plan) else None


def draft_devices(plan: Plan) -> str | None:
    return (device_list(plan) if _draft_is_on_gpu(plan) else "none") if draft_file(plan) else None


def _draft_is_on_gpu(plan: Plan) -> bool:
    return plan.settings.draft.on_gpu if plan.settings.draft else bool(plan.settings.placement.gpus)


def speculation_type(plan: Plan) -> str | None:
    if plan.settings.draft:  # llama.cpp uses a draft model only if it is told the type.
        return "draft-simple"
    return ",".join(plan.settings.context.speculation) or None


def speculation_kind(plan: Plan) -> str | None:
    kinds = ["draft"] if plan.settings.draft else plan.settings.context.speculation
    return next(("mtp" if kind == HEAD_TYPE else kind.partition("-")[0] for kind in kinds), None)


def guesses(plan: Plan) -> int | None:
    if plan.settings.draft:
        return _DRAFT_GUESSES
    pins = plan.situation.goal.pins
    return plan.settings.context.guesses or (pins.spec_draft_n_max if brings_draft_file(pins) else None)


def head_ubatch(plan: Plan) -> int | None:
    context = plan.settings.context
    return (
        context.of_head(True).ubatch if context.guesses and plan.situation.traits.has("--spec-draft-n-ubatch") else None
    )


def head_cache_type(kind: str, plan: Plan) -> str | None:
    return kind if plan.settings.context.guesses and kind != "f16" else None


def missing_pooling(plan: Plan) -> str | None:
    """Without pooling there is a vector for each token, and OpenAI's route refuses those."""
    return "mean" if plan.role is ModelRole.EMBEDDING and not plan.variant.shape.pooling else None


def raised_context_length(plan: Plan) -> str | None:
    """The server caps a slot at the trained length and keeps one cell free, which would refuse the longest input."""
    shape = plan.variant.shape
    if shape.role.writes or not shape.has_cache or plan.context_per_request < shape.trained_context:
        return None
    return f"{shape.architecture}.context_length=int:{shape.trained_context + 1}"
