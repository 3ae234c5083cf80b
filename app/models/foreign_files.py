"""Names a file that was offered as a model and is not one, from its name or its first bytes."""

import re

from elbowroom.app.common.errors import Problem

LFS_POINTER = b"version https://git-lfs"
OLD_GGML = (b"lmgg", b"fmgg", b"tjgg", b"algg")
_GET_GGUF = "Choose a file that ends in .gguf, or enter a Hugging Face repository."
# Browsers, the Hub's client, llama.cpp, LM Studio, Ollama, GPT4All, and download, torrent and copying tools.
_UNFINISHED = re.compile(
    r"(?:\.(?:part|partial|(?:cr|op|fdm)?download|downloading|downloadInProgress|incomplete|filepart|aria2|!ut|!qb)"
    r"|\.(?:gguf|safetensors)\.te?mp|^sha256-[0-9a-f]{64}-partial(?:-[0-9]+)?)$|^incomplete-(?=.*\.gguf$)",
    re.IGNORECASE,
)
_PIECE = re.compile(r"\.gguf(?:\.part[0-9]+of[0-9]+|-split-[a-z]|\.0[0-9]{2})$", re.IGNORECASE)
_ARCHIVES = (b"PK\x03\x04", b"\x1f\x8b", b"7z\xbc\xaf", b"Rar!", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_PICKLES = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_REFUSALS = (b'{"error"', b"entry not found", b"access to model", b"invalid username", b"repository not found")


def unfinished_download(name: str) -> Problem:
    return Problem(f"{name} is an unfinished download.", "Let it finish, or download it again.")


def finished_name(name: str) -> str | None:
    """Return the name that a download in progress will have, or None for any other name."""
    return _UNFINISHED.sub("", name, count=1) if _UNFINISHED.search(name) else None


def problem_in_name(name: str) -> Problem | None:
    """Spot an unfinished download by its name, since some tools give a file its full length at once."""
    if finished_name(name) is not None:
        return unfinished_download(name)
    if _PIECE.search(name):
        what = f"{name} is one piece of a file that was cut up for uploading."
        return Problem(what, "Join all the pieces in order into one .gguf file, with “cat” or Windows' “copy /b”.")
    return None


def is_safetensors(start: bytes) -> bool:
    return start[5:9] == b"\0\0\0{"


def foreign_file_problem(start: bytes, name: str, otherwise: Problem | None = None) -> Problem:
    # Without the marks and zeros of UTF-8 and UTF-16, which Windows' tools add.
    text = start.lstrip(b"\xef\xbb\xbf\xff\xfe").replace(b"\0", b"").lstrip().lower()
    if not start:
        return Problem(f"{name} is empty.", "Download it again.")
    if b"GGUF".startswith(start) or not start.strip(b"\0"):
        return unfinished_download(name)
    if is_safetensors(start):
        return _safetensors_problem(text, name)
    if text.startswith(LFS_POINTER):
        return Problem(f"{name} is a Git LFS pointer, not the model.", "Run “git lfs pull” in its folder.")
    if re.match(rb"<(?:!doctype|!--|\?xml|[a-z][a-z0-9]*[\s>])|from: <saved by|mime-version:", text):
        return Problem(f"{name} is a saved web page, not a model.", "Enter the page's address instead of the file.")
    if text.startswith(_REFUSALS):
        what = f"{name} holds a server's error message, not a model."
        return Problem(what, "Enter the model's Hugging Face repository instead of the file.")
    if start.startswith(OLD_GGML):
        what = f"{name} is in the old GGML format, which llama.cpp no longer reads."
        return Problem(what, "Download a GGUF file of the same model, or enter its Hugging Face repository.")
    if start.startswith(_PICKLES) or (start.startswith(b"PK") and b"data.pkl" in start):
        return Problem(f"{name} is a pickled PyTorch checkpoint, which can run code when opened.", _GET_GGUF)
    if start.startswith(_ARCHIVES) or start[257:262] == b"ustar":
        return Problem(f"{name} is an archive, not a GGUF model.", "Unpack it, and choose the model inside.")
    if start.startswith(b"MZqFpD"):
        return Problem(f"{name} is a llamafile: a program with a model inside.", "Unzip it, and choose its .gguf file.")
    return otherwise or Problem(f"{name} is not a GGUF model.", _GET_GGUF)


def _safetensors_problem(text: bytes, name: str) -> Problem:
    if re.search(rb"lora_(?:a|b|up|down|te|unet)", text):
        what = f"{name} is a LoRA adapter in safetensors, which goes on top of a model."
        return Problem(what, "Merge it into its base model, and choose the result's folder.")
    return Problem(f"{name} is a safetensors file, not GGUF.", "Choose the folder with it and its config.json.")
