"""Describes a model's profile in a few plain sentences."""

from dataclasses import fields

from elbowroom.app.chat.store import Options
from elbowroom.app.common.text import one_line
from elbowroom.app.engine.settings import PINNABLE
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import Preference, Purpose
from elbowroom.app.profiles.local_model import LocalModel

_USES = {
    Purpose.CHAT: "chat",
    Purpose.CODING: "coding",
    Purpose.DOCUMENTS: "long documents",
    Purpose.AGENT: "a coding agent",
}
_LEANINGS = {Preference.FASTER: ", with speed first", Preference.SMARTER: ", with quality first"}
_FLAG_LABELS = {
    **{setting.flags.split()[0]: setting.label for setting, _ in PINNABLE},
    "--reserve": "VRAM left free",
    "--max-vram": "Most VRAM to take",
    "--vision": "Images",
    "--": "More flags",
}
_OPTION_LABELS = {"answer_limit": "longest answer"}


def profile_text(model: LocalModel, options: Options | None) -> str:
    """Describe the model's profile, or return an empty string if it has none yet."""
    said, is_for_chat = [], model.role in (None, ModelRole.CHAT)
    if (start := model.start) and (start.flags or is_for_chat):
        use = f"{_USES[start.goal.purpose]}{_LEANINGS.get(start.goal.preference, '')}"
        said.append(f"{model.quant or 'this file'}, planned for {use if is_for_chat else model.role}.")
        if start.flags:
            said.append(f"You fixed: {', '.join(map(_in_words, start.flags))}.")
    if changed := _changed(options or Options()):
        said.append(f"New chats start with its own: {', '.join(changed)}.")
    return one_line(f"Profile: {' '.join(said)}", 600) if said else ""


def _in_words(flag: str) -> str:
    label = _FLAG_LABELS[flag.split()[0]]
    return f"{label if label[1].isupper() else label[0].lower() + label[1:]} ({flag.removeprefix('-- ')})"


def _changed(options: Options) -> list[str]:
    names = (each.name for each in fields(options) if getattr(options, each.name) != getattr(Options(), each.name))
    return [_OPTION_LABELS.get(name, name.replace("_", " ")) for name in names]
