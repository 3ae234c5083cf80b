"""Points each coding agent at Elbowroom with variables and flags alone, so that none of its files change."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import TURNS, Purpose
from elbowroom.app.session.tickets import ServedModel

_PATIENCE_MS = 3_600_000  # a small card may read a first prompt for many minutes
_LONGEST_ANSWER = 16_384


@dataclass(frozen=True)
class ClientSetup:
    """Holds what a client must be told in order to use a model."""

    endpoint: Endpoint
    model: str
    context: int
    vision: bool = False
    calls_tools: bool = True
    helpers: Mapping[ModelRole, str] = field(default_factory=dict)  # a model's name for each other role that has one
    ollama_url: str = ""  # This is set while Ollama's port is switched on.

    @classmethod
    def of(cls, endpoint: Endpoint, model: ServedModel) -> Self:
        return cls(endpoint, model.id, model.context, model.request.goal.vision, model.calls_tools)

    @property
    def api(self) -> str:
        return f"{self.endpoint.url}/v1"

    @property
    def answer(self) -> int:
        """Return how many tokens of the context a client should keep for the answer."""
        return min(self.context // 4, _LONGEST_ANSWER)

    @property
    def agent_warning(self) -> str:
        """Say why an agent will not work with this model, or return an empty string if it will."""
        turn = TURNS[Purpose.AGENT]
        if not self.calls_tools:
            return f"{self.model} cannot call tools, so an agent cannot work with it."
        if self.context < turn.least_context:
            return (
                f"{self.model} has a context of {self.context:,} tokens, and an agent's first prompt alone can be "
                f"{turn.long_prompt:,}."
            )
        return ""


def helper_names(models: Sequence[ServedModel]) -> dict[ModelRole, str]:
    """Name the first model of each role other than chat. The list begins with those that were used last."""
    firsts = {each.role: each.id for each in reversed(models)}
    return {role: firsts[role] for role in ModelRole if role in firsts and role is not ModelRole.CHAT}


@dataclass(frozen=True)
class Invocation:
    variables: Mapping[str, str]
    command: tuple[str, ...]


@dataclass(frozen=True)
class Agent:
    title: str
    install: str
    invocation: Callable[[ClientSetup], Invocation]


def _claude(setup: ClientSetup) -> Invocation:
    roles = ("ANTHROPIC_MODEL", *(f"ANTHROPIC_DEFAULT_{size}_MODEL" for size in ("OPUS", "SONNET", "HAIKU")))
    variables = {
        "ANTHROPIC_BASE_URL": setup.endpoint.url,
        "ANTHROPIC_AUTH_TOKEN": setup.endpoint.key,
        "ANTHROPIC_API_KEY": "",
        **dict.fromkeys((*roles, "CLAUDE_CODE_SUBAGENT_MODEL"), setup.model),
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(setup.context),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(setup.answer),
        "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",  # it changes the prompt's start, and with that spoils the cache
        "ENABLE_TOOL_SEARCH": "false",  # its results are a kind of content that chat templates refuse
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        **dict.fromkeys(("API_TIMEOUT_MS", "CLAUDE_STREAM_IDLE_TIMEOUT_MS"), str(_PATIENCE_MS)),
    }
    return Invocation(variables, ("claude",))


def _codex(setup: ClientSetup) -> Invocation:
    provider = {
        "name": "Elbowroom",
        "base_url": setup.api,
        "wire_api": "responses",
        "env_key": "ELBOWROOM_API_KEY",
        "stream_idle_timeout_ms": _PATIENCE_MS,
    }
    settings = {
        "model": setup.model,
        "model_provider": "elbowroom",
        "model_context_window": setup.context,
        "web_search": "disabled",  # Only OpenAI's own servers can carry out a web search.
        **{f"model_providers.elbowroom.{name}": value for name, value in provider.items()},
    }
    flags = (
        word for name, value in settings.items() for word in ("-c", f"{name}={json.dumps(value, ensure_ascii=False)}")
    )
    return Invocation({"ELBOWROOM_API_KEY": setup.endpoint.key}, ("codex", *flags))


def _opencode(setup: ClientSetup) -> Invocation:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "name": "Elbowroom",
        "options": {"baseURL": setup.api, "apiKey": setup.endpoint.key, "timeout": _PATIENCE_MS},
        "models": {setup.model: {"limit": {"context": setup.context, "output": setup.answer}}},
    }
    model = f"elbowroom/{setup.model}"
    config = {"model": model, "small_model": model, "provider": {"elbowroom": provider}}
    # OpenCode would fill {file:…} and {env:…} in, before it reads the JSON.
    text = re.sub(r"\{(?=file:|env:)", r"\\u007b", json.dumps(config))
    return Invocation({"OPENCODE_CONFIG_CONTENT": text}, ("opencode",))


AGENTS = {
    "claude": Agent("Claude Code", "npm install -g @anthropic-ai/claude-code", _claude),
    "codex": Agent("Codex", "npm install -g @openai/codex", _codex),
    "opencode": Agent("OpenCode", "npm install -g opencode-ai", _opencode),
}
