"""The commands and their flags. Scripts rely on these names: add to them, and never rename one."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from elbowroom.app import VERSION
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import MIB, with_units_joined
from elbowroom.app.engine.setting_types import MemorySize, Tokens, Whole
from elbowroom.app.engine.settings import PINNABLE
from elbowroom.app.engine.typed_flags import with_flags
from elbowroom.app.planning.inputs.goal import Goal, Pins, Preference, Purpose
from elbowroom.app.planning.inputs.situation import STANDARD_PROMPT
from elbowroom.app.store.schema import BadValue

_TAKE_FLAGS = ("plan", "run", "export", "batch", "tune")
_ENGINE_HELP = "your own llama-server, or the built-in engine (default: $ELBOWROOM_ENGINE)"
_REMEMBER_HELP = "keep these settings as the model's profile, for the window and for every later client"
_MODEL_HELP = (
    "a GGUF file, a folder of quants, owner/repo, owner/repo:LABEL (such as :Q4_K_M) or a Hugging Face address"
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, printable(f"{self.prog}: {message}\nRun `{self.prog} --help` to see what it takes.\n"))


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    description = "Runs the best local language model that fits beside your desktop."
    parser = _Parser(prog="elbowroom", description=description, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"elbowroom {VERSION}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, uses_engine: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.", allow_abbrev=False)
        added.add_argument("--json", action="store_true", help="print one JSON object")
        if uses_engine:
            added.add_argument("--engine", metavar="PATH|embedded", help=_ENGINE_HELP)
        return added

    command("hardware", "show this computer, and who holds its VRAM")
    _add_planning(plan := command("plan", "recommend settings for a model, and predict its speed"))
    reading = "the prompt that the reading speed is given for; default: %(default)s"
    plan.add_argument("--prompt-tokens", type=_tokens(1 << 24), default=STANDARD_PROMPT, metavar="N", help=reading)
    run = command("run", "start a model, and serve it or ask it one question")
    _add_planning(run)
    _add_serving(run)
    run.add_argument("--prompt", metavar="TEXT", help="answer this, and exit")
    run.add_argument("-n", "--n-predict", "--predict", type=_token_limit, metavar="TOKENS", help="the longest answer")
    run.add_argument("--remember", action="store_true", help=_REMEMBER_HELP)
    _add_serving(command("serve", "open the address, and load whichever model a request names"))
    command("status", "say what the Elbowroom that serves is doing", uses_engine=False)
    load = command("load", "have it load a model, with the settings that it last had", uses_engine=False)
    load.add_argument("model", metavar="MODEL", help="a name that `elbowroom models` lists, a file or owner/repo")
    load.add_argument("--goal", choices=list(map(str, Purpose)), help="default: the model's last")
    load.add_argument("--remember", action="store_true", help=_REMEMBER_HELP)
    command("unload", "have it give the memory back, until the next request", uses_engine=False)
    command("pause", "have it give the memory back, and refuse requests", uses_engine=False)
    command("resume", "end a pause", uses_engine=False)
    yields = commands.add_parser("yield", help="pause for as long as a command runs", allow_abbrev=False)
    yields.add_argument("words", nargs=argparse.REMAINDER, metavar="-- COMMAND")
    launch = command("launch", "start a coding agent against Elbowroom; its own arguments may follow a --")
    launch.add_argument("agent", choices=("claude", "codex", "opencode"))
    launch.add_argument("--model", metavar="MODEL", help="default: the current or last one")
    launch.add_argument("--print", action="store_true", help="print the command, and start nothing")
    batch = command("batch", "answer a file of prompts, and resume after an interruption")
    _add_planning(batch)
    batch.add_argument("prompts", type=Path, metavar="PROMPTS", help="plain text, CSV or JSON Lines")
    batch.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: PROMPTS.answers.jsonl")
    batch.add_argument("-n", "--n-predict", type=_token_limit, metavar="TOKENS", help="the longest answer")
    compare = command("compare", "try two to four models on your own prompts, and pick the best answers blind")
    _add_planning(compare, "*")
    compare.add_argument("--prompts", type=Path, metavar="FILE", help="plain text, CSV or JSON Lines, as for batch")
    longest = "the longest answer, or -1 for no limit; default: 2048"
    compare.add_argument(
        "-n", "--n-predict", type=_token_limit, default=argparse.SUPPRESS, metavar="TOKENS", help=longest
    )
    compare.add_argument("--clear", action="store_true", help="delete every stored comparison instead")
    export = command("export", "print a plan as a command, as Python or as an Ollama Modelfile")
    _add_planning(export)
    export.add_argument(
        "--as", dest="form", choices=("sh", "powershell", "python", "ollama"), help="default: this system's shell"
    )
    export.add_argument("-o", "--output", type=Path, metavar="FILE", help="save it here")
    explain = command("explain", "find the cause in a log, and say what to do", uses_engine=False)
    explain.add_argument("log", metavar="LOGFILE", help="a log from any program that runs models, or - to read it in")
    explain.add_argument("--machine", type=Path, metavar="FILE", help="recommend for the machine that this describes")
    explain.add_argument("--report", action="store_true", help="print Markdown, without keys, home folders or prompts")
    _add_situation(recommend := command("recommend", "say which models suit this computer, before any is downloaded"))
    recommend.add_argument("--new", action="store_true", help="also plan popular new models from Hugging Face")
    search = command("search", "find models on Hugging Face", uses_engine=False)
    search.add_argument("words", nargs="+", metavar="WORDS")
    login = command("login", "sign in to Hugging Face, for gated and private models", uses_engine=False)
    login.add_argument("--out", action="store_true", help="sign out instead")
    _add_planning(command("pull", "download models, each at the quant that suits this computer"), "+")
    models = command("models", "list the models that are on this computer")
    _add_situation(models)
    models.add_argument("--add-folder", type=Path, metavar="FOLDER", help="look in this folder too, from now on")
    models.add_argument("--remove-folder", type=Path, metavar="FOLDER", help="stop looking in this folder")
    models.add_argument(
        "--download-folder", metavar="FOLDER|default", help="download and convert into this folder, from now on"
    )
    models.add_argument("--delete", metavar="MODEL", help="delete a model that Elbowroom downloaded or converted")
    models.add_argument("--yes", action="store_true", help="do not ask before deleting")
    command("doctor", "check the driver, the engine, the devices, the disk and Hugging Face")
    engines = command("engines", "list, install, choose and remove builds of llama.cpp", uses_engine=False)
    engines.add_argument("--install", action="store_true", help="install the newest build that suits this computer")
    engines.add_argument(
        "--use", metavar="PATH|embedded|auto", help="from now on; auto takes the fastest for each plan"
    )
    engines.add_argument("--remove", metavar="PATH", help="remove one that Elbowroom installed")
    tune = command("tune", "measure which settings are fastest for a model here, and remember them")
    _add_planning(tune)
    tune.add_argument("--seconds", type=_whole(1, 86400), default=120, metavar="N", help="default: 120")
    tune.add_argument("--draft", metavar="MODEL", help="a small model with the same vocabulary, to try as a draft")
    tune.add_argument("--forget", action="store_true", help="drop what was remembered for this model instead")
    measure = command("measure", "measure this computer's real rates, for every later plan; it takes a minute")
    reported = "also check one load against its plan, and print a machine file for a bug report, with nothing personal"
    measure.add_argument("--report", action="store_true", help=reported)
    forget = command("forget", "drop the memory limits that failed loads have taught", uses_engine=False)
    forget.add_argument("model", nargs="?", metavar="MODEL", help="default: every model")
    history = command("history", "show how fast each model has been, by day, and what changed", uses_engine=False)
    history.add_argument("--csv", action="store_true", help="print each request as a row for a spreadsheet")
    history.add_argument("--clear", action="store_true", help="delete the history instead")
    remotes = command("remotes", "list, add and remove computers that run llama.cpp's RPC server")
    remotes.add_argument("--add", metavar="HOST:PORT", help="the protocol has no authentication or encryption")
    remotes.add_argument("--remove", metavar="HOST:PORT")
    words, flags = _split_at_dashes(list(sys.argv[1:] if arguments is None else arguments), commands.choices)
    words = words if words[:1] == ["yield"] else with_units_joined(words)  # another program's words stay as they are
    options = parser.parse_args(words, argparse.Namespace(flags=flags))
    if options.command == "run" and options.n_predict and options.prompt is None:
        run.error("-n goes with --prompt")
    if options.command == "run" and options.remember and options.machine:
        run.error("--remember keeps settings for this computer, so it does not go with --machine")
    if options.command == "history" and options.csv and (options.json or options.clear):
        history.error("--csv goes with neither --json nor --clear")
    if options.command == "compare" and options.clear and (options.model or options.prompts):
        compare.error("--clear deletes every comparison, so it goes with neither models nor --prompts")
    if options.command == "compare" and not options.clear and not (2 <= len(options.model) <= 4 and options.prompts):
        compare.error("give two to four models, and --prompts FILE")
    if options.command == "yield":
        options.words = options.words[options.words[:1] == ["--"] :]
        if not options.words:
            yields.error("a command must follow, as in: elbowroom yield -- blender")
    return options


def _split_at_dashes(words: list[str], commands: Mapping[str, argparse.ArgumentParser]) -> tuple[list[str], list[str]]:
    """Ours, and llama-server's. Before a model is named, -- still only says that a name follows."""
    if "--" not in words or words[0] not in (*_TAKE_FLAGS, "launch"):
        return words, []
    end = words.index("--")
    if words[0] == "launch" or _names_its_files(commands[words[0]], with_units_joined(words[1:end])):
        return words[:end], words[end + 1 :]
    end = words.index("--", end + 1) if "--" in words[end + 1 :] else len(words)
    return words[:end], words[end + 1 :]


def _names_its_files(command: argparse.ArgumentParser, words: list[str]) -> bool:
    """Tell whether the words already name the command's files. If they do, a spare word after them is one too many."""
    spare = ["spare"] * (2 if command.prog.endswith("batch") else 1)
    return len(command.parse_known_args([*words, *spare])[1]) >= len(spare)


def goal_of(options: argparse.Namespace) -> Goal:
    pins = with_flags(Pins(**{each.name: getattr(options, each.name, None) for each, _ in PINNABLE}), options.flags)
    reserve, cap = (None if size is None else size * MIB for size in (options.reserve, options.max_vram))
    vision = any(getattr(options, name, None) for name in ("vision", "mmproj"))
    return Goal(Purpose(options.goal), Preference(options.prefer), pins, reserve, cap, vision)


def _add_serving(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--port", type=_whole(0, 65535), metavar="N", help="0 for any; default: the one that is kept")
    add("--api-key", type=_typed(_api_key), metavar="KEY", help="default: the one that is kept")
    add("--idle", type=_whole(0, 1 << 24), default=0, metavar="SECONDS", help="then give the memory back")
    add("--network", action="store_true", help="let other computers connect, unencrypted")
    add("--ollama", action="store_true", help="also answer at Ollama's port, on this computer, without the key")
    unless = "by default it makes room, except that `run` without --prompt asks when the card fills up"
    add("--make-room", choices=("auto", "ask"), help=f"when another program needs the GPU; {unless}")
    listed = "leave the GPU as soon as this program starts; adds to the list in Settings"
    add("--make-room-for", action="append", default=[], metavar="PROGRAM", help=listed)


def _add_situation(parser: argparse.ArgumentParser) -> Callable[..., object]:
    """Returns what adds a flag to the goal's group."""
    parser.add_argument("--machine", type=Path, metavar="FILE", help="plan for the machine that this file describes")
    goal = parser.add_argument_group("your goal").add_argument
    goal("--goal", choices=list(map(str, Purpose)), default=Purpose.CHAT, help="default: chat")
    goal("--prefer", choices=list(map(str, Preference)), default=Preference.BALANCED, help="default: balanced")
    size = _typed(MemorySize(0, 1 << 20).parse)
    goal("--reserve", type=size, metavar="SIZE", help="VRAM to leave free for the desktop, in MiB or such as 1.5G")
    goal("--max-vram", type=size, metavar="SIZE", help="the most to take of each card, in MiB or such as 6G")
    return goal


def _add_planning(parser: argparse.ArgumentParser, several: str | None = None) -> None:
    parser.add_argument("model", nargs=several, metavar="MODEL", help=_MODEL_HELP)
    goal = _add_situation(parser)
    goal("--vision", action="store_true", help="load the vision projector that comes with the model")
    goal("--mmproj", type=Path, metavar="FILE", help="load this vision projector")
    about = "Each pins a value, and the planner chooses the rest."
    about += "" if several else " Any more of llama-server's flags may follow a -- at the end."
    pin = parser.add_argument_group("settings", about).add_argument
    for setting, kind in PINNABLE:
        pin(
            *setting.flags.split(),
            dest=setting.name,
            type=_typed(kind.parse),
            metavar=kind.metavar,
            help=setting.meaning,
        )


def _typed(parse: Callable[[str], object]) -> Callable[[str], object]:
    """argparse shows an error's own words only if it is of argparse's type."""

    def checked(text: str) -> object:
        try:
            return parse(text)
        except BadValue as error:
            raise argparse.ArgumentTypeError(f"it must be {error.wanted}") from None
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{text!r} {error}") from None

    return checked


def _api_key(text: str) -> object:
    from elbowroom.app.session.address import checked_key  # Only serving should pay for importing sockets.

    return checked_key(text)


def _whole(least: int, most: int) -> Callable[[str], object]:
    return _typed(Whole(least, most).parse)


def _tokens(most: int) -> Callable[[str], object]:
    return _typed(Tokens(1, most).parse)


def _token_limit(text: str) -> object:
    return None if text == "-1" else _tokens(1 << 30)(text)
