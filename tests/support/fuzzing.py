"""Spoils GGUF headers at random, and takes them as far as a printed plan."""

import io
import json
import math
import struct
from functools import cache

from elbowroom.app.diagnosis.plan_json import recommendation_to_json
from elbowroom.app.models.gguf_reader import read_header
from elbowroom.app.models.variants import model_of, variant_of
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.recommendation import recommend
from tests.support import hollow
from tests.support.machines import reference_desktop

SHAPES = sorted(path.stem for path in hollow.SHAPES.glob("*.json"))
_NUMBERS = [0, 1, 2, 3, 7, 31, 255, 1000, 4096, 65535, 1 << 20, 1 << 30, (1 << 31) - 1, (1 << 32) - 1]
_VALUES = [*_NUMBERS, True, False, 0.5, -1.0, math.nan, math.inf, "", "x\x1b[2J", [0], [1, 0, 1 << 20], ["a"]]
_SELDOM_SET = ["expert_count", "expert_used_count", "nextn_predict_layers", "ssm.inner_size", "ssm.state_size"]
_SELDOM_SET += [f"attention.{key}" for key in ("sliding_window", "sliding_window_pattern", "shared_kv_layers")]


@cache
def _sound(shape):
    model = hollow.load_shape(shape)
    keys = {f"{model['architecture']}.{key}": value for key, value in model["keys"].items()}
    return model["architecture"], keys, list(hollow.tensors(model, "Q4_K_M"))


def mutated(shape, chance):
    """(header, file size). Changes to settings and tensors get past the reader, and those to bytes test it."""
    architecture, keys, tensors = _sound(shape)
    keys, tensors = {"general.architecture": architecture, **keys}, list(tensors)
    for _ in range(chance.randint(0, 3)):
        key = chance.choice([*keys, "split.count", "general.file_type", *(f"{architecture}.{k}" for k in _SELDOM_SET)])
        keys[key] = chance.choice(_VALUES)
        if chance.random() < 0.2:
            del keys[key]
    for _ in range(chance.randint(0, 2)):
        index = chance.randrange(chance.choice([3, len(tensors)]))
        name, _, kind = tensors[index]
        sizes = [chance.choice(_NUMBERS[:11]) for _ in range(chance.randint(0, 2))]
        tensors[index : index + 1] = chance.choice([[], [(name, sizes, kind)]])
    header, offset = bytearray(b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))), 0
    for key, value in keys.items():
        kind, raw = hollow.pack(value)
        header += hollow.pack(key)[1] + struct.pack("<I", kind) + raw
    for name, sizes, kind in tensors:
        number, block, size = hollow.TYPES[kind]
        header += hollow.pack(name)[1] + struct.pack(f"<I{len(sizes)}QIQ", len(sizes), *sizes, number, offset)
        offset += math.prod(sizes) // block * size
    for _ in range(chance.choice([0, 0, 1, 4])):
        header[chance.randrange(chance.choice([min(1500, len(header)), len(header)]))] = chance.randrange(256)
    return bytes(header), len(header) + 32 + offset


def plan_of(header, size):
    variant = variant_of("m.gguf", [read_header(io.BytesIO(header).read, size, "m.gguf")], size)
    advice = recommend(model_of(None, "m.gguf", {"m.gguf": variant}), Situation(reference_desktop()))
    json.dumps(recommendation_to_json(advice), allow_nan=False)
    return advice.best
