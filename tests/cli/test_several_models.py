"""What the terminal says while several models are served."""

import io
import re
import shutil

from rich.console import Console

from elbowroom.app.cli.live import LiveView
from elbowroom.app.cli.terminal import ProgressLine
from elbowroom.app.session.status import State, Status
from tests.support.commands import elbowroom, eventually
from tests.support.machines import machine, plan
from tests.support.served_app import serving


def test_serve_has_a_line_for_each_request_and_status_lists_each_model(library, embedding_model):
    shutil.copy(embedding_model, library("alpha").with_name("vectors.gguf"))
    with serving("serve") as app:
        assert app.http.post("/v1/embeddings", json={"model": "vectors", "input": "zebras"}).is_success
        alone = elbowroom("status").stdout
        app.ask("zebras", model="alpha")
        assert app.post(model="absent\x1b[2J").status_code == 404
        both = elbowroom("status").stdout
        eventually(lambda: sum(line.startswith("Request") for line in app.said) == 3)
    assert ("No chat model is loaded." in alone, "(embedding)" in alone) == (True, True)
    assert sorted(re.findall(r"^  \S+ \((\w+)\): .*iB RAM", both, re.MULTILINE)) == ["chat", "embedding"]
    embedded, written, refused = (line for line in app.said if line.startswith("Request"))
    assert re.search(r"from python\S* to \S+: read \d+ tokens at", embedded)
    assert "to alpha: Reading the prompt" in written
    assert "failed: No model on this computer" in refused
    assert not re.search("zebras|\x1b", "".join(app.said))


def test_run_says_nothing_of_writing_for_an_embedding_model(with_engine, embedding_model):
    with serving("run", embedding_model) as app:
        assert app.http.post("/v1/embeddings", json={"input": "Hello"}).is_success
        eventually(lambda: any(line.startswith("Request") for line in app.said))
    assert not re.search("writ|wrote|decode", "".join(app.said), re.IGNORECASE)


def test_the_view_follows_the_current_model_and_describes_each_once(capsys):
    plans = [plan(shape, machine()) for shape in ("qwen3-1.7b", "llama-3.2-1b")]
    view = LiveView(ProgressLine(), serving=True)
    view._console = Console(file=io.StringIO())
    for current in (0, 1, 0, 1):
        other = Status(State.READY, plan=plans[1 - current], runner=1 - current, is_current=False)
        view.show(Status(State.READY, plan=plans[current], runner=current, others=(other,)))
        assert view._plan is plans[current]
    said = capsys.readouterr().err
    assert [said.count(f"{each.model.name}: {each.summary}") for each in plans] == [1, 1]
