"""Writes plans, verdicts and findings as JSON. Scripts rely on these keys: add to them, and never rename one."""

from typing import Any

from elbowroom.app.common.units import mib
from elbowroom.app.diagnosis.finding import Finding
from elbowroom.app.engine.environment import engine_environment
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.engine.setting_values import speculation_kind
from elbowroom.app.engine.settings import SETTINGS
from elbowroom.app.planning.plan import Estimate, Plan, Recommendation, Use
from elbowroom.app.planning.wording.verdict import Verdict, verdict_on

Json = dict[str, Any]


def recommendation_to_json(recommendation: Recommendation) -> Json:
    model = recommendation.best.model
    return plan_to_json(recommendation.best) | {
        "quants": [_outline(plan) for plan in recommendation.plans],
        "side_files": list(model.side_files),
        "published_quantizations": list(model.quantizations),
    }


def plan_to_json(plan: Plan) -> Json:
    return {
        "verdict": verdict_to_json(verdict_on(plan)),
        "model": plan.model.name,
        "role": plan.role,
        "file": str(plan.variant.path) if plan.variant.path else None,
        "quant": plan.variant.quant,
        "fits": plan.fits,
        "tuned": plan.tuned,
        "context_per_request": plan.context_per_request,
        "layers": plan.variant.shape.layers,
        "quality": {"label": plan.quality.label, "kl_divergence": _rounded(plan.quality.loss)},
        "settings": {each.name: (each.json or each.value)(plan) for each in SETTINGS if each.name}
        | {"speculation": speculation_kind(plan)},
        "llama_args": llama_args(plan),
        "server_args": server_args(plan),
        "env": engine_environment(plan),
        "memory": {
            "gpus": [_use(use) for use in plan.memory.gpus],
            "host": _use(plan.memory.host),
            "confirmed": plan.memory.confirmed,
        },
        "speed": _speed(plan),
        "reasons": [*plan.warnings, *plan.reasons],
        "warnings": list(plan.warnings),
        "alternatives": [
            {"kind": each.kind, "summary": each.summary, **_outline(each.plan)} for each in plan.alternatives
        ],
    }


def verdict_to_json(verdict: Verdict) -> Json:
    return {
        "grade": verdict.grade,
        "summary": verdict.summary,
        "fix": verdict.fix and verdict.fix.summary,
        "why": verdict.why,
    }


def finding_to_json(finding: Finding) -> Json:
    summary = f"{finding.summary} {finding.detail}".strip()
    return {"id": finding.id, "summary": summary, "evidence": list(finding.evidence), "fix": finding.fix}


def _outline(plan: Plan) -> Json:
    return {
        "model": plan.model.reference,
        "quant": plan.variant.quant,
        "size_mib": mib(plan.variant.size),
        "quality": plan.quality.label,
        "fits": plan.fits,
        "n_gpu_layers": plan.gpu_layers,
        "ctx_size": plan.settings.context.size,
        "prefill_tps": _rounded(plan.speed.prefill.value),
        "decode_tps": _rounded(plan.speed.decode.value) if plan.role.writes else None,
    }


def _use(use: Use) -> Json:
    return {
        "weights_mib": mib(use.buffers.weights),
        "context_mib": mib(use.buffers.context),
        "expert_cache_mib": mib(use.expert_cache),
        "compute_mib": mib(use.buffers.compute),
        "overhead_mib": mib(use.overhead + use.buffers.head),
        "reserve_mib": mib(use.reserve),
        "projector_mib": mib(use.projector),
        "draft_mib": mib(use.draft + use.buffers.head),
    }


def _speed(plan: Plan) -> Json:
    speed, time = plan.speed, plan.speed.token_time
    estimates: dict[str, Estimate] = {
        "prefill_tps": speed.prefill,
        "prefill_tps_full_context": speed.prefill_full,
        "decode_tps": speed.decode,
        "decode_tps_full_context": speed.decode_full,
    }
    figures: Json = {
        **{key: _rounded(estimate.value) for key, estimate in estimates.items()},
        **{f"{key}_range": [_rounded(each.low), _rounded(each.high)] for key, each in estimates.items()},
        "first_prompt_s": plan.first_prompt_seconds and _rounded(plan.first_prompt_seconds),
        "source": speed.source,
        "prefill_limit": speed.prefill_limit,
        "decode_limit": speed.decode_limit,
        "token_ms": {name: _rounded(seconds * 1000) for name, seconds in time.parts().items()},
    }
    unwritten = () if plan.role.writes else (key for key in figures if key.startswith(("decode", "token_ms")))
    return figures | dict.fromkeys(unwritten)


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
