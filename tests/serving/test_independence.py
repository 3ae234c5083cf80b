"""An answer depends only on its own request. The engine and the model are real."""

import json
import math

import pytest

from tests.support.commands import elbowroom
from tests.support.served_app import serving

SHARED = " ".join(f"On day {day} the nurse checked the chart and the patient rested." for day in range(1, 25))
PROMPT = f"Notes. {SHARED} The patient has been diagnosed with"
PRIVATE = PROMPT.replace("Notes.", "Notes. The patient has been diagnosed with diabetes, severe diabetes.")
EDITED = PROMPT.replace("On day 2 the", "On day 2 the diabetes")
# Sums over batches of other sizes round differently, which moves a large probability by up to three hundredths. So the
# tests compare runs whose other requests have the same length and other words. Those must agree exactly.
ROUNDING, SAME = 0.03, 1e-6


def probabilities(app, prompt=PROMPT, **more):
    request = {"prompt": prompt, "n_predict": 1, "n_probs": 50, "temperature": 0, **more}
    reply = app.http.post("/completion", json=request).json()
    (first,) = (reply[-1] if isinstance(reply, list) else reply)["completion_probabilities"]
    return {each["token"]: math.exp(each["logprob"]) for each in first["top_logprobs"]}


def distance(one, other):
    return max(abs(one.get(token, 0) - other.get(token, 0)) for token in one | other)


@pytest.mark.parametrize("slots", [1, 2])
@pytest.mark.each_engine
def test_probabilities_are_the_same_whatever_came_before(with_engine, real_model, slots):
    def after_others(word):
        """Each step has its own heading, so that the engine cannot answer from its memory of the step before."""
        found = []
        with serving("run", real_model, "-np", slots, "-c", 4096, "-ub", 512) as app:
            for heading, earlier in (("Notes", PRIVATE), ("Edited", EDITED), ("Restored", PRIVATE)):
                probabilities(app, earlier.replace("Notes", heading).replace("diabetes", word))
                if heading == "Restored":
                    app.command("unload")  # The next engine restores that slot.
                found.append(probabilities(app, PROMPT.replace("Notes", heading)))
            return found, probabilities(app, cache_prompt=False)

    (told, alone), (not_told, _) = after_others("diabetes"), after_others("cancer")
    assert max(map(distance, told, not_told)) < SAME
    assert told[0][" diabetes"] == pytest.approx(alone[" diabetes"], abs=0.01)


@pytest.mark.each_engine
def test_probabilities_are_the_same_whatever_runs_beside(with_engine, real_model):
    with serving("run", real_model, "-np", 2) as app:
        neighbours = (PRIVATE, PRIVATE.replace("diabetes", "cancer"))
        one, other = (probabilities(app, [each, PROMPT], cache_prompt=False) for each in neighbours)
        assert distance(one, other) < SAME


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
