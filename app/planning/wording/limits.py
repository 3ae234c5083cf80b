"""Says what limits reading and writing, in plain words. Plans and the monitor both say it."""

from dataclasses import dataclass

from elbowroom.app.common.units import bandwidth_text, count_text, size_text
from elbowroom.app.planning.plan import Limit, Plan
from elbowroom.app.planning.speed.network import links_of, network_words

_SLOW_BUILD = " This build of llama.cpp lacks AVX2, so an official one would be faster at it."


@dataclass(frozen=True)
class Explanation:
    headline: str
    detail: str

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}"


def _where_layers_are(plan: Plan) -> str:
    on_gpu, layers = plan.gpu_layers, plan.variant.shape.layers
    cards = "the cards" if len(plan.used_gpus) > 1 else "the card"
    if words := network_words(plan):
        return words
    if not on_gpu:
        return "No layer is on a GPU."
    if on_gpu < layers:
        return f"Only {on_gpu} of {layers} layers {'is' if on_gpu == 1 else 'are'} on {cards}."
    if plan.all_on_gpu:
        return f"All {layers} layers are on {cards}."
    parts = "experts" if plan.variant.shape.experts else "feed-forward weights"
    divided = count_text(plan.speed.model.layout.divided_layers(plan.settings.placement), "layer")
    return f"All {layers} layers are on {cards}, but the {parts} of {divided} stay in RAM."


def decode_limit(plan: Plan) -> Explanation:
    bottleneck, detail = _decode_bottleneck(plan)
    return Explanation(f"Writing is limited by {bottleneck}.", detail)


def prefill_limit(plan: Plan) -> Explanation:
    bottleneck, detail = _prefill_bottleneck(plan)
    return Explanation(f"Reading the prompt is limited by {bottleneck}.", detail)


def _decode_bottleneck(plan: Plan) -> tuple[str, str]:
    """Name what limits writing, and say why."""
    speed, where = plan.speed, _where_layers_are(plan)
    gpu_read, ram_read = size_text(speed.gpu_read), size_text(speed.ram_read)
    each = "pass" if plan.settings.context.guesses else "token"
    not_the_gpu = ", not your GPU" if plan.gpu_layers else ""
    match speed.decode_limit:
        case Limit.GPU_OVERHEAD if speed.token_time.network > speed.token_time.gpu_overhead:
            return "the network", f"{network_words(plan)} A cable beats Wi-Fi."
        case Limit.GPU_BANDWIDTH | Limit.GPU_OVERHEAD if links_of(plan):
            detail = f"Each token reads {gpu_read} of weights, on one device after another. {where}"
            return "the speed of each device's memory", detail
        case Limit.DISK:
            excess = size_text(plan.memory.ram_shortfall)
            detail = f"{excess} of the model does not fit in RAM, and is read from disk again and again."
            return "your disk", f"{detail} {network_words(plan)}".rstrip()
        case Limit.RAM_BANDWIDTH:
            bandwidth = bandwidth_text(plan.situation.machine.ram.bandwidth.value)
            detail = f"Each {each} reads {ram_read} of weights from RAM, at about {bandwidth}. {where}"
            return f"your system memory{not_the_gpu}", detail
        case Limit.CPU_COMPUTE:
            threads = count_text(plan.settings.threads, "thread")
            build = "" if plan.situation.traits.fast_cpu_kernels else _SLOW_BUILD
            detail = f"For each {each}, {threads} must work through {ram_read} of weights. {where}{build}"
            return f"your processor{not_the_gpu}", detail
        case Limit.GPU_OVERHEAD if plan.held_by_cards > plan.gpu_weights:
            detail = f"Each layer waits for the processor to look its experts up in the cache. {where}"
            return "the handovers between your GPU and your processor", detail
        case Limit.GPU_OVERHEAD:
            detail = "The GPU mostly waits between layers this small. A larger model would cost little speed."
            return "the time it takes to start each layer's work", detail
    slowest = bandwidth_text(min(gpu.bandwidth.value for gpu in plan.used_gpus))
    verdict = "This is about all that the card can do with this file." if plan.all_on_gpu else where
    detail = f"Each {each} reads {gpu_read} of weights on the card, at up to {slowest}. {verdict}"
    return "your GPU's memory speed", detail


def _prefill_bottleneck(plan: Plan) -> tuple[str, str]:
    """Name what limits reading the prompt, and say why."""
    time = plan.speed.prompt_time
    match plan.speed.prefill_limit:
        case Limit.DISK:
            return "your disk", "The model does not fit in RAM."
        case Limit.PCIE if time.network > time.copy:
            return "the network", "Every token goes to the other computer and back."
        case Limit.GPU_COMPUTE if links_of(plan):
            return "each device's arithmetic", f"The network takes {time.network / time.total:.0%} of the time."
        case Limit.PCIE:
            detail = f"The weights in RAM are copied to the card once for every {plan.settings.context.ubatch} tokens."
            return "the link to your GPU (PCIe)", detail
        case Limit.CPU_COMPUTE if plan.used_gpus and plan.situation.traits.slow_blas:
            detail = "This build of llama.cpp keeps the work on layers in RAM off the GPU. An official one would not."
            return "your processor", detail
        case Limit.CPU_COMPUTE:
            detail = "One trip through the weights serves hundreds of tokens, so it is still quicker than writing."
            return "your processor's arithmetic", detail
    if plan.all_on_gpu:
        detail = "One trip through the weights serves hundreds of tokens, so memory speed hardly matters."
    else:
        detail = (
            "It uses the GPU even for the weights in RAM, because one trip of the weights serves hundreds of "
            "tokens; writing needs one trip per token."
        )
    return "your GPU's arithmetic", detail
