import shutil
from pathlib import Path

import pytest

from elbowroom.app.batch.answers import Answers
from elbowroom.app.batch.maker import EarlierAnswers, fingerprint, flag_settings
from elbowroom.app.common.errors import Problem


def test_the_stored_sample_is_known_again(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "store" / "samples/answers-made-by.jsonl", tmp_path / "a.jsonl")
    (model := tmp_path / "renamed.gguf").write_text("GGUF")
    earlier = EarlierAnswers(path, Answers(path).records.values())
    assert earlier.has_maker
    assert earlier.are_from(fingerprint(model))
    earlier.require_settings({"-n": "300"}, {"-c": "256"})
    with pytest.raises(Problem, match="-n 300, and this run has no -n"):
        earlier.require_settings({}, {"-c": "256"})


def test_every_shard_counts(tmp_path):
    first, second = (tmp_path / f"m-0000{n}-of-00002.gguf" for n in (1, 2))
    first.write_text("header")
    second.write_text("weights")
    before = fingerprint(first)
    second.write_text("Weights")
    assert fingerprint(first) != before


def test_flags_count_by_what_they_do_to_answers(tmp_path):
    words = ["--seed", "-1", "-ot", "exps=CPU", "--api-key", "secret", "--no-warmup", "--ignore-eos"]
    assert flag_settings(words) == {"--seed": "-1", "--ignore-eos": ""}
    (adapter := tmp_path / "a.gguf").write_text("one")
    before = flag_settings(["--lora", str(adapter)])
    adapter.write_text("two")
    assert flag_settings(["--lora", str(adapter)]) != before
