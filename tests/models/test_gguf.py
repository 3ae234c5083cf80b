import io
import os
import struct
from contextlib import suppress

import gguf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.file_names import model_file_sets, quant_in_name
from elbowroom.app.models.gguf_reader import read_header
from elbowroom.app.models.local import read_file_header, read_variant
from elbowroom.app.models.opening import open_model
from elbowroom.app.models.reference import HubReference, parse_reference
from elbowroom.app.models.variants import variant_of
from tests.support.hollow import TYPES, write_hollow, write_shards


@pytest.mark.parametrize("version", [2, 3])
def test_the_header_agrees_with_the_gguf_package(tmp_path, version):
    path = write_hollow("tiny", "Q4_K_M", tmp_path / "m.gguf", version=version)
    ours, theirs = read_file_header(path), gguf.GGUFReader(path)
    assert [(t.name, t.shape, t.type, t.size) for t in ours.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type.name, t.n_bytes) for t in theirs.tensors
    ]
    assert (ours.length, ours.keys["tokenizer.ggml.tokens.length"]) == (theirs.data_offset, 1024)


def test_the_result_does_not_depend_on_how_the_stream_is_cut_up(hollow):
    path = hollow("tiny")
    stream = io.BytesIO(path.read_bytes())
    assert read_header(lambda _: stream.read(7), path.stat().st_size, "m") == read_file_header(path)


def test_an_unknown_tensor_type_is_sized_from_its_offsets(tmp_path, hollow):
    path = write_hollow("tiny", "Q8_0", tmp_path / "m.gguf", types=TYPES | {"Q8_0": (250, 32, 34)})
    assert read_variant(path).shape.size == read_variant(hollow("tiny", "Q8_0")).shape.size


def test_any_shard_opens_the_whole_set_and_a_missing_one_is_named(tmp_path, hollow):
    shards = write_shards("tiny", "Q4_K_M", tmp_path, "tiny-Q4_K_M", 3)
    split = read_variant(shards[1])
    assert (split.path, split.shape.blocks) == (shards[0], read_variant(hollow("tiny")).shape.blocks)
    shards[2].unlink()
    with pytest.raises(Problem, match=r"00003-of-00003\.gguf is missing"):
        read_variant(shards[0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\0" * 600, "unfinished download"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>", "web page"),
        (b"tjgg\3\0\0\0", "old GGML"),
        (b"hello", "not a GGUF model"),
        (b"GGUF\3\0\0\0\1", "cut short"),
        (b"GGUF" + struct.pack("<IQQ", 9, 0, 0), "version 9"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 1), "impossible count"),
        (b"GGUF" + struct.pack("<IQQQ", 3, 1, 1, 1 << 50), "impossible count"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "layers are missing"),
    ],
)
def test_a_bad_file_is_named_for_what_it_is(tmp_path, content, message):
    (path := tmp_path / "m.gguf").write_bytes(content)
    with pytest.raises(Problem, match=message):
        read_variant(path)


def test_a_file_that_lacks_its_last_weights_is_cut(tmp_path):
    path = write_hollow("tiny", "Q8_0", tmp_path / "m.gguf")
    os.truncate(path, path.stat().st_size - 100)
    with pytest.raises(Problem, match=r"cut short.*100 bytes are missing"):
        read_variant(path)


@given(st.lists(st.tuples(st.integers(-2600, 700), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_corrupted_header_is_read_or_refused_and_nothing_else(hollow, changes):
    path = hollow("tiny")
    content, length = bytearray(path.read_bytes()), read_file_header(path).length
    for position, byte in changes:  # among the settings and the tensors, either side of the vocabulary
        content[position % length] = byte
    with suppress(Problem):
        assert variant_of("m", [read_header(io.BytesIO(content).read, len(content), "m")], len(content)).shape.blocks


def test_a_folder_offers_its_quants_and_passes_over_the_rest(tmp_path, home):
    write_hollow("tiny", "Q4_K_M", tmp_path / "m/Tiny-Q4_K_M.GGUF")
    write_shards("tiny", "Q8_0", tmp_path / "m/Q8_0", "Tiny-Q8_0", 2)
    (tmp_path / "m/mmproj-F16.gguf").write_bytes(b"GGUF")
    (tmp_path / "m/Tiny-Q2_K.gguf").write_bytes(b"")
    model = open_model(str(tmp_path / "m"), home, Job())
    assert (model.name, [variant.quant for variant in model.variants]) == ("Tiny", ["Q8_0", "Q4_K_M"])
    assert model.notes == ("Tiny-Q2_K.gguf is empty. It was left out.",)
    with pytest.raises(Problem, match="Choose one of Q8_0, Q4_K_M"):
        open_model(f"{tmp_path / 'm'}:Q6_K", home, Job())


def test_a_folder_of_different_models_is_not_taken_for_quants(tmp_path, home):
    write_hollow("tiny", "Q4_K_M", tmp_path / "m/a.gguf")
    write_hollow("mistral-7b", "Q4_K_M", tmp_path / "m/b.gguf")
    with pytest.raises(Problem, match="2 different models"):
        open_model(str(tmp_path / "m"), home, Job())


@pytest.mark.parametrize(
    ("name", "quant"),
    [
        ("Qwen3.5-4B-UD-Q4_K_XL.gguf", "UD-Q4_K_XL"),
        ("llama-2-7b.q4_0.gguf", "Q4_0"),
        ("x-IQ2_XXS-00001-of-00002.gguf", "IQ2_XXS"),
        ("gpt-oss-20b-mxfp4.gguf", "MXFP4"),
        ("model-fp16.gguf", "F16"),
        ("Qwen2-7B.gguf", None),
    ],
)
def test_quants_are_read_from_names(name, quant):
    assert quant_in_name(name) == quant


def test_side_files_are_not_models():
    names = ["a-Q4_0.gguf", "mmproj-a.gguf", "imatrix_unsloth.gguf", "mtp-a.gguf", "._a-Q4_0.gguf", "README.md"]
    assert model_file_sets([*names, "a-f16.imatrix.gguf"]) == [["a-Q4_0.gguf"]]
    assert model_file_sets(["a-IQ4_XS-imatrix.gguf"]) == [["a-IQ4_XS-imatrix.gguf"]]


@pytest.mark.parametrize(
    ("typed", "reference"),
    [
        (" owner/repo:Q4_K_M ", HubReference("owner/repo", "Q4_K_M")),
        ("https://huggingface.co/owner/repo/tree/main", HubReference("owner/repo")),
        ("hf.co/owner/repo:Q8_0", HubReference("owner/repo", "Q8_0")),
        ("https://huggingface.co/o/r/resolve/v2/a%20b.gguf?download=true", HubReference("o/r", None, "v2", "a b.gguf")),
    ],
)
def test_hub_references(typed, reference):
    assert parse_reference(typed) == reference


@pytest.mark.parametrize(
    "typed", ["", "models/missing.gguf", "/no/such/place", "https://example.com/a/b", "~nobody/x/y", "https://[x"]
)
def test_what_is_neither_here_nor_on_the_hub_is_refused(typed):
    with pytest.raises(Problem):
        parse_reference(typed)
