"""Rewords for the window a sentence that names one of our commands, and says which button stands in for it.

A sentence is written once, for the terminal and for other programs. Where it names the place in the window first and
ends in ", or with `elbowroom ...`", it needs no entry here.
"""

import re
from enum import StrEnum


class Remedy(StrEnum):
    """Names what the window can do in a command's place. The value is the button's text."""

    CHOOSE_DRIVE = "Choose another drive…"
    INSTALL_ENGINE = "Get llama.cpp"
    SHOW_ENGINES = "Show the engines"
    SIGN_IN = "Sign in…"
    RESUME = "Resume"


_REMEDIES = {
    "models --download-folder": Remedy.CHOOSE_DRIVE,
    "engines --install": Remedy.INSTALL_ENGINE,
    "engines --use": Remedy.SHOW_ENGINES,
    "login": Remedy.SIGN_IN,
    "resume": Remedy.RESUME,
}
_OURS = r"`elbowroom [^`\n]{1,400}`"
_FORGET = "“Forget what was learned” in Settings"
_REWORDINGS = (
    (rf" In a terminal, {_OURS} [^.]*\.", ""),
    (r"`elbowroom forget`", _FORGET),
    (r"`elbowroom pause`, `status` and `load`", "Commands in a terminal"),
    (r"`elbowroom (?:engines|remotes)` lists", "Settings lists"),
    (r"`elbowroom models` lists", "the Models page lists"),
    (r"Run `elbowroom models` to see", "The Models page has"),
    (r"in the order of `elbowroom hardware`", "in the order in which the cards are shown"),
    (r"with `elbowroom recommend`", "there"),
    (rf" {_OURS} gets this one", " The Models page offers such models"),
    (r"run `elbowroom pull [^`\n]{1,400}`", "choose that quant when you add the model"),
    (r"Name one after --, as `-- -md FILE`, or let `elbowroom tune --draft` try it", "Add -md FILE to the flags"),
    (r"(?<=newer one )with `elbowroom engines --install`", "in Settings"),
    (rf"(?:,? or (?:with |run )?{_OURS}| \({_OURS}\))", ""),
)
_OTHER_PROGRAMS = re.compile(
    r"[`“]((?:pip|hf|git|ollama|docker|journalctl|lodctr|trtexec|ggml-rpc-server) [^`”\n]+|nvidia-smi|hl-smi)[`”]"
)


def for_window(text: str) -> str:
    if "`elbowroom " in text:
        for pattern, words in _REWORDINGS:
            text = re.sub(pattern, words, text)
    return text


def advice_for_window(text: str) -> str:
    """Also drop the backticks around other programs' commands and settings. Only our own advice is given here."""
    return _OTHER_PROGRAMS.sub(r"“\1”", for_window(text)).replace("`", "")


def remedy_in(text: str) -> Remedy | None:
    return next((remedy for command, remedy in _REMEDIES.items() if f"`elbowroom {command}" in text), None)


def command_in(text: str) -> str:
    """Return the first command that the user must run elsewhere, if the advice names one."""
    return found[1] if (found := _OTHER_PROGRAMS.search(text)) else ""
