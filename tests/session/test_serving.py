"""Other programs, through the official client, against the real engine."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx2
import openai
import pytest

from elbowroom.app.common.units import rate_text
from elbowroom.app.engine.export import Form
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.serving.gateway import Gateway
from elbowroom.app.serving.recipes import curl_snippet, openai_snippet
from elbowroom.app.session.address import Serving, ServingStore, kept_serving
from elbowroom.app.session.monitoring.figures import request_row
from elbowroom.app.session.status import State
from tests.support.commands import engine_of, eventually, has_ended, read_json, started

HELLO = [{"role": "user", "content": "Hello"}]
ENDLESS = {"grammar": 'root ::= "a" root'}


@pytest.fixture
def connect(bench):
    clients = []

    def start(path, **serving):
        bench.supervisor.rebind(Serving(**serving))
        bench.start(path)
        endpoint = bench.supervisor.wait(State.READY).endpoint
        clients.append(openai.OpenAI(base_url=f"{endpoint.url}/v1", api_key=endpoint.key, max_retries=0, timeout=100))
        return clients[-1]

    yield start
    for client in clients:
        client.close()


def stream(client, tokens):
    return client.chat.completions.create(
        model="any", messages=HELLO, max_tokens=tokens, stream=True, extra_body=ENDLESS
    )


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def test_a_stream_survives_a_restart_and_the_next_waits_for_the_new_model(bench, connect, hollow):
    client, other = connect(hollow("tiny")), bench.plan(hollow("tiny", "Q8_0"))
    chunks, first = stream(client, 300), engine_of(os.getpid())
    begun = text_of([next(chunks)])
    bench.supervisor.apply(other)
    assert begun + text_of(chunks) == "a" * 300
    assert text_of(stream(client, 3)) == "aaa"
    assert has_ended(first)
    assert bench.supervisor.status.plan.variant.quant == "Q8_0"


def test_an_idle_model_gives_its_memory_back_and_a_request_wakes_it(bench, connect, hollow):
    client, engine = connect(hollow("tiny")), engine_of(os.getpid())
    bench.supervisor.rebind(replace(bench.supervisor.status.serving, idle_seconds=1))
    asleep = bench.supervisor.wait(State.ASLEEP)
    assert has_ended(engine)
    assert [model.id for model in client.models.list()] == ["tiny"]
    assert httpx2.get(f"{asleep.endpoint.url}/health", trust_env=False).is_success
    assert bench.supervisor.status.state is State.ASLEEP
    assert text_of(stream(client, 3)) == "aaa"


def test_eight_clients_send_400_requests_and_the_monitor_agrees_with_each(bench, connect, hollow, home):
    client = connect(hollow("tiny"), parallel=4)
    assert bench.supervisor.status.plan.settings.context.slots == 4

    def ask(number):
        messages = [{"role": "user", "content": f"{number} secret"}]
        options = {"model": "any", "messages": messages, "max_tokens": 2 + number % 3, "extra_body": ENDLESS}
        reply = client.chat.completions.create(**options, stream=number % 2 == 0)
        timings = (list(reply)[-1] if number % 2 == 0 else reply).timings
        assert timings["predicted_n"] == 2 + number % 3
        return str(timings["predicted_n"]), rate_text((timings["predicted_n"] - 1) / (timings["predicted_ms"] / 1000))

    with ThreadPoolExecutor(8) as pool:
        theirs = list(pool.map(ask, range(400)))

    def ours():
        return [request_row(each)[-2:] for each in bench.of_kind(Reading) if each.phase is Phase.IDLE]

    eventually(lambda: len(ours()) == 400)
    assert sorted(ours()) == sorted(theirs)
    bench.supervisor.close()
    assert not [path for path in home.root.rglob("*") if path.is_file() and b"secret" in path.read_bytes()]


@pytest.mark.each_engine
def test_a_json_schema_and_the_snippets_work(bench, connect, real_model, capsys):
    client = connect(real_model)
    schema = {
        "type": "object",
        "properties": {"ok": {"type": "boolean"}},
        "required": ["ok"],
        "additionalProperties": False,
    }
    wanted = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    reply = client.chat.completions.create(model="any", messages=HELLO, response_format=wanted, temperature=0)
    assert list(json.loads(reply.choices[0].message.content)) == ["ok"]
    endpoint, names = bench.supervisor.status.endpoint, {}
    assert json.loads(subprocess.check_output(curl_snippet(endpoint, "local", Form.SH), shell=True))["choices"]
    exec(openai_snippet(endpoint, "local"), names)
    names["client"].close()
    assert capsys.readouterr().out.strip()


def test_the_address_and_key_outlast_the_app(with_engine, hollow, home):
    seen, port = [], free_port()
    ServingStore(home).save(Serving(port))
    for _ in range(2):
        with started("run", hollow("tiny"), "--json") as process:
            served = read_json(process.stdout)
        seen.append((served["url"], served["api_key"]))
    assert seen[0] == seen[1]
    assert seen[0][0].endswith(f":{port}")


@pytest.mark.parametrize("is_taken", [False, True])
def test_the_usual_port_or_else_another_is_chosen_once(home, monkeypatch, is_taken):
    with socket.create_server(("127.0.0.1", 0)) as other:
        usual = other.getsockname()[1] if is_taken else free_port()
        monkeypatch.setattr("elbowroom.app.session.address._USUAL_PORT", usual)
        first = kept_serving(home)
    assert (first.port != usual) == is_taken
    assert kept_serving(home) == first


def test_only_another_number_of_slots_restarts_the_engine(bench, hollow):
    bench.start(hollow("tiny"))
    bench.supervisor.wait(State.READY)
    for parallel, slots, engines in ((1, 1, 1), (0, 1, 1), (2, 2, 2), (2, 2, 2)):
        bench.supervisor.rebind(Serving(parallel=parallel))
        status = bench.supervisor.wait(State.READY)
        assert (status.plan.settings.context.slots, status.engines) == (slots, engines)


def test_a_taken_port_is_said_and_the_model_still_gets_one(bench, hollow):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        bench.supervisor.rebind(Serving(taken.getsockname()[1], "key"))
        bench.start(hollow("tiny"))
        status = bench.supervisor.wait(State.READY)
    assert status.endpoint.key == "key"
    assert "is in use by another program" in status.address_note


@pytest.mark.parametrize(("network", "host"), [(False, "127.0.0.1"), (True, "0.0.0.0")])
def test_only_an_explicit_choice_asks_for_the_network(monkeypatch, network, host):
    asked, create = [], socket.create_server
    monkeypatch.setattr(socket, "create_server", lambda at, **_: asked.append(at[0]) or create(("127.0.0.1", 0)))
    Gateway(Serving(network=network), None, None).close()
    assert asked == [host]


def test_an_address_that_nobody_has_called_has_loaded_no_server():
    script = """
import sys, urllib.request
from elbowroom.app.client import Client
from elbowroom.app.session.address import Serving
(client := Client()).serve(Serving(0), client.saved_room_rules(), by_name=True)
url = client.supervisor.catch_up().address.url
assert not {"uvicorn", "starlette"} & sys.modules.keys()
assert urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/health").status == 200
client.close()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
