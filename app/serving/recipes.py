"""Writes the settings or code to paste into each editor or agent."""

import json
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from elbowroom.app.engine.export import OWN_SHELL, Form, shell_line, shell_line_with
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.serving.agents import AGENTS, ClientSetup

_MESSAGES = [{"role": "user", "content": "Hello"}]
# Continue's `openai` provider looks for scores under `data`. Its `cohere` provider reads llama.cpp's `results`.
_CONTINUE_ROLES = {
    ModelRole.AUTOCOMPLETE: ("autocomplete", "openai"),
    ModelRole.EMBEDDING: ("embed", "openai"),
    ModelRole.RERANKING: ("rerank", "cohere"),
}
# Zed writes the prompt for filling in by itself, and infers its format only from Ollama's exact names.
_ZED_FORMATS = ("qwen", "code_llama", "star_coder", "deepseek_coder", "code_gemma", "codestral", "glm")


@dataclass(frozen=True)
class Recipe:
    where: str
    text: str
    is_agent: bool = False  # it needs a long context, and a model that calls tools


def recipes(setup: ClientSetup, shell: Form = OWN_SHELL) -> dict[str, Recipe]:
    """Return each client's recipe, by the client's name. The first is short, and suits most programs."""
    return {
        "Most programs": _any_program(setup),
        "Programs for Ollama": _ollama(setup),
        **{agent.title: _agent(name, setup, shell) for name, agent in AGENTS.items()},
        "Continue": _continue(setup),
        "Cline": _cline(setup),
        "Zed": _zed(setup),
        "VS Code": _vs_code(setup),
        "llama.vscode": _llama_vscode(setup),
        "llama.vim": _llama_vim(setup),
        "Open WebUI": _open_webui(setup),
        "curl": Recipe("Run this in a terminal.", curl_snippet(setup.endpoint, setup.model, shell)),
        "Python (openai)": Recipe(
            "Run this with the openai package installed.", openai_snippet(setup.endpoint, setup.model)
        ),
    }


def curl_snippet(endpoint: Endpoint, model: str, shell: Form = OWN_SHELL) -> str:
    question = json.dumps({"model": model, "messages": _MESSAGES})
    headers = ["-H", f"Authorization: Bearer {endpoint.key}", "-H", "Content-Type: application/json"]
    words = [f"{endpoint.url}/v1/chat/completions", *headers, "-d"]
    if shell is Form.POWERSHELL:  # there, curl is another command, and quotes in an argument are lost
        return f"{shell_line([question], shell)} | curl.exe {shell_line([*words, '@-'], shell)}"
    return shell_line(["curl", *words, question], shell)


def openai_snippet(endpoint: Endpoint, model: str) -> str:
    return (
        "from openai import OpenAI\n\n"
        f"client = OpenAI(base_url={endpoint.url + '/v1'!r}, api_key={endpoint.key!r})\n"
        f"reply = client.chat.completions.create(model={model!r}, messages={_MESSAGES!r})\n"
        "print(reply.choices[0].message.content)"
    )


def network_addresses(port: int) -> list[str]:
    """Return this server's URLs as other computers would write them."""
    addresses = (each for interface in psutil.net_if_addrs().values() for each in interface)
    hosts = (each.address for each in addresses if each.family == socket.AF_INET)
    return [f"http://{host}:{port}/v1" for host in hosts if not host.startswith(("127.", "169.254."))]


def _any_program(setup: ClientSetup) -> Recipe:
    fields = {"Base URL": setup.api, "API key": setup.endpoint.key, **_model_fields(setup, *setup.helpers)}
    return Recipe("In the program's settings, choose an OpenAI-compatible provider and enter these.", _form(fields))


def _ollama(setup: ClientSetup) -> Recipe:
    models = _model_fields(setup, ModelRole.AUTOCOMPLETE, ModelRole.EMBEDDING)
    if setup.ollama_url:
        where = "Choose Ollama in the program's settings. It needs no key, and most programs know this address already."
        return Recipe(where, _form({"Ollama's address": setup.ollama_url, **models}))
    where = "Choose Ollama in the program's settings. If it takes no key, tick “Ollama” at the top of this page."
    return Recipe(where, _form({"Ollama's address": setup.endpoint.url, "API key": setup.endpoint.key, **models}))


def _model_fields(setup: ClientSetup, *roles: ModelRole) -> dict[str, str]:
    helpers = {f"{role.capitalize()} model": setup.helpers[role] for role in roles if role in setup.helpers}
    return {"Model": setup.model, **helpers}


def _lacking(setup: ClientSetup, *roles: ModelRole) -> str:
    """Say which of the roles that a client can use have no model here, in a sentence to append."""
    if not (names := [str(role) for role in roles if role not in setup.helpers]):
        return ""
    listed = " or ".join(filter(None, (", ".join(names[:-1]), names[-1])))
    return f" There is no {listed} model here yet. The Models page offers one{' of each' * (len(names) > 1)}."


def _agent(name: str, setup: ClientSetup, shell: Form) -> Recipe:
    invocation = AGENTS[name].invocation(setup)
    where = f"In your project's folder, run “elbowroom launch {name}”, or paste this into a terminal."
    return Recipe(where, shell_line_with(invocation.variables, invocation.command, shell), is_agent=True)


def _continue(setup: ClientSetup) -> Recipe:
    capabilities = ["tool_use"] * setup.calls_tools + ["image_input"] * setup.vision
    model, key = (json.dumps(each, ensure_ascii=False) for each in (setup.model, setup.endpoint.key))
    lines = [
        "models:",
        f"  - name: {model}",
        "    provider: openai",
        f"    model: {model}",
        f"    apiBase: {setup.api}",
        f"    apiKey: {key}",
        f"    capabilities: [{', '.join(capabilities)}]",
        "    defaultCompletionOptions:",
        f"      contextLength: {setup.context}",
        f"      maxTokens: {setup.answer}",
    ]
    for role, name in setup.helpers.items():
        (its_role, provider), model = _CONTINUE_ROLES[role], json.dumps(name, ensure_ascii=False)
        lines += [f"  - name: {model}", f"    provider: {provider}", f"    model: {model}"]
        lines += [f"    apiBase: {setup.api}/", f"    apiKey: {key}", f"    roles: [{its_role}]"]
    return Recipe(f"Add this to ~/.continue/config.yaml.{_lacking(setup, *_CONTINUE_ROLES)}", "\n".join(lines))


def _cline(setup: ClientSetup) -> Recipe:
    fields = {
        "API Provider": "OpenAI Compatible",
        "Base URL": setup.api,
        "API Key": setup.endpoint.key,
        "Model ID": setup.model,
        "Context Window Size": setup.context,
        "Max Output Tokens": setup.answer,
    }
    return Recipe("Enter these in Cline's settings. The last two are under Model Configuration.", _form(fields), True)


def _zed(setup: ClientSetup) -> Recipe:
    """Write Zed's settings. Its `context_window` is left out, since that would give every model this one's length."""
    settings: dict[str, object] = {"language_models": {"llama.cpp": {"api_url": setup.endpoint.url}}}
    where = (
        "Add this to Zed's settings.json. Enter the key under llama.cpp in its agent settings, or set "
        f"LLAMACPP_API_KEY. Zed asks for each model's context itself. This one holds {setup.context:,} tokens."
    )
    completer = setup.helpers.get(ModelRole.AUTOCOMPLETE, "")
    letters = re.sub("[^a-z]", "", completer.lower())
    if known := next((each for each in _ZED_FORMATS if each.replace("_", "") in letters), None):
        server = {"api_url": f"{setup.api}/completions", "model": completer, "prompt_format": known}
        settings["edit_predictions"] = {"provider": "open_ai_compatible_api", "open_ai_compatible_api": server}
        where += " Edit predictions need the key too, in their own settings under OpenAI Compatible API."
    return Recipe(where + _lacking(setup, ModelRole.AUTOCOMPLETE), json.dumps(settings, indent=2))


def _llama_vscode(setup: ClientSetup) -> Recipe:
    settings = {"llama-vscode.endpoint": setup.endpoint.url, "llama-vscode.api_key": setup.endpoint.key}
    lacking = _lacking(setup, ModelRole.AUTOCOMPLETE)
    where = "Add this to VS Code's settings.json." + (lacking or " Your autocomplete model answers it.")
    return Recipe(where, json.dumps(settings, indent=2))


def _llama_vim(setup: ClientSetup) -> Recipe:
    settings = {"endpoint_fim": f"{setup.endpoint.url}/infill", "api_key": setup.endpoint.key}
    settings["model_fim"] = setup.helpers.get(ModelRole.AUTOCOMPLETE, "")
    where = f"Add this to your vimrc, before the plugin loads.{_lacking(setup, ModelRole.AUTOCOMPLETE)}"
    return Recipe(where, f"let g:llama_config = {json.dumps(settings, ensure_ascii=False)}")


def _vs_code(setup: ClientSetup) -> Recipe:
    model = {
        "id": setup.model,
        "name": setup.model,
        "url": f"{setup.api}/chat/completions",
        "toolCalling": setup.calls_tools,
        "vision": setup.vision,
        "maxInputTokens": setup.context - setup.answer,
        "maxOutputTokens": setup.answer,
        # VS Code takes an `apiKey` for the name of a stored secret, and would send no key.
        "requestHeaders": {"Authorization": f"Bearer {setup.endpoint.key}"},
    }
    group = {"name": "Elbowroom", "vendor": "customendpoint", "apiType": "chat-completions"}
    where = "Run “Chat: Open Language Models (JSON)”, and add this to chatLanguageModels.json."
    return Recipe(where, json.dumps([group | {"models": [model]}], indent=2), is_agent=True)


def _open_webui(setup: ClientSetup) -> Recipe:
    fields = {"URL": setup.api, "API Key": setup.endpoint.key, "Provider": "llama.cpp"}
    where = (
        "In the admin settings, under Connections, add this OpenAI connection. Provider may be under Advanced. "
        f"The context holds {setup.context:,} tokens, and needs no setting. In Docker, use --network=host."
    )
    forms, key = [_form(fields)], setup.endpoint.key
    if model := setup.helpers.get(ModelRole.EMBEDDING):
        engine = {"Embedding Model Engine": "OpenAI", "API Base URL": setup.api}
        forms.append(_form(engine | {"API Key": key, "Embedding Model": model}))
    if model := setup.helpers.get(ModelRole.RERANKING):
        engine = {"Hybrid Search": "on", "Reranking Engine": "External", "API Base URL": f"{setup.api}/rerank"}
        forms.append(_form(engine | {"API Key": key, "Reranking Model": model}))
    where += " The settings after the first three are under Documents." if forms[1:] else ""
    return Recipe(where + _lacking(setup, ModelRole.EMBEDDING, ModelRole.RERANKING), "\n\n".join(forms))


def _form(fields: Mapping[str, object]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in fields.items())
