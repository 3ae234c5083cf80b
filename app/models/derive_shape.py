"""Works out a model's Shape from its header, and refuses a file that holds no language model."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.models.families import family_of
from elbowroom.app.models.gguf_reader import Header, Tensor
from elbowroom.app.models.roles import is_causal, pooling_of, role_of
from elbowroom.app.models.shape import UNLOADED, Attention, Block, Head, Part, Shape, Weights

_ADAPTER = "a LoRA adapter, which goes on top of a model"
_PROJECTOR = "a vision projector, which goes beside a model"
_BY_TYPE = {"adapter": _ADAPTER, "imatrix": "an importance matrix", "mmproj": _PROJECTOR, "projector": _PROJECTOR}
_BY_FAMILY_KIND: dict[str | None, str] = {
    "projector": _PROJECTOR,
    "speech": "a speech model",
    "draft": "a draft model, which only speeds up another",
    "diffusion": "a text diffusion model, which the server cannot run",
}
# These are not among llama.cpp's architectures, so its source says nothing of them.
_BY_FOREIGN_ARCHITECTURE = {
    **dict.fromkeys(
        ("flux", "sd1", "sd3", "sdxl", "aura", "hidream", "qwen_image", "lumina2", "stable-diffusion"), "an image model"
    ),
    **dict.fromkeys(("wan", "ltxv", "hyvid", "cosmos"), "an image model for video"),
    "whisper": "a speech model",
    "controlvector": "a control vector, which goes on top of a model",
}
# llama.cpp loads these as it does embedding models, but they serve other ends.
_BY_ENCODER_ARCHITECTURE = {"t5encoder": "a text encoder, which goes beside an image model"}
_ENCODERS_WITH_CACHE = ("llama-embed",)
_ENCODERS_WITH_TIED_OUTPUT = ("gemma-embedding", *_ENCODERS_WITH_CACHE)  # They load it, and never use it.
_ENCODER_WINDOW_PERIOD = 6  # Without a cache, it only matters that there are both kinds of layer.
# stable-diffusion.cpp writes no architecture, and other tools make theirs up.
_BY_TENSOR = {
    r".*\.lora_[ab]$": _ADAPTER,
    r"(?:model\.)?diffusion_model\.|(?:first_stage|cond_stage)_model\.|(?:unet|vae|img_in|[xt]_embedder)\."
    r"|(?:double|single|joint|input|down|transformer)_blocks\.|patch_embedding\.|decoder\.conv_in\.": "an image model",
    r"v\.blk\.|mm\.": _PROJECTOR,
}

_BLOCK_TENSOR = re.compile(r"blk\.(\d{1,9})\.(.+)")
_INPUTS = ("token_embd.", "per_layer_token_embd.", "position_embd.", "token_types.")
_WITH_FIRST_BLOCK = ("per_layer_model_proj.", "per_layer_proj_norm.")
# In the order that they leave the GPU. --n-cpu-moe moves the same experts, with their biases.
_EXPERT_PARTS = tuple(f"ffn_{name}_{kind}exps" for kind in ("", "ch") for name in ("down", "gate_up", "gate", "up"))
_DENSE_PARTS = ("ffn_down", "ffn_gate", "ffn_up")
_MOST_BLOCKS = 1024
TABLE = "per_layer_token_embd.weight"
# No key says that a model was trained for 4 bits, so its name has to.
_TRAINED_FOR_4_BITS = re.compile(r"(?<![a-z])qat(?![a-z])|muse.glimmer.1\.5", re.IGNORECASE)
_LARGEST_RESIDENT_TABLE = 4 << 30  # llama.cpp's own limit, for --lazy-mode auto
# Far above any real model's, by how a setting's name ends.
_LARGEST_SETTINGS = {
    (".block_count", ".head_count", ".head_count_kv"): 1 << 12,
    (".expert_count", ".expert_used_count", ".key_length", ".value_length"): 1 << 16,
    (".embedding_length", ".feed_forward_length"): 1 << 22,
    (".context_length",): 1 << 30,
}
_CHOOSE_ANOTHER = "Choose the main model's file instead, or another model."

Layer = dict[str, Tensor]  # by name, without the layer's own prefix


def other_kind(header: Header) -> str | None:
    """Return the words that complete "This file is ...", or None if it may be a model that we serve."""
    architecture = str(header.keys.get("general.architecture", ""))
    kind = _BY_TYPE.get(str(header.keys.get("general.type"))) or _BY_FOREIGN_ARCHITECTURE.get(architecture)
    kind = kind or _BY_FAMILY_KIND.get(family_of(architecture).kind)
    if kind := kind or _BY_ENCODER_ARCHITECTURE.get(architecture):
        return kind
    if f"{architecture}.decision.type" in header.keys and (pooling_of(header) or not is_causal(header)):
        return "a decision model, which only chooses among given answers"
    if any(tensor.name == "token_embd.weight" for tensor in header.tensors) or header.keys.get("split.count"):
        return None
    for pattern, kind in _BY_TENSOR.items():
        if any(re.match(pattern, tensor.name) for tensor in header.tensors):
            return kind
    return None


class _Keys:
    """Reads the architecture's own settings, some of which have one value for each layer."""

    def __init__(self, header: Header, architecture: str) -> None:
        self.architecture = architecture
        self.family = family_of(architecture)
        self.is_encoder = self.family.kind == "embedding"
        self.has_cache = not self.is_encoder or architecture in _ENCODERS_WITH_CACHE
        prefix = f"{architecture}."
        self.values = {key.removeprefix(prefix): value for key, value in header.keys.items() if key.startswith(prefix)}
        self._numbers = {key: _whole(value) for key, value in self.values.items() if not isinstance(value, tuple)}

    def is_list(self, key: str) -> bool:
        return isinstance(self.values.get(key), tuple)

    def get(self, key: str, default: int = 0, layer: int = 0) -> int:
        number = self._numbers.get(key)
        if number is None and isinstance(values := self.values.get(key), tuple) and layer < len(values):
            number = _whole(values[layer])
        return default if number is None else number


def _whole(value: object) -> int | None:
    return int(value) if isinstance(value, int | float) and 0 <= value < 1 << 32 else None


def derive_shape(headers: Sequence[Header], name: str, layers: Mapping[int, Layer] | None = None) -> Shape:
    """Work out the shape from the `headers` of a file, or of all its shards in order.

    An outline gives its `layers` apart from the header. Those that share one object are worked out only once.
    """
    first = headers[0]
    keys = _Keys(first, one_line(str(first.keys.get("general.architecture", "")), 60))
    if kind := other_kind(first):
        raise Problem(f"{name} is {kind}. It cannot chat.", _CHOOSE_ANOTHER)
    _refuse_absurd_settings(first, keys, name)
    outer, inner = _by_layer(headers)
    for layer, tensors in (layers or {}).items():
        inner[layer] = inner[layer] | tensors if layer in inner else tensors
    count, embedding = keys.get("block_count"), outer.get("token_embd.weight")
    in_use = count - keys.get("nextn_predict_layers")  # the rest only draft tokens, and are not loaded
    complete = 0 < in_use <= count <= _MOST_BLOCKS and embedding and len(embedding.shape) == 2 and embedding.weights
    # Only Deci's search leaves some layers with nothing in them.
    if not embedding or not complete or len(inner) < (1 if keys.architecture == "deci" else in_use):
        raise Problem(f"{name} does not hold a whole language model: its layers are missing.", _CHOOSE_ANOTHER)
    in_layers = [inner[layer] for layer in range(in_use)]
    looped, passes = _loop(keys, in_use)
    blocks = _unrolled(_blocks(keys, in_layers, embedding.shape[0]), looped, passes)
    tied = "output.weight" not in outer and (not keys.is_encoder or keys.architecture in _ENCODERS_WITH_TIED_OUTPUT)
    inputs = [tensor for tensor in outer.values() if tensor.name.startswith(_INPUTS)]
    outputs = [tensor for tensor in outer.values() if tensor not in inputs] + [embedding] * tied
    loaded = _counted(in_layers)
    table = outer.get(TABLE)
    template = str(first.keys.get("tokenizer.chat_template", ""))
    return Shape(
        architecture=keys.architecture,
        known_family=keys.family.usual_memory or keys.is_encoder,
        blocks=(*blocks, *[UNLOADED] * (count - in_use)),
        input_size=sum(tensor.size for tensor in inputs),
        output=_weights(outputs, keys),
        tied_size=embedding.size * tied,
        width=embedding.shape[0],
        per_layer_width=keys.get("embedding_length_per_layer_input"),
        vocabulary=embedding.shape[1],
        trained_context=keys.get("context_length") or 4096,
        experts=keys.get("expert_count"),
        experts_used=keys.get("expert_used_count"),
        parameters=sum(tensor.weights for tensor in outer.values()) + sum(n * tensor.weights for tensor, n in loaded),
        type_shares=_type_shares([*loaded, *((tensor, 1) for tensor in outputs)], keys),
        expert_type_shares=_type_shares([(tensor, n) for tensor, n in loaded if "exps." in tensor.name], keys),
        thinks=any(mark in template for mark in ("enable_thinking", "<think>", "<|channel|>", "[THINK]")),
        calls_tools="tools" in template or "tokenizer.chat_template.tool_use" in first.keys if template else None,
        head=_head(keys, inner, embedding.shape[0], _weights(outputs, keys)) if keys.family.guesses else None,
        lazy_size=table.size if table and keys.family.lazy_table and table.size > _LARGEST_RESIDENT_TABLE else 0,
        role=role_of(first, outer, name),
        pooling=pooling_of(first),
        causal=is_causal(first),
        has_cache=keys.has_cache,
        trained_for_4_bits=bool(_TRAINED_FOR_4_BITS.search(str(first.keys.get("general.name", "")))),
        passes=passes,
        looped=tuple(looped),
    )


def derive_side_head(header: Header, name: str, model: Shape) -> Head | None:
    """Return the head that this file holds for `model`. None if it holds a whole model, or another model's head."""
    keys = _Keys(header, str(header.keys.get("general.architecture", "")))
    _refuse_absurd_settings(header, keys, name)
    outer, inner = _by_layer([header])
    embedding = outer.get("token_embd.weight")
    if keys.architecture == model.architecture:
        suits = keys.family.guesses and 0 not in inner and keys.get("embedding_length") == model.width
    else:
        suits = (
            keys.architecture == f"{model.architecture}-assistant" and keys.get("embedding_length_out") == model.width
        )
    if not suits or not embedding or embedding.shape[1:] != (model.vocabulary,):
        return None
    outputs = [tensor for tensor in outer.values() if tensor is not embedding or "output.weight" not in outer]
    output = _weights(outputs, keys)
    if keys.architecture == model.architecture:
        head = _head(keys, inner, model.width, output)
        return head and replace(head, output_size=output.size, input_size=embedding.size)
    # Gemma's assistant is a small model of its own, which reads the main model's cache.
    blocks = [_block(keys, layer, inner[layer], embedding.shape[0]) for layer in sorted(inner)]
    blocks = [replace(b, attention=b.attention and replace(b.attention, caches_keys=False)) for b in blocks]
    work = sum((block.weights for block in blocks), output)
    return Head(tuple(blocks), work, output.size, embedding.size) if blocks else None


def _by_layer(headers: Sequence[Header]) -> tuple[dict[str, Tensor], dict[int, Layer]]:
    """Return the tensors outside the layers, and those of each layer."""
    outer: dict[str, Tensor] = {}
    inner: dict[int, Layer] = defaultdict(dict)
    for tensor in (tensor for header in headers for tensor in header.tensors):
        if found := _BLOCK_TENSOR.fullmatch(tensor.name):
            inner[int(found[1])][found[2]] = tensor
        elif tensor.name.startswith(_WITH_FIRST_BLOCK):
            inner[0][tensor.name] = tensor
        else:
            outer[tensor.name] = tensor
    return outer, inner


def _head(keys: _Keys, inner: dict[int, Layer], width: int, output: Weights) -> Head | None:
    """Return the prediction head, or None, since some files name a head in their keys and leave its tensors out."""
    layers = range(keys.get("block_count") - keys.get("nextn_predict_layers"), keys.get("block_count"))
    if not layers or not all("nextn.eh_proj.weight" in inner.get(layer, ()) for layer in layers):
        return None
    first = inner[layers[0]]  # each guess passes through one of its layers
    work = _weights((tensor for name, tensor in first.items() if not name.startswith("nextn.embed_tokens")), keys)
    blocks = tuple(_block(keys, layer, inner[layer], width) for layer in layers)
    return Head(blocks, work if "nextn.shared_head_head.weight" in first else work + output)


def _refuse_absurd_settings(header: Header, keys: _Keys, name: str) -> None:
    for key, value in header.keys.items():
        if not key.startswith(f"{keys.architecture}."):
            continue
        if most := next((most for endings, most in _LARGEST_SETTINGS.items() if key.endswith(endings)), None):
            values = value if isinstance(value, tuple) else (value,)
            if not all(isinstance(each, int | float) and 0 <= each <= most for each in values):
                raise Problem(f"{name} is damaged: its {one_line(key, 80)} is impossible.", "Download it again.")


def _weights(tensors: Iterable[Tensor], keys: _Keys) -> Weights:
    experts = keys.get("expert_count")
    share_in_use = min(keys.get("expert_used_count") / experts, 1) if experts else 1
    size = read = active = 0
    for tensor in tensors:
        share = share_in_use if "exps." in tensor.name else 1
        size += tensor.size
        read += int(tensor.size * share)
        active += int(tensor.weights * share)
    return Weights(size, read, active)


def _counted(layers: Sequence[Layer]) -> list[tuple[Tensor, int]]:
    """Pair each tensor with the number of layers that share it."""
    counts, distinct = Counter(map(id, layers)), {id(layer): layer for layer in layers}
    return [(tensor, counts[key]) for key, layer in distinct.items() for tensor in layer.values()]


def _type_shares(counted: Sequence[tuple[Tensor, int]], keys: _Keys) -> dict[str, float]:
    groups: dict[tuple[str, int], list[Tensor]] = defaultdict(list)
    for tensor, count in counted:
        groups[tensor.type, count].append(tensor)
    active: Counter[str] = Counter()
    for (kind, count), group in groups.items():
        active[kind] += count * _weights(group, keys).active
    return {kind: count / max(sum(active.values()), 1) for kind, count in active.items()}


def _blocks(keys: _Keys, layers: Sequence[Layer], width: int) -> list[Block]:
    """Work out a block once for all the layers that share their tensors and their settings."""
    lists = [value for value in keys.values.values() if isinstance(value, tuple)]
    first_shared = _first_shared_cache(keys)
    known: dict[tuple[object, ...], Block] = {}
    blocks = []
    for layer, tensors in enumerate(layers):
        key = id(tensors), _window(keys, layer), layer < first_shared, *[each[layer : layer + 1] for each in lists]
        if key not in known:
            known[key] = _block(keys, layer, tensors, width)
        blocks.append(known[key])
    return blocks


def _loop(keys: _Keys, layers: int) -> tuple[range, int]:
    """Return the layers that a token passes through several times, and how many times."""
    start, end, passes = (keys.get(f"loop.{name}") for name in ("start", "end", "count"))
    is_sound = passes > 1 and start < end <= layers and passes * (end - start) <= _MOST_BLOCKS
    return (range(start, end), passes) if is_sound else (range(0), 1)


def _unrolled(blocks: list[Block], looped: range, passes: int) -> list[Block]:
    """Return the blocks as llama.cpp numbers them for -ngl (inkling2-loop.cpp).

    Each further pass over a layer comes after all the layers, with a cache of its own. Its work is done where the
    layer's weights are, so it is counted with them.
    """

    def repeated(weights: Weights) -> Weights:
        return Weights(weights.size, passes * weights.read, passes * weights.active)

    stored, further = list(blocks), []
    for layer in looped:
        block = blocks[layer]
        parts = tuple(Part(part.name, repeated(part.weights)) for part in block.parts)
        stored[layer] = replace(block, weights=repeated(block.weights), parts=parts)
        further.append(replace(block, weights=Weights(), parts=(), largest_fixed=0))
    return stored + further * (passes - 1)


def _block(keys: _Keys, layer: int, tensors: dict[str, Tensor], width: int) -> Block:
    by_stem: dict[str, list[Tensor]] = defaultdict(list)
    for name, tensor in tensors.items():
        by_stem[name.partition(".")[0]].append(tensor)
    movable = _EXPERT_PARTS if keys.get("expert_count") else _DENSE_PARTS
    parts = tuple(Part(stem, _weights(by_stem[stem], keys)) for stem in movable if stem in by_stem)
    recurrent = any(stem.startswith(("ssm_", "shortconv", "time_mix")) for stem in by_stem)
    biased = "attn_rel" in by_stem
    attends = "attn_output" in by_stem or not (recurrent or keys.is_list("attention.head_count_kv"))
    mixers = [tensor for name, tensor in tensors.items() if name.startswith(("attn_q", "ssm_in", "shortconv"))]
    attention, state = _attention(keys, layer, width) if attends else None, _state(keys, width) if recurrent else 0
    if attention and biased:  # Inkling also convolves its keys, its values and both of a layer's outputs.
        attention = replace(attention, biased=True)
        state = _state(keys, 2 * (attention.kv_heads * attention.key_length + width))
    if attention and keys.architecture == "qwen4exp":  # It caches each index key both raw and pooled.
        attention = replace(attention, index_length=2 * keys.get("attention.indexer.key_length"))
    return Block(
        weights=_weights(tensors.values(), keys),
        parts=parts,
        attention=attention,
        state=state,
        mixer_width=max((tensor.shape[-1] for tensor in mixers), default=width),
        ffn_width=max(
            _row_length(tensors, "ffn_down.weight"),
            _row_length(tensors, "ffn_down_exps.weight") * keys.get("expert_used_count"),
        ),
        largest_fixed=max((t.size for stem, group in by_stem.items() if stem not in movable for t in group), default=0),
    )


def _row_length(tensors: dict[str, Tensor], name: str) -> int:
    return tensors[name].shape[0] if name in tensors else 0


def _attention(keys: _Keys, layer: int, width: int) -> Attention | None:
    heads = keys.get("attention.head_count", layer=layer)
    kv_heads = keys.get("attention.head_count_kv", heads, layer)
    if not heads or not kv_heads:
        return None
    window = _window(keys, layer)
    key_length, value_length = (
        keys.get(f"attention.{kind}_length_swa" if window else "")
        or keys.get(f"attention.{kind}_length")
        or width // heads
        for kind in ("key", "value")
    )
    own_cache = keys.has_cache and layer < _first_shared_cache(keys)
    latent = keys.get("attention.key_length_mla") > 0 and keys.get("attention.value_length_mla") > 0
    return Attention(heads, kv_heads, key_length, value_length, window, own_cache, own_cache and not latent)


def _first_shared_cache(keys: _Keys) -> int:
    return keys.family.first_shared_cache or keys.get("block_count") - keys.get("attention.shared_kv_layers")


def _window(keys: _Keys, layer: int) -> int:
    family, pattern = keys.family, "attention.sliding_window_pattern"
    if not (window := keys.get("attention.sliding_window", family.window)):
        return 0
    if family.windowed_at_layers not in (None, keys.get("block_count") - keys.get("nextn_predict_layers")):
        return 0
    if keys.is_list(pattern):
        return window if keys.get(pattern, layer=layer) else 0
    if (usual := _ENCODER_WINDOW_PERIOD if keys.is_encoder else family.window_period) is None:
        return 0
    period = keys.get(pattern, usual)
    return 0 if period and layer % period == (0 if family.full_layer_first else period - 1) else window


def _state(keys: _Keys, width: int) -> int:
    """Return the bytes of recurrent state: llama_hparams::n_embd_r and n_embd_s, held as 32-bit floats."""
    if head := keys.get("wkv.head_size"):
        return 4 * width * (keys.get("token_shift_count", 2) + head)
    if history := keys.get("shortconv.l_cache"):
        return 4 * width * (history - 1)
    inner, size = keys.get("ssm.inner_size"), keys.get("ssm.state_size")
    convolution = max(keys.get("ssm.conv_kernel") - 1, 0) * (inner + 2 * keys.get("ssm.group_count") * size)
    return 4 * (convolution + size * inner)
