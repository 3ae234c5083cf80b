"""Plans and pins as llama.cpp's flags, by the table of settings."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from elbowroom.app.common.units import mib
from elbowroom.app.engine.settings import MEMORY_SETTINGS, MODEL_SETTINGS, PINNABLE, SERVER_SETTINGS, Setting
from elbowroom.app.planning.inputs.extra_flags import extra_flags
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.plan import Plan


def llama_args(plan: Plan) -> list[str]:
    """Return the flags that place the main model. llama-fit-params accepts these too."""
    return _arguments(MODEL_SETTINGS, plan)


def server_args(plan: Plan) -> list[str]:
    """Return the flags that `llama_args` leaves out. The user's own come last."""
    return [*_arguments(SERVER_SETTINGS, plan), *(plan.situation.goal.pins.flags or ())]


def memory_args(plan: Plan) -> list[str]:
    """Return those of `server_args` that change what a dry run finds."""
    return _arguments(MEMORY_SETTINGS, plan)


def pinned_flags(goal: Goal, own: Iterable[str] = ()) -> list[str]:
    """Return what the user fixed, as it is typed. `own` are more of our flags, which stand before the `--`."""
    pinned = ((setting, pin, getattr(goal.pins, setting.name)) for setting, pin in PINNABLE)
    flags = [f"{setting.flags.split()[0]} {pin.show(value)}" for setting, pin, value in pinned if value is not None]
    flags += [] if goal.reserve is None else [f"--reserve {mib(goal.reserve)}"]
    flags += own
    return [*flags, shlex.join(["--", *goal.pins.flags])] if goal.pins.flags else flags


def valid_pins(pins: Pins) -> Pins:
    """Drop those that could not have been typed, such as a stored value that is out of range."""
    dropped: dict[str, Any] = {}
    for setting, pin in PINNABLE:
        try:
            if (value := getattr(pins, setting.name)) is not None:
                pin.parse(pin.show(value))
        except ValueError:
            dropped[setting.name] = None
    return replace(pins, **dropped)


def _arguments(settings: Iterable[Setting], plan: Plan) -> list[str]:
    # llama.cpp adds up several -ot. Of any other flag, the user's takes the place of ours.
    arguments, given = [], set(extra_flags(plan.situation.goal.pins)) - {"-ot"}
    for setting in settings:
        if (value := setting.value(plan)) is not None and value is not False:
            spellings = setting.flags.split()
            flag = next(filter(plan.situation.traits.has, spellings), spellings[0])
            if given.isdisjoint(spellings):
                arguments += [flag] if value is True else [flag, str(value)]
    return arguments
