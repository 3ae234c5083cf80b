"""Tells which program wrote a log, and on which operating system."""

from enum import StrEnum

from elbowroom.app.diagnosis.logs.log import Log, patterns_in


class Frontend(StrEnum):
    LM_STUDIO = "LM Studio"
    KOBOLDCPP = "KoboldCpp"
    OLLAMA = "Ollama"
    LLAMA_CPP_PYTHON = "llama-cpp-python"
    TGI = "Text Generation Inference"
    VLLM = "vLLM"
    LLAMA_CPP = "llama.cpp"
    TENSORRT = "TensorRT"
    ONNX_RUNTIME = "ONNX Runtime"
    PYTORCH = "PyTorch"


class System(StrEnum):
    WINDOWS = "Windows"
    MACOS = "macOS"
    LINUX = "Linux"


# A program comes before those that it is built on, whose lines it also prints.
_SIGNATURES = {
    Frontend.LM_STUDIO: r"""
        \blm[ -]studio(?![/\\-])
        lmsinternal
        🥲
        try a different model and/or config
        trying to keep the first
        no lm runtime
        insufficient system resources
        cannot truncate prompt with
        error rendering prompt with jinja
        client disconnected\. stopping generation
        lmstudio[/\\]+extensions
    """,
    Frontend.KOBOLDCPP: r"""
        koboldcpp
        mmproj embedding mismatch
        ctxlimit:
        load text model ok
        exceeds (?:max )?allocated context
        contextlimit:
        token streaming was interrupted
    """,
    Frontend.OLLAMA: r"""
        \bollama\b(?<!\.ollama)(?!/models)
        llama runner
        llama-server (?:process (?:has terminated|no longer running)|reported out-of-memory)
        projector cpu offload
        500 internal server error: .{0,30}llama-server
        timed out waiting for llama-server to start
        model runner has unexpectedly stopped
        due to client closing the connection
        listen tcp \S+:11434
        source=\w+\.go:
        requires more system memory
        pull model manifest
        try pulling it
        \[gin\]
        truncating input prompt
        % cpu/gpu
        no compatible gpus were discovered
    """,
    Frontend.LLAMA_CPP_PYTHON: r"""
        llama_cpp[/\\.]
        llama[-_]cpp[-_]python
        failed to load model from file:
        failed to create llama_context(?! from)
        exceed context window
        model path does not exist
        llama\.generate:
    """,
    Frontend.TGI: r"""
        text[_-]generation[_-](?:launcher|router|server|inference)
        shardcannotstart
        shard cannot start
        max-batch-(?:total|prefill)-tokens
        endpoint failed to start
        input validation error
        request failed during generation
    """,
    Frontend.VLLM: r"""
        \bvllm\b
        gpu.memory.utilization
        max_model_len
        engine ?core\b
        tensor parallel size
        model architectures \[
        maximum context length is
        hpu_model_runner
    """,
    Frontend.LLAMA_CPP: r"""
        \bllama_\w+:
        \bggml[_-]
        \bgguf_
        llama\.cpp
        llama-(?:server|cli)
        load_tensors:
        \bsrv \w
        sched_reserve:
        resolve_fused_ops:
        params_fit_impl:
        jinja exception:
        \bslot \w+: id
        eval time =
        couldn't bind http
        error: invalid argument:
        available context size
        ur_result_error
        in function \w+ at
    """,
    Frontend.TENSORRT: r"""
        \[trt\]
        tensorrt
        trtexec
        any implementation for node
        error code \d+:
    """,
    Frontend.ONNX_RUNTIME: r"""
        onnxruntime
        bfc_arena
    """,
    Frontend.PYTORCH: r"""
        \btorch\b
        pytorch
        transformers
        tried to allocate
        pt_devmem
        on the meta device
        safetensors
        huggingface[_-](?:hub|cli)
    """,
}
_SYSTEM_SIGNS = {
    System.MACOS: r"""
        ggml_metal
        \b(?:mtl\d|metal)(?:_mapped)? (?:model |kv |compute )?buffer
        \b(?:library|device)[= ](?:metal|mtl\d)
        \| (?:blas,)?(?:metal|mtl)(?:,\w+)* \|
        \bapple m\d
        \bdyld\b
        \.dylib\b
        \bdarwin\d*
        \bmacos\b
        /users/(?<!:/users/)(?<!/c/users/)
        /opt/homebrew
        \.app/contents
        mtllibraryerrordomain
        kiogpucommandbuffer\w+
        \bmps backend
        \bmlx\b
        killed: 9
    """,
    System.WINDOWS: r"""
        :[\\/](?<=\b[a-z]:[\\/])(?!/)
        \.exe\b
        \.dll\b
        \bwinerror\b
        \bwindows\b
        \bmsvc\b
        0xc[0e][0-9a-f]{6}\b
        (?:status|code):? (?:322122|-107374)\d{4}\b
        application control policy
        only one usage of each socket
        the paging file is too small
    """,
    System.LINUX: r"""
        \blinux\b
        /home/
        /usr/(?:local/)?(?:lib|share)/ollama
        \.so(?=\.\d|:|$)
        \bsystemd\b
        \bollama\[\d+\]:
        \bradv\b
        \bglibc(?:xx)?_\d
        core dumped
        oom-kill\w*
        out of memory: kill(?:ed)? process
    """,
}
_GAUDI = (r"pt_devmem", r"\bhabana", r"\bgaudi", r"\bhpu\b", r"hl-smi")


def program_of(log: Log) -> Frontend | None:
    for program, signature in _SIGNATURES.items():
        if any(log.find(pattern) for pattern in patterns_in(signature)):
            return program
    return None


def system_of(log: Log) -> System | None:
    """Return the system with the most signs. A model's metadata does not count, as it names its maker's folders."""
    counts = {
        system: sum(any("- kv " not in hit.before for hit in log.find(sign)) for sign in patterns_in(signs))
        for system, signs in _SYSTEM_SIGNS.items()
    }
    most, next_most = sorted(counts.values(), reverse=True)[:2]
    return max(counts, key=counts.__getitem__) if most > next_most else None


def is_on_gaudi(log: Log) -> bool:
    return bool(log.find(*_GAUDI))
