"""The app's side of the built-in engine. Nothing here loads llama.cpp."""

from dataclasses import replace
from importlib.util import find_spec

from elbowroom.app import VERSION
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.engine.build import Engine, identity_of, listed_traits, parse_devices
from elbowroom.app.engine.child import Outcome, run_to_end
from elbowroom.app.engine.embedded.options import flag_names
from elbowroom.app.engine.executable import built_in_program
from elbowroom.app.planning.inputs.traits import Feature

_LACKS = frozenset({Feature.SLOTS, Feature.PROJECTOR, Feature.PROMPT_CACHE})
_ILLEGAL_INSTRUCTION = (-4, 0xC000001D)
_ANOTHER = "Choose another engine, or leave the engine unset and Elbowroom installs one."


def is_installed() -> bool:
    return find_spec("llama_cpp") is not None


def probe_embedded(job: Job) -> Engine:
    """Raises Problem unless it is installed and runs here."""
    if not is_installed():
        next_step = 'Run `pip install ".[embedded]"` in Elbowroom\'s folder and environment, or choose another engine.'
        raise Problem("The built-in engine is not installed.", next_step)
    program = built_in_program("llama-server")
    listing = run_to_end(program, ["--list-devices"], job)
    if listing.status:
        raise _cannot_run(listing)
    traits = listed_traits(
        flag_names(), listing.output, listing.output, f"built in {VERSION}, {identity_of(program.path)}"
    )
    traits = replace(traits, lacks=_LACKS, all_logits=True)  # llama.cpp's default, which only its server changes
    return Engine(program.path, "built in", traits, parse_devices(listing.output), built_in=True)


def _cannot_run(outcome: Outcome) -> Problem:
    if outcome.status in _ILLEGAL_INSTRUCTION:
        return Problem("The built-in engine needs a newer processor than this one.", _ANOTHER)
    said = one_line(outcome.output.strip().rpartition("\n")[2], 300) or f"exit status {outcome.status}"
    return Problem(f"The built-in engine does not run on this computer ({said}).", _ANOTHER)
