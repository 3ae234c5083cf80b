"""Logs written for these tests, in the words of each program."""

START = "build: 9000 (abcdef0) with cc for x86_64-linux-gnu\n"
READY = "main: server is listening on http://127.0.0.1:8080\n"
NO_ROOM = (
    "ggml_backend_cuda_buffer_type_alloc_buffer: allocating 3000.50 MiB on device 1: cudaMalloc failed: out of memory\n"
)
NO_ROOM_FOR_WEIGHTS = NO_ROOM + "llama_model_load: error loading model: unable to allocate CUDA1 buffer\n"
UNKNOWN_MODEL = "llama_model_load: error loading model: unknown model architecture: 'novel'\n"
NO_CUDA = "AssertionError: Torch not compiled with CUDA enabled\n"
PLANNED = "msg=offload library=cuda layers.requested={} layers.model=41 layers.offload=30\n"
STARTED = 'msg="llama runner started in 2.00 seconds"\n'
EVICTING = 'msg="model requires more gpu memory than is currently available, evicting a model to make space"\n'
SLOW = """\
load_tensors: offloaded 2/41 layers to GPU
load_tensors:   CPU_Mapped model buffer size = 22760.00 MiB
load_tensors:      Vulkan0 model buffer size =  1126.00 MiB
llama_context: n_ctx         = 4096
llama_context: n_ctx_seq (4096) < n_ctx_train (32768) -- the full capacity of the model will not be utilized
prompt eval time =   25000.00 ms /   200 tokens (  125.00 ms per token,     8.00 tokens per second)
       eval time =  142857.14 ms /   100 tokens ( 1428.57 ms per token,     0.70 tokens per second)
"""
FAST = """\
print_info: n_expert = 0
load_tensors: offloaded 33/33 layers to GPU
load_tensors:   CPU_Mapped model buffer size =   280.00 MiB
load_tensors:        CUDA0 model buffer size =  4400.00 MiB
       eval time =  2000.00 ms /   100 tokens ( 20.00 ms per token,     50.00 tokens per second)
"""


def pytorch_full(own="23.40 GiB", allocated="22.90 GiB", idle="90.00 MiB"):
    return (
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 512.00 MiB. GPU 2 has a total capacity of "
        f"23.50 GiB of which 100.00 MiB is free. Including non-PyTorch memory, this process has {own} memory in use. "
        f"Of the allocated memory {allocated} is allocated by PyTorch, and {idle} is reserved by PyTorch but "
        "unallocated.\n"
    )


# (cause, the first finding, the log)
CASES = [
    ("gpu_out_of_memory", "gpu_out_of_memory", NO_ROOM_FOR_WEIGHTS),
    ("gpu_out_of_memory", "gpu_out_of_memory", pytorch_full()),
    ("gpu_out_of_memory", "gpu_out_of_memory", READY + "CUDA error: out of memory\n" + FAST.splitlines()[-1]),
    ("gpu_out_of_memory", "gpu_out_of_memory", "RuntimeError: the Metal heap ran out of memory"),
    ("gpu_out_of_memory", "gpu_buffer_limit", "ggml_vulkan: Requested buffer size exceeds device buffer size limit"),
    ("gpu_out_of_memory", "gpu_memory_held", "Free memory on device (4.0/16.0 GiB) on startup is less than desired"),
    ("gpu_out_of_memory", "no_room_for_context", "ValueError: No available memory for the cache blocks."),
    ("gpu_out_of_memory", "warmup_failed", "RuntimeError: Not enough memory to handle 2048 prefill tokens."),
    ("gpu_out_of_memory", "allocator_failed", "[E] Error Code 2: OutOfMemory (no further information)"),
    (
        "gpu_out_of_memory",
        "allocator_failed",
        "[W] Skipping tactic 3 due to insufficient memory\n[E] Could not find any implementation for node Conv_1",
    ),
    ("host_out_of_memory", "host_out_of_memory", "alloc_tensor_range: failed to allocate CUDA_Host buffer of size 99"),
    ("host_out_of_memory", "host_out_of_memory", "terminate called after throwing an instance of 'std::bad_alloc'"),
    ("host_out_of_memory", "killed_for_memory", "kernel: Out of memory: Killed process 77 (llama-server)"),
    ("unsupported_model", "unknown_model", UNKNOWN_MODEL),
    ("unsupported_model", "unknown_model", "NotImplementedError: this quantization is not supported on ROCm"),
    (
        "unsupported_model",
        "unknown_quant",
        "tensor 'a' has invalid ggml type 57.\ngguf_init: failed to read tensor info",
    ),
    ("unsupported_model", "wrong_format", "gguf_init_from_file: invalid magic characters 'tjgg'"),
    ("unsupported_model", "tensors_differ", "error loading model: missing tensor 'blk.0.ssm_in.weight'"),
    (
        "unsupported_model",
        "old_tokenizer_library",
        "Exception: data did not match any variant of untagged enum PyPreTokenizerTypeWrapper\nError: ShardCannotStart",
    ),
    ("damaged_file", "not_a_model", "gguf_init_from_file_impl: invalid magic characters: '<!DO', expected 'GGUF'"),
    ("damaged_file", "damaged_file", "encountered bad_alloc error\ngguf_init: failed to read key-value pairs"),
    ("damaged_file", "damaged_file", "OSError: the checkpoint is truncated"),
    ("damaged_file", "missing_part", "failed to open GGUF file 'b'\nfailed to load GGUF split from b"),
    ("access_denied", "hub_refused", "GatedRepoError: 403 Client Error."),
    ("access_denied", "key_refused", '{"error":{"code":401,"message":"Invalid API Key"}}'),
    ("access_denied", "permission_denied", "failed to open GGUF file 'a.gguf' (Permission denied)"),
    ("access_denied", "port_forbidden", "Error: listen tcp 127.0.0.1:80: bind: permission denied"),
    ("access_denied", "access_refused", "Error: the registry answered: unauthorized"),
    ("driver_problem", "driver_too_old", "failed to initialize CUDA: CUDA driver version is insufficient\n" + READY),
    ("driver_problem", "no_code_for_gpu", "CUDA error: no kernel image is available for execution on the device"),
    ("driver_problem", "gpu_library_missing", "libcublas.so.12: cannot open shared object file"),
    ("driver_problem", "driver_not_working", "ggml_cuda_init: failed to initialize CUDA: unknown error"),
    ("driver_problem", "gpu_lost", "what():  vk::Queue::submit: ErrorDeviceLost"),
    ("unsupported_cpu", "unsupported_cpu", "Illegal instruction (core dumped)"),
    ("unsupported_cpu", "unsupported_cpu", "llama runner process has terminated: exit status 0xc000001d"),
    ("bad_setting", "unknown_option", "error: invalid argument: --fast"),
    ("bad_setting", "cache_needs_flash_attention", "quantized V cache requires flash_attn to be enabled"),
    ("bad_setting", "settings_conflict", "ValueError: heads (14) must be divisible by tensor parallel size (4)."),
    ("bad_setting", "settings_conflict", "ValueError: block_size must be a multiple of 16"),
    ("bad_setting", "model_not_found", "ValueError: Model path does not exist: a.gguf"),
    ("port_in_use", "port_in_use", FAST + "OSError: [Errno 98] Address already in use"),
    ("context_overflow", "context_full", "request (5000 tokens) exceeds the available context size\n" + FAST),
    ("context_overflow", "context_full", FAST + 'level=WARN msg="truncating input prompt" limit=2048 prompt=3000'),
    ("gpu_not_used", "gpu_not_used", "warning: no usable GPU found\n" + START + READY),
    ("gpu_not_used", "gpu_not_used", "load_tensors: offloaded 0/33 layers to GPU\n" + READY),
    ("gpu_not_used", "gpu_not_used", "offloaded 33/33 layers to GPU\nload_tensors: CPU buffer size = 4400.00 MiB"),
    ("gpu_not_used", "gpu_not_used", "AVX = 1 | AVX2 = 1 | BLAS = 0 | SSE3 = 1 |"),
    ("partial_offload", "decode_ram_bandwidth", SLOW),
    ("partial_offload", "decode_ram_bandwidth", "msg=offload library=cuda layers.model=33 layers.offload=20"),
    ("partial_offload", "decode_ram_bandwidth", FAST.replace("  280.00", "16000.00")),
    ("healthy", "healthy", FAST),
    ("healthy", "placement_not_shown", NO_ROOM + "retrying without pipeline parallelism\n" + READY),
    ("healthy", "healthy", START + NO_ROOM_FOR_WEIGHTS + START + FAST),
    ("healthy", "healthy", "failed to initialize CUDA: unknown error\n" + FAST.replace("CUDA0", "Vulkan0")),
    ("healthy", "mlock_failed", "warning: failed to mlock 4096-byte buffer: Cannot allocate memory"),
    (
        "healthy",
        "pinned_memory_failed",
        "ggml_vulkan: Failed to allocate pinned memory.\nggml_vulkan: allocateMemory: ErrorOutOfDeviceMemory",
    ),
    ("healthy", "routine_warning", "tensor 'a' cannot be used with preferred buffer type CUDA_Host, using CPU instead"),
    ("unknown", "killed", "load_tensors: loading model tensors\nKilled"),
    ("unknown", "shard_failed", "Shard 0 failed to start\nError: ShardCannotStart"),
    ("unknown", "engine_not_built", "[E] Could not find any implementation for node Conv_1\nFailed to create engine"),
    ("unknown", "worker_failed", "Error: llama runner process has terminated: exit status 2"),
    ("unknown", "load_failed", "failed to load model 'a', try reducing --n-gpu-layers if you're running out of VRAM"),
    ("unknown", "crashed", FAST + "CUDA error: an illegal instruction was encountered"),
    ("unknown", "crashed", "CUDA error: invalid argument\n  current device: 0"),
    ("unknown", "crashed", "TypeError: bad operand\nRuntimeError: Not enough memory to handle 64 prefill tokens."),
    ("healthy", "speed_not_shown", "load_tensors: CPU_Mapped model buffer size = 140.00 MiB\n" + READY),
    ("gpu_out_of_memory", "gpu_out_of_memory", "CUDA error: the resource allocation failed\ncublasCreate_v2(&handle)"),
    ("unsupported_model", "unknown_model", "[E] [TRT] getPluginCreator could not find plugin: Novel version: 1"),
    ("unsupported_model", "unknown_model", "ImportError: cannot import name 'NovelForCausalLM' from 'transformers'"),
    ("unsupported_model", "unknown_model", "Unidentified Model Encountered: (ver 0)\nLoad Text Model OK: False"),
    ("damaged_file", "damaged_file", "RuntimeError: Internal: could not parse ModelProto from a/tokenizer.model"),
    ("damaged_file", "missing_part", "Error: open /srv/models/blobs/sha256-0a1b: no such file or directory"),
    ("driver_problem", "no_code_for_gpu", "ImportError: this kernel requires compute capability 9 or later"),
    ("driver_problem", "driver_not_working", "RuntimeError: Failed to infer device type"),
    ("bad_setting", "settings_conflict", "ValueError: `top_p` has to be a float between 0 and 1"),
    ("context_overflow", "context_full", "ValueError: max_tokens must be at least 1, got -7."),
    ("context_overflow", "context_full", "Request max_context_length=8192 exceeds allocated context size of 4096"),
    ("unsupported_cpu", "unsupported_cpu", "Ungültiger Maschinenbefehl"),
    ("port_in_use", "port_in_use", "OSError: [WinError 10048] 只允许使用一次"),
    ("gpu_not_used", "gpu_not_used", "Traceback (most recent call last):\n" + NO_CUDA),
    ("gpu_not_used", "gpu_not_used", 'msg="failure during GPU discovery" error="exit status 2"'),
    ("gpu_not_used", "gpu_not_used", "llm_load_tensors: offloading 0 repeating layers to GPU"),
    ("gpu_not_used", "gpu_not_used", "load_tensors: CPU_Mapped model buffer size = 8000.00 MiB\n" + READY),
    ("unknown", "crashed", NO_CUDA + "Segmentation fault"),
    ("unknown", "crashed", "TypeError: unsupported operand type(s) for +: 'Tensor' and 'int'"),
    ("unknown", "crashed", "ggml_new_object: not enough space in the context's memory pool (needed 9, available 8)"),
    ("partial_offload", "partly_in_ram", "novel:30b  0a1b2c  20 GB  40%/60% CPU/GPU  4 minutes from now"),
    ("partial_offload", "decode_ram_bandwidth", "meta: n_layer = 40\nload: offloading 9 repeating layers to GPU"),
    ("partial_offload", "decode_ram_bandwidth", 'memory.required.full="9.0 GiB" memory.required.partial="5.0 GiB"'),
    (
        "partial_offload",
        "decode_ram_bandwidth",
        "llama_kv_cache: CPU KV buffer size = 64.00 MiB\nllama_kv_cache: CUDA0 KV buffer size = 192.00 MiB",
    ),
    ("partial_offload", "decode_ram_bandwidth", PLANNED.format(-1) + 'msg="starting llama server"\n' + STARTED),
    ("healthy", "speed_not_shown", PLANNED.format(99) + 'msg="starting llama server"\n' + STARTED),
    ("healthy", "speed_not_shown", "novel:8b  0a1b2c  6 GB  100% GPU  4 minutes from now"),
    (
        "unknown",
        "placement_not_shown",
        "ContextLimit: 900/4096, Processing:1.00s (2.0ms/T), Generation:4.00s (40.0ms/T)",
    ),
    ("healthy", "healthy", EVICTING + FAST),
    ("healthy", "routine_warning", EVICTING),
    ("context_overflow", "context_full", "Error: the context window was exceeded"),
    ("damaged_file", "damaged_file", "OSError: this checkpoint looks corrupted"),
    ("bad_setting", "settings_conflict", "ValueError: rank 64 is greater than max_rank 16"),
    ("gpu_not_used", "gpu_not_used", 'msg="starting llama server" cmd="/opt/runners/cpu_avx2/server"\n' + STARTED),
    (
        "partial_offload",
        "decode_ram_bandwidth",
        "tensor blk.3.ffn_up_exps.weight (9 MiB q4_K) buffer type overridden to CPU\noffloaded 9/9 layers to GPU",
    ),
    ("port_in_use", "port_in_use", "Error: listen tcp 127.0.0.1:11434: bind: Adressen används redan"),
    (
        "gpu_out_of_memory",
        "allocator_failed",
        "[W] Requested amount of GPU memory (9000 bytes) could not be allocated.\n[E] Skipping tactic 0\n"
        "[E] Could not find any implementation for node Conv_1",
    ),
    ("unsupported_model", "made_for_a_fork", "gguf_init: tensor 'a.weight' has offset 64, expected 96"),
    ("unknown", "vram_holders", "|    0   N/A  N/A     1000      C   python3     9000MiB |"),
    ("partial_offload", "partly_in_ram", "llama-server -m a.gguf -ngl 12"),
    ("access_denied", "blocked_by_system", "llama-server router exited with code 0xC0E90002"),
    ("driver_problem", "system_too_old", "./llama-server: /lib/libc.so.6: version `GLIBC_2.38' not found"),
    ("driver_problem", "metal_shaders", "ggml_metal_init: error: failed to initialize the Metal library"),
    ("bad_setting", "template_refused", "Error: Jinja Exception: System message must be at the beginning."),
    ("bad_setting", "template_unreadable", "Error rendering prompt with jinja template: Unknown test: sequence"),
    ("bad_setting", "load_abandoned", 'msg="client connection closed before server finished loading, aborting load"'),
    ("unknown", "aborted", "llama runner process has terminated: exit status 0xc0000409"),
    ("unknown", "no_cause", "Dear diary, nothing happened."),
]
