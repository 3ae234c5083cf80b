import json

import httpx2

from elbowroom.app.serving.client_request import read_client_request
from elbowroom.app.serving.proxy import MOST_SEPARATORS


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
