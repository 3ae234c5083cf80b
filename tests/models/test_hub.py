from dataclasses import replace

import httpx2
import pytest
from huggingface_hub import constants, get_token, try_to_load_from_cache

from elbowroom.app.client import Client
from elbowroom.app.common.errors import Cancelled, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.hub.account import account_name, sign_in, sign_out
from elbowroom.app.models.hub.search import search
from elbowroom.app.models.model import Download, NoGguf
from elbowroom.app.models.opening import fetch, open_model
from tests.support.hollow import write_projector, write_shards
from tests.support.web import COMMIT, sha256

REPO = "maker/Tiny-GGUF"


@pytest.fixture
def hub(hub, tmp_path, hollow):
    shards = write_shards("tiny", "Q8_0", tmp_path / "shards", "Tiny-Q8_0", 2)
    hub.publish(REPO, {"Tiny-Q4_K_M.gguf": hollow("tiny"), **{f"Q8_0/{path.name}": path for path in shards}})
    return hub


def download(home, quant="Q4_K_M", job=None):
    return fetch(open_model(f"{REPO}:{quant}", home, Job()).variants[0], None, job or Job(), home).path


@pytest.mark.parametrize("ranges", [True, False])
def test_every_quant_is_described_from_its_header_alone_and_only_once(hub, home, ranges):
    hub.honours_ranges = ranges
    model = open_model(REPO, home, Job())
    assert [(v.quant, v.path, v.shape.layers) for v in model.variants] == [("Q8_0", None, 5), ("Q4_K_M", None, 5)]
    hub.requests.clear()
    assert open_model(REPO, home, Job()) == model
    assert not [path for path, _ in hub.requests if "resolve" in path]


def test_downloads_land_where_other_tools_look_and_work_offline(hub, home, hollow, monkeypatch):
    path = download(home)
    assert path.read_bytes() == hollow("tiny").read_bytes()
    assert try_to_load_from_cache(REPO, "Tiny-Q4_K_M.gguf") == str(path)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert [variant.path for variant in open_model(REPO, home, Job()).variants] == [path]


def test_all_shards_are_downloaded(hub, home):
    assert len(list(download(home, "q8_0").parent.iterdir())) == 2


def test_a_download_resumes_after_dropped_connections(hub, home, hollow, monkeypatch):
    monkeypatch.setattr(Job, "sleep", lambda *_: None)
    hub.drops_after = 400_000
    assert download(home).read_bytes() == hollow("tiny").read_bytes()
    assert "bytes=800000-" in [asked for _, asked in hub.requests]


def test_a_cancelled_download_leaves_no_model_and_carries_on_later(hub, home, hollow):
    class CancelsHalfway(Job):
        def report(self, stage, done=0, total=None):
            if done > total / 2:
                raise Cancelled

    with pytest.raises(Cancelled):
        download(home, job=CancelsHalfway())
    assert open_model(f"{REPO}:Q4_K_M", home, Job()).variants[0].path is None
    assert download(home).read_bytes() == hollow("tiny").read_bytes()
    assert hub.requests[-1][1] not in (None, "bytes=0-")


def test_a_wrong_checksum_is_refused(hub, home, hollow):
    hub.publish(REPO, {"Tiny-Q4_K_M.gguf": hollow("tiny")}, digest=lambda _: "f" * 64)
    with pytest.raises(Problem, match="checksum"):
        download(home)


@pytest.mark.parametrize(
    ("path", "reply", "message"),
    [
        (f"/api/models/{REPO}", (401, {}), "was not found"),
        (f"/api/models/{REPO}", (429, {"RateLimit": '"api";r=0;t=55'}), "limiting requests.*Wait 55 s"),
        (f"/api/models/{REPO}", b"<html>Log in to this network", "not the Hub's reply"),
        (f"/api/models/{REPO}", (503, {}), r"mirror 127.0.0.1:\d+ \(HF_ENDPOINT\) answered with error 503"),
        (f"/{REPO}/resolve/{COMMIT}/Tiny-Q4_K_M.gguf", (403, {"X-Error-Code": "GatedRepo"}), "is gated"),
        (
            f"/{REPO}/resolve/{COMMIT}/Tiny-Q4_K_M.gguf",
            (402, {"X-Error-Code": "EgressLimitReached", "X-Error-Message": "1 TB of 1 TB"}),
            r"allowance on the Hub is used up \(1 TB of 1 TB\)",
        ),
        (f"/api/models/{REPO}", (403, {"X-Error-Message": "Access to this resource is disabled."}), "been disabled"),
    ],
)
def test_refusals_get_their_true_cause(hub, home, path, reply, message):
    hub.pages[path] = reply
    with pytest.raises(Problem, match=message):
        download(home)


def test_a_name_that_climbs_out_of_the_cache_is_ignored(hub, home, hollow):
    hub.publish(REPO, {"../../Tiny-Q4_K_M.gguf": hollow("tiny")})
    with pytest.raises(Problem, match="no GGUF"):
        open_model(REPO, home, Job())


def test_quants_arrive_one_by_one_the_likeliest_first_and_side_files_are_told_apart(hub, home, hollow, tmp_path):
    files = {f"Tiny-{quant}.gguf": hollow("tiny", quant) for quant in ("Q8_0", "Q4_K_M", "Q2_K")}
    hub.publish(REPO, files | {"mmproj-F16.gguf": write_projector(tmp_path / "p.gguf", 256, 1)})
    partial = []
    model = open_model(REPO, home, Job(), partial.append)
    assert [(len(each.variants), each.unread) for each in (*partial, model)] == [(1, 2), (2, 1), (3, 0)]
    assert partial[0].variants[0].quant == "Q4_K_M"
    assert partial[0].variants[0] is model.variants[1]
    assert model.side_files == ("mmproj-F16.gguf (vision projector)",)


def test_a_new_commit_does_not_fetch_an_unchanged_file_again(hub, home):
    download(home)
    hub.pages[f"/api/models/{REPO}"] = {"id": REPO, "sha": "beef"}
    hub.pages[f"/api/models/{REPO}/tree/beef"] = hub.pages[f"/api/models/{REPO}/tree/{COMMIT}"]
    hub.requests.clear()
    assert "beef" in str(download(home))
    assert not [path for path, _ in hub.requests if "resolve" in path]


def test_a_mirror_that_ignores_ranges_and_drops_is_named(hub, home, monkeypatch):
    variant = open_model(f"{REPO}:Q4_K_M", home, Job()).variants[0]
    monkeypatch.setattr(Job, "sleep", lambda *_: None)
    hub.honours_ranges, hub.drops_after = False, 400_000
    with pytest.raises(Problem, match="ignores range requests"):
        fetch(variant, None, Job(), home)


def test_the_disk_is_checked_before_anything_is_fetched(hub, home):
    variant = open_model(f"{REPO}:Q4_K_M", home, Job()).variants[0]
    huge = replace(variant, origin=Download((replace(variant.origin.files[0], size=1 << 50),)))
    hub.requests.clear()
    with pytest.raises(Problem, match="The disk is too full"):
        fetch(huge, None, Job(), home)
    assert not hub.requests


def test_signing_in_keeps_only_a_good_token_and_a_stale_one_is_named(hub, home):
    hub.token, hub.pages["/api/whoami-v2"] = "hf_good", {"name": "me", "auth": {"accessToken": {"displayName": "t"}}}
    with pytest.raises(Problem, match="refused that token"):
        sign_in("hf_wrong")
    assert account_name() is None
    assert sign_in(" hf_good\n") == "me"
    assert get_token() == "hf_good"
    hub.token = "hf_newer"
    with pytest.raises(Problem, match="refused your access token"):
        open_model(REPO, home, Job())
    sign_out()
    assert open_model(REPO, home, Job()).variants


def test_search_lists_models_that_can_chat(hub):
    rows = [{"id": "a/tiny-GGUF", "downloads": 1200, "gguf": {"total": 1_700_000_000}}]
    rows += [{"id": "a/tiny-embed", "pipeline_tag": "sentence-similarity"}]
    hub.pages["/api/models"] = lambda query: rows * (query["search"] == ["tiny 2b"] and query["filter"] == ["gguf"])
    assert [(each.repo, each.about) for each in search("tiny  2b")] == [
        ("a/tiny-GGUF", "1.7B parameters · 1,200 downloads last month")
    ]


def test_a_repository_without_gguf_offers_its_published_quantizations(hub, home, hollow):
    hub.publish("maker/Tiny", {"pytorch_model.bin": hollow("tiny")})
    hub.pages["/api/models"] = lambda query: [{"id": REPO}] * ("base_model:quantized:maker/Tiny" in query["filter"])
    with pytest.raises(NoGguf, match=f"published quantizations: {REPO}"):
        open_model("maker/Tiny", home, Job())


def test_a_gated_repository_is_called_gated_though_its_listing_is_open(hub, home):
    hub.gate(REPO, granted=False)
    with pytest.raises(Problem, match=r"is gated\. Accept its licence"):
        open_model(REPO, home, Job())
    hub.pages["/api/models"] = [{"id": "other/Tiny-GGUF"}]
    with pytest.raises(NoGguf, match=r"Accept its licence.*published quantizations: other/Tiny-GGUF"):
        open_model(REPO, home, Job())


def test_a_masked_hash_comes_from_the_file_itself(hub, home, hollow):
    hub.gate(REPO, granted=True)
    variant = open_model(f"{REPO}:Q4_K_M", home, Job()).variants[0]
    path = fetch(variant, None, Job(), home).path
    assert sha256(path) == sha256(hollow("tiny")) == variant.origin.files[0].blob


def test_a_file_too_large_for_one_reply_comes_in_pieces(hub, home, hollow, monkeypatch):
    variant = open_model(f"{REPO}:Q4_K_M", home, Job()).variants[0]
    hub.longest_reply = variant.origin.files[0].size // 4
    monkeypatch.setattr(constants, "MAX_HTTP_DOWNLOAD_SIZE", hub.longest_reply)
    monkeypatch.setattr("elbowroom.app.models.hub.download._PIECE", hub.longest_reply)
    assert fetch(variant, None, Job(), home).path.read_bytes() == hollow("tiny").read_bytes()


def test_offline_a_revision_is_not_replaced_by_another(hub, home, monkeypatch):
    path = download(home)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert open_model(f"https://huggingface.co/{REPO}/tree/{COMMIT}", home, Job()).variants[0].path == path
    with pytest.raises(Problem, match="offline mode"):
        open_model(f"https://huggingface.co/{REPO}/tree/v2", home, Job())


def test_the_older_token_variable_is_named_too(hub, home, monkeypatch):
    monkeypatch.setenv("HUGGING_FACE_HUB_TOKEN", "hf_stale")
    with pytest.raises(Problem, match="unset HUGGING_FACE_HUB_TOKEN"):
        open_model(REPO, home, Job())
    with pytest.raises(Problem, match="HUGGING_FACE_HUB_TOKEN is set"):
        sign_out()


def test_signing_in_gives_up_on_a_silent_hub(hub, monkeypatch):
    monkeypatch.setattr("elbowroom.app.models.hub.client._timeout", lambda _: httpx2.Timeout(0.05))
    hub.latency = 1
    with pytest.raises(Problem, match="could not be reached"):
        sign_in("hf_good")


def commit_again(hub, hollow, monkeypatch):
    monkeypatch.setattr("tests.support.web.COMMIT", "b" * 40)
    hub.publish(REPO, {"Tiny-Q4_K_M.gguf": hollow("tiny"), "Tiny-Q4_0.gguf": hollow("tiny", "Q4_0")})


def test_a_download_can_still_be_deleted_after_a_new_commit(hub, home, hollow, monkeypatch):
    blob = download(home).resolve()
    commit_again(hub, hollow, monkeypatch)
    open_model(REPO, home, Job())
    library = Client(home).library
    (model,) = library.survey(Job()).local_models
    assert (library.delete(model).freed, blob.exists()) == (hollow("tiny").stat().st_size, False)


@pytest.mark.parametrize("why", ["is out of reach", "not found"])
def test_what_was_downloaded_at_any_commit_opens_without_the_hub(hub, home, hollow, monkeypatch, why):
    download(home)
    commit_again(hub, hollow, monkeypatch)
    download(home, "Q4_0")
    hub.pages.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", why == "is out of reach")
    model = open_model(REPO, home, Job())
    assert sorted(each.quant for each in model.variants if each.path) == ["Q4_0", "Q4_K_M"]
    assert why in model.notes[0]
