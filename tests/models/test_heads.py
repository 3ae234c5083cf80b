"""Finding a prediction head."""

import pytest

from elbowroom.app.common.jobs import Job
from elbowroom.app.models.local import open_file
from elbowroom.app.models.opening import open_model
from elbowroom.app.store.home import Home
from tests.support.hollow import write_assistant, write_hollow, write_side_head

DIGESTS = iter(f"{number:064x}" for number in range(1000))


def publish(hub, repo, files):
    hub.publish(repo, files, digest=lambda _: next(DIGESTS))


def test_a_head_inside_a_file_is_known_by_its_tensors(hollow):
    assert open_file(hollow("qwen3.5-0.8b-mtp")).variants[0].shape.head.size > 0
    assert open_file(hollow("qwen3.5-0.8b")).variants[0].shape.head is None


@pytest.mark.parametrize(
    ("name", "of", "found"),
    [
        ("mtp-m.gguf", "qwen3.5-0.8b-mtp", True),
        ("MTP/m-F16-MTP.gguf", "qwen3.5-0.8b-mtp", True),
        ("mtp-m.gguf", "qwen3.5-4b-mtp", False),
    ],
)
def test_a_head_beside_a_file_must_suit_it(tmp_path, name, of, found):
    path = write_hollow("qwen3.5-0.8b", "Q4_K_M", tmp_path / "m" / "m-Q4_K_M.gguf")
    (beside := path.parent / name).parent.mkdir(exist_ok=True)
    write_side_head(of, "Q8_0", beside)
    for typed in (path, path.parent):
        opened = open_model(str(typed), Home.default(), Job())
        assert (opened.side_head and opened.side_head.path) == (beside if found else None)
        assert [each.quant for each in opened.variants] == ["Q4_K_M"]


def test_a_repository_offers_its_side_file_from_the_header(hub, hollow, home, tmp_path):
    head = write_assistant("gemma-4-e4b", tmp_path / "head.gguf")
    publish(hub, "maker/Gemma-GGUF", {"gemma-Q4_K_M.gguf": hollow("gemma-4-e4b"), "mtp-gemma.gguf": head})
    found = open_model("maker/Gemma-GGUF", home, Job()).side_head
    assert (found.path, found.remote.name, len(found.head.blocks)) == (None, "mtp-gemma.gguf", 4)


@pytest.mark.parametrize(("other", "found"), [("qwen3.5-0.8b-mtp", True), ("qwen3.5-4b-mtp", False), (None, False)])
def test_a_twin_must_be_the_same_model(hub, hollow, home, other, found):
    publish(hub, "maker/M-GGUF", {"M-Q4_K_M.gguf": hollow("qwen3.5-0.8b")})
    if other:
        publish(hub, "maker/M-MTP-GGUF", {"M-Q4_K_M.gguf": hollow(other)})
    twin = open_model("maker/M-GGUF", home, Job()).twin
    assert (twin and twin.reference) == ("maker/M-MTP-GGUF" if found else None)
