import json
import runpy

import pytest

from elbowroom.app.common.tables import json_table, resource_path
from elbowroom.app.common.units import GIB, MIB
from elbowroom.app.models.catalog import Listing, catalog, first_try, yardstick
from elbowroom.app.models.families import is_known
from elbowroom.app.models.outline import Quant
from elbowroom.app.models.reference import HubReference, parse_reference
from elbowroom.app.models.sketch import MIXES
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.planning.memory import kv_cache
from elbowroom.app.planning.search.ability import ability, rating
from elbowroom.app.planning.search.catalog_filter import twin_model
from elbowroom.app.planning.search.quality import quality_of
from elbowroom.app.planning.settings import Context
from tests.support.commands import ROOT
from tests.support.hollow import load_shape, tensors, write_gguf, write_shards
from tests.support.machines import variant, variant_from


def listing(name):
    return next(each for each in catalog() if each.name == name)


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "packaging" / "refresh_catalog.py"))


def test_every_listing_can_be_opened_planned_and_rated():
    parameters = [each.outline.parameters for each in catalog()]
    assert parameters == sorted(parameters)
    assert len({each.reference for each in catalog()}) == len(catalog()) >= 20
    for each in (*catalog(), first_try()):
        assert parse_reference(each.reference) == HubReference(each.reference)
        assert each.licence
        assert is_known(each.outline.architecture)
        assert each.everyday.variants[0].shape.parameters == each.outline.parameters
        assert each.original in [other.reference for other in (*catalog(), first_try())]
        assert set(each.scores) <= set(yardstick())
        assert all((rating(each, Purpose(purpose)) > 20) is bool(each.scores) for purpose in each.purposes)
        assert each.score_source.startswith("https://") is bool(each.scores)


def test_each_outline_accounts_for_its_published_sizes():
    for each in catalog():
        for quant in (quant for quant in each.quants if quant.size):
            calculated = each.outline.variant(Quant(quant.name), False).size
            assert calculated == pytest.approx(quant.size, rel=0.03 if quant.name in MIXES else 0.15), each.name


@pytest.mark.parametrize(
    ("name", "quant", "billions", "gib"),
    [
        ("gpt-oss 20B", "MXFP4", 20.91, 11.27),
        ("Llama 3.3 70B", "Q4_K_M", 70.55, 39.59),
        ("GLM-4.7 Flash", "Q8_0", 29.943, 29.65),
        ("Qwen3.5 122B A10B", "Q4_K_M", 122.112, 69.83),
    ],
)
def test_calculated_figures_agree_with_published_load_logs(name, quant, billions, gib):
    sketched = listing(name).outline.variant(Quant(quant), False)
    assert sketched.shape.parameters / 1e9 == pytest.approx(billions, rel=0.001)
    assert sketched.size / GIB == pytest.approx(gib, rel=0.02)


@pytest.mark.parametrize(
    ("name", "shape", "quant"),
    [
        ("gpt-oss 20B", "gpt-oss-20b", "MXFP4"),
        ("Gemma 4 E4B", "gemma-4-e4b", "Q8_0"),
        ("Gemma 4 26B A4B", "gemma-4-26b-a4b", "Q8_0"),
        ("Qwen3.6 35B A3B", "qwen3.5-35b-a3b", "Q4_K_M"),
        ("GLM-4.7 Flash", "glm-4.7-flash", "Q8_0"),
        ("Inkling 2 Mini", "inkling-2-mini", "Q8_0"),
        ("Qwen4 35B A3B", "qwen4-35b-a3b", "Q8_0"),
    ],
)
def test_an_outline_keeps_windows_recurrent_layers_and_experts(name, shape, quant):
    def layers(of):
        return [(b.attention, b.state, b.ffn_width, [part.name for part in b.parts]) for b in of.blocks]

    sketched, whole = listing(name).outline.variant(Quant(quant), True).shape, variant(shape, quant).shape
    assert layers(sketched) == layers(whole)
    assert sketched.size == pytest.approx(whole.size, rel=0.01)
    assert sketched.thinks


@pytest.mark.parametrize(("name", "published"), [("LFM2.5 8B A1B", 8_467_856_832), ("LFM2.5 24B A2B", 23_971_585_280)])
def test_the_small_mixtures_have_their_published_number_of_weights(name, published):
    assert listing(name).outline.parameters == pytest.approx(published, rel=2e-5)


@pytest.mark.parametrize(
    ("name", "published", "width", "layers"),
    [("MiniCPM5 2B", 2_516_756_480, 2048, 42), ("Spark X2.5 4B", 4_112_079_360, 2560, 36)],
)
def test_an_outline_lacks_only_the_norms_of_its_published_weights(name, published, width, layers):
    assert listing(name).outline.parameters + (2 * layers + 1) * width == published


@pytest.mark.parametrize(("ubatch", "kind", "published"), [(512, "f16", 4336), (256, "f16", 4296), (256, "q8_0", 2282)])
def test_inklings_cache_is_that_of_a_published_load(ubatch, kind, published):
    shape = listing("Inkling 2 Mini").everyday.variants[0].shape
    sizes = kv_cache.layer_sizes(shape, Context(131072, ubatch, type_k=kind, type_v=kind))
    assert (sum(sizes) - sum(block.state for block in shape.blocks)) / MIB == pytest.approx(published, abs=1)


def test_a_looped_layer_is_stored_once_and_worked_through_in_every_pass():
    blocks = listing("Inkling 2 Mini").outline.variant(Quant("Q8_0"), True).shape.blocks
    assert [block.weights.size > 0 for block in blocks] == [True] * 24 + [False] * 24
    assert blocks[6].parts[0].weights.size == blocks[0].parts[0].weights.size
    assert (
        blocks[6].parts[0].weights.read == 3 * blocks[0].parts[0].weights.read == 3 * blocks[18].parts[0].weights.read
    )


def test_muse_keeps_only_a_window_in_three_layers_of_four():
    shape = listing("Muse Glimmer 1.5 30B").everyday.variants[0].shape
    assert [block.attention.window for block in shape.blocks] == [2048, 2048, 2048, 0] * 13


@pytest.mark.parametrize("name", ["Muse Glimmer 1.5 30B", "gemma-4-E2B-it-qat"])
def test_training_for_4_bits_halves_the_loss_there_and_nowhere_else(name):
    def loss(quant, **general):
        content = load_shape("llama-3.1-8b") | {"general": general}
        return quality_of(variant_from(content, tensors(content, quant), f"m-{quant}.gguf")).loss

    named = {"general.name": name}
    assert loss("Q4_0", **named) == pytest.approx(0.46 * loss("Q4_0"))
    assert loss("Q2_K", **named) == loss("Q2_K")
    assert listing("Muse Glimmer 1.5 30B").everyday.variants[0].shape.trained_for_4_bits


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("Qwen3.5 4B", "qwen3.5-4b-mtp"),
        ("Qwen3.6 35B A3B", "qwen3.5-35b-a3b-mtp"),
        ("Qwen3.8 27B", "qwen3.5-27b-mtp"),
    ],
)
def test_a_head_in_the_file_or_in_a_twin_is_that_of_the_whole_header(name, shape):
    model, whole = listing(name).everyday, variant(shape, "Q4_K_M").shape
    sketched = (twin_model(model) or model).variants[0].shape
    assert sketched.layers == whole.layers
    assert sketched.head.blocks[0].attention == whole.head.blocks[0].attention
    assert sketched.head.size == pytest.approx(whole.head.size, rel=0.1)


@pytest.mark.parametrize(
    ("name", "file_size"), [("E2B", 97_817_664), ("E4B", 98_653_248), ("12B", 465_109_248), ("31B", 514_687_104)]
)
def test_a_side_head_accounts_for_its_published_file(name, file_size):
    model, vocabulary = listing(f"Gemma 4 {name}").model, 15_800_000
    assert all(model.head_for(each).size == pytest.approx(file_size - vocabulary, rel=0.002) for each in model.variants)


def test_a_larger_model_wins_at_three_bits_and_loses_at_two():
    def at(name, quant):
        quality = quality_of(listing(name).outline.variant(Quant(quant), True))
        return ability(listing(name), Purpose.CHAT, quality)

    assert at("Qwen3.5 9B", "Q3_K_M") > at("Qwen3.5 4B", "Q8_0")
    assert at("Qwen3.5 9B", "Q2_K") < at("Qwen3.5 4B", "Q4_K_M")


def test_the_catalog_is_laid_out_as_the_script_writes_it(script):
    text = resource_path("catalog.json").read_text(encoding="utf-8")
    assert script["catalog_text"](json.loads(text)) == text


def test_a_refresh_reads_real_headers_and_reports_what_has_gone(script, hub, tmp_path, capsys):
    old = json_table("catalog.json")["models"][0]
    rows = [old | {"reference": f"maker/{name}", "quants": {"Q4_K_M": {}, "Q8_0": {}}} for name in ("gone", "here")]
    path = tmp_path / "catalog.json"
    path.write_text(before := json.dumps({"models": rows}))
    shards = write_shards("qwen3-30b-a3b", "Q4_K_M", tmp_path / "shards", "moe-Q4_K_M", 2)
    hub.publish("maker/here", {shard.name: shard for shard in shards}, digest=lambda path: str(shards.index(path)) * 64)

    assert script["main"]([str(path), "--check"]) == 1
    assert path.read_text() == before
    said = capsys.readouterr().out
    assert "maker/gone was not found" in said
    assert "maker/here no longer has Q8_0. It has: Q4_K_M." in said

    assert script["main"]([str(path)]) == 1
    gone, here = json.loads(path.read_text())["models"]
    assert gone == rows[0]
    sketched, real = Listing.from_json(here).everyday.variants[0], variant("qwen3-30b-a3b", "Q4_K_M")
    assert sketched.size == real.size
    assert sketched.shape.active_parameters == pytest.approx(real.shape.active_parameters, rel=0.001)
    assert not sketched.shape.thinks
    assert all(asked for name, asked in hub.requests if name.endswith(".gguf"))


def test_a_refresh_reads_a_twin_and_reports_one_that_has_gone(script, hub, hollow, home):
    row = json_table("catalog.json")["models"][0] | {"reference": "maker/m-GGUF", "quants": {"Q4_K_M": {}}}
    row["twin"] = {"reference": "maker/m-MTP-GGUF"}
    hub.publish("maker/m-GGUF", {"m-Q4_K_M.gguf": hollow("qwen3.5-0.8b")}, digest=lambda path: "1" * 64)
    (trouble,) = script["refresh"](row, home)
    assert "Remove the twin" in trouble
    hub.publish("maker/m-MTP-GGUF", {"m-Q4_K_M.gguf": hollow("qwen3.5-0.8b-mtp")}, digest=lambda path: "2" * 64)
    assert not list(script["refresh"](row, home))
    head = Listing.from_json(json.loads(json.dumps(row))).model.twin.head
    assert head.size == pytest.approx(variant("qwen3.5-0.8b-mtp", "Q4_K_M").shape.head.size, rel=0.01)


def test_a_refresh_reads_a_side_head_and_reports_one_that_has_gone(script, hub, hollow, home, tmp_path):
    known = listing("Gemma 4 E4B")
    row = next(each for each in json_table("catalog.json")["models"] if each["name"] == known.name)
    row = row | {"quants": {"Q4_K_M": {}}, "side_head": {"file": "mtp-m.gguf"}}
    header = known.side_head.outline.header(Quant("Q8_0"))
    keys = {key: list(value) if isinstance(value, tuple) else value for key, value in header.keys.items()}
    side = write_gguf(tmp_path / "side.gguf", keys, [(each.name, each.shape, each.type) for each in header.tensors])
    files = {"m-Q4_K_M.gguf": hollow("gemma-4-e4b"), "mtp-other.gguf": side}
    hub.publish(known.reference, files, digest=lambda path: ("1" if path is side else "2") * 64)
    (trouble,) = script["refresh"](row, home)
    assert "Its heads are: mtp-other.gguf" in trouble
    row["side_head"]["file"] = "mtp-other.gguf"
    assert not list(script["refresh"](row, home))
    assert Listing.from_json(json.loads(json.dumps(row))).model.side_head == known.model.side_head


def test_a_refresh_that_fails_loses_nothing(script, hub, tmp_path, capsys):
    path = tmp_path / "catalog.json"
    hub.pages["/api/models/maker/model"] = (503, {})
    for text, said in (
        ('{"models": [{"reference": "maker/model", "quants": {"Q8_0": {}}}]}', "error 503"),
        ("[1, 2", "is not a catalog"),
    ):
        path.write_text(text)
        assert script["main"]([str(path)]) == 1
        assert said in capsys.readouterr().err
        assert path.read_text() == text
