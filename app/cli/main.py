"""The entry point: exit status 0, 1 for a problem, 2 for usage, or that of a command that ran in our place."""

import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from elbowroom.app.cli.arguments import parse_arguments
from elbowroom.app.cli.terminal import prepare_streams
from elbowroom.app.engine.executable import ENGINE_ARGUMENT
from elbowroom.app.errors import Cancelled, as_problem
from elbowroom.app.long_paths import allow_long_paths
from elbowroom.app.signals import on_request_to_end
from elbowroom.app.text import printable

_ORDERS = ("status", "load", "unload", "pause", "resume")


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments and arguments[0] == ENGINE_ARGUMENT:  # a bundle has no Python to run the engine's module with
        from elbowroom.app.engine.embedded.main import main as engine_main

        return engine_main(arguments[1:])
    if arguments and arguments[0] == "_pdf":  # likewise, for the process that reads a PDF
        from elbowroom.app.chat.pdf_text import main as pdf_main

        return pdf_main(list(arguments[1:]))
    allow_long_paths()
    prepare_streams()
    options = parse_arguments(arguments)
    on_request_to_end(signal.default_int_handler)
    try:
        # Imported by name, so that each command pays only for what it uses.
        module = "control" if options.command in _ORDERS else options.command
        status: int | None = import_module(f"elbowroom.app.cli.{module}_command").execute(options)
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
