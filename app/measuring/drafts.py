"""Finds a small model that can guess ahead for a larger one."""

from contextlib import suppress

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.local import read_file_header
from elbowroom.app.models.model import Variant
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.tuning import Tuning
from elbowroom.app.planning.memory import kv_cache
from elbowroom.app.planning.memory.compute_buffer.sizes import ComputeBuffer
from elbowroom.app.planning.memory.compute_buffer.tensors import Role
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.settings import Context, DraftModel
from elbowroom.app.profiles.survey import Survey
from elbowroom.app.session.loading.planner import Planner

_MOST_VOCABULARY_DIFFERENCE = 128  # llama.cpp's own limit (common/speculative.cpp)
_LARGEST_SHARE = 1 / 4  # A draft that does more than this share of the model's work for a token costs what it saves.
_SMALLEST_WORTH_A_DRAFT = 3e8  # parameters
_SEARCH_SECONDS = 3.0
_USUAL_BITS = 8


def given_draft(reference: str, plan: Plan, planner: Planner, job: Job) -> DraftModel:
    if not Tuning(draft=DraftModel("", 0, 0, 0, 0, 0)).allowed(plan.situation, plan.variant.shape).draft:
        if plan.situation.goal.vision:
            raise Problem("llama.cpp cannot use a draft model beside images.", "Leave out --draft or --vision.")
        raise Problem("This engine cannot use a draft model.", "Leave out --draft, or choose a llama-server.")
    model = open_model(reference, planner.home, job).writing()
    variant = min(model.variants, key=lambda each: (not each.path, abs(each.bits_per_weight - _USUAL_BITS)))
    if _similar_size(variant, plan.variant):  # The vocabulary's size is checked before the draft is downloaded.
        variant = planner.obtain(model, variant, False, job)[1]
        if _same_tokenizer(variant, plan.variant):
            return _draft_of(variant, plan)
    what = f"{model.name} cannot draft for {plan.model.name}: their vocabularies differ."
    raise Problem(what, "Choose a small model of the same family, or leave out --draft.")


def found_draft(plan: Plan, planner: Planner, job: Job) -> DraftModel | None:
    """Return the smallest model on this computer that suits as a draft, if there is one."""
    shape = plan.variant.shape
    if shape.active_parameters < _SMALLEST_WORTH_A_DRAFT:
        return None
    survey = Survey(planner.home, planner.last_loads.load(), job)
    survey.fill(plan.situation, job, seconds=_SEARCH_SECONDS)
    variants = (each.contents.variant for each in survey.local_models if each.contents and each.contents.variant)
    variants = (each for each in variants if each.shape.role.writes)
    small = [each for each in variants if each.shape.active_parameters <= _LARGEST_SHARE * shape.active_parameters]
    for variant in sorted(small, key=lambda each: each.size):
        with suppress(Problem):
            if _similar_size(variant, plan.variant) and _same_tokenizer(variant, plan.variant):
                return _draft_of(variant, plan)
    return None


def _similar_size(one: Variant, other: Variant) -> bool:
    return abs(one.shape.vocabulary - other.shape.vocabulary) <= _MOST_VOCABULARY_DIFFERENCE


def _same_tokenizer(one: Variant, other: Variant) -> bool:
    """Compare the tokenizers as far as the headers tell. llama.cpp compares every token as it loads the models."""
    if not (one.path and other.path):
        return False
    first, second = (read_file_header(path).keys for path in (one.path, other.path))
    return first.get("tokenizer.ggml.model") == second.get("tokenizer.ggml.model")


def _draft_of(variant: Variant, plan: Plan) -> DraftModel:
    assert variant.path
    shape, main = variant.shape, plan.settings.context
    context = Context(main.size, main.ubatch, main.flash_attn, slots=main.slots)  # its own cache is never quantized
    scratch = ComputeBuffer(shape, plan.situation.traits)
    with using_file(path := variant.path.absolute()):
        file_size = path.stat().st_size
    return DraftModel(
        str(path),
        file_size,
        weights=shape.size - shape.input_size + shape.tied_size,
        embeddings=shape.input_size,
        token_size=-(-sum(kv_cache.layer_sizes(shape, context)) // (context.per_slot * context.slots)),
        scratch=-(-scratch.device(scratch.tensors(context), Role(None)) // context.batch_tokens),
    )
