"""Calculates the compute buffer of each device, for one model on one engine."""

from bisect import bisect_left

from elbowroom.app.hardware.machine import Backend
from elbowroom.app.models.shape import Block, Shape
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.memory.compute_buffer import current_graph, older_graph
from elbowroom.app.planning.memory.compute_buffer.tensors import VULKAN_CHUNK, Role, Tensors
from elbowroom.app.planning.settings import Context


class ComputeBuffer:
    def __init__(self, shape: Shape, traits: EngineTraits) -> None:
        self._shape, self._traits = shape, traits
        kinds: dict[object, tuple[int, tuple[Block, int, int]]] = {}
        seen: set[int] = set()
        for layer, block in enumerate(shape.blocks):
            if id(block) in seen:  # alike layers may share one object
                continue
            seen.add(id(block))
            part = max((each.weights.size for each in block.parts), default=0)
            largest = max(part, block.largest_fixed)
            kinds.setdefault((block.attention, block.ffn_width, largest), (layer, (block, largest, part)))
        self._first_layers = [layer for layer, _ in kinds.values()]
        self._kinds = [kind for _, kind in kinds.values()]
        self._of_head: ComputeBuffer | None = None

    def of_head(self, shape: Shape) -> "ComputeBuffer":
        """Return the buffer of this model's prediction head, which has that `shape`."""
        self._of_head = self._of_head or ComputeBuffer(shape, self._traits)
        return self._of_head

    def tensors(self, context: Context) -> Tensors:
        return Tensors(self._shape, self._kinds, context)

    def kinds_before(self, layer: int) -> int:
        return bisect_left(self._first_layers, layer)

    def device(self, tensors: Tensors, role: Role) -> int:
        """Size the buffer of a card, or of the processor where it works on layers itself."""
        older = self._traits.older_graph
        peak = (older_graph if older else current_graph).device_peak(tensors, role)
        if self._traits.all_logits and (role.output or role.output_copied):
            peak = self._with_logits(peak, tensors, role)
        return int(peak + (older_graph.pipeline_inputs(tensors, role) if older and role.pipelined else 0))

    def head(self, tensors: Tensors, role: Role) -> int:
        """Size a device's buffer where the shape is a prediction head's."""
        return self.device(tensors, role) if self._traits.all_logits else int(current_graph.head_peak(tensors, role))

    def host(self, tensors: Tensors, pipelined: bool) -> int:
        """Size the processor's buffer where the cards do all the work."""
        older = self._traits.older_graph
        return int(older_graph.host_peak(tensors) if older else current_graph.host_peak(tensors, pipelined))

    def pool(self, tensors: Tensors, backend: Backend) -> int:
        """Older builds take flash attention's 16-bit copy of the cache outside the buffer, once they work."""
        if self._traits.older_graph and backend in (Backend.CUDA, Backend.ROCM):
            return max(block.converted_cache for block in tensors.blocks)
        return 0

    def _with_logits(self, peak: float, tensors: Tensors, role: Role) -> float:
        logits = tensors.logits + 1.5 * tensors.residual
        if role.output_copied:
            cache = max(block.cache for block in tensors.blocks)
            return max(peak, logits + self._shape.output.size + cache / 2 + tensors.mask / 2)
        return logits + peak if role.backend is Backend.VULKAN and logits > VULKAN_CHUNK else max(logits, peak)
