"""Names the Hub's failures, each with its true cause."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx2
from huggingface_hub import constants, errors
from huggingface_hub.utils._headers import get_token_to_send

from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import duration_text
from elbowroom.app.models.downloads.resuming import NETWORK_ERRORS, Outage, may_pass, retry_after

_SIGN_IN = "sign in, in Settings or with `elbowroom login`"
_BAD_TOKEN = re.compile(r"invalid (credentials|(user |access )?token)|token.*(expired|invalid|revoked)", re.IGNORECASE)


class Unreachable(Problem):
    """The Hub did not answer, so what is cached may serve instead."""


class NotNow(Unreachable):
    """Asking again at once would not help."""


class HubOutage(Unreachable, Outage):
    """The Hub is down for a while, and a download waits for that to pass."""


class Gated(Problem):
    """The model's licence has not been accepted, though others may have published it openly."""


@contextmanager
def hub_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except errors.OfflineModeIsEnabled as error:
        raise NotNow(f"Because offline mode is on, {subject} cannot be fetched.", "Unset HF_HUB_OFFLINE.") from error
    except errors.HfHubHTTPError as error:
        raise _refusal(error.response, subject) from error
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        why = re.sub(r"^\[\w+ -?\d+\] ", "", one_line(str(error))) or type(error).__name__  # without "[Errno 111]"
        what = f"{hub_name()} could not be reached for {subject} ({why})."
        mirror = "HF_ENDPOINT and " if _is_mirror() else ""
        kind = HubOutage if isinstance(error, NETWORK_ERRORS) else Unreachable
        raise kind(what, f"Check {mirror}the internet connection, or use a model that you have.") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        what = f"{hub_name()} answered for {subject} with something that is not the Hub's reply."
        raise NotNow(what, "Check HF_ENDPOINT, and whether this network wants you to log in first.") from error


def hub_name() -> str:
    host = urlsplit(constants.ENDPOINT).netloc or constants.ENDPOINT
    return f"The mirror {host} (HF_ENDPOINT)" if _is_mirror() else "Hugging Face"


def hub_host() -> str:
    """Name it for the middle of a short sentence."""
    return "the mirror" if _is_mirror() else "Hugging Face"


def token_variable() -> str | None:
    """Name the environment variable whose token the client would use instead of any sign-in."""
    return next(filter(os.environ.get, ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")), None)


def _is_mirror() -> bool:
    return urlsplit(constants.ENDPOINT).netloc != "huggingface.co"


def _refusal(response: httpx2.Response, repo: str) -> Problem:
    status, code = response.status_code, response.headers.get("X-Error-Code")
    said = response.headers.get("X-Error-Message") or response.text[:300]
    signed_in = bool(get_token_to_send(None))
    if code == "GatedRepo":
        then = " with the account that you are signed in to" if signed_in else f", then {_SIGN_IN}"
        return Gated(f"{repo} is gated.", f"Accept its licence at {constants.ENDPOINT}/{repo}{then}.")
    if code == "EgressLimitReached":
        what = f"Your download allowance on the Hub is used up ({one_line(said, 200)})."
        return NotNow(what, "Wait for it to renew, or raise it in your account. The download resumes.")
    if said == "Access to this resource is disabled.":
        return Missing(f"{repo} has been disabled on the Hub.", "Choose another repository.")
    # The Hub says 401 for a missing repository only to those who are not signed in.
    if status == 401 and signed_in and (_BAD_TOKEN.search(said) or code != "RepoNotFound"):
        cure = f"Correct or unset {variable}" if (variable := token_variable()) else f"Make a new one and {_SIGN_IN}"
        return Problem(f"{hub_name()} refused your access token: it is wrong, or has expired.", f"{cure}.")
    if code in ("RevisionNotFound", "EntryNotFound"):
        return Problem(f"{repo} has no such branch or file.", "Check the address, or give only the repository's name.")
    if status in (401, 404, 410):
        private = "check that your account may read it" if signed_in else _SIGN_IN
        where = f"on {hub_name().replace('The', 'the')}"
        return Missing(f"{repo} was not found {where}.", f"Check the name. If it is private, {private}.")
    if status == 403:
        cure = "check that your token may read it" if signed_in else _SIGN_IN
        return Missing(f"{hub_name()} refused access to {repo}.", f"Check the name, or {cure}.")
    if status == 429:
        cure = "." if signed_in else f", or {_SIGN_IN}."
        wait = f"Wait {duration_text(pause) if (pause := _pause(response)) else 'a few minutes'}{cure}"
        return HubOutage(f"{hub_name()} is limiting requests from here (rate limit).", wait, pause)
    kind = HubOutage if may_pass(status) else Unreachable
    return kind(f"{hub_name()} answered with error {status} for {repo}.", "Try again in a few minutes.")


def _pause(response: httpx2.Response) -> float:
    """The Hub's RateLimit header gives the seconds until the allowance renews, as in `"resolvers";r=0;t=55`."""
    found = re.search(r"\bt=(\d{1,6})\b", response.headers.get("RateLimit", ""))
    return max(retry_after(response.headers), max(int(found[1]), 1) if found else 0)
