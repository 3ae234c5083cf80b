"""Estimates the peak in llama.cpp's graph since June 2026, fitted on the server of 23 November 2026."""

from elbowroom.app.hardware.machine import Backend
from elbowroom.app.planning.memory.compute_buffer.tensors import PIPELINE_COPIES, BlockTensors, Role, Tensors


def device_peak(tensors: Tensors, role: Role) -> float:
    residual, mask = tensors.residual, _mask(tensors)
    hybrid = tensors.hybrid
    body = max(
        _block_peak(block, residual, role, hybrid, copied=kind < role.kinds_copied)
        for kind, block in enumerate(tensors.blocks)
    )
    if role.parts_copied and not role.kinds_copied and tensors.late_mask >= 2 * residual:
        # A mask that is first needed some layers in lands where copied experts were, so the next copy goes behind it.
        body = max(body, *(block.largest_part + block.down + 5 * residual for block in tensors.blocks if block.down), 0)
    if tensors.bias:  # It is gathered and then transposed, beside the outputs of earlier layers that Inkling mixes.
        body = max(body, 2 * tensors.bias + 3 * tensors.mask + 34 * residual) + max(b.scores for b in tensors.blocks)
    # The embeddings arrive three ways, for tokens, images and both. The processor keeps one more than a card.
    inputs = (role.first + (role.backend is None and not hybrid)) * residual + 2.25 * tensors.per_layer_inputs
    if role.pipelined:
        inputs += (PIPELINE_COPIES - 1) * mask + (11 if role.first else 3) * residual
    checking = tensors.checked_logits + 4 * residual if role.output else 0
    return max(body + inputs, checking) + mask


def head_peak(tensors: Tensors, role: Role) -> float:
    """A prediction head has so few layers that its mask is gone before the feed-forward network needs memory."""
    residual = tensors.residual
    peaks = []
    for block in tensors.blocks:
        attending = 2.25 * block.mixer + 2 * residual + _half_copy(block, role.backend) + block.scores
        peaks.append(attending + _mask(tensors) + block.cache * role.kinds_copied)
        peaks.append(_block_peak(block, residual, role, False, copied=role.kinds_copied > 0) + 0.6 * residual)
    return max(peaks)


def host_peak(tensors: Tensors, pipelined: bool) -> float:
    """Return the processor's peak where it only prepares the cards' inputs."""
    if pipelined:
        return 10 * tensors.residual + PIPELINE_COPIES * _mask(tensors) + tensors.per_layer_inputs
    return 4 * tensors.residual + _mask(tensors) + tensors.per_layer_inputs


def _mask(tensors: Tensors) -> float:
    return tensors.mask / 2 if tensors.flash_attn else tensors.mask


def _block_peak(block: BlockTensors, residual: int, role: Role, hybrid: bool, copied: bool) -> float:
    weight = block.largest if copied else block.largest_part if role.parts_copied else 0
    cache = block.cache if copied else 0
    # Where a copied weight lands depends on the gaps that earlier ones left, so these are averages.
    if block.expert_outputs:
        peak: float = max(3 * block.hidden + 3 * residual, 2 * block.expert_outputs + 2 * residual)
        peak += 4.5 * residual * copied
        beside_weight = block.expert_outputs + 1.5 * residual + 0.875 * min(cache, weight)
    else:
        peak = 3 * block.hidden + (3 + hybrid + copied / 4) * residual + 0.56 * weight
        peak += 0 if hybrid else min(cache, 1.75 * block.hidden) / 4
        beside_weight = 4.5 * residual + min(cache, weight) / 2
    if weight:
        peak = max(peak, weight + 1.5 * block.hidden + beside_weight)
    if block.recurrent:
        peak = max(peak, 3 * block.mixer + 3 * residual + 0.375 * weight * copied)
    if block.cache:
        beside_cache = cache + _half_copy(block, role.backend) + 2.25 * block.mixer + 1.75 * residual
        beside_cache += (min(cache, block.hidden) + min(cache, weight)) / 8
        peak = max(peak, beside_cache + block.bytes_for_scores(role.backend))
    return peak


def _half_copy(block: BlockTensors, backend: Backend | None) -> int:
    """Size flash attention's 16-bit copy of one layer's cache (fattn.cu). Metal reserves it whatever the type."""
    if backend is Backend.METAL:
        return block.half_cache
    return block.converted_cache if backend in (Backend.CUDA, Backend.ROCM) else 0
