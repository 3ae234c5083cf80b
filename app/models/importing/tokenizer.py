"""Turns a Hugging Face tokenizer into a GGUF vocabulary."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gguf import GGUFWriter, TokenType

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.importing.config import Config, read_bytes, read_json, read_text
from elbowroom.app.models.importing.refusals import CONVERT_ELSEWHERE, SAVE_AGAIN

ROLES = ("bos", "eos", "unk", "pad")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")

# llama.cpp's default is ChatML, whose marks a model that never saw them answers with nonsense.
_CONTINUE_THE_TEXT = (
    "{% for message in messages %}"
    "{% if not loop.first and message['role'] != 'assistant' %}{{ '\\n\\n' }}{% endif %}{{ message['content'] }}"
    "{% endfor %}"
)
_NO_MERGE = -1e9  # the score of a token that no merge makes


@dataclass
class Vocabulary:
    tokens: dict[int, tuple[str, int]]  # by id: the text and the TokenType
    adds_start: bool
    # Byte-level BPE has these two, and SentencePiece the next two.
    splitting: str | None = None
    merges: list[str] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    prepends_space: bool = False

    def add(self, index: int, text: str, special: bool) -> None:
        self.tokens[index] = (text, TokenType.CONTROL if special else TokenType.USER_DEFINED)


def token_text(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token or "")


def read_vocabulary(folder: Path, config: Config, options: dict[str, Any]) -> Vocabulary:
    """Read the tokenizer, with `options` from tokenizer_config.json. The caller handles a damaged file's errors."""
    if (folder / "tokenizer.json").exists():
        vocabulary = _from_tokenizer_json(read_json(folder / "tokenizer.json"))
    elif (folder / "merges.txt").exists() and (folder / "vocab.json").exists():
        vocabulary = _from_merges(folder, config, options)
    else:
        vocabulary = _from_sentencepiece(folder / "tokenizer.model", options)
    named = [options.get(f"{role}_token") for role in ROLES]
    named += [each for kind in ("additional", "extra") for each in options.get(f"{kind}_special_tokens") or ()]
    special = set(map(token_text, named))
    for text, index in read_json(folder / "added_tokens.json", required=False).items():
        if index not in vocabulary.tokens:
            vocabulary.add(index, text, False)
    for index, added in (options.get("added_tokens_decoder") or {}).items():
        if vocabulary.tokens.get(int(index), (added["content"],))[0] == added["content"]:
            vocabulary.add(int(index), added["content"], added.get("special"))
    for index, (text, kind) in vocabulary.tokens.items():
        if text in special and kind in (TokenType.NORMAL, TokenType.USER_DEFINED):
            vocabulary.add(index, text, True)
    return vocabulary


def _from_tokenizer_json(tokenizer: dict[str, Any]) -> Vocabulary:
    model, normalizers = tokenizer["model"], _steps(tokenizer.get("normalizer"))
    if model.get("type", "BPE") != "BPE" or any(s["type"] not in ("NFC", "Prepend", "Replace") for s in normalizers):
        raise _unknown_kind()
    merges = [merge.split(" ", 1) if isinstance(merge, str) else merge for merge in model["merges"]]
    templates = [step for step in _steps(tokenizer.get("post_processor")) if step["type"] == "TemplateProcessing"]
    vocabulary = Vocabulary({}, any("SpecialToken" in template["single"][0] for template in templates))
    splitters = _steps(tokenizer.get("pre_tokenizer"))
    by_bytes = any(step["type"] == "ByteLevel" for step in splitters)
    if by_bytes:
        vocabulary.splitting = _splitting_name(splitters, bool(model.get("ignore_merges")))
        vocabulary.merges = [" ".join(merge) for merge in merges]
    elif "<0x00>" in model["vocab"]:
        # SentencePiece joins the pair that scores highest, so an earlier merge must score higher.
        vocabulary.scores = {"".join(merge): float(-rank) for rank, merge in reversed(list(enumerate(merges)))}
        vocabulary.prepends_space = any(map(_prepends_space, normalizers + splitters))
    else:
        raise _unknown_kind()
    for text, index in model["vocab"].items():
        is_byte = not by_bytes and _BYTE_TOKEN.fullmatch(text)
        vocabulary.tokens[index] = (text, TokenType.BYTE if is_byte else TokenType.NORMAL)
    for added in tokenizer.get("added_tokens") or ():
        vocabulary.add(added["id"], added["content"], added.get("special"))
    return vocabulary


def _from_merges(folder: Path, config: Config, options: dict[str, Any]) -> Vocabulary:
    """Read vocab.json and merges.txt. They do not say how text is split, so the tokenizer's class decides."""
    ids = read_json(folder / "vocab.json")
    lines = read_text(folder / "merges.txt").replace("\r", "").split("\n")
    merges = [line for line in lines[lines[0].startswith("#version") :] if line]
    if any(merge.count(" ") != 1 for merge in merges):
        raise ValueError("merges.txt")
    is_qwen = str(options.get("tokenizer_class") or config.dimensions.architecture).lower().startswith("qwen")
    tokens = {index: (text, int(TokenType.NORMAL)) for text, index in ids.items()}
    vocabulary = Vocabulary(tokens, bool(options.get("add_bos_token")), "qwen2" if is_qwen else "gpt-2", merges)
    if "<|endoftext|>" in ids:
        vocabulary.add(ids["<|endoftext|>"], "<|endoftext|>", True)
    return vocabulary


def _from_sentencepiece(path: Path, options: dict[str, Any]) -> Vocabulary:
    from google.protobuf.message import DecodeError
    from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

    try:
        model = ModelProto.FromString(read_bytes(path))
    except DecodeError as error:
        raise ValueError("it is not a SentencePiece model") from error
    if not model.HasField("trainer_spec"):  # it follows the pieces
        raise ValueError("it is cut short")
    if model.trainer_spec.model_type != TrainerSpec.BPE or not any(p.type == TokenType.BYTE for p in model.pieces):
        raise _unknown_kind()
    return Vocabulary(
        {index: (each.piece, each.type) for index, each in enumerate(model.pieces)},  # GGUF numbers the types alike
        bool(options.get("add_bos_token", True)),
        scores={each.piece: each.score for each in model.pieces},
        prepends_space=model.normalizer_spec.add_dummy_prefix and options.get("add_prefix_space") is not False,
    )


def _steps(stage: dict[str, Any] | None) -> list[dict[str, Any]]:
    """Return a stage of the tokenizer as a flat list, whether or not it is a Sequence."""
    if not stage:
        return []
    if stage["type"] != "Sequence":
        return [stage]
    inner = stage.get("pretokenizers") or stage.get("normalizers") or stage.get("processors") or ()
    return [step for each in inner for step in _steps(each)]


def _splitting_name(steps: list[dict[str, Any]], takes_whole_words: bool) -> str:
    """Return llama.cpp's name for this way of splitting text. A wrong name would quietly spoil answers."""
    kinds = [step["type"] for step in steps]
    if kinds == ["ByteLevel"] and steps[0].get("use_regex", True):
        return "gpt-2"
    if kinds == ["Digits", "ByteLevel"] and steps[0].get("individual_digits"):
        return "smollm"
    pattern = str(steps[0]["pattern"].get("Regex", "")) if kinds == ["Split", "ByteLevel"] else ""
    groups_digits = r"\p{N}{1,3}" in pattern
    if pattern.startswith("(?i:'s|'t|'re"):
        if groups_digits:
            return "llama-bpe" if takes_whole_words else "smaug-bpe"
        return "qwen35" if r"\p{M}" in pattern else "qwen2"
    if r"\p{Lu}" in pattern:
        return "gpt-4o" if groups_digits else "tekken"
    raise Problem("This model's tokenizer splits text in a way that cannot be converted here.", CONVERT_ELSEWHERE)


def _prepends_space(step: dict[str, Any]) -> bool:
    if step["type"] == "Metaspace":
        return step.get("prepend_scheme") != "never" and step.get("add_prefix_space") is not False
    return bool(step["type"] == "Prepend")


def _unknown_kind() -> Problem:
    return Problem("This model's kind of tokenizer cannot be converted here.", CONVERT_ELSEWHERE)


def write_tokenizer(writer: GGUFWriter, folder: Path, config: Config) -> None:
    try:
        _write(writer, folder, config)
    except (KeyError, TypeError, IndexError, AttributeError, ValueError) as error:
        raise Problem(f"The tokenizer in {folder} is damaged, or does not belong to this model.", SAVE_AGAIN) from error


def _write(writer: GGUFWriter, folder: Path, config: Config) -> None:
    own = read_json(folder / "tokenizer_config.json", required=False)
    options = read_json(folder / "special_tokens_map.json", required=False)
    options |= {key: value for key, value in own.items() if value is not None}
    vocabulary = read_vocabulary(folder, config, options)
    tokens = _write_tokens(writer, vocabulary, config.dimensions.vocabulary)
    generation = read_json(folder / "generation_config.json", required=False)
    ends = _write_special_tokens(writer, tokens, options, (config.raw, generation))
    writer.add_add_bos_token(vocabulary.adds_start)
    if template := _chat_template(folder, options):
        writer.add_chat_template(template)
    elif "<|im_end|>" not in ends:
        writer.add_chat_template(_CONTINUE_THE_TEXT)


def _write_tokens(writer: GGUFWriter, vocabulary: Vocabulary, size: int) -> list[str]:
    """The embedding may have spare rows, and llama.cpp wants a token for each."""
    # A padding token is often added without a row. The model's own tokens all need one.
    if any(kind == TokenType.NORMAL and not 0 <= index < size for index, (_, kind) in vocabulary.tokens.items()):
        raise ValueError("more tokens than rows")
    rows = [vocabulary.tokens.get(index, (f"[PAD{index}]", TokenType.UNUSED)) for index in range(size)]
    tokens = [text for text, _ in rows]
    if len({text.encode() for text in tokens}) < size:  # llama.cpp aborts on a repeated token
        raise ValueError("a token is repeated")
    writer.add_token_list(tokens)
    writer.add_token_types([int(kind) for _, kind in rows])
    if vocabulary.splitting:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(vocabulary.splitting)
        # llama.cpp needs the list, and GGUFWriter leaves out an empty one. No text holds these two.
        writer.add_token_merges(vocabulary.merges or ["[PAD] [PAD]"])
    else:
        writer.add_tokenizer_model("llama")
        writer.add_token_scores([vocabulary.scores.get(token, _NO_MERGE) for token in tokens])
        writer.add_add_space_prefix(vocabulary.prepends_space)
    return tokens


def _write_special_tokens(
    writer: GGUFWriter, tokens: list[str], options: dict[str, Any], configs: tuple[dict[str, Any], ...]
) -> list[str]:
    """Return the tokens that end an answer. A fine-tune may name its own only in generation_config.json."""
    ids = {token: index for index, token in enumerate(tokens)}
    writers = {
        "bos": [writer.add_bos_token_id],
        "eos": [writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id],
        "unk": [writer.add_unk_token_id],
        "pad": [writer.add_pad_token_id],
    }
    found = {}
    for role in ROLES:
        candidates = [ids.get(token_text(options.get(f"{role}_token")))]
        # Where the tokenizer names the token, config.json's number is often a default that was never changed.
        for config in configs if candidates == [None] else configs[1:]:
            numbered = config.get(f"{role}_token_id")
            candidates += numbered if isinstance(numbered, list) else [numbered]
        found[role] = [index for index in dict.fromkeys(candidates) if type(index) is int and 0 <= index < len(tokens)]
        if not found[role] and role in ("bos", "eos") and "<|endoftext|>" in ids:
            found[role] = [ids["<|endoftext|>"]]
        for write, index in zip(writers[role], found[role], strict=False):
            write(index)
    return [tokens[index] for index in found["eos"]]


def _chat_template(folder: Path, options: dict[str, Any]) -> str | None:
    if (separate := folder / "chat_template.jinja").exists():
        return read_text(separate)
    template = (read_json(folder / "chat_template.json", required=False) | options).get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    return template if isinstance(template, str) else None
