"""Estimates the peak in llama.cpp's graph up to May 2026, fitted on build 9222."""

from elbowroom.app.planning.memory.compute_buffer.tensors import PIPELINE_COPIES, BlockTensors, Role, Tensors


def device_peak(tensors: Tensors, role: Role) -> float:
    residual, mask = tensors.residual, tensors.mask
    body = max(_block_peak(block, residual, role) for block in tensors.blocks) + tensors.per_layer_inputs
    # With flash attention the masks arrive as 32-bit floats, and are kept as 16-bit ones.
    return max(body + mask / 2, 1.5 * mask + residual) if tensors.flash_attn else body + mask


def pipeline_inputs(tensors: Tensors, role: Role) -> int:
    return PIPELINE_COPIES * (tensors.mask + role.first * tensors.residual)


def host_peak(tensors: Tensors) -> float:
    """Return the processor's peak where it only prepares the cards' inputs."""
    return 2 * tensors.residual + tensors.mask


def _block_peak(block: BlockTensors, residual: int, role: Role) -> float:
    copied_cache = block.cache if role.kinds_copied else 0
    peak: float = max(3 * block.hidden, block.hidden + 2 * block.expert_outputs)
    if role.kinds_copied or role.parts_copied:  # a copied cache and a copied matrix partly reuse each other's place
        shared = min(block.largest, copied_cache) / 3
        peak = max(peak, block.largest + 1.5 * block.hidden + block.expert_outputs - shared)
    mixing: float = 4 * block.mixer if block.recurrent else block.mixer
    if block.scores:
        mixing += block.bytes_for_scores(role.backend) - 1.5 * residual
    return max(peak, mixing) + copied_cache + 3 * residual
