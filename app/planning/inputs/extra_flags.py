"""Checks the flags that go straight to llama-server: some are refused, and a plan cannot account for others."""

import re
from difflib import get_close_matches

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.tables import json_table
from elbowroom.app.common.text import one_line
from elbowroom.app.models.shape import Shape
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.inputs.traits import EngineTraits

_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
_REFUSED = {
    r"--(host|port|reuse-port|api-prefix|ssl-.*|connect.*)": (
        "would change the engine's address",
        "Leave it out. The Serve page, or --port before the --, sets the address that other programs use.",
    ),
    r"--api-key(-file)?": (
        "would change the engine's key",
        "Leave it out. The Serve page, or --api-key before the --, sets the key that other programs use.",
    ),
    r"-(m|mu|dr|hf[frt]?)|--(model(-url)?|models-.*|docker-repo|hf-(repo|file|token)|(?!spec-).*-(default|spec))": (
        "would load another model than the plan's",
        "Leave it out, and name that model instead.",
    ),
    r"--rpc": (
        "would use a computer that the plan does not know",
        "Add it in Settings, or with `elbowroom remotes --add`.",
    ),
    r"-(h|cl)|--(help|usage|version|license|list-devices|cache-list|completion-bash)": (
        "would end the engine before it loads",
        "Leave it out.",
    ),
}
_MOVES_MEMORY = re.compile(
    r"-(ot|otd|dev|devd|sm|mg|nkvo|kvu|ncffn|md|ngld|ctkd|ctvd|cmoed|ncmoed|hfd|hfrd|mm|mmu|mmdev|fit|lzm|bs)"
    r"|--(override-.*|device.*|split-mode|main-gpu|no-kv-offload|kv-unified.*|swa-full|n-cpu-ffn|fit|lazy-mode|lora.*"
    r"|control-vector.*|mmproj.*|no-mmproj.*|image-max-tokens|no-op-offload|embeddings?|rerank.*|backend-sampling"
    r"|(model|hf-repo|(n-)?gpu-layers|(n-)?cpu-moe|cache-type-.)-draft|spec-ngram-.*(n-max|size-m)"
    r"|spec-draft-(model|hf|ngl|device|type-.|n-ubatch|override-tensor|(n-)?cpu-moe|ncmoe))"
)
_DRAFT_FILES = ("-md", "--model-draft", "--spec-draft-model", "-hfd", "-hfrd", "--hf-repo-draft", "--spec-draft-hf")


def is_flag(word: str) -> bool:
    """Say whether a word is a flag. A negative number is a value."""
    return _FLAG.fullmatch(word) is not None


def extra_flags(pins: Pins) -> list[str]:
    """Return the names of the extra flags, without their values."""
    return [word for word in pins.flags or () if is_flag(word)]


def uncounted_flags(pins: Pins) -> list[str]:
    """List the extra flags that take or move memory, of which the plan knows nothing."""
    return [flag for flag in extra_flags(pins) if _MOVES_MEMORY.fullmatch(flag)]


def brings_draft_file(pins: Pins) -> bool:
    return any(flag in _DRAFT_FILES for flag in extra_flags(pins))


def may_call_tools(shape: Shape, pins: Pins) -> bool:
    """The file's chat template says nothing where the user gives another."""
    return shape.calls_tools is not False or not {"--chat-template", "--chat-template-file"}.isdisjoint(
        extra_flags(pins)
    )


def saves_own_slots(pins: Pins) -> bool:
    return "--slot-save-path" in extra_flags(pins)


def distorts_speed(pins: Pins) -> bool:
    """Say whether a run's speed says nothing about plans without these flags."""
    return bool(uncounted_flags(pins)) or any(flag.startswith("--spec-") for flag in extra_flags(pins))


def check_extra_flags(pins: Pins, traits: EngineTraits) -> None:
    for flag in extra_flags(pins):
        for pattern, (harm, next_step) in _REFUSED.items():
            if re.fullmatch(pattern, flag):
                raise Problem(f"The flag {flag} {harm}.", next_step)
        known = json_table("families.json")["flags"].split() if traits.flags is None else traits.flags
        if flag not in known:
            meant = "".join(f"Did you mean {each}? " for each in get_close_matches(flag, known, 1, 0.75))
            what = f"This llama.cpp does not know the flag {one_line(flag, 80)}."
            raise Problem(what, f"{meant}llama-server --help lists its flags.")
