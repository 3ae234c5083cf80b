"""Requests of the shapes that Claude Code 2.1.358, Codex 0.177.3 and OpenCode 1.19.5 sent, with words of our own."""

import json

import httpx2
import pytest

from elbowroom.app.engine.reading import Phase, Reading
from elbowroom.app.serving.client_request import read_client_request
from elbowroom.app.session.status import State
from tests.support.commands import eventually
from tests.support.hollow import write_hollow
from tests.support.served_app import events_in

# As strict as Qwen's about where a system message may stand.
TEMPLATE = (
    "{% for each in messages %}{% if each.role == 'system' and not loop.first %}"
    "{{ raise_exception('System message must be at the beginning.') }}{% endif %}"
    "<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
RULES, SCHEMA = "Work with care. " * 40, {"type": "object", "properties": {"command": {"type": "string"}}}


def parts(kind, *texts, **more):
    return [{"type": kind, "text": text, **more} for text in texts]


def claude(rules=RULES, later=()):
    cached = {"cache_control": {"type": "ephemeral"}}
    return "/v1/messages?beta=true", {
        "system": parts("text", "You are an agent.", rules, **cached),
        "messages": [
            {"role": "user", "content": parts("text", "<system-reminder>Be brief.</system-reminder>", "hi")},
            {"role": "system", "content": parts("text", "# Environment", **cached)},
            *later,
        ],
        "tools": [{"name": "Bash", "description": "Runs a command.", "input_schema": SCHEMA}],
        "metadata": {"user_id": "{}"},
        "max_tokens": 12,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "high"},
    }


def codex(rules=RULES, later=()):
    tool = {"type": "function", "name": "exec_command", "description": "Runs a command.", "parameters": SCHEMA}
    said = (("developer", rules), ("developer", "<permissions>"), ("user", "<environment_context>"), ("user", "hi"))
    messages = [
        {"id": f"msg_{at}", "role": role, "content": parts("input_text", text)} for at, (role, text) in enumerate(said)
    ]
    return "/v1/responses", {
        "input": [{"type": "message", **each} for each in (*messages, *later)],
        "tools": [tool, {"type": "namespace", "name": "goals", "tools": [tool, tool]}, {"type": "web_search"}],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "reasoning": {"summary": "auto"},
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "max_output_tokens": 12,
    }


def opencode(rules=RULES, later=()):
    return "/v1/chat/completions", {
        "messages": [{"role": "system", "content": rules}, {"role": "user", "content": "hi"}, *later],
        "tools": [{"type": "function", "function": {"name": "bash", "description": "Runs it.", "parameters": SCHEMA}}],
        "tool_choice": "auto",
        "stream_options": {"include_usage": True},
        "max_tokens": 12,
    }


@pytest.fixture
def send(bench, tmp_path):
    """send(path, body) gives the reply, and the monitor's last reading of it."""
    path = write_hollow("tiny", "Q8_0", tmp_path / "strict.gguf", {"tokenizer.chat_template": TEMPLATE})
    bench.start(path, flags=("--logit-bias", "100+100"))  # so that it writes letters
    address = bench.supervisor.wait(State.READY).address

    def ended():
        return [reading for reading in bench.of_kind(Reading) if reading.phase is Phase.IDLE]

    def post(route, body, stream=True):
        before = len(ended())
        reply = httpx2.post(
            address.url + route, json=body | {"stream": stream}, headers=address.headers, trust_env=False, timeout=60
        )
        assert reply.is_success, reply.text
        return reply, eventually(lambda: ended()[before:])[0]

    post.address = address
    return post


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("agent", [claude, codex, opencode])
@pytest.mark.each_engine
def test_each_agent_is_answered_and_metered_and_its_second_turn_is_cached(send, agent, stream):
    reply, first = send(*agent(), stream)
    assert not any("error" in event for event in events_in(reply.text))
    assert (first.written_tokens, first.cached_tokens, first.by_our_clock) == (12, 0, False)
    assert first.prompt_tokens > len(RULES)
    assert first.prefill_tps
    assert first.decode_tps
    later = [{"role": role, "content": "Go on."} for role in ("assistant", "user", "system")]
    _, second = send(*agent(later=later), stream)
    assert second.cached_tokens >= 0.95 * first.prompt_tokens
    assert second.conversation == first.conversation


@pytest.mark.parametrize("agent", [claude, codex])
@pytest.mark.each_engine
def test_a_lost_cache_is_a_finding(send, bench, agent):
    for day in ("Monday", "Friday"):
        send(*agent(f"{day}. {RULES}"))
    assert "context_reread" in [each.id for each in bench.supervisor.findings().others]


def test_only_built_in_tools_are_a_finding(send, bench):
    route, body = codex()
    send(route, body | {"tools": body["tools"][:-1]})
    send(*claude())
    assert "tools_dropped" not in [each.id for each in bench.supervisor.findings().others]
    send(*codex())
    (finding,) = (each for each in bench.supervisor.findings().others if each.id == "tools_dropped")
    assert finding.evidence[0].endswith(": 1")


@pytest.mark.each_engine
def test_counting_tokens_takes_the_same_messages(send):
    url, headers = f"{send.address.url}/v1/messages/count_tokens", send.address.headers
    counted = httpx2.post(url, json=claude()[1], headers=headers, trust_env=False).json()
    assert counted["input_tokens"] == send(*claude())[1].prompt_tokens


def test_a_later_system_message_becomes_a_users_where_it_stands():
    said = [{"role": role, "content": role[0]} for role in ("system", "developer", "user", "system", "assistant")]
    sent = json.loads(read_client_request("/v1/chat/completions", json.dumps({"messages": said}).encode()).body)
    expected = [("system", "s\n\nd"), ("user", "u"), ("user", "s"), ("assistant", "a")]
    assert [(each["role"], each["content"]) for each in sent["messages"]] == expected


@pytest.mark.parametrize("body", [b"", b"[1]", b'{"messages": 3, "model": 4, "tools": 5}', b'{"input": [null, []]}'])
def test_what_is_not_understood_goes_on_as_it_is(body):
    assert {read_client_request(path, body).body for path in ("/v1/messages", "/v1/responses")} == {body}
