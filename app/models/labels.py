"""Decides what each file of a model is shown as, and which files a typed label means.

A label is the quant where that says it all, and otherwise whatever sets the file's name apart from its neighbours'.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import PurePosixPath

from elbowroom.app.models.file_names import is_quant, is_side_file, quant_in_name, stem_of, title_of, words_of

_NAMELESS = ("model", "ggml-model")  # what converters call a file when nobody names it
_Words = tuple[str, ...]


@dataclass(frozen=True)
class FileChoice:
    label: str
    file: str
    quant: str | None


def labels_of(quants: Mapping[str, str | None], repository: str | None = None) -> dict[str, str]:
    """Give each file a label of its own. `quants` is by file name, with None where the quant is unknown.

    Under the title of a `repository`, the name that most files share goes without saying.
    """
    usual = [name for name in quants if not is_side_file(name)] or list(quants)
    titled = [name for name in usual if title_of(name).lower() not in _NAMELESS]
    if repository and titled:
        title, count = Counter(_folded(title_of(name)) for name in titled).most_common(1)[0]
        titled = [name for name in titled if 2 * count <= len(titled) or _folded(title_of(name)) == title]
    sides = [_around_quant(name) for name in titled]
    start, end = _shared([before for before, _ in sides]), _shared([after[::-1] for _, after in sides])[::-1]
    if repository and len(titled) == 1 and not quant_in_name(titled[0]):
        start = _shared([start, _folded(repository)])  # its neighbours may only be out of reach
    wanted = {name: _own_part(name, start, end) or quant or _typeable(_stem(name)) for name, quant in quants.items()}
    # Of files that would look alike, one that says so in its own name keeps the label.
    plain = {name for name in usual if quant_in_name(name) == wanted[name]}
    alike, plain_alike = Counter(map(str.casefold, wanted.values())), Counter(wanted[name] for name in plain)
    labels, taken = {}, set[str]()
    for name in sorted(quants, key=lambda name: (name not in plain, name)):
        label = wanted[name]
        if alike[label.casefold()] > 1 and not (name in plain and plain_alike[label] == 1):
            label = _typeable(stem_of(name))
        spellings = (label, *(f"{label}-{number}" for number in range(2, len(taken) + 2)))
        labels[name] = next(each for each in spellings if each.casefold() not in taken)
        taken.add(labels[name].casefold())
    return labels


def shared_title(names: Iterable[str]) -> str:
    """Return as much of a title as is true of every file. It may be empty."""
    every = [title_of(name) for name in names]
    titles = [title for title in every if title.lower() not in _NAMELESS] or every
    if len({_folded(title) for title in titles}) == 1:
        return titles[0]
    count = len(_shared([_folded(title) for title in titles]))
    return titles[0][: words_of(titles[0])[count - 1].end()] if count else ""


def meant_by(typed: str, choices: Sequence[FileChoice]) -> list[int]:
    """Return the places of the files that match most exactly. More than one means that `typed` is ambiguous."""
    for matches in _tests(typed):
        if found := [place for place, choice in enumerate(choices) if matches(choice)]:
            return found
    return []


def may_mean(typed: str, choice: FileChoice) -> bool:
    return any(matches(choice) for matches in _tests(typed))


def _tests(typed: str) -> tuple[Callable[[FileChoice], bool], ...]:
    text, words = typed.strip().casefold(), _folded(stem_of(typed.strip()))

    def is_kind(choice: FileChoice) -> bool:
        """Match a family of quants: Q4_K_XL means UD-Q4_K_XL and Q5_K means Q5_K_P, but Q6_K does not mean Q6_K_L."""
        pattern = rf"(ud-)?{re.escape(text)}(_(?!(xxl|xl|xs|[sml])$)\w+)?"
        return re.fullmatch(pattern, (choice.quant or "").casefold()) is not None

    def is_part(choice: FileChoice) -> bool:
        whole = _folded(stem_of(choice.file))
        return bool(words) and any(whole[at : at + len(words)] == words for at in range(len(whole)))

    return (
        lambda choice: choice.label.casefold() == text,
        lambda choice: PurePosixPath(choice.file).name.casefold() == text,
        lambda choice: words in (_folded(_stem(choice.file)), _folded(stem_of(choice.file))) and bool(words),
        lambda choice: (choice.quant or "").casefold() == text,
        is_kind,
        is_part,
    )


def _own_part(name: str, start: _Words, end: _Words) -> str | None:
    """Return a name without the start and end that it shares with others, or None if only a quant is left."""
    if title_of(name).lower() in _NAMELESS:
        return None
    stem = _stem(name)
    words = words_of(stem)[len(_shared([_folded(stem), start])) :]
    if end and _folded(stem)[-len(end) :] == end:
        words = words[: -len(end)]
    if not words or (len(words) == 1 and is_quant(words[0][0])):
        return None
    return _typeable(stem[words[0].start() : words[-1].end()])


def _around_quant(name: str) -> tuple[_Words, _Words]:
    """Return the words before and after a name's quant. An earlier quant is that of the model it was made from."""
    words = _folded(_stem(name))
    at = max((at for at, word in enumerate(words) if is_quant(word)), default=len(words))
    return words[:at], words[at + 1 :]


def _shared(names: Sequence[_Words]) -> _Words:
    """Return the words that all the names begin with."""
    columns = takewhile(lambda column: len(set(column)) == 1, zip(*names, strict=False))
    return tuple(column[0] for column in columns)


def _folded(text: str) -> _Words:
    return tuple(word[0].casefold() for word in words_of(text))


def _stem(name: str) -> str:
    return stem_of(PurePosixPath(name).name)


def _typeable(text: str) -> str:
    """Make a label that can be typed after a colon, and in a shell without quotes."""
    return re.sub(r"[^\w.+-]+", "-", text).strip("-") or "file"
