"""Reads llama-server flags as a user types them. Those that the planner decides become pins."""

import os
import re
import shlex
import warnings
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import with_units_joined
from elbowroom.app.engine.setting_types import MemorySize, Tokens, ValueType
from elbowroom.app.engine.settings import PINNABLE
from elbowroom.app.planning.inputs.extra_flags import check_extra_flags, is_flag
from elbowroom.app.planning.inputs.goal import ALL_LAYERS, Pins
from elbowroom.app.planning.inputs.traits import EngineTraits
from elbowroom.app.planning.settings import NGRAM_TYPE

_MOST_CHARACTERS = 16_000  # half of what Windows allows a whole command
_SHORTHANDS = {
    "--no-mmap": "--load-mode none",
    "--mmap": "--load-mode mmap",
    "--cpu-moe": f"--n-cpu-moe {ALL_LAYERS}",
    "-cmoe": f"--n-cpu-moe {ALL_LAYERS}",
    "--spec-default": f"--spec-type {NGRAM_TYPE}",
}
_AUTOMATIC_AT_MINUS_ONE = ("threads", "threads_batch", "parallel")
_TAKES_FILES = re.compile(
    r"-(md|mm|jf|lcs|lcd)|--(.*-(file|path|dir)|path|mmproj|model-draft|spec-draft-model|lookup-cache-.*"
    r"|(lora|control-vector)(-scaled)?|mcp-servers-config)"
)
# llama.cpp reads only a value's first digits, so that it would silently take 4k for 4.
_AMOUNTS = {
    r"-(n|cd|cms|cpent|fitc)|--((n-)?predict|keep|reasoning-budget|cache-reuse|ctx-size-draft|fit-ctx|yarn-orig-ctx"
    r"|.*-(m(in|ax)-tokens|last-n)|checkpoint-(min-step|every-n-tokens)|kv-unified-per-slot)": Tokens(0, 1 << 30),
    r"-fitt|--fit-target": MemorySize(0, 1 << 24),
}
_PINS = {flag: (setting.name, pin) for setting, pin in PINNABLE for flag in setting.flags.split()}


def typed_pins(text: str, traits: EngineTraits) -> dict[str, Any]:
    """Return the fields of Pins that one line of flags sets. Raise a Problem for a flag that is refused."""
    check_extra_flags(pins := with_flags(Pins(), _split(text)), traits)
    return {name: value for name, value in vars(pins).items() if value is not None}


def _split(text: str) -> list[str]:
    """Split text as a shell would, except that a backslash is an ordinary character, as in a Windows path."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        raise Problem("A quotation mark in the flags is never closed.", "Close it, or take it out.") from None


def with_flags(pins: Pins, words: Sequence[str]) -> Pins:
    """Return `pins` with these flags in the place of any earlier ones."""
    if sum(map(len, words)) > _MOST_CHARACTERS or any("\0" in word for word in words):
        what = f"The flags hold a null character, or more than {_MOST_CHARACTERS:,} characters."
        raise Problem(what, "Put long values in a file, as --chat-template-file allows.")
    left = deque(with_units_joined([part for word in words for part in _spelled_out(word)]))
    passed, taken = list[str](), dict[str, Any]()
    takes_values = False
    while left:
        word = left.popleft()
        if word in _SHORTHANDS:
            left.extendleft(reversed(_SHORTHANDS[word].split()))
        elif word in _PINS:
            name, value = _pin(word, left.popleft() if left else "")
            if (
                name == "spec_type"
                and value != "none"
                and (earlier := taken.get(name, pins.spec_type)) not in (None, "none")
            ):
                value = _pin(word, f"{earlier},{value or earlier}")[1]  # llama.cpp adds them up
            taken[name] = value
        elif _TAKES_FILES.fullmatch(word) and left and not is_flag(left[0]):
            # The engine runs in a folder of its own.
            files = left.popleft().split(",") if word.startswith(("--lora", "--control")) else [left.popleft()]
            paths = (Path(os.path.expanduser(each)) for each in files)  # noqa: PTH111 - never raises
            passed += [word, ",".join(str(each.absolute()) for each in paths)]
        elif is_flag(word):
            passed.append(word)
        elif takes_values:
            passed.append(_in_digits(passed[-1], word))
        else:
            raise Problem(f"“{one_line(word, 60)}” is not a flag.", "Start with a flag, as in “--temp 0.7”.")
        takes_values = word not in _SHORTHANDS and word not in _PINS
    overrides = [value for flag, value in pairwise(passed) if flag in ("-ot", "--override-tensor")]
    if len(overrides) == 1 and "," not in overrides[0] and _moves_all_experts(overrides[0]):  # the first match counts
        taken["n_cpu_moe"] = ALL_LAYERS  # it says the same, in a way that the plan can count
    return replace(pins, **taken, flags=tuple(passed) or None)


def _moves_all_experts(override: str) -> bool:
    """Return whether an override moves every expert to RAM, as the widely copied exps=CPU does."""
    pattern, _, place = override.rpartition("=")
    experts = (f"blk.{layer}.ffn_{part}_exps.weight" for layer in range(128) for part in ("up", "down", "gate"))
    with suppress(re.error), warnings.catch_warnings(action="ignore"):
        return place == "CPU" and len(pattern) < 100 and all(re.search(pattern, name) for name in experts)
    return False


def _pin(flag: str, text: str) -> tuple[str, Any]:
    name, pin = _PINS[flag]
    return name, None if text == "-1" and name in _AUTOMATIC_AT_MINUS_ONE else _parsed(flag, pin, text)


def _in_digits(flag: str, text: str) -> str:
    kind = next((kind for flags, kind in _AMOUNTS.items() if re.fullmatch(flags, flag)), None)
    if not kind or re.fullmatch(r"-?[0-9]+", text):
        return text
    values = text.split(",") if isinstance(kind, MemorySize) else [text]  # one for each card
    return ",".join(str(_parsed(flag, kind, each)) for each in values)


def _parsed(flag: str, kind: ValueType, text: str) -> Any:
    try:
        return kind.parse(text)
    except ValueError as error:
        raise Problem(f"The value of {flag} {error}.", "Correct it, or leave the flag out.") from None


def _spelled_out(word: str) -> list[str]:
    """llama.cpp reads an underscore in a flag as a dash, and does not take --flag=value."""
    name, equals, value = word.partition("=")
    if not (name.startswith("--") and is_flag(name)):
        return [word]
    return [name.replace("_", "-"), *([value] if equals else [])]
