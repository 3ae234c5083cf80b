"""An answer depends only on its own request. The engine and the model are real."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.commands import elbowroom
from tests.support.served_app import serving

SHARED = " ".join(f"On day {day} the nurse checked the chart and the patient rested." for day in range(1, 25))
PROMPT = f"Notes. {SHARED} The patient has been diagnosed with"
PRIVATE = PROMPT.replace("Notes.", "Notes. The patient has been diagnosed with diabetes, severe diabetes.")
EDITED = PROMPT.replace("On day 2 the", "On day 2 the diabetes")
# Sums over batches of other sizes round differently, which moves a probability by about a hundredth.
ROUNDING = 0.03


def probabilities(app, prompt=PROMPT, **more):
    request = {"prompt": prompt, "n_predict": 1, "n_probs": 20, "temperature": 0, **more}
    (first,) = app.http.post("/completion", json=request).json()["completion_probabilities"]
    return {each["id"]: math.exp(each["logprob"]) for each in first["top_logprobs"]}


def distance(one, other):
    return max(abs(one.get(token, 0) - other.get(token, 0)) for token in one | other)


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.each_engine
def test_probabilities_are_the_same_whatever_came_before_or_runs_beside(with_engine, real_model, slots):
    with serving("run", real_model, "-np", slots) as app:
        alone = probabilities(app)
        for earlier in (PRIVATE, EDITED, PROMPT, "Something else entirely."):
            probabilities(app, earlier)
            assert distance(probabilities(app), alone) < ROUNDING, earlier[:60]
        with ThreadPoolExecutor(2) as pool:
            _, beside = pool.map(lambda prompt: probabilities(app, prompt), (f"A. {PRIVATE}", PROMPT))
        assert distance(beside, alone) < ROUNDING
        probabilities(app, PRIVATE)
        app.command("unload")  # the next engine restores that slot
        assert distance(probabilities(app), alone) < ROUNDING


def test_a_users_own_flag_passes_and_shows_what_the_default_prevents(with_engine, real_model):
    with serving("run", real_model, "--", "--cache-reuse", 256) as app:
        probabilities(app, PRIVATE)
        assert distance(probabilities(app), probabilities(app, cache_prompt=False)) > 2 * ROUNDING


def test_a_line_of_a_batch_gets_the_answer_that_it_gets_alone(with_engine, real_model, tmp_path):
    def last_answer(name, *prompts):
        lines = (json.dumps({"prompt": prompt, "temperature": 0}) for prompt in prompts)
        (file := tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
        done = elbowroom("batch", real_model, file, "-n", 6, "-np", 1, "-o", answers := tmp_path / f"{name}.out.jsonl")
        assert done.returncode == 0, done.stderr
        return json.loads(answers.read_text("utf-8").splitlines()[-1])["text"]

    assert last_answer("after", PRIVATE, PROMPT) == last_answer("alone", PROMPT)
