"""Models laid out as other tools keep them."""

import hashlib
import json
from pathlib import Path

from elbowroom.app.models.downloads.record import DownloadRecord
from tests.support.hollow import write_hollow
from tests.support.systems import has_symlinks


def ollama_model(store, name, shape="tiny", quant="Q4_K_M", extra_keys=None, host="registry.ollama.ai/library"):
    digest = hashlib.sha256(repr((shape, quant, extra_keys)).encode()).hexdigest()
    blob = store / "blobs" / f"sha256-{digest}"
    if not blob.exists():
        write_hollow(shape, quant, blob, extra_keys)
    layers = [
        {"mediaType": "application/vnd.ollama.image.template", "digest": f"sha256:{'0' * 64}"},
        {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}"},
    ]
    write_text(store / "manifests" / host / name.replace(":", "/"), json.dumps({"layers": layers}))
    return blob


def hub_model(cache, name, commit="a" * 40, shape="tiny", quant="Q4_K_M", ours_in=None, write=None):
    """A file of owner/repo. Equal names share a blob. `ours_in` is the home that downloaded it."""
    repository = cache / "models--owner--repo"
    blob = repository / "blobs" / hashlib.sha256(name.encode()).hexdigest()
    if not blob.exists():
        write(blob) if write else write_hollow(shape, quant, blob)
    link = repository / "snapshots" / commit / name
    link.parent.mkdir(parents=True, exist_ok=True)
    if has_symlinks():
        link.symlink_to(Path("../" * (2 + name.count("/")), "blobs", blob.name))
    else:  # The Hub's client then moves the blob into the snapshot.
        blob.replace(link)
    write_text(repository / "refs" / "main", commit)
    if ours_in:
        DownloadRecord(ours_in).add([link])
    return link


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path
