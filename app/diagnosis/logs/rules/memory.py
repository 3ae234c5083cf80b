"""Recognises memory that ran out. A line belongs here only if nothing else can make a program print it."""

from functools import partial

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

GPU_FULL, RAM_FULL = "The GPU ran out of memory.", "System memory (RAM) ran out."
_gpu = partial(Rule, cause=Cause.GPU_OUT_OF_MEMORY, weight=Weight.CAUSE)
_host = partial(Rule, cause=Cause.HOST_OUT_OF_MEMORY, weight=Weight.CAUSE)
_gpu_full = partial(_gpu, "gpu_out_of_memory", summary=GPU_FULL)
_ram_full = partial(_host, "host_out_of_memory", summary=RAM_FULL)

RULES = (
    _gpu(
        "gpu_buffer_limit",
        weight=Weight.PRECISE,
        summary="One buffer is larger than the GPU's driver allows.",
        detail="The limit is on each buffer, so freeing VRAM will not help: that buffer must shrink.",
        signs=r"requested buffer size exceeds device (?:buffer size|memory allocation) limit",
        survivable=True,
    ),
    _gpu_full(
        signs=r"""
        (?:cuda|hip)malloc failed: out of memory
        failed to allocate (?:cuda|vulkan|rocm|sycl|mtl|metal|musa|cann|opencl)\d* buffer
        unable to allocate (?:cuda|vulkan|rocm|sycl|mtl|metal|musa|cann|opencl)\d* buffer
        erroroutofdevicememory
        outofdevicememoryerror
        device memory allocation of size \d+ failed
        ggml_\w*metal\w*: error: failed to allocate buffer
        can't (?:allocate|malloc) \d+ bytes (?:of )?memory on device
        """,
        survivable=True,
    ),
    _gpu_full(
        signs=r"""
        (?:cuda|rocm|hip|musa|cuda driver|cuda runtime) error: out of memory
        cuda (?:error|failure):? (?:2 |'2' )?(?:at \S+ |: )?'?out of memory
        cuda failure 2\b
        (?:cuda|hip|xpu|npu|mps backend) out of memory(?:\. tried| \(mps|\.?$)
        (?:error|exception)\W{1,4}(?:cuda|hip|xpu|npu) out of memory
        torch\.(?:cuda\.)?outofmemoryerror:
        cudaerrormemoryallocation
        hiperror(?:outofmemory|memoryallocation)
        _error_out_of_(?:device_)?memory
        (?:cublas|cudnn|hipblas|cusolver)_status_alloc_failed
        cl_mem_object_allocation_failure
        hsa_status_error_out_of_resources
        kiogpucommandbuffercallbackerroroutofmemory
        \[metal(?:::malloc)?\] (?:attempting to allocate|resource limit|.{0,40}insufficient memory)
        pt_devmem (?:allocation failed|oom)
        synapse.{0,60}(?:out of device memory|failed to allocate device memory)
        resource_exhausted: out of memory
        oom when allocating tensor
        (?:cuda|hip) out of memory occurred when warming up
        would exceed allowed memory
        insufficient vram for model and cache
        not enough gpu memory
        requires more gpu memory(?! than is currently)
        some modules are dispatched on the cpu or the disk
        not enough gpu video memory
        cuda error: the resource allocation failed
        runtimeerror: invalid buffer size: \S+ gi?b
        is larger than buffer maximum of
        not enough memory for command submission
        """,
    ),
    _gpu_full(
        weight=Weight.SYMPTOM,
        signs=r"""
        ~(?:cuda|hip|gpu|hpu|vram|device) (?:ran |is )?out of memory
        ~out of (?:gpu|device|video) memory
        ~error.{0,40}cuda oom\b
        memory layout cannot be allocated
        llama-server reported out-of-memory
        trying to offload the whole model to the disk
        """,
    ),
    _gpu(
        "warmup_failed",
        weight=Weight.SYMPTOM,
        summary="The GPU has too little memory for the largest batch that the server is set to take.",
        detail="The weights fit, and the trial run at full size (warm-up) did not.",
        signs=r"not enough memory to handle \d+",
    ),
    _gpu(
        "gpu_memory_held",
        summary="Too little of the GPU's memory was free at the start.",
        detail="vLLM claims a fixed share of the card before it loads anything, so a shorter context will not help.",
        signs=r"free memory on device.{0,50} on startup is less than desired",
    ),
    _gpu(
        "no_room_for_context",
        summary="The GPU has too little memory left for the context (KV cache).",
        detail="The weights fit, but what remains cannot hold one request of the greatest length.",
        signs=r"""
        no available memory for the cache blocks
        is larger than the maximum number of tokens that can be stored in kv cache
        kv cache is needed, which is larger than the available
        exceeds available mamba cache blocks
        not enough memory\. please try to increase --mem-fraction-static
        """,
    ),
    _gpu(
        "allocator_failed",
        summary=GPU_FULL,
        detail="The runtime's allocator was refused memory while it built or ran the model.",
        signs=r"""
        error code \d+: (?:outofmemory|cuda runtime \(out of memory)
        \[defaultallocator\.cpp::allocate::\d+\]
        cuda runtime error in .{0,120}: out of memory
        requested amount of gpu memory \(\d+ bytes\) could not be allocated
        bfc_?arena.{0,200}(?:failed to allocate memory for requested buffer|available memory of \d+ is smaller)
        failed to allocate memory for requested buffer of size
        8007000e not enough memory
        cuda error in \S+ 2 \(out of memory\)
        outofmemory error in
        gpu memory allocation (?:error|failed)
        requested amount of memory \(\d+ bytes\) could not be allocated
        """,
        survivable=True,
    ),
    _ram_full(
        signs=r"""
        failed to allocate (?:cpu\w*|\w+_host|blas|amx) buffer
        unable to allocate (?:cpu\w*|\w+_host|blas|amx) buffer
        ggml_backend_cpu_\w+: failed to allocate buffer
        insufficient memory \(attempted to allocate
        ggml_(?:aligned_)?[mc]alloc: failed to allocate
        erroroutofhostmemory
        """,
        survivable=True,
    ),
    _ram_full(
        signs=r"""
        requires more system memory \(
        defaultcpuallocator: (?:can't allocate|not enough) memory
        mmap failed: (?:cannot allocate|out of) memory
        unable to mmap \d+ bytes.{0,300}cannot allocate memory
        the paging file is too small
        \((?:os error|winerror) 1455\)
        fatal error: (?:runtime: )?(?:out of memory|cannot allocate memory)
        memory allocation of \d+ bytes failed
        arraymemoryerror
        loading (?:was )?(?:stopped|aborted) due to insufficient system resources
        not enough resources to load the model
        model request too large for system
        too large swap space
        requires more system memory than is currently available unable
        exit (?:status|code):? (?:0xc000012d|3221225773)\b
        """,
    ),
    _ram_full(
        weight=Weight.SYMPTOM,
        signs=r"""
        std::bad_alloc
        (?:error|exception|failed|model).{0,40}: bad allocation
        (?:: |\] |\()cannot allocate memory(?! in static tls)
        \bmemoryerror(?=:|\W*$)
        not enough (?:memory resources|storage) (?:are|is) available to
        _error_out_of_host_memory
        ggml_assert\W.{0,80}mem_buffer != null
        """,
    ),
    _host(
        "killed_for_memory",
        summary="The system killed the program because RAM ran out.",
        detail="This is system memory, or a container's limit on it, and not the GPU's.",
        signs=r"""
        out of memory: kill(?:ed)? process
        killed by the (?:kernel )?oom killer
        invoked oom-killer
        oom-kill(?::constraint|'| event)
        oom_kill events? in
        ~oomkilled(?!"?[:=] ?false)
        systemd-oomd.{0,20}killed
        ~memory limit exceeded
        exceeded (?:its |the )?memory limit
        due to the node running low on memory
        crashed after using all available ram
        """,
    ),
)
