"""A model that is on trial never answers a program that has not asked for it."""

from contextlib import closing

import httpx2
import pytest

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session.status import State


@pytest.mark.parametrize("has_usual", [True, False])
def test_a_request_without_a_model_gets_the_usual_one_or_is_told_why_not(home, library, has_usual):
    usual, tried = library("usual"), library("tried")
    with closing(Client(home)) as client:
        client.engines.require(Job())
        client.serve(client.saved_serving(), client.saved_room_rules(), by_name=True)
        supervisor = client.supervisor
        if has_usual:
            supervisor.load(LoadRequest(str(usual)))
            supervisor.wait(State.READY)
            supervisor.unload()
            supervisor.wait(State.STOPPED)
        supervisor.load(LoadRequest(str(tried), origin=LoadOrigin.COMMAND, is_trial=True))
        address = supervisor.wait(State.READY).address
        body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
        headers = {"Authorization": f"Bearer {address.key}"}
        reply = httpx2.post(f"{address.url}/v1/chat/completions", json=body, headers=headers, timeout=120)
    assert reply.json()["model"] == "usual" if has_usual else "is comparing models" in reply.text
