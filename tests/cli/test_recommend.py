import json

from elbowroom.app.cli.main import main
from elbowroom.app.planning.inputs.situation import Situation
from tests.support.commands import REFERENCE_DESKTOP
from tests.support.machines import catalog_repositories, machine


def test_a_described_machine_needs_no_engine_and_no_network(hub, home, capsys):
    assert main(["recommend", "--machine", str(REFERENCE_DESKTOP), "--prefer", "smarter", "--json"]) == 0
    content = json.loads(capsys.readouterr().out)
    assert [(pick["pick"], pick["preferred"]) for pick in content["picks"]] == [
        ("fastest", False),
        ("balanced", False),
        ("smartest", True),
    ]
    for pick in content["picks"]:
        assert pick["reference"] == f"{pick['model']}:{pick['quant']}"
        assert pick["approximate"]
        assert pick["speed"]["prefill_tps"] > pick["speed"]["decode_tps"] > 5
    assert not hub.requests
    assert not home.engines.exists()


def test_the_most_downloaded_model_is_offered_unrated_with_the_update_that_it_needs(capsys):
    assert main(["recommend", "--machine", str(REFERENCE_DESKTOP), "--json"]) == 0
    new = json.loads(capsys.readouterr().out)["also"][0]
    assert (new["name"], new["new"], new["unrated"], new["least_build"]) == ("Qwen4 35B A3B", True, True, 12970)
    assert "elbowroom engines --install" in new["engine_update"]
    assert not {"rating", "preferred"} & set(new)
    assert main(["recommend", "--machine", str(REFERENCE_DESKTOP)]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "build 12970 or later. elbowroom engines --install elbowroom run unsloth/Qwen4-35B-A3B-GGUF" in text


def test_each_pick_comes_with_the_command_that_runs_it(capsys):
    assert main(["recommend", "--machine", str(REFERENCE_DESKTOP), "--goal", "coding", "--reserve", "0"]) == 0
    text = " ".join(capsys.readouterr().out.split())
    assert "Smartest (recommended):" in text
    assert text.count("elbowroom run ") == text.count("--goal coding --reserve 0") == text.count("Writes about") >= 2
    assert "approximate" in text


def test_on_this_computer_a_repository_that_has_gone_is_replaced(hub, capsys, monkeypatch):
    monkeypatch.setattr("elbowroom.app.cli.recommend_command.situation_of", lambda *_: Situation(machine(ram=16384)))
    hub.pages |= {f"/api/models/{each}": {"sha": "0"} for each in catalog_repositories()}
    assert main(["recommend", "--json"]) == 0
    lost = json.loads(capsys.readouterr().out)["picks"][0]["model"]
    del hub.pages[f"/api/models/{lost}"]
    assert main(["recommend", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["gone"] == [lost]
    assert lost not in [pick["model"] for pick in json.loads(out)["picks"]]
    assert f"{lost} was not found" in err


def recommend_new(capsys, *flags):
    assert main(["recommend", "--machine", str(REFERENCE_DESKTOP), "--new", *flags]) == 0
    return capsys.readouterr()


def test_new_models_follow_the_picks_and_are_marked_as_unrated(hub, hollow, capsys):
    hub.publish("maker/fresh-GGUF", {"fresh-Q4_K_M.gguf": hollow("tiny")})
    hub.trend("maker/fresh-GGUF", "maker/gone-GGUF")
    content = json.loads(recommend_new(capsys, "--json").out)
    (fresh,), (gone,) = content["new"]["models"], content["new"]["left_out"]
    assert (fresh["reference"], fresh["unrated"], fresh["approximate"]) == ("maker/fresh-GGUF:Q4_K_M", True, False)
    assert fresh["speed"]["decode_tps"] > 5
    assert (gone["model"], content["new"]["problem"], len(content["picks"])) == ("maker/gone-GGUF", None, 3)
    new = recommend_new(capsys).out.partition("New on Hugging Face")[2]
    assert all(words in new for words in ("Unrated", "elbowroom run maker/fresh-GGUF:Q4_K_M", "Left out: maker/gone"))


def test_without_the_hub_the_picks_still_come(hub, capsys):
    hub.pages["/api/models"] = (503, {})
    out, err = recommend_new(capsys, "--json")
    content = json.loads(out)
    assert (len(content["picks"]), content["new"]["models"]) == (3, [])
    assert "error 503" in content["new"]["problem"]
    assert "New models could not be listed" in err
