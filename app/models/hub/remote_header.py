"""Reads the header of a file on the Hub, and makes a sparse stand-in of that file for a dry run."""

from collections.abc import Generator, Sequence
from contextlib import closing, suppress
from dataclasses import astuple
from pathlib import Path, PurePosixPath

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import MIB
from elbowroom.app.models.gguf_reader import Header, Tensor, read_header
from elbowroom.app.models.hub.client import open_remote
from elbowroom.app.models.model import HubFile
from elbowroom.app.store.document import Content, Document
from elbowroom.app.store.files import write_atomically
from elbowroom.app.store.home import Home
from elbowroom.app.store.sparse import write_sparse

_RANGE = 16 * MIB  # holds nearly every header, and the reply is dropped where the header ends

_RAW_HEADERS_KEPT = 8


def remote_header(file: HubFile, home: Home, job: Job) -> Header:
    remembered = Document(home.header_cache / f"{file.blob}.json")
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        return _from_json(remembered.read())
    with closing(remote_chunks(file, job)) as chunks:
        header = read_header(lambda _: next(chunks, b""), file.size, file.name)
    with suppress(Problem):
        tensors = [astuple(tensor) for tensor in header.tensors]
        remembered.write({"keys": dict(header.keys), "tensors": tensors, "length": header.length})
    return header


def remote_chunks(file: HubFile, job: Job) -> Generator[bytes, None, None]:
    """Yield the file's bytes from its start, for as long as they are asked for."""
    for start in range(0, file.size, _RANGE):
        with open_remote(file, start, min(start + _RANGE, file.size)) as response:
            for chunk in filter(None, response.iter_bytes()):
                job.check()
                yield chunk
            if response.status_code != 206:
                return  # the server ignored the range, and that was all of it


def _from_json(content: Content) -> Header:
    keys = {key: tuple(value) if isinstance(value, list) else value for key, value in content["keys"].items()}
    tensors = tuple(Tensor(name, tuple(shape), kind, size) for name, shape, kind, size in content["tensors"])
    return Header(keys, tensors, content["length"])


def write_stand_in(files: Sequence[HubFile], folder: Path, home: Home, job: Job) -> Path | None:
    """Write sparse stand-ins and return the first shard's path, or None where the disk has no sparse files."""
    paths = [folder / PurePosixPath(file.name).name for file in files]
    try:
        written = all(
            write_sparse(path, _raw_header(file, home, job), file.size) for path, file in zip(paths, files, strict=True)
        )
    except OSError:
        return None
    return paths[0] if written else None


def _raw_header(file: HubFile, home: Home, job: Job) -> bytes:
    """Fetch the header's bytes and keep them for a while, since every change of a setting asks for them again."""
    length, kept = min(remote_header(file, home, job).length, file.size), home.header_cache / f"{file.blob}.header"
    with suppress(OSError):
        if len(raw := kept.read_bytes()) == length:
            return raw
    received = bytearray()
    with closing(remote_chunks(file, job)) as chunks:
        while len(received) < length and (chunk := next(chunks, b"")):
            received += chunk
    with suppress(Problem, OSError):
        write_atomically(kept, bytes(received[:length]))
        for old in sorted(kept.parent.glob("*.header"), key=lambda path: path.stat().st_mtime)[:-_RAW_HEADERS_KEPT]:
            old.unlink()
    return bytes(received[:length])
