"""The one table of llama.cpp's settings. Flags, pins, JSON, exports and the window's controls all follow from it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from elbowroom.app.common.units import mib
from elbowroom.app.engine import setting_values as planned
from elbowroom.app.engine.setting_types import (
    CacheType,
    LayerCount,
    LoadMode,
    MemorySize,
    Shares,
    SpeculationTypes,
    Switch,
    Tokens,
    ValueType,
    Whole,
)
from elbowroom.app.engine.setting_values import device_list, servers_of
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.goal import ALL_LAYERS
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.settings import HEAD_TYPE, NGRAM_TYPE


@dataclass(frozen=True)
class Setting:
    flags: str  # its spellings, with spaces between. An engine gets the first that it knows
    value: Callable[[Plan], Any]  # None or False leaves the flag out, and True passes it alone
    name: str = ""  # its key in a plan's JSON and, if it can be pinned, its field in Pins and in stored files
    pin: ValueType | None = None  # what the user may fix it to
    meaning: str = ""  # for --help, and beside its control
    label: str = ""  # its name in plain words, if it can be pinned
    control: bool = False  # whether it has one among the advanced settings
    choices: Mapping[str, object] = field(default_factory=dict)  # for that control; without them it takes a number
    also_pins: str = ""  # another setting that the control fixes to the same value
    json: Callable[[Plan], object] | None = None  # where that differs from `value`
    python: str = ""  # its argument to llama-cpp-python's Llama
    ollama: str = ""  # its parameter in a Modelfile


# These place the main model, and llama-fit-params accepts them too.
MODEL_SETTINGS = (
    Setting(
        "-c --ctx-size",
        lambda plan: plan.settings.context.size,
        name="ctx_size",
        pin=Tokens(0, 1 << 24),
        meaning="Tokens of context, such as 32k, or 0 for all that the model was trained on.",
        label="Context length",
        python="n_ctx",
        ollama="num_ctx",
    ),
    Setting(
        "-ngl --n-gpu-layers --gpu-layers",
        lambda plan: plan.gpu_layers,
        name="n_gpu_layers",
        pin=LayerCount(0, ALL_LAYERS),
        meaning="Layers on the GPU, counting the output layer, or all.",
        label="Layers on the GPU",
        python="n_gpu_layers",
        ollama="num_gpu",
    ),
    Setting(
        "-b --batch-size",
        lambda plan: plan.settings.context.batch(len(plan.settings.placement.gpus)),
        name="batch_size",
        pin=Tokens(1, 1 << 16),
        meaning="How many tokens of a prompt are taken on at once. No micro-batch is larger.",
        label="Batch",
        python="n_batch",
    ),
    Setting(
        "-ub --ubatch-size",
        lambda plan: plan.settings.context.ubatch,
        name="ubatch_size",
        pin=Tokens(1, 1 << 16),
        meaning="How many tokens of a prompt are read at once. More is quicker, and takes more scratch space.",
        label="Micro-batch",
        control=True,
        choices={f"{64 << n} tokens": 64 << n for n in range(8)},
        python="n_ubatch",
        ollama="num_batch",
    ),
    Setting(
        "-fa --flash-attn",
        lambda plan: "on" if plan.settings.context.flash_attn else "off",
        name="flash_attn",
        pin=Switch(),
        meaning="A way to work through the context that saves memory and time.",
        label="Flash attention",
        control=True,
        choices={"On": True, "Off": False},
        python="flash_attn",
    ),
    Setting(
        "-ctk --cache-type-k",
        lambda plan: plan.settings.context.type_k,
        name="cache_type_k",
        pin=CacheType(),
        meaning="How exactly the context (the KV cache) is stored.",
        label="Context precision",
        control=True,
        choices={"Full (f16)": "f16", "Half the size (q8_0)": "q8_0", "A quarter, lossy (q4_0)": "q4_0"},
        also_pins="cache_type_v",
        python="type_k",
    ),
    Setting(
        "-ctv --cache-type-v",
        lambda plan: plan.settings.context.type_v,
        name="cache_type_v",
        pin=CacheType(),
        meaning="The same for the cache's values, where -ctk is for its keys.",
        label="Precision of the context's values",
        python="type_v",
    ),
    Setting(
        "-np --parallel",
        lambda plan: plan.settings.context.slots,
        name="parallel",
        pin=Whole(1, 256),
        meaning="Requests at once. They share the context.",
        label="Requests at once",
    ),
    Setting(
        "-t --threads",
        lambda plan: plan.settings.threads,
        name="threads",
        pin=Whole(1, 512),
        meaning="One thread for each performance core is usually fastest.",
        label="Processor threads",
        control=True,
        python="n_threads",
        ollama="num_thread",
    ),
    # Before --device, which can name only what llama.cpp has already met.
    Setting("--rpc", lambda plan: ",".join(servers_of(plan)) or None),
    Setting("--device -dev", device_list),
    Setting(
        "-ts --tensor-split",
        planned.tensor_split,
        name="tensor_split",
        pin=Shares(),
        meaning="Each card's share, in the order of `elbowroom hardware`.",
        label="Each card's share",
        json=planned.layers_by_card,
    ),
    Setting(
        "--n-cpu-moe -ncmoe",
        lambda plan: plan.settings.n_cpu_moe or None,
        name="n_cpu_moe",
        pin=Whole(0, ALL_LAYERS),
        meaning="Keep the experts of the first N layers in RAM.",
        label="Layers with experts in RAM",
        json=lambda plan: plan.settings.n_cpu_moe,
    ),
    Setting("-sm --split-mode", lambda plan: plan.settings.split_tensors and "tensor"),
    Setting("-ot", planned.tensor_overrides),
)

# These take memory too, so a dry run needs them. llama-fit-params does not accept them all.
MEMORY_SETTINGS = (
    Setting("--embeddings --embedding", lambda plan: plan.role is ModelRole.EMBEDDING),
    Setting("--rerank --reranking", lambda plan: plan.role is ModelRole.RERANKING),
    Setting("--pooling", planned.missing_pooling),
    Setting("--override-kv", planned.raised_context_length),
    Setting(
        "--spec-type",
        planned.speculation_type,
        name="spec_type",
        pin=SpeculationTypes(),
        meaning="Guess the next tokens, and check them in one pass (speculation). The answer is as good either way.",
        label="Guessing ahead",
        control=True,
        choices={
            "Off": "none",
            "By the model's own head (MTP)": HEAD_TYPE,
            "From earlier text (n-gram)": NGRAM_TYPE,
            "Both": f"{HEAD_TYPE},{NGRAM_TYPE}",
        },
        json=lambda plan: planned.speculation_type(plan) or "none",
    ),
    # Its default differs between builds.
    Setting(
        "--spec-draft-n-max --draft-max",
        planned.guesses,
        name="spec_draft_n_max",
        pin=Whole(0, 32),
        meaning="How many tokens the prediction head guesses at once.",
        label="Guesses at once",
    ),
    Setting("--spec-draft-n-ubatch", planned.head_ubatch),
    Setting(
        "-ctkd --cache-type-k-draft --spec-draft-type-k",
        lambda plan: planned.head_cache_type(plan.settings.context.type_k, plan),
    ),
    Setting(
        "-ctvd --cache-type-v-draft --spec-draft-type-v",
        lambda plan: planned.head_cache_type(plan.settings.context.type_v, plan),
    ),
    Setting(
        "--moe-cache-mib",
        lambda plan: mib(plan.settings.context.expert_cache) or None,
        name="moe_cache_mib",
        pin=MemorySize(0, 1 << 20),
        meaning="VRAM that caches the experts in RAM, or 0 for no such cache.",
        label="Expert cache",
    ),
    Setting("--moe-cache-cpu-share", planned.misses_on_processor),
)
SERVER_SETTINGS = (
    Setting("--fit -fit", lambda plan: "off"),
    Setting(
        "--cache-ram -cram",
        lambda plan: mib(plan.settings.cache_ram),
        name="cache_ram",
        pin=MemorySize(0, 1 << 24),
        meaning="RAM for earlier conversations, in MiB or with a unit, such as 2G.",
        label="RAM for earlier conversations",
    ),
    Setting(
        "--ctx-checkpoints -ctxcp --swa-checkpoints",
        lambda plan: plan.settings.checkpoints,
        name="ctx_checkpoints",
        pin=Whole(0, 1024),
        meaning="Copies of a context that cannot be rewound, kept in RAM for each slot.",
        label="Context checkpoints",
    ),
    # --cache-reuse is left off: it shifts text that was read after other words, which then shape the answer.
    Setting(
        "--load-mode -lm",
        planned.load_mode_flag,
        name="load_mode",
        pin=LoadMode(),
        meaning="Pinned weights reach the card sooner, so prompts are read faster. Mapped ones load faster.",
        label="Weights in RAM",
        control=True,
        choices={"Mapped from the file (mmap)": "mmap", "Pinned (none)": "none"},
        json=planned.load_mode,
    ),
    Setting("--no-mmap", lambda plan: plan.settings.placement.pinned and not plan.situation.traits.has("--load-mode")),
    Setting("--mmproj -mm", lambda plan: plan.projector and (plan.projector.path or "PROJECTOR.gguf")),
    Setting("--no-mmproj-offload", lambda plan: bool(plan.projector) and not plan.settings.projector_on_gpu),
    Setting(
        "-tb --threads-batch",
        lambda plan: plan.settings.batch_threads,
        name="threads_batch",
        pin=Whole(1, 512),
        meaning="Threads for reading prompts, where that differs from -t.",
        label="Threads for reading",
        json=lambda plan: plan.settings.batch_threads or plan.settings.threads,
        python="n_threads_batch",
    ),
    Setting("-md --model-draft --spec-draft-model", planned.draft_file, name="draft_model"),
    Setting("-ngld --gpu-layers-draft --n-gpu-layers-draft --spec-draft-ngl", planned.draft_layers),
    Setting("-devd --device-draft --spec-draft-device", planned.draft_devices),
    *MEMORY_SETTINGS,
    Setting("--draft-p-min --spec-draft-p-min", lambda plan: plan.settings.draft and 0.75),
)
SETTINGS = (*MODEL_SETTINGS, *SERVER_SETTINGS)
PINNABLE = tuple((setting, setting.pin) for setting in SETTINGS if setting.pin)
