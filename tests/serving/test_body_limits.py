import gzip
import json

import httpx2
import pytest

from elbowroom.app.serving.client_request import read_client_request
from elbowroom.app.serving.proxy import LARGEST_BODY, MOST_SEPARATORS, zstd
from tests.support.served_app import chat, serving

PACKERS = {"gzip": gzip.compress, "zstd": zstd.compress}


def test_a_rewritten_body_keeps_its_text_and_does_not_swell():
    text = "天空" * 1000 + "\ud83d"
    body = json.dumps({"stream": True, "prompt": text}, ensure_ascii=False).encode(errors="backslashreplace")
    sent = read_client_request("/v1/completions", body).body
    assert json.loads(sent.decode())["prompt"] == text
    assert len(body) < len(sent) < len(body) + 100


def test_a_body_of_millions_of_values_is_refused_before_it_is_parsed(bench):
    bench.supervisor.open()
    address = bench.supervisor.catch_up().address
    body = b'{"messages": [' + b"{}," * (MOST_SEPARATORS // 2) + b"{}]}"
    reply = httpx2.post(f"{address.url}/v1/chat/completions", content=body, headers=address.headers, trust_env=False)
    assert (reply.status_code, "commas and brackets" in reply.text) == (413, True)


def test_a_packed_body_is_unpacked_and_goes_to_the_model_that_it_names(library):
    library("alpha"), library("beta")
    with serving("serve") as app:
        for encoding, name in zip(PACKERS, ("alpha", "beta"), strict=True):
            body = PACKERS[encoding](json.dumps(chat(model=name)).encode())
            reply = app.http.post("/v1/chat/completions", content=body, headers={"Content-Encoding": encoding.upper()})
            assert reply.json()["model"] == name
        reply = app.http.post("/v1/chat/completions", json=chat(model="beta"), headers={"Content-Encoding": "UTF-8"})
        assert reply.json()["model"] == "beta"


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_packed_body_that_is_too_large_cut_short_or_of_another_kind_is_refused(bench, encoding):
    bench.supervisor.open()
    address, pack = bench.supervisor.catch_up().address, PACKERS[encoding]

    def refusal(body, encoding=encoding):
        headers = address.headers | {"Content-Encoding": encoding}
        reply = httpx2.post(f"{address.url}/v1/responses", content=body, headers=headers, trust_env=False)
        return reply.status_code, reply.json()["error"]["message"]

    assert refusal(pack(bytes(1 << 20)) * (LARGEST_BODY // (1 << 20) + 1))[0] == 413
    assert "commas and brackets" in refusal(pack(b"," * (MOST_SEPARATORS + 1)))[1]
    for damaged in (pack(b'{"input": "Hello"}')[:-6], b"{}"):
        assert refusal(damaged) == (400, f"The request is not valid {encoding}. Check its Content-Encoding.")
    assert refusal(b"{}", "br")[0] == 415
