"""Understands what a user types for a model."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from elbowroom.app.common.errors import Problem

_NAME = r"[A-Za-z0-9_][\w.-]*"
_LABEL = r"(?::([^\s:/]+))?"
_REPO = re.compile(rf"({_NAME}/{_NAME}){_LABEL}", re.ASCII)
_HUB_PATH = re.compile(rf"/({_NAME}/{_NAME}){_LABEL}(?:/(?:tree|blob|resolve)/([^/]+)(?:/(.+?))?)?/?", re.ASCII)
_HUB_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_WHAT_WORKS = "Give a GGUF file, a folder, or a Hugging Face repository such as owner/name."


@dataclass(frozen=True)
class LocalReference:
    path: Path
    quant: str | None = None


@dataclass(frozen=True)
class HubReference:
    repo: str
    quant: str | None = None
    revision: str = "main"
    within: str = ""  # a file or a folder of the repository


def parse_reference(typed: str) -> LocalReference | HubReference:
    # Windows' "Copy as path" adds quotes.
    text = typed if os.path.lexists(typed) else typed.strip().strip("\"'")
    if not text or "\0" in text:
        raise Problem("No model was given.", _WHAT_WORKS)
    stem, _, quant = text.rpartition(":")
    if os.path.lexists(_path(text)):
        return LocalReference(_path(text))
    if len(stem) > 1 and os.path.lexists(_path(stem)):
        return LocalReference(_path(stem), quant)
    if text.lower().startswith(("http://", "https://", *(f"{host}/" for host in _HUB_HOSTS))):
        return _parse_address(text)
    if (found := _REPO.fullmatch(text)) and not found[1].lower().endswith((".gguf", ".bin", ".safetensors")):
        return HubReference(found[1], found[2])
    raise Problem(f"{text} does not exist.", f"Check the spelling. {_WHAT_WORKS}")


def is_repository(name: str) -> bool:
    """Say whether a name that a server gave is owner/name, and so can be taken for nothing else, such as a path."""
    return bool(re.fullmatch(rf"{_NAME}/{_NAME}", name, re.ASCII)) and not os.path.lexists(_path(name))


def is_search(typed: str) -> bool:
    """Say whether these are words to search for, and name no file, repository or address."""
    text = typed.strip()
    return (
        bool(text)
        and not re.search(r"[/\\]|\.(gguf|bin|safetensors)$", text.lower())
        and not os.path.lexists(_path(text))
    )


def _path(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 - pathlib raises on ~unknown


def _parse_address(text: str) -> HubReference:
    address = urlsplit((text if "://" in text else f"https://{text}").replace("[", "%5B").replace("]", "%5D"))
    found = _HUB_PATH.fullmatch(address.path)
    mirror = urlsplit(os.environ.get("HF_ENDPOINT", "")).netloc
    if (
        not found
        or address.netloc.lower() not in (*_HUB_HOSTS, mirror)
        or found[1].startswith(("datasets/", "spaces/"))
    ):
        raise Problem(f"{text} is not the address of a model on Hugging Face.", _WHAT_WORKS)
    return HubReference(found[1], found[2], unquote(found[3] or "main"), unquote(found[4] or ""))
