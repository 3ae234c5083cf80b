"""What only the built-in engine has. test_contract.py holds what it shares with llama-server."""

import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
from gguf import GGUFReader
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.app.common.bundle import outside_environment
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine import executable
from elbowroom.app.engine.child import Child, run_to_end
from elbowroom.app.engine.embedded import launch
from elbowroom.app.engine.embedded.errors import Refusal
from elbowroom.app.engine.embedded.main import BINDING_VERSION
from elbowroom.app.engine.embedded.options import flag_names, parse_options
from elbowroom.app.engine.embedded.request import RequestFields
from elbowroom.app.engine.embedded.template import ChatTemplate
from elbowroom.app.engine.embedded.text_stream import StopStrings, Thoughts
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.models.local import read_projector
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.inputs.traits import EngineTraits, Feature
from elbowroom.app.planning.recommendation import recommend
from tests.support import machines
from tests.support.commands import ROOT, elbowroom, elbowroom_json, eventually
from tests.support.hollow import load_shape, write_hollow, write_projector
from tests.support.serving import built_in, served

HELLO = [{"role": "user", "content": "Hi"}]
LACKING = EngineTraits(flag_names(), described=True, lacks=frozenset(Feature))


def test_a_missing_engine_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(launch, "find_spec", lambda name: None)
    with pytest.raises(Problem, match=r"not installed.*\[embedded\]"):
        launch.probe_embedded(Job())


@pytest.mark.parametrize(
    ("source", "said"),
    [("__version__ = '0.1'", "0.1 is installed"), ("raise RuntimeError('no libvulkan')", "no libvulkan")],
)
def test_an_unusable_binding_is_named(tmp_path, monkeypatch, source, said):
    (tmp_path / "llama_cpp.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(launch, "is_installed", lambda: True)
    with pytest.raises(Problem, match=said):
        launch.probe_embedded(Job())


def test_the_binding_is_the_version_that_is_pinned():
    assert f"llama-cpp-python=={BINDING_VERSION}" in (ROOT / "pyproject.toml").read_text()


def test_it_is_probed_without_loading_it_here():
    engine = built_in()
    assert engine.built_in
    assert engine.traits.cpu_features
    assert "llama_cpp" not in sys.modules
    assert "Available devices:" in elbowroom("_engine", "llama-server", "--list-devices").stdout


def test_a_bundle_starts_itself_and_keeps_its_libraries_from_children(tmp_path, monkeypatch):
    python, libraries = Path(sys.executable), tmp_path / "_internal"
    monkeypatch.setattr(sys, "_MEIPASS", str(libraries), raising=False)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{libraries}:/own")
    monkeypatch.setenv("LD_LIBRARY_PATH_ORIG", "/own")
    monkeypatch.setenv("DYLD_LIBRARY_PATH", str(libraries))
    monkeypatch.setenv("PATH", f"{libraries / 'Qt'}{os.pathsep}{os.environ['PATH']}")
    seen = run_to_end(python, ["-c", "import os; print(*map('='.join, os.environ.items()), sep='\\n')"], Job()).output
    assert "LD_LIBRARY_PATH=/own" in seen.splitlines()
    assert str(libraries) not in seen
    monkeypatch.delenv("LD_LIBRARY_PATH_ORIG")
    assert "LD_LIBRARY_PATH" not in outside_environment()
    ours = executable.built_in_program("llama-server")
    assert (ours.path.parent, ours.path.stem, ours.first_arguments[0]) == (python.parent, "elbowroom", "_engine")


@pytest.mark.parametrize("shape", ["llama-3.1-8b", "qwen3-30b-a3b", "gemma-3-12b"])
def test_it_takes_the_flags_of_every_plan_that_is_made_for_it(shape):
    plan = recommend(machines.model(shape), Situation(machines.reference_desktop(), traits=LACKING)).best
    options = parse_options(["-m", "model.gguf", *llama_args(plan), *server_args(plan)])
    assert (options.n_gpu_layers, options.n_cpu_moe) == (plan.gpu_layers, plan.settings.n_cpu_moe)
    assert bool(options.override_tensor) == bool(plan.settings.ram_tensors)


def test_asking_for_what_it_lacks_is_a_problem(tmp_path):
    model = replace(machines.model("tiny"), projector=read_projector(write_projector(tmp_path / "mmproj.gguf", 256)))
    for wanted, said in ((Goal(pins=Pins(parallel=2)), "one request at a time"), (Goal(vision=True), "images")):
        with pytest.raises(Problem, match=said):
            recommend(model, Situation(machines.reference_desktop(), wanted, LACKING))


@pytest.mark.parametrize(
    ("prompt", "text", "divided"),
    [
        ("", "<think>\nHm <b>.</think>\n\nYes <think>", ("Hm <b>.", "Yes <think>")),
        ("<think>\n", "Hm</think> é", ("Hm", "é")),
        ("<think>\n\n</think>\n\n", " <thin air", ("", " <thin air")),
        ("", "<think>cut off </thi", ("cut off </thi", "")),
        ("", "<", ("", "<")),
        ("", "<|channel>thought\nHm<channel|>Yes", ("Hm", "Yes")),
        ("", "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Yes", ("Hm", "Yes")),
    ],
)
@given(size=st.integers(1, 40))
def test_reasoning_is_divided_alike_wherever_tokens_end(prompt, text, divided, size):
    thoughts = Thoughts(prompt)
    parts = [thoughts.feed(text[at : at + size], at + size >= len(text)) for at in range(0, len(text), size)]
    assert tuple(map("".join, zip(*parts, strict=True))) == divided


@given(st.lists(st.text("abc", max_size=3), min_size=1), st.text("abc", min_size=1, max_size=4))
def test_all_before_a_stop_string_is_sent_and_nothing_else(pieces, stop):
    stops, sent = StopStrings([stop]), ""
    for number, piece in enumerate(pieces, 1):
        sent += "" if stops.found else stops.feed(piece, number == len(pieces))
    assert sent == "".join(pieces).partition(stop)[0]


def prompt_of(source, messages=HELLO):
    pytest.importorskip("jinja2")
    return ChatTemplate(source, "<s>", "</s>").prompt(RequestFields({"messages": messages}))


def test_templates_of_several_kinds():
    system, begun = {"role": "developer", "content": "Be kind"}, {"role": "assistant", "content": "Hel"}
    strict = "{% for m in messages %}{{ raise_exception('no') if m.role == 'system' }}[{{ m.content }}]{% endfor %}"
    assert prompt_of(strict, [system, *HELLO, begun]) == "[Be kind\n\nHi]Hel"
    assert prompt_of("{{ bos_token }}{% generation %}{{ '<é' | tojson }}{% endgeneration %}") == '<s>"<é"'
    assert prompt_of("", [{"role": "user", "content": [{"type": "text", "text": "Once upon"}]}]) == "Once upon"


@pytest.mark.parametrize("source", ["{{ messages.__class__.__mro__ }}", "{{ messages.append(1) }}", "{% if %}"])
def test_a_template_that_is_broken_or_leaves_the_sandbox_is_refused(source):
    with pytest.raises(Refusal, match="chat template failed"):
        prompt_of(source)


def test_what_it_cannot_do_is_a_clear_400(hollow, tmp_path):
    image = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,"}}]}]
    refused = [
        ({"tools": [{"type": "function"}]}, "tool calls"),
        ({"messages": image}, "images"),
        ({"n": 2}, "several answers"),
        ({"logprobs": True}, "probabilities"),
        ({"temperature": "hot"}, "'temperature' must be a number"),
        ({"top_k": 10**30}, "'top_k' must be a number"),
        ({"stop": [1]}, "'stop' must be"),
        ({"logit_bias": {"99999": 1}}, "Tokens must be"),
        ({"grammar": "root ::= (", "stream": True}, "grammar cannot be parsed"),
        ({"json_schema": {"type": "nonsense"}}, "schema cannot be used"),
    ]
    with served(built_in().server_program, hollow("tiny", "Q8_0"), tmp_path) as server:
        for request, said in refused:
            reply = server.client.post("/v1/chat/completions", json={"messages": HELLO} | request)
            assert (reply.status_code, said in reply.json()["error"]["message"]) == (400, True), reply.text
        assert "does not support /v1/embeddings" in server.client.post("/v1/embeddings", json={}).text
        assert server.post("/v1/completions", prompt="a", max_tokens=2)["usage"]["completion_tokens"] == 2


def small_random_model(name, path):
    """The first four blocks of that shape, with weights that make the answer depend on all that came before."""
    shape = load_shape(name)
    shape["keys"] |= {"block_count": 4} | ({"attention.sliding_window": 32} if "gemma" in name else {})
    shape["tensors"]["token_embd.weight"][1] = 512
    narrower = {shape["keys"]["embedding_length"]: 96, shape["keys"]["feed_forward_length"]: 160}
    for block in shape["blocks"]:
        block["layers"] = [layer for layer in block["layers"] if layer < 4]
    for tensors in (shape["tensors"], *(block["tensors"] for block in shape["blocks"])):
        tensors |= {tensor: [narrower.get(size, size) for size in sizes] for tensor, sizes in tensors.items()}
    shape["keys"] |= {"embedding_length": 96, "feed_forward_length": 160}
    random = np.random.default_rng(0)
    for tensor in GGUFReader(write_hollow(shape, "F16", path), "r+").tensors:
        mean = {"ssm_a": -0.1}.get(tensor.name.rpartition(".")[2], float("norm" in tensor.name))
        tensor.data[...] = random.normal(mean, 0.02, tensor.data.shape)
    return path


@pytest.mark.parametrize("shape", ["gemma-3-12b", "qwen3.5-0.8b"])
def test_a_model_that_forgets_goes_back_to_a_checkpoint(shape, tmp_path):
    engine, first = built_in(), [10 + number * 7 % 400 for number in range(300)]
    with served(engine.server_program, small_random_model(shape, tmp_path / "m.gguf"), tmp_path, "-ub", 32) as server:

        def ask(prompt, count=8, **more):
            sampling = {"temperature": 1, "top_k": 0, "seed": 1, "ignore_eos": True}
            reply = server.post("/completion", prompt=prompt, n_predict=count, **sampling, **more)
            return reply["timings"]["cache_n"], reply["content"]

        ask(first, 200 if "gemma" in shape else 8)
        cached, text = ask(second := [*first[:-3], 11, 12, 13, 14])
        assert 292 <= cached <= 297
        assert ask(second, cache_prompt=False) == (0, text)
        assert ask(second[:20])[0] == 0


def test_layers_and_tensors_go_where_the_flags_say(tmp_path):
    """Two of llama.cpp's RPC servers stand in for cards, since CI's wheel has no GPU back end."""
    engine, ports = built_in(), [free_port(), free_port()]
    if not (rpc := next(Path(sys.prefix).glob("lib/*/site-packages/bin/ggml-rpc-server"), None)):
        pytest.skip("this wheel has no RPC server")
    libraries = {"LD_LIBRARY_PATH": os.pathsep.join(str(rpc.parents[1] / each) for each in ("llama_cpp/lib", "lib"))}
    card = executable.Executable(rpc, tmp_path, variables=libraries)
    code = f"""import ctypes, sys, llama_cpp
from elbowroom.app.engine.embedded.main import main
ggml = ctypes.CDLL({str(rpc.parents[1] / "llama_cpp/lib/libggml.so")!r})
ggml.ggml_backend_rpc_add_server.restype = ctypes.c_void_p
for port in {ports}:
    ggml.ggml_backend_register(ctypes.c_void_p(ggml.ggml_backend_rpc_add_server(b"127.0.0.1:%d" % port)))
sys.exit(main(sys.argv[1:]))"""
    with_cards = replace(engine.server_program, first_arguments=("-c", code, "llama-server"))
    model = write_hollow("tiny", "F16", tmp_path / "m.gguf")

    def held(*flags):
        with served(with_cards, model, tmp_path, *flags) as server:
            assert server.post("/completion", prompt="a", n_predict=2)["tokens_predicted"] == 2
            rows = re.findall(r":(\d+)\] model buffer size = +([\d.]+)", server.child.output)
        return {ports.index(int(port)): float(size) for port, size in rows}

    with (
        Child(card, ["-H", "127.0.0.1", "-p", str(ports[0]), "-t", "1"]) as one,
        Child(card, ["-H", "127.0.0.1", "-p", str(ports[1]), "-t", "1"]) as two,
    ):
        eventually(lambda: all(psutil.Process(each.pid).net_connections() for each in (one, two)))
        assert re.search(r"RPC1: .* MiB free\)", run_to_end(with_cards, ["--list-devices"], Job()).output)
        block, output, feed_forward = 1.125, 0.5, 0.75  # MiB
        split = held("--device", "RPC0,RPC1", "-ngl", 4, "-ts", "1,3")
        assert split == pytest.approx({0: block, 1: 2 * block + output}, abs=0.03)
        moved = held("--device", "RPC1", "-ngl", 5, "-ot", r"blk\.(0|1)\.(ffn_up|ffn_gate|ffn_down)\.=CPU")
        assert moved == pytest.approx({1: 4 * block + output - 2 * feed_forward}, abs=0.03)


def test_the_app_answers_through_it(real_model):
    built_in()
    result = elbowroom_json("run", real_model, "--engine", "embedded", "-t", 1, "--prompt", "Hi", "-n", 3)
    assert result["measured"]["answer_tokens"] == 3


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_memory_that_runs_out_is_recognized(real_model):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    built_in()
    done = elbowroom("run", real_model, "--engine", "embedded", "-c", 262144, "--prompt", "Hi", preexec_fn=limit)
    assert "System memory ran out with a setting that you fixed (-c 262144)" in done.stderr
