"""Records which model and settings made a batch's answers, so that only the same job carries on with them."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from elbowroom.app.batch.prompts import Record
from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import MIB

_HEAD, _SAMPLES, _SAMPLE = 16 * MIB, 64, 1 << 16
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
_FLAG = re.compile(r"--?[A-Za-z][\w.-]*")
# These flags only move, log or guard the work. Any other flag is taken to change answers, since llama.cpp keeps adding
# flags.
_HARMLESS = re.compile(
    r"-(ot|dev|devd|sm|mg|ngld|cmoe|nkvo|kvo|v|lv|to|C|Cr|cb|nocb)|--(no-)?(override-tensor|device|device-draft"
    r"|split-mode|main-gpu|cpu-moe|kv-offload|op-offload|mmproj-offload|mmap|mlock|numa|warmup|repack|cont-batching"
    r"|verbose|verbosity|metrics|perf|timeout|threads-http|(log|cpu|prio|poll|fit|api-key)(-.+)?)"
)


class OtherJob(Problem):
    """The earlier answers were made by another model, or with other settings."""


@dataclass(frozen=True)
class Maker:
    model: str  # This is the file's name, and is only for messages, since the file may be moved or renamed.
    size: int
    fingerprint: str
    sha256: str  # This covers every byte, since an edit may fall between the fingerprint's samples.
    modified: int  # While the file keeps this modification time, it is not hashed again.
    settings: Mapping[str, str]  # The keys are flags.
    memory_flags: Mapping[str, str]  # These flags size the context, which changes only an answer that fills it.

    def stamp(self, record: Record, filled_context: bool) -> Record:
        made_by = asdict(self)
        memory_flags = made_by.pop("memory_flags")
        if filled_context:
            made_by["room"] = memory_flags  # This is the key that stored answers use.
        return record | {"made_by": made_by}


def fingerprint(path: Path) -> str:
    """Hash a model's start and pieces from all over it, which tells quants apart in a moment."""
    digest = hashlib.sha256()
    for part in _shards(path):
        with using_file(part), part.open("rb") as file:
            size = part.stat().st_size
            digest.update(f"{size} ".encode() + file.read(_HEAD))
            for step in range(1, _SAMPLES + 1) if size > _HEAD else ():
                file.seek((size - _SAMPLE) * step // _SAMPLES)
                digest.update(file.read(_SAMPLE))
    return digest.hexdigest()[:16]


def last_change(path: Path) -> int:
    with using_file(path):
        return max(part.stat().st_mtime_ns for part in _shards(path))


def _whole_digest(path: Path, size: int, job: Job) -> str:
    digest, done = hashlib.sha256(), 0
    for part in _shards(path):
        with using_file(part), part.open("rb") as file:
            while piece := file.read(_HEAD):
                digest.update(piece)
                job.report("Checking the model's file", done := done + len(piece), size)
    return digest.hexdigest()


def _shards(path: Path) -> list[Path]:
    """Return every file of a split model, since the first may hold no weights at all."""
    for each in (path, path.resolve()):
        if found := _SHARD.fullmatch(each.name):
            stem, count, suffix = found.groups()
            parts = [each.with_name(f"{stem}-{n:05}-of-{count}{suffix}") for n in range(1, int(count) + 1)]
            if parts and all(part.exists() for part in parts):
                return parts
    return [path]


def flag_settings(words: Sequence[str]) -> dict[str, str]:
    """Pick out the llama-server flags that can change answers. A file, such as an adapter, counts by its content."""
    values: dict[str, list[str]] = {}
    latest: list[str] = []
    for word in words:
        if _FLAG.fullmatch(word):
            latest = values.setdefault(word, [])
        else:
            latest.append(",".join(map(_by_content, word.split(","))))
    return {flag: " ".join(given) for flag, given in values.items() if not _HARMLESS.fullmatch(flag)}


def _by_content(word: str) -> str:
    for name, colon, scale in ((word, "", ""), word.rpartition(":")):  # an adapter may be FILE:SCALE
        try:
            if Path(name).is_absolute() and Path(name).is_file():
                return f"file {fingerprint(Path(name))}{colon}{scale}"
        except OSError:  # The word is too long to be a path.
            break
    return word


class EarlierAnswers:
    """Reads which model and settings made the answers that a file already holds, and compares a new job with them."""

    def __init__(self, path: Path, records: Iterable[Record]) -> None:
        said = [record.get("made_by") for record in records if "text" in record]
        self._path = path
        self._makers = list({repr(each): each for each in said if isinstance(each, dict)}.values())
        self.unrecorded = sum(not isinstance(each, dict) for each in said)  # an earlier release wrote them

    @property
    def has_maker(self) -> bool:
        return bool(self._makers)

    def may_be_from(self, size: int) -> bool:
        return all(each.get("size") == size for each in self._makers)

    def are_from(self, model_fingerprint: str) -> bool:
        return all(each.get("fingerprint") == model_fingerprint for each in self._makers)

    def digest_of(self, path: Path, size: int, job: Job) -> str:
        """Return the hash of the whole model. Raises Problem if the earlier answers came from other bytes."""
        hashed, modified = [each for each in self._makers if each.get("sha256")], last_change(path)
        known = next((str(each["sha256"]) for each in hashed if each.get("modified") == modified), None)
        digest = known or _whole_digest(path, size, job)
        if any(each["sha256"] != digest for each in hashed):
            raise self.other_model(path.name)
        return digest

    def other_model(self, name: str) -> Problem:
        earlier = " and ".join(dict.fromkeys(one_line(str(each.get("model")), 120) for each in self._makers))
        now = "a different file of the same name" if earlier == name else name
        return self._other_job(f"another model: {earlier}, and this is {now}", "that model")

    def require_settings(self, settings: Mapping[str, str], memory_flags: Mapping[str, str]) -> None:
        for maker in self._makers:
            if change := _change(maker.get("settings"), settings):
                raise self._other_job(f"other settings: {change}", "those settings")
            if "room" in maker and (change := _change(maker["room"], memory_flags)):
                raise self._other_job(f"another context, which cut some of them short: {change}", "those settings")

    def _other_job(self, cause: str, again: str) -> Problem:
        what = f"The answers in {self._path} were made with {cause}."
        return OtherJob(what, f"They are kept. Name another file with -o, or use {again} to carry on.")


def _change(recorded: object, now: Mapping[str, str]) -> str:
    before = recorded if isinstance(recorded, dict) else {}
    flags = [flag for flag in dict.fromkeys([*before, *now]) if before.get(flag) != now.get(flag)]

    def spelled(settings: Mapping[str, object]) -> str:
        words = (f"{flag} {settings[flag]}".strip() if flag in settings else f"no {flag}" for flag in flags)
        return one_line(", ".join(words), 200)

    return f"{spelled(before)}, and this run has {spelled(now)}" if flags else ""
