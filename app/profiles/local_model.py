"""Describes, sorts and finds the models on this computer, for both the window and the command line."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.units import count_text, rate_text, size_text
from elbowroom.app.models.downloads.record import settled
from elbowroom.app.models.file_names import quant_in_name, stem_of, title_of_repository
from elbowroom.app.models.labels import FileChoice, labels_of, meant_by
from elbowroom.app.models.library.disk_use import DiskUse, total_of
from elbowroom.app.models.library.header_cache import Contents
from elbowroom.app.models.library.places import SOURCE_NAMES, LibrarySource
from elbowroom.app.models.library.search import ModelFile
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import may_call_tools
from elbowroom.app.planning.inputs.goal import Pins
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.plan import Plan
from elbowroom.app.profiles.last_loads import LastLoad

HEADINGS = ("Model", "Quant", "Role", "From", "Abilities", "Fit", "Tokens/s", "Size", "Last used")
_UNKNOWN = "—"


@dataclass(frozen=True)
class LocalModel:
    found: ModelFile
    ours: bool  # downloaded or converted by Elbowroom
    start: LastLoad | None
    contents: Contents | None = None  # None until its header is read
    plan: Plan | None = None
    refusal: Problem | None = None  # This says why its remembered settings cannot be planned.
    mark: str = ""  # what sets it apart from another file of the same name and quant
    sources: int = 0  # its share of the bytes that were fetched to convert it
    stored: DiskUse = frozenset()  # its shards
    side_files: DiskUse = frozenset()  # its projector and prediction head, which other quants may share
    projector: Path | None = None  # This one lies beside it.

    @property
    def size_on_disk(self) -> int:
        return total_of(self.stored | self.side_files) + self.sources

    @property
    def size_note(self) -> str:
        """Say why the size on disk is not the model's own, where it is not."""
        parts = (
            (total_of(self.side_files), "its projector or head"),
            (self.sources, "the files that it was converted from"),
        )
        if included := " and ".join(f"{size_text(size)} of {what}" for size, what in parts if size):
            return f"Its size includes {included}."
        is_packed = total_of(self.stored) < 0.9 * self.found.size
        return f"It is {size_text(self.found.size)} long, but sparse or compressed on disk." if is_packed else ""

    @property
    def problem(self) -> Problem | None:
        return (self.contents.problem if self.contents else None) or self.refusal

    @property
    def role(self) -> ModelRole | None:
        """This is None until its header is read, and for a file that llama.cpp cannot run."""
        return self.contents.variant.shape.role if self.contents and self.contents.variant else None

    @property
    def can_chat(self) -> bool:
        return bool(self.role and self.role.writes)

    @property
    def abilities(self) -> tuple[str, ...]:
        if not self.can_chat or not self.contents or not self.contents.variant:
            return ()
        shape, sees = self.contents.variant.shape, self.projector or (self.start and self.start.projector)
        calls_tools = may_call_tools(shape, self.start.goal.pins if self.start else Pins())
        return tuple(name for name, has in (("images", sees), ("tools", calls_tools)) if has)

    @property
    def quant(self) -> str | None:
        variant = self.contents and self.contents.variant
        return variant.quant if variant else quant_in_name(self.found.path.name)

    @property
    def label(self) -> str:
        """Return the label that makes NAME:LABEL mean this file and no other."""
        return "@".join(filter(None, (self.quant, self.mark)))

    @property
    def origin(self) -> str:
        return "Downloaded" if self.ours and self.found.source is LibrarySource.HUB else SOURCE_NAMES[self.found.source]

    @property
    def fit(self) -> tuple[str, str]:
        """Say how well the model fits, with the tone to show that in. Both are empty until it is known."""
        if self.contents and self.contents.problem:
            return "Ollama only" if self.contents.needs_ollama else "Cannot chat", "neutral"
        if self.refusal or (self.plan and not self.plan.fits and self.start and self.start.flags):
            return "Check settings", "bad"
        return Entry("", self.plan).fit if self.plan else ("", "")

    @property
    def speed(self) -> float | None:
        return self.plan.speed.decode.value if self.plan and self.plan.fits and self.can_chat else None

    @property
    def outlook(self) -> str:
        """Say what starting the model would do."""
        if self.problem or not self.plan:
            return str(self.problem or "Working out how it would run…")
        summary = self.plan.summary.partition(" · ")[2] if self.plan.fits else "too large for the memory that is free"
        sentence = summary[0].upper() + summary[1:]
        if not self.plan.role.writes:
            return f"{sentence}\nA program's request loads this {self.plan.role} model, so there is nothing to start."
        return f"As last time: {summary}" if self.start else sentence

    def is_file_of(self, plan: Plan | None) -> bool:
        return bool(plan and plan.variant.path in self.found.paths)

    def cells(self) -> tuple[str, ...]:
        """Return the model's row of the table, in the order of HEADINGS."""
        speed = rate_text(self.speed) if self.speed else _UNKNOWN
        used = _when(self.start.time) if self.start else _UNKNOWN
        quant, size = self.label or _UNKNOWN, size_text(self.size_on_disk)
        role, abilities = (self.role or _UNKNOWN).capitalize(), ", ".join(self.abilities).capitalize() or _UNKNOWN
        return self.found.name, quant, role, self.origin, abilities, self.fit[0], speed, size, used


_ORDERS: tuple[Callable[[LocalModel], Any], ...] = (
    lambda each: each.found.name.casefold(),
    lambda each: (not each.quant, each.quant or ""),
    lambda each: [*ModelRole, None].index(each.role),
    lambda each: each.origin.casefold(),
    lambda each: (-len(each.abilities), each.abilities),
    lambda each: (
        not (each.plan and each.plan.fits),
        not (each.plan and each.plan.all_on_gpu),
        not each.role,
        each.fit[0],
    ),
    lambda each: -(each.speed or 0),
    lambda each: (-each.size_on_disk, -each.found.size),
    lambda each: -each.start.time if each.start else 0,
)
BY_LAST_USE = HEADINGS.index("Last used")


def arranged(
    local_models: Iterable[LocalModel], words: str = "", column: int = BY_LAST_USE, backwards: bool = False
) -> list[LocalModel]:
    """Keep the models that have all the words, and sort them with the best, largest or latest first, and then
    by name.
    """
    wanted = words.casefold().split()

    def matches(each: LocalModel) -> bool:
        text = f"{each.found.name} {each.label} {each.role or ''} {each.origin} {each.fit[0]}"
        text = " ".join((text, *each.abilities)).casefold()
        return all(word in text for word in wanted)

    kept = filter(matches, local_models) if wanted else local_models
    by_name = sorted(kept, key=lambda each: (each.found.name.casefold(), each.found.size))
    return sorted(by_name, key=_ORDERS[column], reverse=backwards)


def total_text(local_models: Iterable[LocalModel]) -> str:
    """Count the models and their space, in which a file that several share counts once."""
    models = list(local_models)
    files = frozenset(file for each in models for file in each.stored | each.side_files)
    return f"{count_text(len(models), 'model')}, {size_text(total_of(files) + sum(each.sources for each in models))}"


def _when(moment: float) -> str:
    day = date.fromtimestamp(moment)
    days = (date.fromtimestamp(time.time()) - day).days
    if days < 2:
        return "Yesterday" if days == 1 else "Today"
    return f"{days} days ago" if days < 30 else day.isoformat()


def named(typed: str, local_models: list[LocalModel]) -> LocalModel:
    """Find a model by path, file name, name or repository. The last two may end in :LABEL."""
    path = Path(os.path.abspath(os.path.expanduser(typed)))  # noqa: PTH100, PTH111 - pathlib raises on ~unknown
    chosen = [each for each in local_models if settled(path) in map(settled, each.found.shards)]
    chosen = chosen or [each for each in local_models if typed.strip().casefold() in names_of(each)]
    chosen = chosen or with_label(typed, local_models)
    if not chosen:
        raise Missing(f"No model on this computer is called {typed!r}.", "Run `elbowroom models` to see their names.")
    chosen = [each for each in chosen if each.ours] or chosen[:1]
    if len(chosen) > 1:
        files = "\n".join(f"{each.found.name}:{each.label}  {each.found.path}" for each in chosen)
        raise Problem(f"{typed} names {len(chosen)} models.", f"Give one of these names or paths:\n{files}")
    return chosen[0]


def names_of(local_model: LocalModel) -> set[str]:
    path = local_model.found.path
    names = [local_model.found.name, *filter(None, [repository_of(path)])]
    labelled = (f"{name}:{label}" for name in names for label in (local_model.quant, local_model.label))
    return {name.casefold() for name in (path.name, *names, *labelled)}


def with_label(typed: str, local_models: Sequence[LocalModel]) -> list[LocalModel]:
    """Find the models meant by a repository, a folder or a title, followed by a label as `plan` shows it."""
    start, _, label = typed.strip().rpartition(":")
    files = {each.found.path.as_posix(): each for each in local_models if start and _belongs_to(start, each)}
    title = title_of_repository(start) or start
    labels = labels_of({name: each.quant for name, each in files.items()}, title)
    choices = [FileChoice(labels[name], each.found.path.name, each.quant) for name, each in files.items()]
    candidates = list(files.values())
    stems = {f"{start}{joint}{label}".casefold() for joint in "-._"}
    spelled_out = [each for each in local_models if stem_of(each.found.path.name).casefold() in stems]
    return spelled_out or [candidates[place] for place in meant_by(label, choices)]


def _belongs_to(start: str, local_model: LocalModel) -> bool:
    path = local_model.found.path
    titles = (local_model.found.name, repository_of(path) or "")
    return start.casefold() in map(str.casefold, titles) or Path(start) in path.parents[:2]


def repository_of(path: Path) -> str | None:
    folders = (part.removeprefix("models--") for part in path.parts if part.startswith("models--"))
    return next((folder.replace("--", "/", 1) for folder in folders), None)


def told_apart(local_models: Sequence[LocalModel]) -> list[LocalModel]:
    """Mark files of the same name and quant with the nearest part of their paths that differs."""
    alike: dict[object, list[Path]] = defaultdict(list)
    for each in local_models:
        alike[each.found.name.casefold(), each.quant].append(each.found.path)
    marks = {path: mark for paths in alike.values() if paths[1:] for path, mark in _marks(sorted(paths)).items()}
    return [replace(each, mark=marks.get(each.found.path, "")) for each in local_models]


def _marks(paths: list[Path]) -> dict[Path, str]:
    # A repository's owner says more than the hash of a commit.
    columns = [[(repository_of(path) or "").partition("/")[0] for path in paths]]
    columns += [[path.parts[-up] if up < len(path.parts) else "" for path in paths] for up in (2, 3, 4, 5, 1)]
    typeable = ([re.sub(r"[^\w.+-]+", "-", stem_of(part))[:40] for part in column] for column in columns)
    numbers = [str(number + 1) for number in range(len(paths))]
    distinct = (marks for marks in typeable if all(marks) and len(set(map(str.casefold, marks))) == len(paths))
    return dict(zip(paths, next(distinct, numbers), strict=True))
