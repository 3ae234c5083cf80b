from contextlib import closing

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.downloads.queue import QueuedDownload, Stage
from tests.support.commands import eventually

FIRST, GONE, LAST = (QueuedDownload(name, f"maker/{name}", "Q4_K_M") for name in ("first", "gone", "last"))


def stages(queue):
    return [transfer.stage for transfer in queue.transfers]


def test_downloads_queue_outlast_a_restart_and_fail_alone(hub, home, hollow):
    for wanted in (FIRST, LAST):
        hub.publish(wanted.reference, {"tiny-Q4_K_M.gguf": hollow("tiny")})
    hub.latency = 0.3
    with closing(Client(home).open_downloads(lambda: None)) as queue:
        for wanted in (FIRST, GONE, LAST, FIRST):
            queue.add(wanted)
        eventually(lambda: stages(queue) == [Stage.RUNNING, Stage.WAITING, Stage.WAITING])
    hub.latency = 0
    with closing(Client(home).open_downloads(lambda: None)) as queue:
        assert stages(queue) == [Stage.PAUSED] * 3
        for transfer in queue.transfers:
            queue.add(transfer.wanted)
        eventually(lambda: stages(queue) == [Stage.DONE, Stage.FAILED, Stage.DONE])
    assert [transfer.wanted for transfer in Client(home).open_downloads(lambda: None).transfers] == [GONE]


def test_progress_has_the_speed_and_the_time_left(monkeypatch):
    seen, clock = [], iter(range(100, 200))
    monkeypatch.setattr("elbowroom.app.common.jobs.time.monotonic", lambda: next(clock))
    job = Job(seen.append)
    for mebibytes in (500, 510, 520):  # resumed: what was there already is no speed
        job.report("Downloading", mebibytes << 20, 900 << 20)
    monkeypatch.undo()
    assert seen[-1].amount == "520 MiB of 900 MiB, 10 MiB/s, 38 s left"
