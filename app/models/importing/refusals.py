"""Lists what cannot be converted, each with what to do instead."""

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line

FIND_GGUF = "Search Hugging Face for the model's name with “GGUF” added, and use that repository."
CONVERT_ELSEWHERE = f"{FIND_GGUF} If the model is your own, try llama.cpp's convert_hf_to_gguf.py."
SAVE_AGAIN = "Download the model again, or save it and its tokenizer again with save_pretrained()."

_METHODS = {"bitsandbytes": "bitsandbytes", "mlx": "MLX", "compressed-tensors": "compressed-tensors"}


def adapter_alone(name: str) -> Problem:
    return Problem(
        f"{name} holds only an adapter (LoRA), which goes on top of a base model.",
        "Merge it into its base model with PEFT's merge_and_unload(), save that with its tokenizer, and choose it.",
    )


def already_quantized(name: str, method: str | None) -> Problem:
    how = f" with {_METHODS.get(method.lower(), one_line(method, 40).upper())}" if method else ""
    return Problem(
        f"{name} is already quantized{how}, in a way that llama.cpp cannot use.",
        "Choose the original 16-bit model or a GGUF of it. If it is your own fine-tune, save it merged in 16 bits.",
    )


def not_for_chat(name: str, kind: str) -> Problem:
    return Problem(f"{name} is {kind}. It cannot chat.", "Choose a model that generates text.")


def only_as_gguf(name: str, kind: str) -> Problem:
    return Problem(f"{name} is {kind}, which Elbowroom cannot convert.", CONVERT_ELSEWHERE)
