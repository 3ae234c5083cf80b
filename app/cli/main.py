"""Runs a command. The exit status is 0, 1 for a problem, 2 for usage, or that of a command that ran in our place."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from elbowroom.app.cli.arguments import parse_arguments
from elbowroom.app.cli.terminal import prepare_streams
from elbowroom.app.common.errors import Cancelled, as_problem
from elbowroom.app.common.long_paths import allow_long_paths
from elbowroom.app.common.signals import on_request_to_end
from elbowroom.app.common.text import printable

_ORDERS = ("status", "load", "unload", "pause", "resume")
# The function NAME_command is in the module of that name, unless it is listed here.
_SHARED_MODULES = {
    **dict.fromkeys(("login", "search", "pull"), "hub_commands"),
    **dict.fromkeys(("hardware", "doctor", "engines", "remotes"), "machine_commands"),
    **dict.fromkeys(("plan", "export", "forget"), "plan_commands"),
    **dict.fromkeys(("control", "yield"), "control_commands"),
}


def _import_for_good(name: str) -> ModuleType:
    """Modules are never garbage, so the collector is spared from searching them, both now and at the exit."""
    if module := sys.modules.get(name):
        return module
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] == "_read":  # A bundle has no Python to run the document readers with.
        from elbowroom.app.chat.readers.process import main as reader_main

        return reader_main(list(arguments[1:]))
    allow_long_paths()
    prepare_streams()
    options = parse_arguments(arguments)
    on_request_to_end(signal.default_int_handler)
    try:
        # Imported by name, so that each command pays only for what it uses.
        name = "control" if options.command in _ORDERS else options.command
        module = _import_for_good(f"elbowroom.app.cli.{_SHARED_MODULES.get(name, f'{name}_command')}")
        status: int | None = getattr(module, f"{name}_command")(options)
        sys.stdout.flush()
        return status or 0
    except (KeyboardInterrupt, Cancelled):
        print("Stopped before it was done. Run the same command to carry on.", file=sys.stderr)
        return 1
    except BrokenPipeError:  # whoever was reading has had enough
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:  # Python would try again as it exits, and complain
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    except Exception as error:
        if os.environ.get("ELBOWROOM_DEBUG"):
            raise
        problem = as_problem(error)
        print(printable(f"elbowroom: {problem.what}\n{problem.next_step}"), file=sys.stderr)
        return getattr(problem, "status", 1)
    return 0
