"""Requests to the Hub, through its client's session. Import it on first use: the client loads slowly.

HfApi's listings sleep through minutes of retries that nothing can cancel, so those few requests are made here.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

import httpx2
from huggingface_hub import constants
from huggingface_hub.utils._headers import build_hf_headers
from huggingface_hub.utils._http import get_session, hf_raise_for_status

from elbowroom.app.common.jobs import Job
from elbowroom.app.models.downloads.resuming import Patience, streamed
from elbowroom.app.models.hub.refusals import hub_errors, hub_host
from elbowroom.app.models.model import HubFile

_MOST_PAGES = 50
_answered: set[str] = set()  # the endpoints that have been reached since the app started

# Otherwise the client asks the Hub for a list of coding agents each day, and names in every request the one that it
# runs under. It reads this switch at each request. The variable of the same name would be read only at its import, and
# would reach the programs that we start for the user.
constants.HF_HUB_DISABLE_TELEMETRY = True


def hub_patience(job: Job) -> Patience:
    """A Hub that has answered before is waited for. Where it never has, this computer is taken to be offline."""
    return Patience(job, hub_host(), lambda: constants.ENDPOINT in _answered)


def get_json(path: str, subject: str, query: list[tuple[str, Any]] | None = None, seconds: float = 30) -> Any:
    """Fetch JSON from the Hub. An error uses `subject` to name what was asked for."""
    with hub_errors(subject):
        return _get(path, httpx2.QueryParams(query), seconds).json()


def name_of_account(token: str | None = None) -> str:
    """Name the owner of `token`, or of the token in use. Call it inside `hub_errors`."""
    return str(_get("/api/whoami-v2", httpx2.QueryParams(), token=token).json()["name"])


def list_files(repo: str, revision: str) -> list[HubFile]:
    """Return every file of a repository, pinned to one commit."""
    at = "" if revision == "main" else f"/revision/{quote(revision, safe='')}"
    info, files = get_json(f"/api/models/{repo}{at}", repo), []
    with hub_errors(repo):
        commit, query = str(info.get("sha") or revision), httpx2.QueryParams(recursive="true")
        for _ in range(_MOST_PAGES):
            page = _get(f"/api/models/{repo}/tree/{quote(commit, safe='')}", query)
            files += [_file(repo, commit, revision, entry) for entry in page.json() if entry["type"] == "file"]
            if "next" not in page.links:
                break
            query = httpx2.URL(page.links["next"]["url"]).params  # a mirror's link may name the Hub itself
        files = [_unmasked(file) if set(file.blob) == {"*"} else file for file in files]
    return [file for file in files if _is_safe_as_path(file)]


@contextmanager
def open_remote(file: HubFile, start: int = 0, end: int | None = None) -> Iterator[httpx2.Response]:
    """Open a streamed reply. If the server ignores ranges, its status is 200 and it starts at byte 0."""
    headers = {**build_hf_headers(), "Accept-Encoding": "identity"}
    if start or end is not None:
        headers["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
    timeout = _timeout(max(constants.HF_HUB_DOWNLOAD_TIMEOUT, 30))
    with hub_errors(file.repo), streamed(get_session(), _address(file), headers, timeout) as response:
        _answered.add(constants.ENDPOINT)
        if response.is_error:
            response.read()
        hf_raise_for_status(response)
        yield response


def _address(file: HubFile) -> str:
    return f"{constants.ENDPOINT}/{file.repo}/resolve/{file.commit}/{quote(file.name)}"


def _unmasked(file: HubFile) -> HubFile:
    """Ask the file itself for its hash, since a gated repository's listing shows stars in place of hashes."""
    reply = get_session().head(_address(file), headers=build_hf_headers(), timeout=_timeout(30))
    hf_raise_for_status(reply)
    linked = (each.headers.get("X-Linked-ETag") for each in (*reply.history, reply))  # the Hub's, before the CDN's
    return replace(file, blob=(next(filter(None, linked), None) or reply.headers["ETag"]).removeprefix("W/").strip('"'))


def _get(path: str, query: httpx2.QueryParams, seconds: float = 30, token: str | None = None) -> httpx2.Response:
    address, headers = f"{constants.ENDPOINT}{path}", build_hf_headers(token=token)
    response = get_session().get(address, params=query, headers=headers, timeout=_timeout(seconds))
    _answered.add(constants.ENDPOINT)
    hf_raise_for_status(response)
    return response


def _timeout(seconds: float) -> httpx2.Timeout:
    """Build a timeout, since the shared client comes with none."""
    return httpx2.Timeout(seconds, connect=min(seconds, 10))


def _file(repo: str, commit: str, revision: str, entry: dict[str, Any]) -> HubFile:
    blob = (entry.get("lfs") or entry)["oid"]
    return HubFile(repo, commit, str(entry["path"]), int(entry["size"]), str(blob), revision)


def _is_safe_as_path(file: HubFile) -> bool:
    """These names come from a server and become paths in the cache."""
    names = (PurePosixPath(file.name), PurePosixPath(file.branch))
    plain = all(
        not name.is_absolute() and ".." not in name.parts and not re.search(r"[\\:\0]", str(name)) for name in names
    )
    return plain and all(re.fullmatch(r"\w+", part) for part in (file.commit, file.blob))
