"""Recognises errors that no exact rule knows by their wording: a complaint, and what on that line it is about."""

from functools import partial

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.rules.memory import GPU_FULL, RAM_FULL
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_hint = partial(
    Rule, weight=Weight.HINT, detail="Elbowroom does not know this message, and goes by its wording.", survivable=True
)
_MODEL = r"model|architectur|quantiz|checkpoint|tokenizer|gguf|ggml|weight|tensor|operator|opset|rope|projector|format"
_FILE = r"file|checkpoint|blob|weight|gguf|safetensors|archive|tokenizer|model|header|pickl|download"
_GPU = r"cuda|gpu|vram|\bhip|rocm|vulkan|metal|\bmps\b|sycl|\b[hx]pu\b|device|nccl|cudnn|cublas|\btrt\b|tensorrt"
_RAM = r"\bram\b|system|host|\bcpu\b|mmap|malloc|os error"
_OPTION = (
    r"(?<![\w-])--[a-z]|argument|option|parameter|flag|setting|\b(?:max|num|n)_[a-z]|_(?:size|len|type)\b|dtype(?!=)"
    r"|temperature|\btop_[kp]\b|environment variable|chat template|\bport\b"
)
_NO_MEMORY = r"""
    ~(?:: |\(|'|"|ran |\d )out of memory
    ~(?:: |\(|'|")(?:not enough|insufficient) (?:free |available )?(?:\w+ )?(?:memory|v?ram)\b
"""

# Where two rules match one line, the first counts.
RULES = (
    _hint(
        "unsupported_cpu",
        Cause.UNSUPPORTED_CPU,
        summary="This build needs instructions that the processor lacks.",
        signs=r"""
        ~\bavx
        ~instruction sets?\b
        """,
        about=r"requir|(?:not|n't) (?:support|available|have)|unsupported|missing|lacks|incompatible",
    ),
    _hint(
        "context_full",
        Cause.CONTEXT_OVERFLOW,
        summary="The conversation is longer than the context.",
        signs=r"""
        ~exceed(?:s|ed|ing)?\b
        ~too (?:long|large|many|small)
        ~(?:longer|larger|greater|more) than
        ~than (?:the )?max
        ~overflow(?:s|ed)?
        """,
        about=r"context (?:length|size|window|limit)|max\w* context|n_ctx"
        r"|(?:prompt|input|sequence) length|tokens|token limit",
    ),
    _hint("gpu_out_of_memory", Cause.GPU_OUT_OF_MEMORY, summary=GPU_FULL, signs=_NO_MEMORY, about=_GPU),
    _hint("host_out_of_memory", Cause.HOST_OUT_OF_MEMORY, summary=RAM_FULL, signs=_NO_MEMORY, about=_RAM),
    _hint(
        "driver_not_working",
        Cause.DRIVER_PROBLEM,
        summary="The GPU's driver or its libraries failed.",
        signs=r"""
        ~\bdrivers?\b(?![_./:])
        ~(?:failed to|could not|unable to|cannot) (?:initialize|init|acquire|open)\b
        ~no (?:\w+ ){0,2}devices? (?:found|available|detected|of requested type)
        """,
        about=r"cuda|gpu|nvidia|nvml|\bhip|rocm|\bhsa|vulkan|sycl|level.zero|opencl|tensile|habana|device of requested",
    ),
    _hint(
        "no_code_for_gpu",
        Cause.DRIVER_PROBLEM,
        summary="This build, or a feature that it uses, needs another GPU.",
        signs=r"""
        ~\bcapabilit(?:y|ies)\b
        ~sm_\d\d
        ~gfx\d\d
        ~\b(?:ampere|hopper|turing)\b
        """,
        about=r"^(?!.*quantiz).*(?:requir|(?:not|n't) (?:support|compatible)|unsupported|only support|too old)",
    ),
    _hint(
        "damaged_file",
        Cause.DAMAGED_FILE,
        summary="The model's file is damaged or incomplete.",
        signs=r"""
        ~corrupt(?:ed)?\b(?! (?:size|double|top))
        ~(?:is|was|be|or) (?:truncated|incomplete|damaged)
        ~unexpected end of
        ~not enough (?:data|bytes)
        ~(?:eof while parsing|ran out of input|is not a zip file)
        ~(?:read|pars|decod|load)\w*.{0,60}unexpected eof
        ~(?:checksum|digest|crc)\S* (?:does not match|mismatch|error|failed)
        """,
        about=_FILE + "|eoferror",
    ),
    _hint(
        "access_refused",
        Cause.ACCESS_DENIED,
        summary="Access was refused.",
        signs=r"""
        ~\b(?:unauthori[sz]ed|forbidden|eacces|eperm)\b
        ~(?:access|permission) (?:was |is )?denied
        ~not authori[sz]ed
        ~(?:necessary|required|insufficient) permissions?
        ~(?:token|api key) is required
        ~authentication (?:failed|required)
        ~(?:invalid|expired|missing) (?:\w+ )?(?:access token|credentials)
        """,
        about=r".",
    ),
    _hint(
        "unknown_model",
        Cause.UNSUPPORTED_MODEL,
        summary="This version of the program does not support this model, or a part of it.",
        signs=r"""
        ~(?:not|n't) (?:yet |currently |be )?(?:support|implemented|recogni[sz]e|compatible)
        ~\b(?:unsupported|unrecognized|incompatible)\b
        ~(?:unknown|unexpected) (?:model|weight|tensor|key|quant|layer|op\b)
        ~(?:upgrade|update) (?:to )?(?:your |the latest )?(?:transformers|ollama|version)
        """,
        about=_MODEL,
    ),
    _hint(
        "settings_conflict",
        Cause.BAD_SETTING,
        summary="The program refused a setting.",
        signs=r"""
        ~must (?:not )?be\b
        ~should (?:not )?be\b
        ~(?:has|have|needs?) to be\b
        ~(?:cannot|can't) (?:use|set|pass|specify|combine)\b
        ~out of range
        ~(?:greater|larger|smaller|less) than
        ~(?:please|must|can|need to) (?:set|pass|provide|specify)\b
        ~cannot be\b
        ~\b(?:invalid|unknown|unsupported|unrecognized)\b(?! (?:configuration )?argument(?!:)| error)
        ~(?:is|are) (?:required|not supported|not allowed|mutually exclusive)
        """,
        about=_OPTION,
    ),
)
