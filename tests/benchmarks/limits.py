"""Tries each limit under a cap on memory and time, and measures how both grow with the job.

python -m tests.benchmarks.limits
ELBOWROOM_TEST_ENGINE names another build. It ends with status 1 if a case passes a cap, gets the wrong reply, or grows
faster than its job.
"""

import json
import os
import select
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import httpx2
import psutil

from elbowroom.app.batch.prompt_file import LARGEST_PROMPT_FILE, MOST_LINES
from elbowroom.app.chat.documents import LARGEST_DOCUMENT, LARGEST_TEXT
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.diagnosis.logs.source import LARGEST_LOG
from elbowroom.app.serving.proxy import LARGEST_BODY, MOST_OPEN_REQUESTS
from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.commands import engine_of, read_json, started
from tests.support.hollow import write_hollow

MOST_MEMORY, MOST_SECONDS = 2 * GIB, 60
MOST_GROWTH = 15  # at ten times the size, with room for a shared computer's noise
FAR_PAST = 600 * MIB
ROUTE, SENTENCE = "/v1/chat/completions", "Why is the sky blue, and why is the sea? "
READERS = {
    "prompts": ("store.prompt_file import read_prompts", "read_prompts(path)"),
    "machine": ("hardware.machine_file import read_machine_file", "read_machine_file(path)"),
    "attachment": ("chat.documents import read_document", "read_document(path, Job())"),
    "log": ("diagnosis.logs.source import read_log_file", "read_log_file(path)"),
}
READER = """
import sys, pathlib
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.{}
path = pathlib.Path(sys.argv[1])
print(flush=True), input()
try:
    kept, outcome = {}, "read"
except Problem as problem:
    outcome = "refused: " + problem.what.replace(str(path), path.name)
print(outcome, flush=True), input()
"""


def watched(pid, work):
    """The outcome, the seconds, and the memory at the start and at its peak. Past a cap, the process is ended."""
    process, done = psutil.Process(pid), threading.Event()
    samples, start = [process.memory_info().rss], time.perf_counter()

    def watch():
        with suppress(psutil.Error):
            while not done.wait(0.005):
                samples.append(process.memory_info().rss)
                if samples[-1] > MOST_MEMORY or time.perf_counter() - start > MOST_SECONDS:
                    process.kill()
            samples.append(process.memory_info().rss)

    (watcher := threading.Thread(target=watch)).start()
    try:
        outcome = str(work() or "ended at a cap")
    except (OSError, httpx2.TransportError):
        outcome = "ended at a cap"
    finally:
        seconds = time.perf_counter() - start
        done.set()
        watcher.join()
    return outcome, seconds, samples[0], max(samples)


def read(kind, path):
    command = [sys.executable, "-c", READER.format(*READERS[kind]), path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        reader.stdout.readline()
        try:
            return watched(reader.pid, lambda: print(file=reader.stdin, flush=True) or reader.stdout.readline().strip())
        finally:
            reader.kill()


def read_filled(kind, path, line, size):
    with path.open("w", encoding="utf-8", newline="") as file:
        for _ in range(size // len(line)):
            file.write(line)
    try:
        return read(kind, path)
    finally:
        path.unlink()


def read_sparse(kind, path, size):
    path.write_text(SENTENCE * 400)
    os.truncate(path, size)
    return read(kind, path)


def read_endless(kind, pipe):
    def flood():
        with suppress(BrokenPipeError), pipe.open("wb", buffering=0) as file:
            while True:
                file.write(SENTENCE.encode() * 4096)

    os.mkfifo(pipe)
    threading.Thread(target=flood, daemon=True).start()
    return read(kind, pipe)


def request(model, send):
    """Each case has a server of its own, since a process keeps memory that it has once used."""
    with started("run", model, "--port", 0, "-c", 512, "--json") as server:
        address = read_json(server.stdout)
        engine, headers = engine_of(server.pid), {"Authorization": f"Bearer {address['api_key']}"}
        with httpx2.Client(base_url=address["url"], headers=headers, trust_env=False, timeout=MOST_SECONDS) as client:
            post(body(1000))(client)
            time.sleep(0.5)  # it counts as open a little longer than its reply takes
            try:
                return watched(server.pid, lambda: send(client))
            finally:
                with suppress(psutil.Error):
                    engine.kill()


def body(size, filler=None):
    """The bulk is in a field that the engine does not use. Two system messages make the gateway write it all anew."""
    messages = [{"role": role, "content": "Hi"} for role in ("system", "system", "user")]
    start = json.dumps({"messages": messages, "max_tokens": 1})[:-1].encode() + b', "bulk": ['
    item = (filler or json.dumps(SENTENCE * 25)).encode() + b","
    return start + item * ((size - len(start) - 3) // len(item)) + b"0]}"


def post(content):
    """In pieces, since the client's own time would otherwise grow with the square of the size."""

    def send(client):
        pieces = (content[at : at + MIB] for at in range(0, len(content), MIB))
        return client.post(ROUTE, content=pieces, headers={"Content-Length": str(len(content))}).status_code

    return send


@contextmanager
def opened(client, framing):
    with socket.create_connection((client.base_url.host, client.base_url.port), MOST_SECONDS) as connection:
        key = client.headers["Authorization"]
        connection.sendall(
            f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nAuthorization: {key}\r\n{framing}\r\n\r\n".encode()
        )
        yield connection


def declared(client):
    with opened(client, f"Content-Length: {FAR_PAST}") as connection:
        return connection.recv(12)[9:].decode()


def chunked(client):
    with opened(client, "Transfer-Encoding: chunked") as connection:
        with suppress(ConnectionError):
            for _ in range(FAR_PAST // MIB):
                if select.select([connection], [], [], 0)[0]:
                    break
                connection.sendall(b"%x\r\n%b\r\n" % (MIB, b" " * MIB))
        return connection.recv(12)[9:].decode()


def waiting(count, size):
    def send(client):
        with ExitStack() as stack:
            for held in range(1, count + 3):  # a spare or two, in case one was turned away
                stack.enter_context(opened(client, f"Content-Length: {size}")).sendall(b" " * (size - 1))
                if held >= count and (status := post(body(min(size, 2 * MIB)))(client)) != 200:
                    break
            return status

    return send


def limits(folder, model):
    """Each case's name, how its outcome must begin, and what runs it."""
    ask, under = partial(request, model), LARGEST_BODY - 1000
    yield "Body of 600 MiB, by declared length", "413", lambda: ask(declared)
    yield "Body of 600 MiB, chunked", "413", lambda: ask(chunked)
    yield "Body just under the limit", "200", lambda: ask(post(body(under)))
    yield "The same, in Chinese", "200", lambda: ask(post(body(under, f'"{"天空为什么是蓝色的" * 40}"')))
    yield "The same, of empty objects", "413", lambda: ask(post(body(under, "{}")))
    yield "One more than 512 waiting requests", "429", lambda: ask(waiting(MOST_OPEN_REQUESTS, 1000))
    yield "One more than 256 MiB of waiting bodies", "429", lambda: ask(waiting(4, LARGEST_BODY))
    for name, kind, file, size in [
        ("Prompt file", "prompts", "p.txt", LARGEST_PROMPT_FILE + 1),
        ("Machine file", "machine", "m.json", FAR_PAST),
        ("Attached text", "attachment", "a.txt", LARGEST_TEXT + 1),
        ("Attached PDF", "attachment", "a.pdf", LARGEST_DOCUMENT + 1),
        ("Log", "log", "a.log", LARGEST_LOG + 1),
    ]:
        yield f"{name} past the limit", "refused", partial(read_sparse, kind, folder / file, size)
    if hasattr(os, "mkfifo"):
        for name, kind in [("Prompts", "prompts"), ("Machine file", "machine"), ("Log", "log")]:
            yield f"{name} from an endless pipe", "refused", partial(read_endless, kind, folder / f"{kind}.pipe")
    long = json.dumps({"prompt": SENTENCE * 50}) + "\n"
    for name, outcome, kind, file, line, size in [
        ("One line of prompts too many", "refused", "prompts", "p.txt", "a\n", 2 * MOST_LINES + 2),
        ("A million short prompts", "read", "prompts", "p.txt", "a\n", 2 * MOST_LINES),
        ("Prompt file just under the limit", "read", "prompts", "p.jsonl", long, LARGEST_PROMPT_FILE),
        ("Attached text just under the limit", "read", "attachment", "a.txt", SENTENCE + "\n", LARGEST_TEXT),
        ("Log just under the limit", "read", "log", "a.log", SENTENCE * 3 + "\n", LARGEST_LOG),
    ]:
        yield name, outcome, partial(read_filled, kind, folder / file, line, size)


def jobs(folder, model):
    """Each job's name, its usual size, and what runs it at a size."""
    line = json.dumps({"prompt": SENTENCE * 5}) + "\n"
    yield "Request body", 4 * MIB, lambda size: request(model, post(body(size)))
    yield "Prompt file, JSON Lines", 2 * MIB, partial(read_filled, "prompts", folder / "p.jsonl", line)
    yield "Prompt file, CSV", 2 * MIB, partial(read_filled, "prompts", folder / "p.csv", f'"{SENTENCE * 5}"\r\n')
    yield "Attached text", MIB, partial(read_filled, "attachment", folder / "a.txt", SENTENCE + "\r\n")


def cost(run, size):
    """Median seconds and added MiB. Less than 1 MiB is noise."""
    results = [run(size) for _ in range(3)]
    assert all(each[0] in ("200", "read") for each in results), results
    added = statistics.median(peak - before for _, _, before, peak in results) / MIB
    return statistics.median(each[1] for each in results), max(added, 1)


def main():
    failed, rows, growth = [], [], []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ |= {"ELBOWROOM_HOME": str(folder / "home"), "ELBOWROOM_ENGINE": str(real.engine().server)}
        write_hollow("tiny", "Q4_K_M", model := folder / "tiny-Q4_K_M.gguf")
        for case, expected, run in limits(folder, model):
            outcome, seconds, before, peak = run()
            rows.append((case, outcome[:90], f"{seconds:.2f}", before // MIB, peak // MIB))
            failed += [] if outcome.startswith(expected) else [case]
        print_table(("Case", "Outcome", "Seconds", "MiB before", "Peak MiB"), rows)
        for job, size, run in jobs(folder, model):
            (seconds, memory), (more_seconds, more_memory) = cost(run, size), cost(run, 10 * size)
            times = f"{seconds:.3f} to {more_seconds:.3f}", f"{more_seconds / seconds:.1f}"
            memories = f"{memory:.0f} to {more_memory:.0f}", f"{more_memory / memory:.1f}"
            growth.append((job, f"{size // MIB} to {10 * size // MIB}", *times, *memories))
            failed += [job] if max(more_seconds / seconds, more_memory / memory) > MOST_GROWTH else []
        print_table(("Job", "Size, MiB", "Seconds", "Times", "Added MiB", "Times"), growth)
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
