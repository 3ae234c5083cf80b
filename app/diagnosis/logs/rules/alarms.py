"""Lists the lines that name no cause: harmless alarms, failures that only wrap another, and signs of a run's
progress.
"""

from functools import partial

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.programs import System
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_harmless = partial(Rule, cause=Cause.HEALTHY, weight=Weight.HARMLESS)
_wrapper = partial(Rule, cause=Cause.UNKNOWN, weight=Weight.WRAPPER)
_crashed = partial(_wrapper, "crashed", summary="The program failed, and the log names no cause that Elbowroom knows.")
PINNED_MEMORY = r"failed to allocate (?:\S+ mi?b of )?pinned memory"

RULES = (
    _harmless(
        "context_below_trained",
        summary="“The full capacity of the model will not be utilized” is harmless.",
        detail="It only says that the context is shorter than the longest that the model was trained on. That saves "
        "memory, and costs neither speed nor quality.",
        signs=r"the full capacity of the model will not be utilized",
    ),
    _harmless(
        "mlock_failed",
        summary="The failure to lock memory (mlock) is harmless.",
        detail="The model loads all the same. The system is only left free to page it out.",
        signs=r"""
        failed to (?:mlock|munlock|virtuallock)
        try increasing rlimit_m
        warning: (?:posix_madvise|prefetchvirtualmemory|setprocessworkingsetsize).{0,40} failed
        """,
    ),
    _harmless(
        "pinned_memory_failed",
        summary="The failure to allocate pinned memory is harmless.",
        detail="Ordinary memory is used instead, which can make reading the prompt a little slower.",
        signs=PINNED_MEMORY,
    ),
    _harmless(
        "routine_warning",
        summary="A line that looks like an error is routine.",
        detail="The program tried something optional, and went on without it.",
        signs=r"""
        cannot be used with preferred buffer type
        is normal during memory fitting
        failed to set (?:process|thread) priority
        failed to import from
        could not load dynamic library 'lib(?:nvinfer|cudart)
        could not cache non-existence of file
        ignored error while writing commit hash
        port \d+ is already in use, trying port
        evicting a model to make space
        ollama recommends running the
        vram usage didn't recover within timeout
        msg="key (?:with type )?not found"
        is not in special_eog_ids
        control-looking token:
        is not marked as eog
        it is expected if you are not running on
        failed to import nccl library
        unable to register cu\w+ factory
        tf-trt warning
        cannot use fa version \d
        is preempted by preemptionmode
        has been generated with int64 weights
        failed to parse chat template \(defaulting to
        is not yet supported, falling back to chatml
        pin memory is not supported on
        msg="post predict".{0,120}context canceled
        "message": ?"file not found"
        """,
    ),
    _wrapper(
        "killed",
        summary="The program was killed from outside, and the log does not say by whom.",
        detail="The system does this when RAM runs out, but so do timeouts, containers and people.",
        signs=r"""
        ~\bkilled(?=\W*$| +[./\w-]+ -|: 9)
        \bsigkill\b
        signal:? 9\b
        (?:exit(?:ed)?(?: with)? (?:code|status):?|exitcode:?) \(?(?:137|-9)\b
        status=9/kill
        """,
    ),
    _wrapper(
        "aborted",
        system=System.WINDOWS,
        summary="The program stopped itself, and its reason may be missing from the log.",
        detail="Despite its name, status 0xC0000409 is how Windows reports any abort. With a CUDA build it is often a "
        "CUDA error, such as a lack of memory, whose last lines were never written.",
        signs=r"""
        0xc0000409\b
        3221226505\b
        1073740791\b
        18446744072635810825\b
        """,
    ),
    _wrapper(
        "shard_failed",
        summary="A shard could not start, and this part of the log does not say why.",
        detail="“Shard cannot start” only wraps another error: memory, an unknown model and a refused download all "
        "end this way.",
        signs=r"""
        shard(?:cannotstart|failed)
        shard (?:\d+ )?(?:cannot start|failed to start|crashed)
        """,
    ),
    _wrapper(
        "engine_not_built",
        summary="TensorRT could not build or load the engine, and the log does not say why.",
        detail="With no message about workspace or allocation beside it, this is no sign of memory. An operator, "
        "a shape or a precision that it does not support ends the same way.",
        signs=r"""
        could not find any implementation for node
        (?:failed to|could not) (?:create|build) (?:the |tensorrt )?engine
        engine (?:creation|set up) failed
        """,
    ),
    _wrapper(
        "worker_failed",
        summary="The process that runs the model ended, and this part of the log does not say why.",
        detail="This message only wraps another error.",
        signs=r"""
        llama runner (?:process )?(?:has |no longer running|terminated)
        model runner has unexpectedly stopped
        timed out waiting for llama(?: runner|-server)
        llama-server (?:process has terminated|process no longer running|terminated)
        engine ?core (?:initialization failed|failed to start|encountered)
        engine process failed to start
        (?:async)?enginedeaderror
        the model has crashed
        endpoint failed to start
        """,
    ),
    _wrapper(
        "load_failed",
        summary="The model did not load, and the log does not say why.",
        detail="“Failed to load” and “failed to create” cover unsupported models, damaged files and memory alike.",
        signs=r"""
        (?:failed|unable) to load (?:the )?model
        error loading model
        could not load (?:text |llama )?model
        failed to (?:create|initialize)[ _](?:the |llama_)?context
        load (?:text )?model ok: false
        model failed to load
        """,
    ),
    _crashed(
        signs=r"""
        segmentation (?:fault|violation)
        sigsegv
        sigabrt
        sigbus
        core dumped
        segfault at
        ggml_abort
        double free or corruption
        fatal error
        access violation
        ggml_assert
        memory access fault by gpu
        not enough space in the (?:context's|scratch) memory
        terminate called
        (?:cuda|rocm|hip|sycl) error
        panic(?::|ked at)
        failed to decode
        compute error
        failed with status \d
        exit (?:status|code):? -?(?:0x)?[1-9c]
        """,
    ),
    _crashed(
        signs=r"""
        (?:runtime|value|type|key|attribute|assertion|import|os|index|notimplemented|modulenotfound)error\b
        traceback \(most recent call last\)
        ~\berror: \S
        ~\bexception: \S
        level=error\b
        """,
        about=".",
        survivable=True,
    ),
)

STARTS = (
    r"\bbuild(?:_info)?(?::| =) b?\d+[ -]",
    r"load_model: loading model",
    r"llama_model_loader: loaded meta data",
    r"llama\.cpp: loading model from",
    r"msg=\"?starting (?:llama[ -]server|runner)",
    r"msg=\"?server config",
    r"welcome to koboldcpp",
    r"vllm api server version",
    r"text_generation_launcher: args \{",
)
# "HTTP server is listening" and Ollama's "Listening on" are left out, since they come before the model loads.
SUCCESSES = (
    r": server is listening on",
    r"llama_server: listening on",
    r": model loaded\b",
    r"eval time = ",
    r"eval rate: ",
    r"(?:runner|llama-server) started in ",
    r"load (?:text )?model ok: true",
    r"(?:ctx|context)limit: ?\d",
    r"time taken - processing:",
    r"application startup complete",
    r"avg generation throughput",
    r"uvicorn running on",
    r"router.{0,60}: (?:connected|success)\b",
    r"engine (?:built|generation completed) in",
    r"&&&& passed",
    r"\| (?:pp|tg) ?\d+ \|",
    r"\[ prompt: \d",
)
# These also follow a request that failed, so they do not show that a failure was got past.
SIGNS_OF_LIFE = (
    r"all slots are idle",
    r"\| 200 \|.{0,60} post \W?/(?:api/(?:chat|generate)|v1/)",
    r"post /\S*(?:completions?|generate)\b.{0,24} 200\b",
    r"prompt processing(?: progress| done|, n_tokens)",
    r"100% gpu(?<=b 100% gpu)\b",
    r"\"(?:msg|message)\": ?\"model loaded",
    r"shard (?:\d+ )?ready in",
    r"generated prediction:",
    r"graph capturing finished",
    r"please connect to custom endpoint",
)
RETRIES = (
    r"retrying without pipeline parallelism",
    r"applying backoff",
    r"skipping tactic",
    r"the tensor api (?:is not supported|does not support)",
)
