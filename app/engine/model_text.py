"""Removes a model's own text from the engine's log. Its name or template could read like a size or a failure."""

import re

_QUOTED = (
    re.compile(r"(llama_model_loader: - kv +\d+:).*"),  # one line each
    # The name, the special tokens and a sample of the template are printed raw, line breaks included.
    re.compile(r"(print_info: general\.name).*?(?=print_info: max token length)", re.DOTALL),
    re.compile(r"(chat template, example_format:).*?(?=chat template, thinking)", re.DOTALL),
)


def without_model_text(log: str) -> str:
    for pattern in _QUOTED:
        log = pattern.sub(r"\1 ", log)
    return log


def as_alias(name: str) -> str:
    """--alias takes a list, and llama.cpp would read a leading dash as another flag."""
    return name.replace(",", " ").lstrip("- ").rstrip() or "model"
