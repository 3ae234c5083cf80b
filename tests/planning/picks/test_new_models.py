import hashlib

import pytest
from huggingface_hub import constants

from elbowroom.app.common.errors import Cancelled
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.picks.new_models import new_models, replan_new_models
from tests.support.hollow import load_shape, write_hollow
from tests.support.machines import card, machine

SMALL_CARD = Situation(machine(card(4096), ram=16384))


def by_name(path):
    """Spares hashing gigabytes of zeros."""
    return hashlib.sha256(str(path).encode()).hexdigest()


@pytest.fixture
def release(hub, hollow):
    def publish(repo, shape="tiny", quants=("Q4_K_M",), **fields):
        hub.publish(repo, {f"m-{quant}.gguf": hollow(shape, quant) for quant in quants}, by_name)
        hub.trend(repo, **fields)

    return publish


def shown(found):
    return [each.entry.plan.model.reference for each in found.models]


def test_each_is_planned_from_one_header_and_is_unrated(hub, release, home):
    release("maker/first-GGUF", "llama-3.2-3b", ("Q8_0", "Q4_K_M", "Q3_K_M"))
    release("maker/second-GGUF")
    so_far = []
    found = new_models(SMALL_CARD, home, Job(), so_far.append)
    assert [shown(each) for each in so_far] == [["maker/first-GGUF"], ["maker/first-GGUF", "maker/second-GGUF"]]
    entry = found.models[0].entry
    assert (entry.unrated, entry.approximate, entry.plan.all_on_gpu) == (True, False, True)
    assert "1,200 downloads" in entry.about
    read = {path.rpartition("/")[2]: asked for path, asked in hub.requests if path.endswith(".gguf")}
    assert list(read) == ["m-Q4_K_M.gguf"]
    assert all(read.values())


def test_the_hub_is_asked_for_what_is_trending(hub, home):
    queries = []
    hub.pages["/api/models"] = lambda query: queries.append(query) or []
    assert new_models(SMALL_CARD, home, Job()).problem is None
    assert (queries[0]["filter"], queries[0]["sort"]) == (["gguf"], ["trendingScore"])
    assert {"createdAt", "pipeline_tag"} <= set(queries[0]["expand"])


def test_what_is_old_known_or_not_for_chat_is_passed_over(hub, release, home):
    hub.trend("maker/old-GGUF", days_old=400)
    hub.trend("maker/undated-GGUF", createdAt=None)
    hub.trend("maker/painter-GGUF", pipeline_tag="text-to-image")
    hub.trend("maker/unlabelled-GGUF", pipeline_tag=None)
    hub.trend("maker/adult-GGUF", tags=["not-for-all-audiences"])
    hub.trend("unsloth/Qwen3.5-4B-GGUF", "unsloth/Qwen3.5-4B-MTP-GGUF", "bartowski/Qwen_Qwen3.5-4B-GGUF")
    hub.trend("../up", "/etc/hosts", "maker/<b>bold\x1b[31m", None)
    release("maker/fresh-3B-GGUF", pipeline_tag=None, gguf={"chat_template": "{{ messages }}"})
    hub.trend("other/maker_fresh-3B-GGUF", "third/Fresh-3B-i1-GGUF")
    found = new_models(SMALL_CARD, home, Job())
    assert (shown(found), found.left_out) == (["maker/fresh-3B-GGUF"], ())


def test_one_that_cannot_be_read_or_run_costs_only_itself_and_says_why(hub, release, home, tmp_path):
    (junk := tmp_path / "junk").write_bytes(b"not a model" * 100)
    hub.publish("maker/damaged", {"m-Q4_K_M.gguf": junk})
    hub.publish("maker/empty", {})
    hub.trend("maker/damaged", "maker/empty", "maker/gone")
    release("maker/huge", "llama-3.3-70b")
    release("maker/slow", "mistral-small-24b")
    release("maker/gated")
    hub.gate("maker/gated", granted=False)
    release("maker/good")
    found = new_models(SMALL_CARD, home, Job())
    why = {each.reference.removeprefix("maker/"): each.why for each in found.left_out}
    assert shown(found) == ["maker/good"]
    said = {"damaged": "GGUF", "empty": "quant", "gone": "not found", "huge": "too large", "gated": "gated"}
    assert {name: words for name, words in (said | {"slow": "tokens/s"}).items() if words not in why[name]} == {}


def test_a_smaller_quant_is_taken_where_the_usual_one_does_not_fit(release, home):
    release("maker/mixture", "qwen3-30b-a3b", ("Q4_K_M", "Q3_K_M", "Q2_K"))
    (found,) = new_models(Situation(machine(card(4096), ram=16384, available=14000)), home, Job()).models
    assert (found.entry.plan.variant.quant, found.entry.plan.fits) == ("Q3_K_M", True)


def test_an_architecture_that_is_newer_than_the_app_is_marked(hub, home, tmp_path):
    path = write_hollow(load_shape("tiny") | {"architecture": "next-year"}, "Q4_K_M", tmp_path / "m-Q4_K_M.gguf")
    hub.publish("maker/novel", {path.name: path})
    hub.trend("maker/novel")
    assert "newer llama.cpp" in new_models(SMALL_CARD, home, Job()).models[0].entry.about


def test_no_more_are_read_than_are_shown(hub, release, home):
    for number in range(9):
        release(f"maker/model-{number}")
    assert len(new_models(SMALL_CARD, home, Job()).models) == 6
    assert not [path for path, _ in hub.requests if "model-6" in path]


def test_offline_is_a_result_and_no_failure(hub, home, monkeypatch):
    monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{free_port()}")
    found = new_models(SMALL_CARD, home, Job())
    assert not found.models
    assert "could not be reached" in found.problem.what


@pytest.mark.parametrize(
    ("reply", "said"), [((404, {}), "does not list"), (b"<html>", "not the Hub's reply"), ([1], "not the Hub's reply")]
)
def test_a_mirror_without_the_listing_says_so(hub, home, reply, said):
    hub.pages["/api/models"] = reply
    assert said in new_models(SMALL_CARD, home, Job()).problem.what


def test_a_rate_limit_ends_the_search_and_keeps_what_was_found(hub, release, home):
    for name in ("first", "second", "third"):
        release(f"maker/{name}")
    hub.pages["/api/models/maker/second"] = (429, {})
    found = new_models(SMALL_CARD, home, Job())
    assert shown(found) == ["maker/first"]
    assert "rate limit" in found.problem.what


def test_cancelling_stops_the_requests(hub, release, home):
    release("maker/first")
    release("maker/second")
    job = Job()
    with pytest.raises(Cancelled):
        new_models(SMALL_CARD, home, job, lambda so_far: job.cancel())
    assert not [path for path, _ in hub.requests if "second" in path]


def test_less_free_memory_gives_new_figures_without_the_hub(hub, release, home):
    release("maker/model", "llama-3.2-3b")
    found = new_models(SMALL_CARD, home, Job())
    hub.requests.clear()
    (busy,) = replan_new_models(found, Situation(machine(card(4096, 1200), ram=16384))).models
    assert busy.entry.plan.speed.decode.value < found.models[0].entry.plan.speed.decode.value
    assert not hub.requests
