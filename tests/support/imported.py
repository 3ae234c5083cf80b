"""Imports a model, and asks the real engine for its token ids and its next token."""

import json
from contextlib import contextmanager
from functools import partial

import httpx2

from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.child import Child
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.engine.quantize import quantize
from elbowroom.app.models.opening import fetch, open_model
from tests.benchmarks.import_reference import EXPECTED


def expected(name):
    return json.loads(EXPECTED.read_text())[name]


def convert(source, home, engine, quant="F16", job=None):
    variant = open_model(f"{source}:{quant}", home, Job()).variants[0]
    return fetch(variant, partial(quantize, engine), job or Job(), home)


class Served:
    def __init__(self, client):
        self._client = client

    def post(self, route, **request):
        return self._client.post(route, json=request).raise_for_status().json()

    def ids(self, text):
        return self.post("/tokenize", content=text, add_special=True)["tokens"]

    def next(self, prompt):
        """{token: log probability}, the likeliest first."""
        # The chosen token must be whole text for the server to report on it, and does not affect the report.
        answer = self.post("/completion", prompt=prompt, n_predict=1, n_probs=10, grammar='root ::= "a"')
        return {each["id"]: each["logprob"] for each in answer["completion_probabilities"][0]["top_logprobs"]}


@contextmanager
def served(engine, path):
    port = free_port()
    arguments = ["-m", str(path), "--host", "127.0.0.1", "--port", str(port), "-c", "512", "-np", "1", "-t", "1"]
    with (
        Child(engine.server, [*arguments, "--device", "none", "--fit", "off"]) as child,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False, timeout=60) as client,
    ):
        while not _is_ready(client):
            assert child.running, child.output[-2000:]
            Job().sleep(0.02)
        yield Served(client)


def _is_ready(client):
    try:
        return client.get("/health").status_code == 200
    except httpx2.TransportError:
        return False
