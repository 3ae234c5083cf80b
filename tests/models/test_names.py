"""Listings as publishers name them: every file is told from its neighbours, and chosen by what is shown."""

from itertools import count

import pytest
from huggingface_hub import constants

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.hub.search import quantizations_of
from elbowroom.app.models.opening import fetch, open_model
from elbowroom.app.planning.inputs.goal import Goal
from elbowroom.app.planning.request import LoadRequest
from tests.support.hollow import TYPES, write_hollow, write_side_head

REPO = "maker/M-GGUF"
LISTINGS = [
    {"M-9B-MTP-Q4_K_M.gguf": "Q4_K_M"},
    {"mtp-M-Q4_K_M.gguf": "Q4_K_M"},
    {"M-Compact.gguf": "Compact", "M-I-Compact.gguf": "I-Compact", "M-Quality.gguf": "Quality"},
    {"M-IQ4_XS-3.97bpw.gguf": "IQ4_XS-3.97bpw", "M-IQ4_XS-4.19bpw.gguf": "IQ4_XS-4.19bpw"},
    {"M-Q5_K_P.gguf": "Q5_K_P", "M-Q2_g64.gguf": "Q2_g64", "M-Q4_0_4_8.gguf": "Q4_0_4_8", "M-IQ4_KSS.gguf": "IQ4_KSS"},
    {"M-Q4_K_M.gguf": "Q4_K_M", "M-MTP-Q4_K_M.gguf": "MTP-Q4_K_M", "M-Q4_K_M-imat.gguf": "Q4_K_M-imat"},
    {"M-Q4_K_M.gguf": "Q4_K_M", "MTP/M-Q4_K_M.gguf": "MTP-M-Q4_K_M", "M.gguf": "M"},
    {"old/M-Q4_K_M.gguf": "old-M-Q4_K_M", "new/M-Q4_K_M.gguf": "new-M-Q4_K_M"},
    {"M-Q4_K_M.gguf": "Q4_K_M", "M-UD-Q4_K_M.gguf": "UD-Q4_K_M", "M-MXFP4_MOE.gguf": "MXFP4"},
    {"M-Compact.gguf": "Compact", "M-I-Compact.gguf": "I-Compact"},
    {"M-BF16-tuned-Q4_K_M.gguf": "Q4_K_M", "M-BF16-tuned-Q4_K_S.gguf": "Q4_K_S"},
    {"M-Q8_0.gguf": "Q4_K_M"},
    {"M (best).gguf": "best", "M 小.gguf": "小"},
]


@pytest.fixture(params=["folder", "hub"])
def offer(request, tmp_path, hub):
    """Lays out tiny models under some names, beside any files that are there, and returns what a user would type."""
    folder, digests = tmp_path / "m", count()

    def lay_out(names):
        for name in names:
            write_hollow("tiny", "Q4_K_M", folder / name)
        files = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*.gguf")}
        hub.publish(REPO, files, digest=lambda _: f"{next(digests):064x}")
        return REPO if request.param == "hub" else str(folder)

    return lay_out


def shown(typed, home):
    return {variant.choice.file: variant.quant for variant in open_model(typed, home, Job()).variants}


@pytest.mark.parametrize("listing", LISTINGS)
def test_every_file_has_a_label_that_chooses_it(offer, home, listing):
    place = offer(listing)
    assert shown(place, home) == listing
    for name, label in listing.items():
        assert shown(f"{place}:{label}", home) == shown(f"{place}:{label.lower()}", home) == {name: label}


def test_a_model_bears_only_the_name_that_all_its_files_share(offer, home):
    assert open_model(offer(["M-Q5_K_P.gguf"]), home, Job()).name == "M"
    assert open_model(offer(["M-Compact.gguf", "M-Quality.gguf"]) + ":Compact", home, Job()).name == "M"


def test_a_part_of_a_name_chooses_its_file_or_lists_the_candidates(offer, home):
    place = offer(["M-IQ4_XS-3.97bpw.gguf", "M-IQ4_XS-4.19bpw.gguf", "M-UD-Q4_K_XL.gguf", "M-Q6_K_L.gguf"])
    assert list(shown(f"{place}:Q4_K_XL", home)) == ["M-UD-Q4_K_XL.gguf"]
    for typed in ("4.19bpw", "M-IQ4_XS-4.19bpw.gguf"):
        assert list(shown(f"{place}:{typed}", home)) == ["M-IQ4_XS-4.19bpw.gguf"]
    with pytest.raises(Problem, match=r"2 files that match IQ4_XS.*IQ4_XS-3.97bpw.*IQ4_XS-4.19bpw"):
        shown(f"{place}:IQ4_XS", home)
    with pytest.raises(Problem, match=r"not on offer as Q6_K.*Q6_K_L"):
        shown(f"{place}:Q6_K", home)
    assert LoadRequest(place, Goal(), "IQ4_XS", 1).variant_in(open_model(place, home, Job()))


def test_a_head_or_a_draft_is_never_a_quant(offer, home, tmp_path):
    (tmp_path / "m/MTP").mkdir(parents=True)
    write_side_head("qwen3.5-0.8b-mtp", "Q8_0", tmp_path / "m/MTP/M-F16-MTP.gguf")
    write_hollow("qwen3.5-0.8b", "Q8_0", tmp_path / "m/dflash-M-Q8_0.gguf")
    place = offer(["M-UD-Q4_K_XL.gguf"])
    assert shown(place, home) == {"M-UD-Q4_K_XL.gguf": "UD-Q4_K_XL"}
    assert not open_model(place, home, Job()).notes
    for quant in ("F16", "Q8_0"):
        with pytest.raises(Problem, match=r"Choose one of UD-Q4_K_XL\."):
            shown(f"{place}:{quant}", home)


@pytest.mark.parametrize("block_size", [17, 20])
def test_a_file_packed_for_a_fork_is_unsupported_and_not_damaged(offer, home, tmp_path, block_size):
    packing = TYPES | {"Q4_0": (*TYPES["Q4_0"][:2], block_size)}
    write_hollow("tiny", "Q4_0", tmp_path / "m/M-Q4_0.gguf", types=packing)
    place = offer(["M-Q4_g64.gguf"])
    assert shown(place, home) == {"M-Q4_g64.gguf": "Q4_g64"}
    assert "not supported: its Q4_0 weights are packed for a fork" in open_model(place, home, Job()).notes[0]
    with pytest.raises(Problem, match="packed for a fork"):
        shown(f"{place}:Q4_0", home)


def test_a_label_still_chooses_its_file_offline(hub, home, hollow, monkeypatch):
    hub.publish(REPO, {"M-Compact.gguf": hollow("tiny"), "M-Quality.gguf": hollow("tiny", "Q8_0")})
    fetch(open_model(f"{REPO}:Compact", home, Job()).variants[0], None, Job(), home)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert shown(f"{REPO}:Compact", home) == {"M-Compact.gguf": "Compact"}


def test_a_hub_that_answers_with_a_list_offers_no_quantizations(hub):
    hub.pages[f"/api/models/{REPO}"] = b"[]"
    assert quantizations_of(REPO) == ()
