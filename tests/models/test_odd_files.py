"""Files as people have them."""

import io
import os
import shutil
import struct
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.models.gguf_reader import read_header
from elbowroom.app.models.opening import loadable_path, open_model
from tests.support.fuzzing import SHAPES, mutated, plan_of
from tests.support.hollow import Packed, pack, write_gguf, write_hollow, write_projector, write_shards
from tests.support.imported import served
from tests.support.systems import has_symlinks, needs_symlinks


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "мои модели 模型").mkdir()
    return path


def opened(path, home):
    return open_model(str(path), home, Job())


def content(data):
    return lambda path: path.write_bytes(data)


def gguf(keys, *tensors, shape=(32, 32)):
    return lambda path: write_gguf(path, keys, [(name, shape, "F16") for name in tensors])


def tiny(**keys):
    return lambda path: write_hollow("tiny", "Q8_0", path, {f"llama.{key}": value for key, value in keys.items()})


def half(path):
    os.truncate(tiny()(path), path.stat().st_size // 2)


UNFINISHED = [f"m.gguf.{ending}" for ending in ("part", "crdownload", "download", "downloadInProgress", "!qB", "tmp")]
UNFINISHED += ["Unconfirmed 1.crdownload", "ab12.incomplete", "incomplete-m.gguf", f"sha256-{'a' * 64}-partial"]
KINDS = [
    *((name, tiny(), "unfinished download") for name in UNFINISHED),
    ("m.gguf", half, "unfinished download"),
    ("m.gguf", lambda path: (tiny()(path), path.with_name("m.gguf.aria2").touch()), "unfinished download"),
    ("m.gguf", lambda path: (path.touch(), path.with_name("m.Xy3_.gguf.part").touch()), "unfinished download"),
    ("m.gguf.part1of2", half, "Join all the pieces"),
    ("m.gguf", content(b""), "is empty"),
    ("m.gguf", content(b"version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
    ("m.gguf", content(b"<!-- saved from url -->\n<html>"), "web page"),
    ("m.gguf", content("<html>".encode("utf-16")), "web page"),
    ("m.gguf", content(b"Entry not found"), "error message"),
    ("m.gguf", content(b"\x1f\x8b\x08"), "archive"),
    ("m.ggmlv3.q4_0.bin", content(b"tjgg\3\0\0\0"), "old GGML"),
    ("mmproj-F16.gguf", lambda path: write_projector(path, 256, 1), "vision projector"),
    ("m.gguf", gguf({"general.architecture": "llama", "general.type": "adapter"}), "LoRA adapter"),
    ("m.gguf", gguf({"general.architecture": "llama"}, "blk.0.attn_q.weight.lora_a"), "LoRA adapter"),
    ("m.gguf", gguf({"general.architecture": "nomic-bert"}), "layers are missing"),
    ("m.gguf", gguf({"general.architecture": "t5encoder"}), "text encoder"),
    ("m.gguf", tiny(**{"attention.causal": False, "decision.type": "d1"}), "decision model"),
    ("m.gguf", gguf({"general.architecture": "flux"}), "image model"),
    ("m.gguf", gguf({}, "model.diffusion_model.out.0.weight"), "image model"),
    ("m.gguf", gguf({"general.architecture": "pig"}, "double_blocks.0.img_attn.qkv.weight"), "image model"),
    ("m.gguf", gguf({"general.architecture": "wan"}, "patch_embedding.weight", shape=(2, 2, 1, 16, 8)), "image model"),
    ("m.gguf", tiny(block_count=900), "layers are missing"),
    ("m.gguf", tiny(**{"attention.head_count": 4_000_000_000}), "head_count is impossible"),
    pytest.param("m.gguf", lambda path: path.symlink_to("gone.gguf"), "link to gone.gguf", marks=needs_symlinks),
    pytest.param("m.gguf", lambda path: path.symlink_to("m.gguf"), "link to m.gguf", marks=needs_symlinks),
]


@pytest.mark.parametrize(("name", "write", "message"), KINDS)
def test_a_file_is_named_for_what_it_is_alone_or_in_a_folder(folder, home, name, write, message):
    write(folder / name)
    for chosen in (folder / name, folder):
        with pytest.raises(Problem, match=message):
            opened(chosen, home)


def test_a_chat_model_may_say_that_it_does_not_pool(folder, home):
    assert opened(tiny(pooling_type=0)(folder / "m.gguf"), home).variants


@pytest.mark.parametrize("name", ["model", "qwen2.5-0.5b", "MODEL.GGUF", "my model (1).gguf", "模型 🙂.gguf", "m.bin"])
@pytest.mark.parametrize("place", [shutil.copy, pytest.param(os.symlink, marks=needs_symlinks)])
def test_any_name_works_as_a_file_or_a_link_and_in_a_folder(folder, home, hollow, name, place):
    place(hollow("tiny"), folder / name)
    (folder / "LICENSE").write_text("MIT")
    for chosen in (folder / name, folder):
        assert [(v.path, v.quant) for v in opened(chosen, home).variants] == [(folder / name, "Q4_K_M")]


@needs_symlinks
def test_a_folder_offers_a_linked_file_once_and_mentions_what_is_unfinished(folder, home):
    path = write_hollow("tiny", "Q8_0", folder / "tiny-Q8_0.gguf")
    (folder / "latest.gguf").symlink_to(path)
    (folder / "tiny-Q4_0.gguf.part").touch()
    model = opened(folder, home)
    assert [variant.path for variant in model.variants] == [path]
    assert model.notes == ("tiny-Q4_0.gguf.part is an unfinished download. It was left out.",)


@pytest.mark.parametrize("name", ["latest", "m-00002-of-00002.gguf"])
@needs_symlinks
def test_a_link_to_a_later_shard_opens_the_set_where_it_lies(tmp_path, folder, home, name):
    shards = write_shards("tiny", "Q8_0", tmp_path / "elsewhere", "m", 2)
    (folder / name).symlink_to(shards[1])
    assert opened(folder / name, home).variants[0].path == opened(folder, home).variants[0].path == shards[0]


@pytest.mark.parametrize("rename", [str.upper, lambda name: name.removesuffix(".gguf")])
@pytest.mark.each_engine
def test_shards_under_other_names_open_and_load(folder, home, engine, rename):
    shards = [path.rename(folder / rename(path.name)) for path in write_shards("tiny", "Q8_0", folder, "m", 2)]
    assert opened(shards[1], home).variants[0].path == opened(folder, home).variants[0].path == shards[0]
    if has_symlinks():
        with served(engine, loadable_path(shards[0], home)) as model:
            assert model.ids("a")
    else:
        with pytest.raises(Problem, match="cannot find the other parts"):
            loadable_path(shards[0], home)


def test_a_missing_first_shard_and_a_shard_of_another_set_are_named(folder, home):
    shards = write_shards("tiny", "Q8_0", folder, "m", 3)
    shutil.copy(shards[1], shards[2])
    with pytest.raises(Problem, match="do not belong together"):
        opened(shards[0], home)
    shards[0].unlink()
    for chosen in (shards[1], folder):
        with pytest.raises(Problem, match=r"m-00001-of-00003\.gguf is missing"):
            opened(chosen, home)


def test_a_merged_file_that_kept_the_name_of_a_shard_opens(folder, home):
    assert opened(write_hollow("tiny", "Q8_0", folder / "m-00001-of-00002.gguf"), home).variants


def setting(kind, value):
    return pack("key")[1] + struct.pack("<I", kind) + value


@pytest.mark.parametrize(
    ("tensors", "keys", "rest"),
    [
        (1 << 40, 0, b""),
        (0, 1 << 40, b""),
        (0, 1, struct.pack("<Q", 200 * MIB)),
        (0, 1, setting(8, struct.pack("<Q", 200 * MIB))),
        (0, 1, setting(9, struct.pack("<IQ", 0, 200 * MIB))),
        (0, 1, setting(9, struct.pack("<IQ", 8, 4_000_000))),
        (0, 1, setting(9, struct.pack("<IQQ", 8, 2, 200 * MIB))),
        (0, 60_000, setting(9, struct.pack("<IQ", 0, 1024) + bytes(1024)) * 300),
        (0, 60_000, setting(8, struct.pack("<Q", 60_000) + bytes(60_000)) * 150),
        (1, 0, pack("t")[1] + struct.pack("<I4Q", 4, *[1 << 39] * 4)),
    ],
    ids=range(10),
)
def test_an_absurd_header_of_a_large_file_is_refused_after_little_reading(tensors, keys, rest):
    start, asked = io.BytesIO(b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest), []

    def read(size):
        asked.append(size)
        return start.read(size).ljust(size, b"\0")

    tracemalloc.start()
    try:
        with pytest.raises(Problem, match="impossibl"):
            read_header(read, 20 * GIB, "m")
        assert tracemalloc.get_traced_memory()[1] < 16 * MIB
    finally:
        tracemalloc.stop()
    assert sum(asked) < len(rest) + MIB


def test_a_setting_of_the_wrong_type_is_refused(folder, home):
    with pytest.raises(Problem, match="context_length is impossible"):
        opened(tiny(context_length=Packed(pack(float("nan"))))(folder / "m.gguf"), home)


@given(st.sampled_from(SHAPES), st.randoms(use_true_random=True))
def test_a_spoiled_header_gives_a_plan_or_a_problem(shape, chance):
    with suppress(Problem):
        assert plan_of(*mutated(shape, chance)).variant.shape.blocks
