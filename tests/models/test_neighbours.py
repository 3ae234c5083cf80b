"""What a model's folder holds beside it: projectors, other models, and quants with a prediction head."""

import pytest

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.recommendation import recommend
from tests.support.hollow import write_hollow, write_projector
from tests.support.machines import card, machine


@pytest.mark.parametrize(
    ("model", "projectors"),
    [
        ("Qwen3.5-4B-Q8_0.gguf", ["mmproj-Qwen3.5-4B-BF16.gguf", "mmproj-gemma-3-4b-it-f16.gguf", "mmproj-F16.gguf"]),
        ("Qwen3.5-4B-Q8_0.gguf", ["mmproj-model-f32.gguf", "mmproj-gemma-3-4b-it-f16.gguf"]),
        ("Q8_0/Qwen3.5-4B-Q8_0.gguf", ["mmproj-F16.gguf", "mmproj-F32.gguf"]),
    ],
)
def test_a_model_gets_its_own_projector(home, tmp_path, model, projectors):
    path = write_hollow("tiny", "Q8_0", tmp_path / "m" / model)
    own, *_ = (write_projector(tmp_path / "m" / name, 256, 1) for name in projectors)
    (tmp_path / "m/mmproj-Qwen3.5-4B-F16.gguf").touch()  # a download that never began
    assert open_model(str(path), home, Job()).projector.path == own


def test_two_models_of_one_build_are_not_taken_for_quants_of_one(home, tmp_path):
    write_hollow("llama-3.1-8b", "Q8_0", tmp_path / "m/Llama-Q8_0.gguf")
    write_hollow("mistral-7b", "Q4_K_M", tmp_path / "m/Mistral-Q4_K_M.gguf")
    with pytest.raises(Problem, match="different models"):
        open_model(str(tmp_path / "m"), home, Job())


def test_pinning_the_head_chooses_among_the_files_that_have_one(home, tmp_path):
    plain = write_hollow("qwen3.5-0.8b", "Q4_K_M", tmp_path / "m/M-Q4_K_M.gguf")
    with_head = write_hollow("qwen3.5-0.8b-mtp", "Q4_K_M", tmp_path / "m/M-MTP-Q4_K_M.gguf")
    pinned = Situation(machine(card(8192))).with_pins(spec_type="draft-mtp")
    assert recommend(open_model(str(tmp_path / "m"), home, Job()), pinned).best.variant.path == with_head
    with pytest.raises(Problem, match="no prediction head"):
        recommend(open_model(str(plain), home, Job()), pinned)
