"""Decides which ways of guessing ahead a model, an engine and the user's pins allow."""

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.model import Model, Variant
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.extra_flags import brings_draft_file
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.settings import HEAD_TYPE, NGRAM_TYPE

_HEADS_OF_OLDER_BUILDS = ("qwen35", "qwen35moe")
_MOST_SLOTS = 2  # with more requests at once, a pass is already shared, and guesses only add work


def pinned_types(pins: Pins) -> tuple[str, ...] | None:
    """Return the pinned ways to guess, or None if the planner chooses. A number of guesses alone asks for the head."""
    if pins.spec_type is not None:
        return tuple(kind for kind in pins.spec_type.split(",") if kind != "none")
    if brings_draft_file(pins) or pins.spec_draft_n_max == 0:
        return ()
    return (HEAD_TYPE,) if pins.spec_draft_n_max else None


def wants_head(pins: Pins) -> bool:
    """Say whether the pins ask for the model's own head, and not for one that the user names in a flag."""
    return HEAD_TYPE in (pinned_types(pins) or ()) and not brings_draft_file(pins) and pins.spec_draft_n_max != 0


def most_guesses(pins: Pins) -> int:
    """llama.cpp aborts unless a micro-batch holds more than a token and all of its guesses."""
    return min(pins.ubatch_size or 512, pins.batch_size or 512) - 2


def runs_head(shape: Shape, traits: EngineTraits) -> bool:
    in_time = not traits.older_graph or (shape.head is not None and shape.architecture in _HEADS_OF_OLDER_BUILDS)
    return traits.speculates(HEAD_TYPE) and in_time


def head_is_barred(shape: Shape, situation: Situation) -> str | None:
    """Say why the planner may not turn the head on by itself, as the end of a sentence."""
    if not runs_head(shape, situation.traits):
        return "this llama.cpp cannot run it"
    if pinned_types(situation.goal.pins) is not None:
        return "your settings leave it out"
    if situation.learned(shape).plain:
        return "the model failed to load with it"
    if situation.goal.vision and situation.traits.older_graph:
        return "this llama.cpp cannot guess ahead beside a vision projector"
    if most_guesses(situation.goal.pins) < 1:
        return "your micro-batch has no room for guesses"
    if (situation.goal.pins.parallel or 1) > _MOST_SLOTS:
        return "it gains little with several requests at once"
    return None


def adds_ngram(shape: Shape, situation: Situation) -> bool:
    goal, traits = situation.goal, situation.traits
    allowed = pinned_types(goal.pins) is None and not (goal.vision and traits.older_graph)
    return goal.turn.rewrites and allowed and traits.speculates(NGRAM_TYPE) and not situation.learned(shape).plain


def check_speculation(model: Model, variant: Variant, situation: Situation) -> None:
    pins, traits = situation.goal.pins, situation.traits
    flag = "--spec-type" if pins.spec_type else "--spec-draft-n-max"
    for kind in pinned_types(pins) or ():
        if not traits.speculates(kind):
            what = f"This llama.cpp cannot speculate with {kind} ({flag})."
            raise Problem(what, f"Leave out {flag}, or get a newer one with `elbowroom engines --install`.")
        if kind.startswith("draft-") and kind != HEAD_TYPE and not brings_draft_file(pins):
            what = f"Speculation with {kind} (--spec-type) needs a draft model."
            raise Problem(what, "Name one after --, as `-- -md FILE`, or let `elbowroom tune --draft` try it.")
    if wants_head(pins) and not model.head_for(variant):
        other = model.twin.reference if model.twin else "a file with a head, often published with MTP in its name"
        what = f"{model.name} has no prediction head (MTP), which {flag} asks for."
        raise Problem(what, f"Leave out {flag}, or choose {other}.")
    if wants_head(pins) and (guesses := pins.spec_draft_n_max or 1) > most_guesses(pins):
        what = f"The batch (-b) or the micro-batch (-ub) is too small for the head's guesses ({flag})."
        raise Problem(what, f"Make both {guesses + 2} or more.")
    if wants_head(pins) and not runs_head(variant.shape, traits):
        what = f"This llama.cpp cannot run the prediction head (MTP) of {model.name}, which {flag} asks for."
        raise Problem(what, f"Leave out {flag}, or get a newer one with `elbowroom engines --install`.")
