"""llama.cpp's official releases, through GitHub's API or a mirror of it."""

import hashlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import httpx2

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import duration_text
from elbowroom.app.engine.discovery import parse_date
from elbowroom.app.engine.install.assets import Asset
from elbowroom.app.models.downloads.resuming import (
    NETWORK_ERRORS,
    Outage,
    Patience,
    RemoteFile,
    complete,
    may_pass,
    retry_after,
    size_on_disk,
    streamed,
)
from elbowroom.app.store.files import require_space

_ASK = httpx2.Timeout(5, connect=3)  # short, since conda-forge is there to fall back on
_DOWNLOAD = httpx2.Timeout(30, connect=10)
_POINTER = "nightly-tag.txt"
_RECENT = 5  # nightly releases
_CHECK = "Check the internet connection and the release address."


@dataclass(frozen=True)
class Release:
    tag: str
    assets: tuple[Asset, ...]
    published: date | None = None


def latest_release(address: str, on_answer: Callable[[httpx2.Response], None] = lambda response: None) -> Release:
    """A stable release holds no programs, only a file that names the nightly release with them."""
    address = address.rstrip("/")
    hooks = {"response": [on_answer]}
    with _network(address), httpx2.Client(timeout=_ASK, follow_redirects=True, event_hooks=hooks) as client:
        release = _release(client.get(f"{address}/latest").raise_for_status().json())
        if pointer := next((asset for asset in release.assets if asset.name == _POINTER), None):
            tag = _plain(client.get(pointer.url).raise_for_status().text.strip())
            release = _release(client.get(f"{address}/tags/{tag}").raise_for_status().json())
        if not any("-bin-" in asset.name for asset in release.assets):
            # That file is optional. A release is public before its files are uploaded, so take the newest full one.
            recent = client.get(address, params={"per_page": _RECENT}).raise_for_status().json()
            release = max((release, *map(_release, recent)), key=lambda each: len(each.assets))
    return release


def find_release(address: str, job: Job, seconds: float) -> Release:
    """Wait for a host that answers with a passing error. One that gives no answer may be blocked on this network."""
    statuses: list[int] = []
    patience = release_patience(address, job, seconds)
    has_failed = False
    while True:
        try:
            return latest_release(address, lambda response: statuses.append(response.status_code))
        except Outage as outage:
            if max(statuses, default=0) >= 400:
                patience.wait(outage)
            elif has_failed:  # One lost request is not yet a blocked host.
                raise
            has_failed = True
            job.check()


def release_patience(address: str, job: Job, seconds: float) -> Patience:
    """GitHub's limit can last an hour, and another build will do until then."""
    return Patience(job, host_of(address), seconds=seconds, longest_limit=seconds)


def host_of(address: str) -> str:
    found = re.match(r"\w+://(?:[^/]*@)?([^/]+)", address)
    return "GitHub" if found and found[1] in ("github.com", "api.github.com") else found[1] if found else address


def archive_path(asset: Asset, folder: Path) -> Path:
    """The CUDA runtime has the same name in every release, so the checksum tells them apart."""
    return folder / _plain(str(asset.digest)[-16:]) / asset.name


def download_assets(assets: Sequence[Asset], folder: Path, patience: Patience, stage: str) -> list[Path]:
    """Go on from what an earlier try has left in `folder`."""
    for asset in assets:
        if not str(asset.digest).startswith("sha256:"):
            what = f"{asset.name} has no published checksum, so it cannot be trusted."
            raise Problem(what, "Check the release address.")
    paths, total, done = [archive_path(asset, folder) for asset in assets], sum(asset.size for asset in assets), 0
    require_space(folder, total - sum(map(size_on_disk, paths)), "llama.cpp")
    for asset, path in zip(assets, paths, strict=True):
        with using_file(path), httpx2.Client(follow_redirects=True) as client:
            remote = RemoteFile(asset.name, asset.size, host_of(asset.url), partial(_open, client, asset.url))
            complete(path, remote, patience, stage, done, total)
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            if f"sha256:{digest}" != str(asset.digest).lower():
                path.unlink()
                raise Problem(f"{asset.name} does not match its published checksum.", "Try again.")
        done += asset.size
    return paths


@contextmanager
def _open(client: httpx2.Client, address: str, start: int) -> Iterator[httpx2.Response]:
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with _network(address), streamed(client, address, headers, _DOWNLOAD) as response:
        yield response.raise_for_status()


def _release(content: Any) -> Release:
    assets = (
        Asset(_plain(each["name"]), each["browser_download_url"], int(each["size"]), each.get("digest"))
        for each in content["assets"]
        if each.get("state", "uploaded") == "uploaded"
    )
    return Release(_plain(content["tag_name"]), tuple(assets), parse_date(content.get("published_at")))


def _plain(name: str) -> str:
    """These names come from a server and become paths."""
    return re.sub(r"[^\w.+-]|^\.", "_", name)[:200]


@contextmanager
def _network(address: str) -> Iterator[None]:
    host = host_of(address)
    try:
        yield
    except httpx2.HTTPStatusError as error:
        raise _refusal(host, error.response) from error
    except (httpx2.ReadError, httpx2.RemoteProtocolError) as error:
        raise Outage(f"The connection to {host} broke off.", _CHECK) from error
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        kind = Outage if isinstance(error, NETWORK_ERRORS) else Problem
        raise kind(f"{host} could not be reached ({one_line(str(error), 80) or 'no answer'}).", _CHECK) from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise Problem(f"{address} did not answer with a release.", _CHECK) from error


def _refusal(host: str, response: httpx2.Response) -> Problem:
    """GitHub allows a whole network 60 requests an hour, and then answers 403 or 429."""
    status, headers = response.status_code, response.headers
    used_up = headers.get("X-RateLimit-Remaining") == "0"
    if status != 429 and not (status == 403 and ("Retry-After" in headers or used_up)):
        return (Outage if may_pass(status) else Problem)(f"{host} answered with error {status}.", _CHECK)
    reset = headers.get("X-RateLimit-Reset", "") if used_up else ""
    seconds = retry_after(headers) or max(float(reset[:12]) - time.time() if reset.isdecimal() else 0, 60)
    what = f"{host} is limiting requests from this network (rate limit), for {duration_text(seconds)}."
    return Outage(what, "Try again after that.", seconds)
