"""Recognises lines that resemble a common failure but need different advice."""

from functools import partial

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.programs import System
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_other_file = partial(Rule, cause=Cause.UNSUPPORTED_MODEL, weight=Weight.PRECISE, newer_helps=False)
_too_old = partial(
    _other_file,
    summary="The model's file is too old for this version of the program.",
    detail="It has a layout or a quant that is no longer read. The download is not at fault.",
    fix="Get a current GGUF conversion of the model. Updating the program will not help.",
)
_setting = partial(Rule, "settings_conflict", Cause.BAD_SETTING, Weight.PRECISE)

RULES = (
    _too_old(
        "tensors_differ",
        detail="Early files of Mixtral and its relatives keep each expert apart, which is no longer read.",
        # Only the down tensor counts. Newer files join the gate and the up tensor, so where one of those is missing it
        # is the program that is too old.
        signs=r"missing tensor 'blk\.0\.ffn_down_exps\.weight",
    ),
    _too_old(
        "unknown_model",
        signs=r"""
        ggufv1 is no longer supported
        this format is no longer supported
        """,
    ),
    _too_old("unknown_quant", signs=r"of type \d+ \((?:deprecated|type_\w+ removed)"),
    _too_old(
        "wrong_format",
        signs=r"""
        invalid magic (?:characters|number):? '?(?:tjgg|lmgg|fmgg|algg|ggjt|67676a74|67676d6c)
        invalid model file .{0,300}too old, regenerate
        """,
    ),
    _other_file(
        "wrong_format",
        summary="The file is not a GGUF, which is the only format that this program reads.",
        detail="It is in the format of PyTorch, safetensors or ONNX. The download is not at fault.",
        signs=r"gguf_\w+: invalid magic characters(?!:? '(?:vers|<))",
        beside=r"(?:load|loading) (?:the )?model (?:from )?\S*\.(?:safetensors|pth|pt|onnx)\b",
        fix="Get a GGUF of the model.",
    ),
    _other_file(
        "made_for_a_fork",
        summary="The file is packed for a fork of llama.cpp.",
        detail="It is whole, but its quant has another size there, so the tensors are not where this program looks.",
        signs=r"tensor '\S+' has offset \d+, expected",
        fix="Use the fork that the model's page names, or a file made for llama.cpp itself. Downloading it again "
        "does not help.",
    ),
    _other_file(
        "tensors_differ",
        summary="The file was converted for Ollama's own engine.",
        detail="It is whole, but llama.cpp lays this model out differently.",
        signs=r"rope\.dimension_sections has wrong array length; expected 4, got 3",
        fix="Get a GGUF that was made for llama.cpp. Downloading this one again does not help.",
    ),
    Rule(
        "unknown_model",
        Cause.UNSUPPORTED_MODEL,
        Weight.PRECISE,
        summary="This version of the program does not know the model's projector, which reads images and sound.",
        detail="The model can still answer text without it.",
        signs=r"""
        unknown projector type
        (?:unknown|unsupported) minicpmv version
        """,
        fix="{update}. Or run without the projector: {no_projector}.",
    ),
    _setting(
        summary="The projector (mmproj) belongs to another model.",
        detail="Each size of a model has its own, though the files often have the same name.",
        signs=r"""
        mmproj embedding mismatch
        mismatch between text model \(n_embd
        embedding dim of the multimodal projector .{0,20}is not equal
        """,
        fix="Use the mmproj file from the same repository as the model, or run without one.",
    ),
    _setting(
        summary="A projector (mmproj) was given as the model.",
        detail="It only reads images and sound for a model, and cannot run alone.",
        signs=r"""
        clip cannot be used as main model
        unknown model architecture: 'clip'
        """,
        fix="Open the larger GGUF of that repository, and {projector}.",
    ),
    _setting(
        summary="The input is larger than one batch.",
        detail="An embedding, a ranking or an image must fit in a single batch, and the default is too small for it.",
        signs=r"""
        increase (?:the physical batch size|n_ubatch)
        requested tokens \(\d+\) exceed batch size
        ggml_assert\W.{0,80}(?:<= cparams\.n_batch|n_ubatch >= n_tokens)
        """,
        fix="Raise {both_batches} to at least the tokens of the longest input, such as 8192, or send shorter pieces.",
    ),
    Rule(
        "gpu_library_missing",
        Cause.DRIVER_PROBLEM,
        Weight.SYMPTOM,
        summary="A library that this build needs was not found. It is usually CUDA's.",
        detail="The file that the message names is most often there, and one that it depends on is not. This happens "
        "as the program starts, before it can log anything.",
        signs=r"""
        could not find module .{0,300}(?:llama|ggml|cuda|cublas|hip)[\w-]*\.dll
        failed to load shared library .{0,300}(?:winerror 12[67]|specified module could not be found)
        error loading .{0,300}\.dll\W{1,2}or one of its dependencies
        exit (?:status|code):? (?:0xc0000135|3221225781|-1073741515)\b
        """,
        system=System.WINDOWS,
        fix="{libraries}. A CUDA build needs the CUDA runtime of its own version, and every build needs the Visual "
        "C++ Redistributable.",
    ),
    Rule(
        "no_code_for_gpu",
        Cause.DRIVER_PROBLEM,
        Weight.SYMPTOM,
        summary="The GPU could not load this build's code.",
        detail="Either the build has no code for this card, or the card had no memory left for it.",
        signs=r"error: shared object initialization failed",
        fix="Close programs that use the GPU, or lower {context}. If it still fails, update the GPU's driver, or "
        "{other_backend}.",
    ),
)
