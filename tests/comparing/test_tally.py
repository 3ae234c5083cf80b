import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import asdict, replace

import pytest

from elbowroom.app.batch.answers import Answers
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB
from elbowroom.app.comparing.comparison import ComparisonStore, Entrant, ModelComparison
from elbowroom.app.comparing.prompts import keyed, prompt_text, typed_prompt
from elbowroom.app.comparing.tally import NONE, TIE, Measurement, ballots, tally_of, with_vote
from elbowroom.app.planning.request import LoadRequest
from elbowroom.app.store.document import Records
from tests.support.commands import ROOT


def stored(home, rows, label="Model"):
    """Each row has every model's answer to one prompt."""
    entrants = tuple(Entrant(LoadRequest(f"{n}.gguf"), f"{label} {n}") for n in range(len(rows[0])))
    comparison = ModelComparison(entrants, keyed([typed_prompt(f"Prompt {n}") for n in range(len(rows))]), seed="fixed")
    (store := ComparisonStore(home)).save(comparison)
    for number in range(len(entrants)):
        answers = Answers(store.answers_path(comparison.id, number))
        answers.records = {
            each.key: each.record(**row[number]) for each, row in zip(comparison.prompts, rows, strict=True)
        }
        answers.tidy(comparison.prompts)
    return store.record(comparison.id)


def answer(text="Yes", **measured):
    return {"text": text, "measured": asdict(Measurement(**measured))}


def test_the_order_is_shuffled_for_each_prompt_and_stays_after_a_restart(home):
    record = stored(home, [[answer(str(n)) for n in range(3)]] * 300)
    every = ballots(record)
    orders = Counter(each.entrants for each in every)
    assert (len(orders), min(orders.values()) > 30) == (6, True)
    assert all([int(answer.text) for answer in each.answers] == list(each.entrants) for each in every)
    assert ballots(ComparisonStore(home).record(record.comparison.id)) == every
    assert ballots(replace(record, comparison=replace(record.comparison, seed="other"))) != every


@pytest.mark.parametrize(
    ("choices", "winner", "said"),
    [
        ([0, 0, 1], "Model 0", "Model 0 most: 2 of 3 times"),
        ([0, 1, TIE], "Model 1", "Model 1 writes fastest"),
        ([TIE, NONE], "Model 1", "a tie between 2"),
        ([NONE], None, "none of the answers"),
        ([], None, "not picked"),
    ],
)
def test_the_most_picked_wins_and_speed_breaks_a_tie(home, choices, winner, said):
    row = [answer(written_tokens=10, write_seconds=2), answer(written_tokens=10, write_seconds=1), {"error": "failed"}]
    record = stored(home, [row] * 3)
    for ballot, choice in zip(ballots(record), choices, strict=False):
        record = with_vote(record, ballot, choice if isinstance(choice, str) else "AB"[ballot.entrants.index(choice)])
    tally = tally_of(record)
    assert (tally.winner and tally.winner.entrant.label, said in tally.headline) == (winner, True)


@pytest.mark.parametrize("change", [(0, "Another answer"), (2, "A late answer")])
def test_a_vote_does_not_count_for_answers_that_it_never_saw(home, change):
    record = stored(home, [[answer(), answer(), {"error": "failed"}]])
    record = with_vote(record, ballots(record)[0], "A")
    assert tally_of(record).votes == 1
    record.answers[change[0]][record.comparison.prompts[0].key] = answer(change[1])
    assert tally_of(record).votes == 0


def test_speeds_beside_a_game_count_only_if_there_are_no_others(home):
    shared = answer(written_tokens=10, write_seconds=10, alone=False, vram=GIB)
    rows = [[answer(written_tokens=n, write_seconds=1), shared] for n in (10, 30)] + [[shared, shared]]
    tally = tally_of(stored(home, rows))
    assert [(each.decode_tps, "shared" in tally.remark_on(each)) for each in tally.standings] == [
        (20, False),
        (1, True),
    ]
    assert tally.standings[1].memory_lines == ["1.0 GiB VRAM (planned)"]


def test_the_sample_opens_whole_and_a_newer_one_is_left_alone_until_it_is_deleted(home):
    shutil.copytree(ROOT / "tests/store/samples/comparisons", home.root / "comparisons")
    (record,), _ = (store := ComparisonStore(home)).records()
    tally, (ballot,) = tally_of(record), ballots(record)
    assert (prompt_text(ballot.prompt), record.comparison.limit, record.has_run) == ("What is 2+2?", 64, True)
    assert [each.text for each in ballot.answers] == ["Five", "4"]
    assert tally.winner.cells() == ("Small Q8_0", "1", "20 tokens/s", "100 tokens/s", "1.0 GiB VRAM + 256 MiB RAM")
    assert tally.winner.entrant.request.quant == "Q8_0"
    path = home.root / "comparisons" / record.comparison.id / "comparison.json"
    path.write_text(path.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(Problem, match="newer Elbowroom"):
        store.find(record.comparison.id)
    assert list(store.records()[1]) == [record.comparison.id]
    store.delete(record.comparison.id, Job())
    assert store.records() == ([], {})


def test_a_pick_that_is_being_saved_does_not_outlive_its_comparison(home, monkeypatch):
    record, store, save = stored(home, [[answer(), answer()]]), ComparisonStore(home), Records.save
    name, (ballot,) = record.comparison.id, ballots(record)

    def save_after_a_deletion(*given):
        wait([pool.submit(store.delete, name, Job())], 0.5)
        save(*given)

    monkeypatch.setattr(Records, "save", save_after_a_deletion)
    with ThreadPoolExecutor() as pool:
        store.save_vote(name, ballot.prompt, ballot.vote(TIE))
    assert store.ids() == []
