"""Fits a request for embeddings or a ranking to what the engine can do: it cuts long inputs, and shortens vectors."""

import base64
import json
import math
import struct
from typing import Any

from elbowroom.app.engine.http_client import EngineGone, ask_json
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.session.tickets import Json, WrongModel

_MOST_SPECIAL_TOKENS = 8  # A tokenizer puts at most this many around a text.


async def truncated(engine: Endpoint, content: Json, limit: int, refused: int) -> Json:
    """Cut the inputs to `limit` tokens. The engine has refused one for having so many as `refused`, if any."""
    for key in ("documents", "texts"):
        if isinstance(content.get(key), list):
            return await _cut_ranking(engine, content, key, limit, refused)
    key = "input" if "input" in content else "content"
    given = content.get(key)
    inputs = given if isinstance(given, list) and not _is_tokens(given) else [given]
    return content | {key: [await _cut_input(engine, each, limit) for each in inputs]}


async def _cut_input(engine: Endpoint, given: Any, limit: int) -> Any:
    """Return a long text as tokens, with those that end it kept, since many models pool by the last one."""
    if _is_tokens(given):
        return given[:limit]
    if not isinstance(given, str) or len(given.encode(errors="replace")) + _MOST_SPECIAL_TOKENS <= limit:
        return given
    if len(whole := await _tokens(engine, given, special=True)) <= limit:
        return given
    plain = await _tokens(engine, given, special=False)
    ending = whole[len(plain) + (whole[: len(plain)] != plain) :]
    return whole[: limit - len(ending)] + ending


async def _cut_ranking(engine: Endpoint, content: Json, key: str, limit: int, refused: int) -> Json:
    """Cut the documents so that each fits beside the query, which may keep half of the limit.

    The engine adds tokens of its own. How many shows from the refused length, and it says if the guess was too low.
    """

    async def tokens_of(given: Any) -> list[int]:
        return await _tokens(engine, given, special=False) if isinstance(given, str) else []

    async def cut(given: Any, tokens: list[int], most: int) -> Any:
        if len(tokens) <= most:
            return given
        return (await _asked(engine, "/detokenize", {"tokens": tokens[:most]}))["content"]

    query, documents = await tokens_of(content.get("query")), [await tokens_of(each) for each in content[key]]
    added = min((rest for each in documents if (rest := refused - len(query) - len(each)) >= 0), default=0)
    for_query = max(limit // 2, limit - added - max(map(len, documents), default=0))
    most = max(limit - added - min(len(query), for_query), 1)
    shorter = [await cut(given, tokens, most) for given, tokens in zip(content[key], documents, strict=True)]
    return content | {"query": await cut(content.get("query"), query, for_query), key: shorter}


async def _tokens(engine: Endpoint, text: str, special: bool) -> list[int]:
    return list((await _asked(engine, "/tokenize", {"content": text, "add_special": special}))["tokens"])


async def _asked(engine: Endpoint, path: str, content: Json) -> Any:
    status, reply = await ask_json(engine, path, content)
    if status != 200:
        raise EngineGone
    return reply


def _is_tokens(given: Any) -> bool:
    return isinstance(given, list) and bool(given) and isinstance(given[0], int)


def of_length_one(vector: list[float]) -> list[float]:
    length = math.hypot(*vector) or 1
    return [each / length for each in vector]


def with_dimensions(reply: bytes, dimensions: int) -> bytes:
    """Keep each vector's first numbers and scale it to length 1, as OpenAI does. llama.cpp ignores the wish."""
    content = json.loads(reply)
    for entry in content["data"] if isinstance(content, dict) else ():
        if is_packed := isinstance(vector := entry["embedding"], str):
            vector = [number for (number,) in struct.iter_unpack("<f", base64.b64decode(vector))]
        if len(vector) < dimensions:
            raise WrongModel(f"This model makes vectors of {len(vector)} numbers.", "Ask for no more dimensions.")
        vector = of_length_one(vector[:dimensions])
        entry["embedding"] = base64.b64encode(struct.pack(f"<{dimensions}f", *vector)).decode() if is_packed else vector
    return json.dumps(content, separators=(",", ":")).encode()
