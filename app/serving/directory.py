"""Lists the models on this computer, under the names by which clients ask for them."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.server_output import as_alias
from elbowroom.app.models.model import Variant
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import may_call_tools
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.profiles.last_loads import LastLoad, LastLoads
from elbowroom.app.profiles.local_model import LocalModel, names_of, with_label
from elbowroom.app.profiles.survey import Library
from elbowroom.app.serving.model_names import LONGEST_NAME, folded, means_any_model, spellings
from elbowroom.app.session.tickets import ServedModel

_READING_SECONDS = 3.0  # Unknown headers are read for at most this long, since Open WebUI waits only 10 s for the list.
_STAYS_FRESH = 10.0  # seconds for which a hosted model's name is not looked for on the disk again


@dataclass(frozen=True)
class KnownModel:
    id: str
    numbered: str  # This was its id before files were told apart by where they are. Clients may still have it.
    names: frozenset[str]  # case folded
    files: frozenset[str]
    local: LocalModel
    projector: Path | None  # This one lies beside it.

    @property
    def variant(self) -> Variant | None:
        return self.local.contents.variant if self.local.contents else None

    @cached_property
    def folded_names(self) -> frozenset[str]:
        return frozenset(filter(None, map(folded, self.names)))


class ModelDirectory:
    """Finds models by name, from any thread. It reads no GPU, so that looking wakes none."""

    def __init__(self, library: Library, last_loads: LastLoads, usual_goal: Callable[[], Goal]) -> None:
        self._library, self._last_loads, self._usual_goal = library, last_loads, usual_goal
        self._known: list[KnownModel] = []
        self._scanned = -_STAYS_FRESH
        self._scanning = threading.Lock()

    def models(self) -> list[ServedModel]:
        """Return every model: those that chat before the rest, and of each the most recently used first."""
        served = self._served(self._scan(), self._last_loads.for_requests())
        return sorted(served, key=lambda each: (each.role is not ModelRole.CHAT, -(each.last_used or 0)))

    def find(self, name: str) -> list[ServedModel]:
        """Return the models that go by this name. The quant whose profile was kept last comes first."""
        if len(name) > LONGEST_NAME:
            return []
        found = _called(name, self._known)
        # Clients send gpt-4o with every request, and should not wait for a scan each time.
        is_settled = means_any_model(name) and time.monotonic() - self._scanned < _STAYS_FRESH
        if not all(each.local.found.path.exists() for each in found) or not (found or is_settled):
            found = _called(name, self._scan())
        starts = self._last_loads.for_requests() if found else {}
        found.sort(key=lambda each: start.precedence if (start := _start_of(each, starts)) else (0, 0), reverse=True)
        return self._served(found, starts)

    def known_by(self, files: frozenset[str]) -> KnownModel | None:
        """Return what the last scan found out about the model with these files."""
        return next((each for each in self._known if not files.isdisjoint(each.files)), None)

    def _scan(self) -> list[KnownModel]:
        asked = time.monotonic()
        with self._scanning:
            if self._scanned < asked:  # Otherwise a scan that began after this call has just ended.
                began, survey = time.monotonic(), self._library.survey(Job())
                survey.read_headers(_READING_SECONDS)
                usable = [each for each in survey.local_models if each.role or not each.contents]
                self._known, self._scanned = _with_ids(usable), began
            return self._known

    def _served(self, known: list[KnownModel], starts: Mapping[str, LastLoad]) -> list[ServedModel]:
        if not known:
            return []
        usual = self._usual_goal()
        return [_served(each, _start_of(each, starts), usual) for each in known]


def _called(name: str, known: list[KnownModel]) -> list[KnownModel]:
    """Return the models that match the most exact spelling that matches any."""
    for spelling in filter(None, spellings(name)):
        found = [each for each in known if spelling in (each.id, each.numbered)]
        found = found or [each for each in known if spelling.casefold() in each.names]
        if not found and ":" in spelling:
            labelled = {each.found.path for each in with_label(spelling, [each.local for each in known])}
            found = [each for each in known if each.local.found.path in labelled]
        if found := found or [each for each in known if folded(spelling) in each.folded_names]:
            return found
    return []


def _start_of(known: KnownModel, starts: Mapping[str, LastLoad]) -> LastLoad | None:
    return max((starts[file] for file in known.files & starts.keys()), key=lambda start: start.time, default=None)


def _with_ids(local_models: list[LocalModel]) -> list[KnownModel]:
    """Give each model its id, which is its name.

    Where several share one, the quant follows, and if need be its mark.
    """
    sharing, taken = Counter(as_alias(each.found.name).casefold() for each in local_models), Counter[str]()
    known = []
    for each in sorted(local_models, key=lambda each: (each.found.name.casefold(), each.found.path)):
        name, path = as_alias(each.found.name), each.found.path
        wanted = f"{name}:{each.quant}" if sharing[name.casefold()] > 1 and each.quant else name
        taken[wanted.casefold()] += 1
        numbered = wanted if taken[wanted.casefold()] == 1 else f"{wanted}#{taken[wanted.casefold()]}"
        unique = f"{name}:{each.label}" if each.mark and sharing[name.casefold()] > 1 else numbered
        names = names_of(each) | {
            text.casefold() for text in (unique, numbered, name, path.stem, *map(str, each.found.paths))
        }
        files = frozenset(map(os.path.realpath, each.found.paths))
        known.append(KnownModel(unique, numbered, frozenset(names), files, each, each.projector))
    return known


def _served(known: KnownModel, start: LastLoad | None, usual: Goal) -> ServedModel:
    found, contents, goal = known.local.found, known.local.contents, start.goal if start else usual
    shape = contents.variant.shape if contents and contents.variant else None
    request = LoadRequest(
        str(found.path),
        goal,
        name=found.name,
        projector=start.projector if start else None,
        alias=known.id,
        origin=LoadOrigin.CLIENT,
        one_off=bool(start and start.one_off),
        role=shape.role if shape else ModelRole.CHAT,
    )
    wanted = min(goal.turn.wanted_context, shape.trained_context if shape else goal.turn.wanted_context)
    return ServedModel(
        known.id,
        request,
        known.files,
        context_for_clients(start.context if start and start.context else wanted, request, known.variant),
        shape.trained_context if shape else None,
        not shape or may_call_tools(shape, goal.pins),
        last_used=start.time if start else None,
        variant=known.variant,
        projector=request.projector or known.projector,
    )


def context_for_clients(planned: int, request: LoadRequest, variant: Variant | None) -> int:
    """A model that only reads is given a longer context when an input needs it, unless the user has fixed one."""
    grows = not request.role.writes and not request.unextended().goal.pins.ctx_size
    return variant.shape.trained_context if variant and grows else planned
