"""Checks that two engines give the same answers.

Their texts would not show it: rounding differs with the order of a sum, and one near tie then changes all that
follows. So both are fed the same tokens, and their probabilities for the next one are compared.
"""

import math
from statistics import fmean

from elbowroom.app.engine.http_client import EngineGone, ask_json
from elbowroom.app.engine.server import Server
from elbowroom.app.measuring.contest import TrialFailed

Prediction = dict[int, float]  # the likeliest next tokens, each with its probability

_POSITIONS, _LIKELIEST = 8, 20
_MOST_APART = 0.15  # of the probability, on average


async def predictions(server: Server, prompt: str) -> list[Prediction]:
    """Predict the prompt's last tokens. The first comes from a batch, as in reading, and the others singly."""
    found: list[Prediction] = []
    try:
        tokens = (await ask_json(server.endpoint, "/tokenize", {"content": prompt, "add_special": True}))[1]["tokens"]
        for end in range(len(tokens) - _POSITIONS, len(tokens)):
            body = {"prompt": tokens[:end], "n_predict": 1, "n_probs": _LIKELIEST, "temperature": 0}
            _, reply = await ask_json(server.endpoint, "/completion", body | {"cache_prompt": bool(found)})
            likeliest = reply["completion_probabilities"][0]["top_logprobs"]
            found.append({each["id"]: math.exp(each["logprob"]) for each in likeliest})
    except EngineGone:
        raise TrialFailed("It crashed.") from None
    except (KeyError, IndexError, TypeError):  # A probability that is no number arrives as null.
        raise TrialFailed("It gave no probabilities to check its answers by.") from None
    return found


def agree(expected: list[Prediction], found: list[Prediction]) -> bool:
    return len(expected) == len(found) and fmean(map(_distance, expected, found)) <= _MOST_APART


def _distance(one: Prediction, other: Prediction) -> float:
    """Return the total variation distance, where all the tokens that an engine did not list count as one."""
    listed = sum(abs(one.get(token, 0) - other.get(token, 0)) for token in one.keys() | other.keys())
    return (listed + abs(sum(one.values()) - sum(other.values()))) / 2
