"""Knows how clients spell a model's name, and which names leave the choice of model to us."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

LONGEST_NAME = 4096  # characters. A name may be a path, and no system allows a much longer one
_LONGEST_COMPARED = 100  # characters, since comparing takes quadratic time
# LiteLLM, Aider and OpenCode put the kind of server first, and Ollama puts the Hub's host there.
_PROVIDER = re.compile(
    r"(openai(_like|-compatible)?|custom_openai|text-completion-openai|anthropic|azure|gemini|google|x-?ai|openrouter"
    r"|ollama(_chat)?|lm[_-]?studio|hosted_vllm|llama[._-]?cpp|llamafile|elbowroom|local|models"
    r"|huggingface(\.co)?|hf\.co)/"
)
# Sample programs fill the field with these, since a client library will not leave it out.
_PLACEHOLDERS = frozenset(
    {
        *("", "local", "default", "model", "local-model", "my-model", "model-name", "model-identifier", "any", "auto"),
        *("anything", "none", "dummy", "test", "x", "unused", "not-needed", "elbowroom", "llama.cpp", "llama-server"),
    }
)
_HOSTED = re.compile(
    r"((chat)?gpt-?([3-9]\d?(\.\d+)?o?)|o[1-9]|codex|gemini|grok-([3-9]|beta|code)|(\w+\.)*claude|sonnet|opus(plan)?"
    r"|haiku|whisper-1|(text-|code-)?davinci|deepseek-(chat|reasoner)|qwen[\d.]*(-coder|-vl)?-(max|plus|turbo|flash)"
    r"|(mistral|magistral|devstral|codestral)(-[a-z]+)?-latest)([-@:\[].*)?"
)
# Open models borrow hosted ones' names, as in Claude-Distill-Qwen3-8B. A size, a quant or a method gives them away.
_OPEN_MODEL = re.compile(r"\db\b|\b(i?q\d|b?f16)|gguf|distil|llama|gemma|alpaca|vicuna|.qwen")


def spellings(name: str) -> list[str]:
    """Return the name as it was sent, and then without each thing that a client may have put around it."""
    found = [name := name.strip()]
    if name.casefold().endswith(":latest"):
        found.append(name := name[: -len(":latest")])
    while provider := _PROVIDER.match(name.lower()):
        found.append(name := name[provider.end() :])
    return found


def folded(name: str) -> str:
    """Return a form in which `Qwen3 8B`, `qwen3-8b` and `qwen3:8b` are equal."""
    return "-".join(re.findall(r"(?:[^\W_]|[.+])+", name.casefold()))


def means_any_model(name: str) -> bool:
    """Tell whether a name is a placeholder or that of a hosted model, which many clients cannot be told to
    leave out.
    """
    if len(name) > LONGEST_NAME:
        return False
    bare = spellings(name)[-1].casefold()
    return bare.replace("_", "-") in _PLACEHOLDERS or bool(_HOSTED.fullmatch(bare) and not _OPEN_MODEL.search(bare))


def nearest_names(name: str, known: Iterable[str]) -> list[str]:
    by_form = {folded(each): each for each in known}
    wanted = folded(spellings(name[:_LONGEST_COMPARED])[-1])
    return [by_form[each] for each in get_close_matches(wanted, by_form, n=3, cutoff=0)]
