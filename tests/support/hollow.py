"""Hollow GGUF files: a real model's shapes, every weight zero, as a sparse file.

llama.cpp loads, places and runs one like the real model, so it prints the real buffer sizes and reads the
real number of bytes for each token, while a 24 GB file takes a few MB of disk. This writer shares no code
with the app's reader.

    python -m tests.support.hollow mistral-small-24b Q8_0 out.gguf
"""

import itertools
import json
import math
import struct
import sys
from functools import cache
from pathlib import Path

import pytest

from elbowroom.app.store.sparse import write_sparse

LARGEST_SOLID = 64 << 20
SHAPES = Path(__file__).parent / "shapes"
# name: (ggml type id, weights per block, bytes per block)
TYPES = {
    "F32": (0, 1, 4),
    "F16": (1, 1, 2),
    "Q4_0": (2, 32, 18),
    "Q8_0": (8, 32, 34),
    "Q2_K": (10, 256, 84),
    "Q3_K": (11, 256, 110),
    "Q4_K": (12, 256, 144),
    "Q5_K": (13, 256, 176),
    "Q6_K": (14, 256, 210),
    "IQ4_XS": (23, 256, 136),
    "MXFP4": (39, 32, 17),
    "Q5_1": (7, 32, 24),
    "IQ2_XXS": (16, 256, 66),
    "IQ3_XXS": (18, 256, 98),
    "IQ3_S": (21, 256, 110),
}
# name: (general.file_type, most matrices, the matrices that get more bits, the output matrix)
QUANTS = {
    "F16": (1, "F16", "F16", "F16"),
    "Q8_0": (7, "Q8_0", "Q8_0", "Q8_0"),
    "Q6_K": (18, "Q6_K", "Q6_K", "Q6_K"),
    "Q5_K_M": (17, "Q5_K", "Q6_K", "Q6_K"),
    "Q4_K_M": (15, "Q4_K", "Q6_K", "Q6_K"),
    "Q4_0": (2, "Q4_0", "Q4_0", "Q6_K"),
    "IQ4_XS": (30, "IQ4_XS", "IQ4_XS", "Q6_K"),
    "Q3_K_M": (12, "Q3_K", "Q4_K", "Q6_K"),
    "Q2_K": (10, "Q2_K", "Q3_K", "Q6_K"),
    "MXFP4": (38, "Q8_0", "Q8_0", "Q8_0"),
}
NEVER_QUANTIZED = (".bias", "ffn_gate_inp", "ssm_conv1d", "token_types")
NEVER_QUANTIZED += ("_conv.", "ple_conv1d", "_clip.", "rel_bias", "_query.", "_norm")
ALIGNMENT = 32


class Packed(tuple):
    """(GGUF value type, bytes)"""


def load_shape(name):
    """Chat models lie in shapes/, those that build 9222 lacks in shapes/recent/, and the others in shapes/helpers/."""
    return json.loads(next(SHAPES.rglob(f"{name}.json")).read_text())


def cut_down(name, layers):
    """A shape's first layers, with a small vocabulary: the same kind of cache, in a file that loads at once."""
    shape = load_shape(name)
    shape["keys"]["block_count"] = layers
    blocks = [each | {"layers": [layer for layer in each["layers"] if layer < layers]} for each in shape["blocks"]]
    vocabulary = shape["tensors"]["token_embd.weight"][1]
    outer = {key: [1024 if size == vocabulary else size for size in sizes] for key, sizes in shape["tensors"].items()}
    return shape | {"blocks": [each for each in blocks if each["layers"]], "tensors": outer}


def tensors(model, quant):
    """Yield (name, shape, type name). A shape starts with the length of a row."""
    _, main, more, output = QUANTS[quant]
    count = model["keys"]["block_count"]

    def choose(name, shape, kind):
        if len(shape) == 1 or any(part in name for part in NEVER_QUANTIZED):
            kind = "F32"
        elif quant == "MXFP4" and "_exps" in name:
            kind = "MXFP4"
        return name, shape, kind if shape[0] % TYPES[kind][1] == 0 else "Q8_0"

    head = "output.weight" if "output.weight" in model["tensors"] else "token_embd.weight"
    for name, shape in sorted(model["tensors"].items()):
        yield choose(name, shape, output if name == head else main)
    blocks = {layer: block["tensors"] for block in model["blocks"] for layer in block["layers"]}
    for layer in range(count):
        # Mixed quants spend more bits on the outer eighths and on every third layer between.
        favoured = layer < count // 8 or layer >= 7 * count // 8 or (layer - count // 8) % 3 == 2
        for name, shape in blocks[layer].items():
            sensitive = favoured and name.startswith(("attn_v.", "ffn_down"))
            yield choose(f"blk.{layer}.{name}", shape, more if sensitive else main)


def size_of(shape, kind):
    _, block, size = TYPES[kind]
    return math.prod(shape) // block * size


def sized_tensors(model, quant, mib, other_type):
    """As `tensors`, for a real file of which only the size is known.

    The experts, or a dense model's layers, gain bits until that size is met. The rest is of `other_type`.
    """
    ladder = ["IQ2_XXS", "IQ3_XXS", "IQ3_S", "IQ4_XS"] if "IQ" in quant else ["Q3_K", "Q4_K"]
    ladder += ["Q5_K", "Q6_K", "Q8_0"]
    shapes, kinds, bulk = {}, {}, []
    for name, shape, kind in tensors(model, "Q8_0"):
        is_bulk = "_exps" in name if "expert_count" in model["keys"] else name.startswith("blk.")
        if kind == "F32" or (quant == "Q8_0" and (shape[0] % 256 or name == "output.weight")):
            pass
        elif shape[0] % 256:
            kind = "Q5_1" if is_bulk else "Q8_0"
        elif is_bulk:
            kind = ladder[0]
            bulk.append(name)
        else:
            kind = "Q6_K" if name == "output.weight" and other_type in ("Q4_K", "Q8_0") else other_type
        shapes[name], kinds[name] = shape, kind
    bulk.sort(key=lambda name: ("ffn_down" not in name, int(name.split(".")[1]) * 0.618 % 1))  # spread over the layers
    total = sum(size_of(shapes[name], kind) for name, kind in kinds.items())
    for kind, name in itertools.product(ladder[1:], bulk):
        if total < mib << 20:
            total += size_of(shapes[name], kind) - size_of(shapes[name], kinds[name])
            kinds[name] = kind
    if abs(total / (mib << 20) - 1) > 0.01:
        raise ValueError(f"The nearest size is {total >> 20} MiB, not {mib}.")
    return [(name, shapes[name], kind) for name, kind in kinds.items()]


@cache
def _vocabulary(size):
    """All logits are equal, so llama.cpp draws from the first 40 tokens. The one that ends the text goes last."""
    words, end = size - 259, size - 1
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{b:02X}>" for b in range(256)), *(f"\u2581w{k}" for k in range(words))]
    kinds = [2, 3, 3] + [6] * 256 + [1] * words
    for table in (tokens, kinds):
        table[2], table[end] = table[end], table[2]
    return {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.eos_token_id": end,
        "tokenizer.ggml.tokens": Packed(pack(tokens)),
        "tokenizer.ggml.token_type": Packed(pack(kinds)),
    }


def metadata(model, quant):
    return {
        "general.architecture": model["architecture"],
        "general.file_type": QUANTS[quant][0],
        **{f"{model['architecture']}.{key}": value for key, value in model["keys"].items()},
        **_vocabulary(model["tensors"]["token_embd.weight"][1]),
        **model.get("general", {}),  # keys that stand outside the architecture's own
    }


def pack(value, int_type=4):
    if isinstance(value, Packed):
        return value
    if isinstance(value, str):
        raw = value.encode()
        return 8, struct.pack("<Q", len(raw)) + raw
    if isinstance(value, list):
        items = [pack(item, int_type=5) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(raw for _, raw in items)
    kind, code = {bool: (7, "?"), float: (6, "f"), int: (int_type, "I")}[type(value)]
    return kind, struct.pack(f"<{code}", value)


def write_gguf(path, keys, infos, version=3, types=TYPES):
    out = [b"GGUF", struct.pack("<IQQ", version, len(infos), len(keys))]
    for key, value in keys.items():
        kind, raw = pack(value)
        out += [pack(key)[1], struct.pack("<I", kind), raw]
    offset = 0
    for name, shape, kind in infos:
        type_id, block, size = types[kind]
        out += [pack(name)[1], struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, type_id, offset)]
        offset += _aligned(math.prod(shape) // block * size)
    header = b"".join(out)
    path.parent.mkdir(parents=True, exist_ok=True)
    size = _aligned(len(header)) + offset
    if not write_sparse(path, header, size):
        if size > LARGEST_SOLID:
            pytest.skip(f"the disk of {path.parent} has no sparse files, and a hollow model would fill it")
        path.write_bytes(header.ljust(size, b"\0"))
    return path


def write_hollow(shape, quant, path, extra_keys=None, **options):
    """`shape` is a name in shapes/, or such a file's content."""
    model = load_shape(shape) if isinstance(shape, str) else shape
    return write_gguf(path, metadata(model, quant) | (extra_keys or {}), list(tensors(model, quant)), **options)


def write_shards(shape, quant, folder, stem, count):
    """As llama-gguf-split does: only the first holds the settings."""
    model = load_shape(shape)
    infos = list(tensors(model, quant))
    paths = []
    for number in range(count):
        keys = {
            **(metadata(model, quant) if number == 0 else {}),
            "split.no": Packed((2, struct.pack("<H", number))),
            "split.count": Packed((2, struct.pack("<H", count))),
            "split.tensors.count": Packed(pack(len(infos), int_type=5)),
        }
        paths.append(write_gguf(folder / f"{stem}-{number + 1:05d}-of-{count:05d}.gguf", keys, infos[number::count]))
    return paths


def write_side_head(shape, quant, path):
    """The prediction head of a `-mtp` shape, as a file of its own."""
    model = load_shape(shape)
    trunk = tuple(f"blk.{layer}." for layer in range(model["keys"]["block_count"] - 1))
    return write_gguf(path, metadata(model, quant), [t for t in tensors(model, quant) if not t[0].startswith(trunk)])


def write_assistant(shape, path):
    """Gemma 4's prediction head: four narrow layers that read the main model's cache."""
    main, width, hidden = load_shape(shape), 1024, 8192
    keys, (main_width, vocabulary) = main["keys"], main["tensors"]["token_embd.weight"]
    windowed, heads = [True, True, True, False], keys["attention.head_count"]
    keys = {key: value for key, value in keys.items() if key.startswith(("attention.", "rope.", "context_length"))}
    if isinstance(kv_heads := keys["attention.head_count_kv"], list):
        keys["attention.head_count_kv"] = [kv_heads[0]] * 3 + [kv_heads[-1]]
    keys |= {"block_count": 4, "nextn_predict_layers": 4, "attention.shared_kv_layers": 4}
    keys |= {"embedding_length": width, "embedding_length_out": main_width, "feed_forward_length": hidden}
    keys |= {"attention.sliding_window_pattern": windowed}
    outer = {"token_embd.weight": [width, vocabulary], "output_norm.weight": [width], "rope_freqs.weight": [256]}
    outer |= {
        "nextn.pre_projection.weight": [2 * main_width, width],
        "nextn.post_projection.weight": [width, main_width],
    }
    blocks = []
    for layer, is_windowed in enumerate(windowed):
        length = keys["attention.key_length_swa" if is_windowed else "attention.key_length"]
        block = {name: [width] for name in ("attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")}
        block |= {"attn_q": [width, heads * length], "attn_output": [heads * length, width], "attn_q_norm": [length]}
        block |= {"ffn_gate": [width, hidden], "ffn_up": [width, hidden], "ffn_down": [hidden, width]}
        block |= {"layer_output_scale": [1]}
        blocks.append({"layers": [layer], "tensors": {f"{name}.weight": sizes for name, sizes in block.items()}})
    model = {"architecture": "gemma4-assistant", "keys": keys, "tensors": outer, "blocks": blocks}
    return write_hollow(model, "Q8_0", path)


def write_projector(path, text_width, layers=27, side=896):
    """Gemma 3's vision tower, for a text model of any width."""
    width, hidden = 1152, 4304
    vision = {"image_size": side, "patch_size": 14, "embedding_length": width, "feed_forward_length": hidden}
    vision |= {"projection_dim": text_width, "block_count": layers, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    vision |= {"attention.head_count": 16, "attention.layer_norm_epsilon": 1e-6}
    keys = {"general.architecture": "clip", "clip.projector_type": "gemma3", "clip.has_vision_encoder": True}
    block = {name: [width, width] for name in ("attn_q", "attn_k", "attn_v", "attn_out")}
    block |= {"ffn_up": [width, hidden], "ffn_down": [hidden, width], "ln1": [width], "ln2": [width]}
    biased = {f"v.blk.{layer}.{name}": shape for layer in range(layers) for name, shape in block.items()}
    biased |= {"v.patch_embd": [14, 14, 3, width], "v.post_ln": [width]}
    infos = [(f"{name}.weight", shape, "F16" if len(shape) == 2 else "F32") for name, shape in biased.items()]
    infos += [(f"{name}.bias", shape[-1:], "F32") for name, shape in biased.items()]
    infos += [
        ("v.position_embd.weight", [width, (side // 14) ** 2], "F32"),
        ("mm.soft_emb_norm.weight", [width], "F32"),
    ]
    infos += [("mm.input_projection.weight", [text_width, width], "F16")]
    return write_gguf(path, keys | {f"clip.vision.{key}": value for key, value in vision.items()}, infos)


def _aligned(size):
    return -(-size // ALIGNMENT) * ALIGNMENT


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(f"{__doc__}\nQuants: {' '.join(QUANTS)}")
    write_hollow(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
