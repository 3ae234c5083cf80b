"""A download waits out what a home network does, and only that."""

import threading
import time
from contextlib import closing
from email.utils import formatdate
from urllib.parse import urlsplit

import httpx2
import pytest
from huggingface_hub import constants

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job, in_background
from elbowroom.app.models.downloads.queue import QueuedDownload, Stage
from elbowroom.app.models.downloads.resuming import PATIENCE, Outage, Patience
from elbowroom.app.models.hub import client
from elbowroom.app.models.hub.download import download
from tests.support.commands import eventually
from tests.support.web import COMMIT, Hub

CONTENT = b"GGUF" + bytes(range(256)) * 400


class Hurried(Job):
    """Its pauses take no time, and are added up."""

    def __init__(self, on_pause=lambda waited: None):
        self.stages, self.waited, self._on_pause = [], 0, on_pause
        super().__init__(lambda progress: self.stages.append(progress.stage))

    def sleep(self, seconds):
        self.waited += seconds
        self._on_pause(self.waited)


@pytest.fixture
def files(hub, tmp_path):
    (source := tmp_path / "m.gguf").write_bytes(CONTENT)
    hub.publish("a/b", {"m.gguf": source})
    return client.list_files("a/b", "main")


@pytest.mark.parametrize("fault", ["reset", (503, {}), (502, {}), (408, {})])
def test_an_outage_of_ten_minutes_is_outlasted_and_named(hub, home, files, fault):
    hub.drops_after = 60_000
    hub.faults["resolve"] = [hub.pages[f"/a/b/resolve/{COMMIT}/m.gguf"], *[fault] * 70]
    assert download(files, job := Hurried(), home)[0].read_bytes() == CONTENT
    assert job.waited > 600
    assert list(dict.fromkeys(job.stages))[:2] == ["Downloading the model", "Waiting for the connection to the mirror"]
    assert hub.requests[-1][1] == "bytes=60000-"


@pytest.mark.parametrize("error", [httpx2.ConnectError("getaddrinfo failed"), httpx2.ReadTimeout("timed out")])
def test_a_failed_lookup_or_a_stall_is_outlasted(home, files, monkeypatch, error):
    def fail(*_):
        raise error

    real = client.streamed
    monkeypatch.setattr(client, "streamed", fail)
    job = Hurried(lambda waited: waited > 600 and monkeypatch.setattr(client, "streamed", real))
    assert download(files, job, home)[0].read_bytes() == CONTENT


def test_a_server_that_goes_away_and_comes_back_is_found_again(hub, home, files):
    hub.__exit__()
    again = []

    def come_back(waited):
        if waited > 1 and not again:
            again.append(Hub(urlsplit(hub.url).port))
            again[0].pages = hub.pages

    assert download(files, Hurried(come_back), home)[0].read_bytes() == CONTENT
    again[0].__exit__()


@pytest.mark.parametrize(
    ("headers", "least"),
    [
        ({"Retry-After": 1200}, 1200),
        ({"RateLimit": '"resolvers";r=0;t=280'}, 280),
        ({"Retry-After": "date"}, 200),
        ({}, 30),
    ],
)
def test_a_rate_limit_is_waited_for_as_long_as_it_asks(hub, home, files, headers, least):
    later = formatdate(time.time() + 290, usegmt=True)
    hub.faults["resolve"] = [(429, {name: later if value == "date" else value for name, value in headers.items()})]
    download(files, job := Hurried(), home)
    assert least <= job.waited <= 1.5 * least
    assert any("for the rate limit" in stage for stage in job.stages)


@pytest.mark.parametrize("status", [401, 403, 404, 416])
def test_what_waiting_cannot_mend_fails_at_once(hub, home, files, status):
    hub.faults["resolve"] = [(status, {})]
    with pytest.raises(Problem):
        download(files, job := Hurried(), home)
    assert not job.waited


def test_a_signed_redirect_that_has_expired_is_asked_for_again(hub, home, files):
    hub.gate("a/b", granted=True)
    hub.faults["/cdn/"] = [(403, {})]
    assert download(files, Job(), home)[0].read_bytes() == CONTENT


def test_a_hub_that_never_answered_is_not_waited_for(home, files, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", "http://127.0.0.1:9")
    with pytest.raises(Problem, match="could not be reached"):
        download(files, job := Hurried(), home)
    assert job.waited < 2


def test_patience_ends_but_time_asleep_does_not_count():
    now = [0.0]
    patience, outage = Patience(job := Hurried(), "it", clock=lambda: now[0]), Outage("Down.", "Wait.")

    def fail():
        raise outage

    while job.waited < PATIENCE - 60:
        patience.wait(outage)
    now[0], job.waited = 8 * 3600, 0
    with pytest.raises(Outage):
        patience.outlast(fail)
    assert PATIENCE <= job.waited < PATIENCE + 60


@pytest.mark.parametrize("fault", ["stall", (429, {"Retry-After": 3000})])
def test_a_download_that_is_waiting_says_so_and_can_be_cancelled(hub, home, files, monkeypatch, fault):
    monkeypatch.setattr("elbowroom.app.models.downloads.resuming._SILENCE", 0.1)
    hub.faults["resolve"], waiting = [fault], threading.Event()
    job = Job(lambda progress: progress.stage.startswith("Waiting") and waiting.set())
    running = in_background(lambda: download(files, job, home), "test")
    assert waiting.wait(20)
    job.cancel()
    with pytest.raises(Cancelled):
        running.result(20)  # which is less than the connection's own timeout


def test_the_queue_waits_for_the_listing_too(hub, home, hollow, monkeypatch):
    monkeypatch.setattr(Job, "sleep", lambda *_: None)
    hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": hollow("tiny")})
    hub.faults = {"/api/": [(429, {}), *[(503, {})] * 10], "resolve": ["reset", (429, {})]}
    with closing(Client(home).open_downloads(lambda: None)) as queue:
        queue.add(QueuedDownload("tiny", "maker/tiny", "Q4_K_M"))
        eventually(lambda: queue.transfers[0].stage in (Stage.DONE, Stage.FAILED))
        assert queue.transfers[0].problem is None
