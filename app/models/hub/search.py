"""Finds models on the Hub, by words or by what is popular now."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.models.file_names import model_file_sets, quant_in_name, title_of_repository
from elbowroom.app.models.hub.client import get_json, list_files
from elbowroom.app.models.hub.refusals import hub_errors, hub_name
from elbowroom.app.models.labels import labels_of
from elbowroom.app.models.reference import is_repository

_MOST_RESULTS = 20
_FOR_CHAT = (None, "text-generation", "image-text-to-text", "any-to-any", "question-answering", "translation")

_RECENT = timedelta(days=90)
_ROWS = 100  # many are old, or for images
_SECONDS = 10
_FIELDS = ("createdAt", "downloads", "gated", "gguf", "pipeline_tag", "tags")
_CHAT_TASKS = ("text-generation", "image-text-to-text", "any-to-any")
_USUAL_QUANTS = ("Q4_K_M", "UD-Q4_K_XL", "UD-Q4_K_M", "MXFP4", "IQ4_XS", "Q4_0")
_SUBJECT = "the list of new models"


@dataclass(frozen=True)
class HubListing:
    repo: str
    downloads: int | None = None  # in the last month
    parameters: int | None = None
    gated: bool = False

    @property
    def about(self) -> str:
        size = self.parameters and (
            f"{self.parameters / 1e9:.3g}B" if self.parameters >= 1e9 else f"{self.parameters / 1e6:.0f}M"
        )
        facts = (size and f"{size} parameters", self.downloads and f"{self.downloads:,} downloads last month")
        return " · ".join(str(fact) for fact in (*facts, self.gated and "needs a sign-in") if fact)


def search(words: str) -> list[HubListing]:
    """Search the Hub, and list the most downloaded first."""
    try:
        return _list("a search", [("search", " ".join(words.split()))], 30)
    except Missing as error:
        raise Problem(f"{hub_name()} does not offer search here.", "Enter a repository as owner/name.") from error


def quantizations_of(repo: str) -> tuple[str, ...]:
    """Name the repositories that publish a model as GGUF. It is only an offer, so a Hub that cannot say has none."""
    try:
        # The filter minds case, and repository names do not.
        with hub_errors(repo):
            canonical = get_json(f"/api/models/{repo}", repo, seconds=3).get("id") or repo
        listings = _list(repo, [("filter", f"base_model:quantized:{canonical}")], 3)
    except Problem:
        return ()
    return tuple(each.repo for each in listings if each.repo != canonical)


def _list(subject: str, query: list[tuple[str, Any]], seconds: float) -> list[HubListing]:
    query = [*query, ("filter", "gguf"), ("sort", "downloads"), ("limit", 2 * _MOST_RESULTS)]
    query += [("expand", name) for name in ("downloads", "gated", "gguf", "pipeline_tag")]
    rows = get_json("/api/models", subject, query, seconds)
    with hub_errors(subject):
        return [listing_of(row) for row in rows if row.get("pipeline_tag") in _FOR_CHAT][:_MOST_RESULTS]


def listing_of(row: dict[str, Any]) -> HubListing:
    downloads, parameters = row.get("downloads"), (row.get("gguf") or {}).get("total")
    numbers = (each if isinstance(each, int) and 0 < each < 1e15 else None for each in (downloads, parameters))
    return HubListing(one_line(str(row["id"]), 200), next(numbers), next(numbers), bool(row.get("gated")))


@dataclass(frozen=True)
class Trending:
    listing: HubListing
    created: date


def trending() -> list[Trending]:
    """List trending models in the Hub's own order, which goes by the last days' likes."""
    query: list[tuple[str, Any]] = [("filter", "gguf"), ("sort", "trendingScore"), ("limit", _ROWS)]
    try:
        rows = get_json("/api/models", _SUBJECT, query + [("expand", name) for name in _FIELDS], _SECONDS)
    except Missing as error:
        raise Problem(f"{hub_name()} does not list its models here.", "Enter a repository as owner/name.") from error
    since = datetime.now(UTC).date() - _RECENT
    with hub_errors(_SUBJECT):
        dated = ((row, _created(row)) for row in rows if _is_for_chat(row) and is_repository(str(row.get("id"))))
        return [Trending(listing_of(row), created) for row, created in dated if created and created >= since]


def _is_for_chat(row: dict[str, Any]) -> bool:
    if "not-for-all-audiences" in (row.get("tags") or ()):
        return False
    if task := row.get("pipeline_tag"):
        return task in _CHAT_TASKS
    return bool((row.get("gguf") or {}).get("chat_template"))  # many publishers name no task


def _created(row: dict[str, Any]) -> date | None:
    try:
        return date.fromisoformat(str(row.get("createdAt"))[:10])
    except ValueError:
        return None


def quant_sizes(repo: str) -> dict[str, int]:
    """Return each quant's size, going by file names alone so that no header is fetched."""
    files = {file.name: file.size for file in list_files(repo, "main")}
    sets = model_file_sets(files)
    labels = labels_of({names[0]: quant_in_name(names[0]) for names in sets}, title_of_repository(repo))
    whole = (names for names in sets if quant_in_name(names[0]) and all(name in files for name in names))
    return {labels[names[0]]: sum(files[name] for name in names) for names in whole}


def likely_quants(sizes: dict[str, int], budget: int) -> Sequence[str]:
    """Return the usual 4-bit quant and the smaller ones, largest first, as far as they could fit in `budget`."""
    usual = next((sizes[quant] for quant in _USUAL_QUANTS if quant in sizes), None)
    if usual is None:
        usual = min((size for quant, size in sizes.items() if "Q4" in quant or "Q5" in quant), default=budget)
    return sorted((quant for quant, size in sizes.items() if size <= min(usual, budget)), key=lambda name: -sizes[name])
