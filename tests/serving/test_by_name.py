"""`elbowroom serve`: the library as a list, a model for each name, and the router's routes. The engine is real."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx2
import openai
import pytest

from elbowroom.app.common.units import MIB
from elbowroom.app.profiles.last_loads import LastLoads
from tests.support.commands import elbowroom, elbowroom_json, eventually
from tests.support.hollow import load_shape, write_hollow
from tests.support.served_app import chat, events_in, serving


@pytest.fixture
def app(library):
    for name in ("alpha", "beta"):
        library(name)
    with serving("serve") as made:
        yield made


def listed(app):
    return [(each["id"], each["status"]["value"]) for each in app.http.get("/v1/models").json()["data"]]


@pytest.mark.main_job
def test_a_request_loads_the_model_that_it_names_and_a_hosted_models_name_gets_the_last(app, library):
    assert (listed(app), app.engine) == ([("alpha", "unloaded"), ("beta", "unloaded")], None)
    assert "/v1/models" in app.post(model="gpt-4o").json()["error"]["message"]
    assert app.ask(model="BETA")["model"] == "beta"
    assert listed(app) == [("beta", "loaded"), ("alpha", "unloaded")]
    assert [app.ask(model=name)["model"] for name in ("gpt-4o", "local", "")] == ["beta"] * 3
    assert (app.command("unload")["state"], app.engine) == ("stopped", None)
    assert listed(app)[0] == ("beta", "unloaded")
    assert app.ask(model="gpt-4o")["model"] == "beta"
    assert app.post(model="gamma").status_code == 404
    library("gamma")
    assert app.ask(model="gamma")["model"] == "gamma"


def test_an_unknown_name_gets_404_in_each_apis_form_with_the_nearest_names_and_loads_nothing(app):
    with openai.OpenAI(base_url=f"{app.url}/v1", api_key=app.key, max_retries=0) as client:
        for ask in (
            lambda: client.chat.completions.create(model="betta", messages=chat()["messages"], stream=True),
            lambda: client.responses.create(model="betta", input="Hi"),
        ):
            with pytest.raises(openai.NotFoundError, match=r"'betta'. The nearest: 'beta', 'alpha'") as refused:
                ask()
            assert refused.value.code == "model_not_found"
    reply = app.http.post("/v1/messages", json=chat(model="gpt-oss"))
    assert (reply.status_code, reply.json()["type"], reply.json()["error"]["type"]) == (404, "error", "not_found_error")
    assert app.http.post("/tokenize", json={"model": "alpha:Q4_K_M", "content": "Hi"}).status_code == 404
    assert (app.http.get("/props?model=betta").status_code, app.engine) == (404, None)


def test_a_model_whose_file_has_moved_is_followed_or_missed_but_never_replaced(library, tmp_path):
    library("alpha")
    beta = library("beta")
    with serving("serve", "--idle", 1) as app:
        app.ask(model="beta")
        eventually(lambda: app.status()["state"] == "asleep")
        (beta.parent / "deeper").mkdir()
        beta = beta.rename(beta.parent / "deeper" / beta.name)
        assert app.ask(model="beta")["model"] == "beta"
        app.ask(model="alpha")
        eventually(lambda: not app.status()["models"])
        beta.rename(tmp_path / beta.name)
        assert app.post(model="beta").status_code == 404


def test_a_model_from_outside_the_library_answers_to_its_spellings(app, tmp_path):
    app.command("load", write_hollow("tiny", "Q8_0", tmp_path / "Outside-Q8_0.gguf"))
    for name in ("OUTSIDE", "openai/outside:latest", "outside:q8_0", "Outside-Q8_0.gguf"):
        assert app.ask(model=name)["model"] == "Outside"
    assert app.post(model="outside:Q4_0").status_code == 404


def test_settings_on_a_command_line_hold_for_that_run_alone(library):
    grammar = ("--", "--grammar", 'root ::= "zzz"')
    elbowroom_json("run", library("alpha", "Q8_0"), "-c", 768, "--remember", "--prompt", "Hi", "-n", 1)
    for quant in ("Q8_0", "Q4_0"):
        assert elbowroom("run", library("alpha", quant), "-c", 256, "--prompt", "Hi", *grammar).stdout.strip() == "zzz"
    with serving("serve") as app:
        reply = app.http.post("/v1/completions", json={"model": "alpha", "prompt": "Hi", "max_tokens": 3}).json()
        assert (reply["model"], app.status()["context"]) == ("alpha:Q8_0", 768)
        assert "zzz" not in reply["choices"][0]["text"]
        assert app.http.get("/v1/models/alpha:Q4_0").json()["meta"]["n_ctx"] > 768


@pytest.mark.parametrize("remember", [False, True])
def test_a_goal_given_to_load_lasts_while_that_elbowroom_serves(library, home, remember):
    path = library("alpha")
    library("beta")
    with serving("serve") as app:
        app.command("load", "alpha", "--goal", "agent", *["--remember"] * remember)
        app.ask(model="beta")
        app.ask(model="alpha")
        assert app.status()["plan"]["speed"]["first_prompt_s"]
    assert LastLoads(home).load()[str(path)].goal.purpose == ("agent" if remember else "chat")


def test_two_quants_are_told_apart_and_each_has_its_last_settings(library):
    library("alpha", "Q8_0")
    elbowroom_json("run", library("alpha", "Q4_0"), "-c", 768, "--remember", "--prompt", "Hi", "-n", 1)
    with serving("serve") as app:
        first, second = app.http.get("/v1/models").json()["data"]
        assert (first["id"], first["meta"]["n_ctx"], second["id"]) == ("alpha:Q4_0", 768, "alpha:Q8_0")
        assert app.ask(model="alpha:Q8_0")["model"] == "alpha:Q8_0"
        assert app.ask(model="alpha")["model"] == "alpha:Q8_0"  # it is loaded already
        assert app.ask(model="alpha:Q4_0")["model"] == "alpha:Q4_0"
        assert app.status()["context"] == 768


def test_clients_that_want_different_models_all_get_their_own_whole(app):
    def talk(name):
        return [events_in(app.post(tokens=40, model=name, stream=True).text) for _ in range(3)]

    names = ("alpha", "beta", "alpha")
    with ThreadPoolExecutor(3) as pool:
        for name, answers in zip(names, pool.map(talk, names), strict=True):
            for events in answers:
                assert {event["model"] for event in events} == {name}
                assert "".join(event["choices"][0]["delta"].get("content") or "" for event in events) == "a" * 40


def test_a_model_that_fails_costs_only_those_who_named_it(app, library):
    library("future", shape=load_shape("tiny") | {"architecture": "from-the-future"})
    app.ask(model="alpha")
    assert "does not know this kind of model" in app.post(model="future").json()["error"]["message"]
    assert app.ask(model="gpt-4o")["model"] == "alpha"


def test_looking_never_wakes_a_model(library):
    library("alpha")
    with serving("serve", "--idle", 1) as app, app.http.stream("GET", "/models/sse"):
        for round_ in ("before its first load", "asleep"):
            for path in (
                "/health",
                "/models",
                "/v1/models/alpha",
                "/props",
                "/props?model=alpha",
                "/slots",
                "/metrics",
            ):
                assert app.http.get(path).is_success, (round_, path)
            assert {app.http.request(method, "/no/such").status_code for method in ("GET", "POST")} == {404}
            assert app.engine is None
            app.ask(model="alpha")
            awake = app.http.get("/props").json()
            eventually(lambda: app.status()["state"] == "asleep")
        assert app.http.get("/props").json()["chat_template"] == awake["chat_template"]


def test_the_routers_routes_load_unload_and_tell_of_it(app):
    with app.http.stream("GET", "/models/sse") as feed:
        changes = (json.loads(line[5:]) for line in feed.iter_lines() if line.startswith("data:"))

        def next_changes(count):
            return [(event["model"], event["data"]["status"]) for event in (next(changes) for _ in range(count))]

        assert app.http.post("/models/load", json={"model": "alpha"}).json() == {"success": True}
        assert next_changes(2) == [("alpha", "loading"), ("alpha", "loaded")]
        assert app.http.post("/models/load", json={"model": "alpha"}).status_code == 400
        app.http.post("/models/load", json={"model": "beta"})
        assert next_changes(2) == [("beta", "loading"), ("beta", "loaded")]
        assert app.http.post("/models/unload", json={"model": "alpha"}).is_success
        assert next_changes(1) == [("alpha", "unloaded")]
        assert app.http.post("/models/unload", json={"model": "alpha"}).status_code == 400
        assert app.http.post("/models/unload", json={"model": "beta"}).is_success
        assert (next_changes(1), app.engine) == ([("beta", "unloaded")], None)
    assert app.http.post("/models/load", json={"model": "owner/repo"}).status_code == 404
    assert app.http.post("/models", json={"model": "owner/repo"}).status_code == 501


def test_all_control_needs_the_key(app):
    paths = [f"/control/{name}" for name in ("status", "load", "unload", "pause", "resume", "yield")]
    for path in (*paths, "/models/load", "/models/unload", "/models/sse", "/props"):
        assert {httpx2.request(each, app.url + path, trust_env=False).status_code for each in ("GET", "POST")} == {401}


def test_the_commands_reach_it_whatever_its_port_and_key(library, tmp_path):
    assert "No Elbowroom is serving" in elbowroom("status").stderr
    library("alpha")
    outside = write_hollow("tiny", "Q8_0", tmp_path / "outside.gguf")
    with serving("serve", "--api-key", "another") as app:
        assert (app.command("status")["url"], app.command("status")["model"]) == (app.url, None)
        assert app.command("load", "alpha", "--goal", "coding")["state"] == "ready"
        assert "outside is running" in elbowroom("load", "outside.gguf", cwd=tmp_path).stdout
        assert app.status()["plan"]["file"] == str(outside)
        assert "No model on this computer is called 'gamma'" in elbowroom("load", "gamma").stderr
        app.process.kill()
    assert elbowroom("pause").returncode == 1


def test_run_answers_every_name_with_its_own_model(library):
    library("beta")
    with serving("run", library("alpha")) as app:
        assert (app.ask(model="beta")["model"], listed(app)) == ("alpha", [("alpha", "loaded")])
        assert (app.command("unload")["state"], app.engine) == ("asleep", None)
        assert app.ask(model="beta")["model"] == "alpha"


def test_a_stream_that_waits_is_kept_alive_and_a_late_refusal_is_an_event(library, wrapped):
    library("alpha")
    server, _ = wrapped("import time; time.sleep(6)")
    with serving("serve", "--engine", server) as app:
        reply = app.post("word " * 3000, model="alpha", stream=True)
    assert reply.text.startswith(":\n\n")
    assert events_in(reply.text)[-1]["error"]["type"] == "exceed_context_size_error"


def test_a_body_past_the_limit_is_refused_from_its_length_or_while_it_is_read(app):
    with socket.create_connection(("127.0.0.1", app.http.base_url.port)) as connection:
        head = f"POST /v1/messages HTTP/1.1\r\nHost: x\r\nX-Api-Key: {app.key}\r\nContent-Length: {600 * MIB}\r\n\r\n"
        connection.sendall(head.encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    reply = app.http.post("/v1/chat/completions", content=(b" " * MIB for _ in range(70)))
    assert (reply.status_code, "64 MiB" in reply.text, app.engine) == (413, True, None)


def test_requests_past_the_limit_are_refused_and_a_pause_still_gets_through(bench, hollow, monkeypatch):
    monkeypatch.setattr("elbowroom.app.serving.proxy.MOST_OPEN_REQUESTS", 1)
    bench.supervisor.open()
    address = bench.supervisor.catch_up().address
    with (
        httpx2.Client(base_url=address.url, headers=address.headers, trust_env=False) as http,
        http.stream("GET", "/models/sse"),
    ):
        assert http.post("/v1/chat/completions", json=chat()).status_code == 429
        assert http.post("/control/pause").json()["paused"]


def test_a_request_that_names_the_model_being_loaded_waits_for_that_one_load(app):
    app.http.post("/control/load", json={"model": "alpha"})
    assert app.ask(model="alpha")["model"] == "alpha"
    assert sum("Loading the model" in line for line in app.said) == 1


def test_neither_a_mistyped_path_nor_an_unknown_route_costs_the_model_that_runs(app, tmp_path):
    app.ask(model="alpha")
    engine = app.engine
    assert "typo.gguf" in elbowroom("load", tmp_path / "typo.gguf").stderr
    assert app.http.post("/no/such", json={"model": "beta"}).status_code == 404
    assert app.engine == engine
