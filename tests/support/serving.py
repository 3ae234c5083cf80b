"""A plain llama-server, started without a plan and asked over HTTP."""

import json
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec

import httpx2
import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.child import Child
from elbowroom.app.engine.discovery import BUILT_IN, chosen_engine
from elbowroom.app.engine.loopback import free_port
from tests.support.commands import eventually

KEY = "sk-for-tests"


@cache
def built_in():
    if not find_spec("llama_cpp"):
        pytest.skip("the built-in engine is not installed; .ci/run installs it")
    return chosen_engine(BUILT_IN, Job())


class Served:
    def __init__(self, child, client):
        self.child, self.client = child, client

    def health(self):
        with suppress(httpx2.TransportError):
            return self.client.get("/health").status_code

    def post(self, path, **request):
        reply = self.client.post(path, json=request)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def events(self, path, **request):
        reply = self.client.post(path, json=request | {"stream": True})
        assert reply.headers["content-type"].startswith("text/event-stream"), reply.text
        data = [block.removeprefix("data: ") for block in reply.text.split("\n\n") if block.startswith("data: ")]
        return [each if each == "[DONE]" else json.loads(each) for each in data]


@contextmanager
def served(program, model, folder, *flags, ready=True):
    (key_file := folder / "key").write_text(KEY)
    port = free_port()
    arguments = ["-m", model, "--host", "127.0.0.1", "--port", port, "--api-key-file", key_file, "--fit", "off"]
    arguments += ["-c", 512, "-np", 1, "--cache-ram", 0, "-t", 1, "--device", "none", *flags]
    options = {"headers": {"Authorization": f"Bearer {KEY}"}, "trust_env": False, "verify": False, "timeout": 120}
    options["limits"] = httpx2.Limits(max_keepalive_connections=0)  # as in the gateway
    with (
        Child(program, list(map(str, arguments))) as child,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", **options) as client,
    ):
        server = Served(child, client)
        if ready:
            eventually(lambda: not child.running or server.health() == 200)
            assert child.running, child.output
        yield server
