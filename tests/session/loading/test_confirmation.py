import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.session.status import State
from tests.support.commands import elbowroom_json, engine_of, read_json, started
from tests.support.hollow import load_shape, write_hollow, write_projector
from tests.support.loads import loaded_mib, planned_mib


@pytest.fixture(autouse=True)
def needs_dry_run(engine):
    if not engine.traits.dry_run:
        pytest.skip("this build of llama.cpp has no dry run")


@pytest.mark.parametrize(
    ("shape", "cards", "flags"),
    [
        ("qwen3.5-0.8b", ["12288"], ["-c", 32768, "-ub", 2048]),  # llama-fit-params would add 1.9 GiB of logits
        ("llama-3.2-1b", ["1536:Xorg=400"], ["--goal", "coding"]),
        ("llama-3.2-1b", ["1280", "1280"], ["-ts", "1,1", "-ctk", "q8_0", "-ctv", "q8_0"]),
        ("llama-3.2-1b", ["4096"] * 3, ["-ts", "1,1,1", "-ngl", 99, "-c", 4096, "-ub", 1024]),  # as a pipeline
        ("olmo-2-7b", ["8192"] * 2, ["-ts", "1,1", "-ngl", 99, "-c", 1024, "-ub", 512]),  # with no norm first
    ],
)
@pytest.mark.each_engine
def test_a_confirmed_plan_is_what_the_server_loads(desktop, hollow, shape, cards, flags):
    env, path = desktop(*cards).env, hollow(shape)
    plan = elbowroom_json("plan", path, *flags, env=env)
    assert (plan["fits"], plan["memory"]["confirmed"], plan["warnings"]) == (True, True, [])
    loaded = sorted(loaded_mib(path, [*plan["llama_args"], *plan["server_args"]], env).values())
    for planned, true in zip(sorted(map(planned_mib, plan["memory"]["gpus"])), loaded, strict=True):
        assert planned == pytest.approx(true, abs=1)


@pytest.mark.each_engine
def test_a_model_that_the_engine_cannot_load_is_refused_before_it_arrives(bench, hub, tmp_path):
    path = write_hollow(load_shape("llama-3.1-8b") | {"architecture": "from-the-future"}, "Q8_0", tmp_path / "m.gguf")
    hub.publish("maker/future", {"future-Q8_0.gguf": path}, digest=lambda _: "a" * 64)
    bench.start("maker/future")
    assert "does not know this kind of model" in bench.supervisor.wait(State.READY).problem.what
    assert not [file for file in (tmp_path / "hub").rglob("*") if file.is_file() and file.stat().st_size > 1000]


@pytest.mark.each_engine
def test_a_model_on_the_hub_is_confirmed_from_its_header(bench, hub, hollow):
    hub.publish("maker/model", {"model-Q4_K_M.gguf": hollow("qwen3-1.7b")}, digest=lambda _: "a" * 64)
    confirmed = bench.client.planner.confirm(bench.plan("maker/model"), (), Job())
    assert (confirmed.memory.confirmed, confirmed.variant.path) == (True, None)


@pytest.mark.each_engine
def test_a_projector_takes_what_was_planned(desktop, hollow, tmp_path):
    card = desktop("4096")
    projector = write_projector(tmp_path / "mmproj.gguf", load_shape("tiny")["keys"]["embedding_length"], layers=4)
    with started("run", hollow("tiny"), "--mmproj", projector, "--json", env=card.env) as process:
        use = read_json(process.stdout)["plan"]["memory"]["gpus"][0]
        held = card.held_mib()[engine_of(process.pid).pid]
    parts = ("weights_mib", "context_mib", "compute_mib", "projector_mib")
    assert held == pytest.approx(sum(use[part] for part in parts), abs=30)


@pytest.mark.each_engine
def test_a_plan_that_llama_cpp_aborts_on_is_replaced(desktop, hollow):
    """Build 9222 cannot give a card other than the first more than about twenty of this model's layers."""
    env, path = desktop("2048:a=962", "2048:a=266", "3072:a=1348").env, hollow("gemma-4-e4b")
    plan = elbowroom_json("plan", path, env=env)
    assert plan["memory"]["confirmed"]
    assert loaded_mib(path, plan["llama_args"], env)
