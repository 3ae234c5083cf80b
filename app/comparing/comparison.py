"""Defines a comparison, and stores it in a folder of its own with one batch's answers for each model."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from elbowroom.app.batch.answers import read_answers
from elbowroom.app.batch.prompts import Prompt, Record
from elbowroom.app.common.errors import Missing, Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.store.document import Document, Records
from elbowroom.app.store.files import delete_folder, locked
from elbowroom.app.store.home import Home
from elbowroom.app.store.schema import BadValue, load

FEWEST_MODELS, MOST_MODELS = 2, 4
USUAL_LIMIT = 2048  # tokens of one answer


@dataclass(frozen=True)
class Entrant:
    """Describes one of the models that are compared."""

    request: LoadRequest  # It names the model and the quant.
    label: str  # No other entrant has the same.
    path: Path | None = None  # This is None until the file is on this computer.
    problem: str = ""  # This says why its last run ended early, and what to do.


@dataclass(frozen=True)
class ModelComparison:
    entrants: tuple[Entrant, ...]
    prompts: tuple[Prompt, ...]
    limit: int | None = None  # the most tokens of an answer
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    made: float = field(default_factory=time.time)
    seed: str = field(default_factory=lambda: secrets.token_hex(8))  # It shuffles the answers.

    @property
    def asked(self) -> list[Prompt]:
        """Return the prompts without those of a file's broken lines."""
        return [each for each in self.prompts if each.request]

    @property
    def title(self) -> str:
        return " · ".join(each.label for each in self.entrants)


@dataclass(frozen=True)
class Vote:
    choice: str  # This is an entrant's number from 0, "tie" or "none".
    seen: str  # This is a hash of the answers that were shown, since a vote on other answers does not count.


@dataclass(frozen=True)
class ComparisonRecord:
    """Holds a comparison with all that it has gathered so far. Answers and votes are kept by their prompts' keys."""

    comparison: ModelComparison
    answers: Sequence[Mapping[str, Record]]  # for each entrant
    votes: Mapping[str, Vote]

    def answered(self, entrant: int) -> list[Record]:
        records = (self.answers[entrant].get(each.key, {}) for each in self.comparison.asked)
        return [each for each in records if "text" in each]

    @property
    def has_run(self) -> bool:
        """Tell whether every model has either been asked every prompt, or failed."""
        keys = {each.key for each in self.comparison.asked}
        pairs = zip(self.comparison.entrants, self.answers, strict=True)
        return all(entrant.problem or keys <= answers.keys() for entrant, answers in pairs)

    @property
    def missing(self) -> int:
        """Count the answers that another run would ask for."""
        return sum(len(self.comparison.asked) - len(self.answered(each)) for each in range(len(self.answers)))


class ComparisonStore:
    def __init__(self, home: Home) -> None:
        self._root = home.root / "comparisons"
        # A vote that was saved during a deletion would make the folder again. It cannot wait for a whole run's lock.
        self._votes_lock = self._root / ".votes.lock"

    def ids(self) -> list[str]:
        return sorted(each.name for each in self._root.glob("[!.]*") if each.is_dir())

    def find(self, name: str) -> ModelComparison | None:
        """Return the comparison with this id, or None. Raises Problem if it is damaged or from a later release."""
        document = self._document(name)
        try:
            return load(ModelComparison, content | {"id": name}) if (content := document.require()) else None
        except BadValue as error:
            raise Problem(f"{document.path} is damaged: {error}.", "Delete its folder, and compare again.") from None

    def record(self, name: str) -> ComparisonRecord:
        if not (comparison := self.find(name)):
            raise Missing("That comparison has been deleted.", "Start a new one.")
        answers = [read_answers(self.answers_path(name, each)) for each in range(len(comparison.entrants))]
        return ComparisonRecord(comparison, answers, self._votes(name).load())

    def records(self) -> tuple[list[ComparisonRecord], dict[str, Problem]]:
        """Return every comparison, newest first, and by id the trouble with those that cannot be read."""
        found, unreadable = [], {}
        for name in self.ids():
            try:
                found.append(self.record(name))
            except Missing:
                continue
            except Problem as problem:
                unreadable[name] = problem
        return sorted(found, key=lambda each: -each.comparison.made), unreadable

    def answers_path(self, name: str, entrant: int) -> Path:
        return self._root / name / f"answers-{entrant + 1}.jsonl"

    def save(self, comparison: ModelComparison) -> None:
        self._document(comparison.id).write(asdict(comparison))

    def save_vote(self, name: str, prompt: Prompt, vote: Vote) -> None:
        with locked(self._votes_lock):
            if self._document(name).path.exists():  # Another thread or instance may have deleted it.
                self._votes(name).save(prompt.key, vote)

    @contextmanager
    def held(self, name: str, job: Job) -> Iterator[None]:
        """Keep other threads and instances from running or deleting this comparison."""
        with using_file(self._root):
            self._root.mkdir(0o700, parents=True, exist_ok=True)
        with locked(self._root / f".{name}.lock", job):
            yield

    def delete(self, name: str, job: Job) -> None:
        folder = self._root / name
        with self.held(name, job), locked(self._votes_lock, job), using_file(folder), suppress(FileNotFoundError):
            delete_folder(folder)

    def _document(self, name: str) -> Document:
        return Document(self._root / name / "comparison.json")

    def _votes(self, name: str) -> Records[Vote]:
        return Records(Document(self._root / name / "votes.json"), "votes", Vote, most=10_000)
