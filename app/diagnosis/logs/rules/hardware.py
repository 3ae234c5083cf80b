"""Recognises faulty drivers, unsuitable processors, and GPUs that go unused."""

from functools import partial

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_driver = partial(Rule, cause=Cause.DRIVER_PROBLEM, weight=Weight.CAUSE)
_unused = partial(Rule, "gpu_not_used", Cause.GPU_NOT_USED, Weight.DEGRADED)
_GPU_LIBRARY = (
    r"(?:cuda|cublas|cudnn|cusparse|cufft|curand|nvjitlink|nvidia|nvinfer|nccl|nvrtc|hip|rocblas|vulkan|sycl|ze_loader)"
)

RULES = (
    _driver(
        "driver_too_old",
        summary="The GPU's driver does not match this build of the program.",
        detail="The driver is older than the build needs, or was updated without a restart.",
        signs=r"""
        driver version is insufficient
        nvidia driver on your system is too old
        driver/library version mismatch
        unsupported display driver / cuda driver combination
        forward compatibility was attempted on non supported hw
        ptx was compiled with an unsupported toolchain
        cudaerror(?:insufficientdriver|unsupportedptxversion)
        unsatisfied condition: cuda>=
        cuda initialization failure with error:? (?:35|80[34])\b
        _?error_?incompatible_?driver
        ~(?:cuda|nvidia|gpu) driver (?:is )?too old
        """,
    ),
    _driver(
        "no_code_for_gpu",
        summary="This build of the program has no code for this GPU.",
        detail="The card is older or newer than those that it was compiled for.",
        signs=r"""
        no kernel image is available
        invalid device function
        hiperrornobinaryforgpu
        has no device code compatible with
        is not compatible with the current pytorch installation
        rocblas error: cannot read
        could not initialize tensile host
        cublas_status_arch_mismatch
        device kernel image is invalid
        error: named symbol not found
        does not support 16-bit storage
        error(?:extension|feature)notpresent
        only supports ampere gpus or newer
        createcomputepipeline: errorunknown
        compute pipeline creation failed
        unsupported sm:
        vulkan \S+ required\.
        sm ?\d+ is not supported by this tensorrt
        'sm_\d+a?' is not defined for option
        unsupported gpu architecture
        too old to be supported by the triton
        cuda error: the requested functionality is not supported
        """,
    ),
    _driver(
        "gpu_library_missing",
        summary="A library that the GPU needs is missing, or of the wrong version.",
        signs=rf"""
        {_GPU_LIBRARY}[\w.-]*: cannot open shared object file
        {_GPU_LIBRARY}[\w.-]*\.dll\W{{0,3}}(?:was not found|is missing|not found)
        (?:could not (?:load|locate)|cannot load) (?:dynamic )?(?:library )?'?\w*{_GPU_LIBRARY}
        library \w*{_GPU_LIBRARY}\S* is not found
        {_GPU_LIBRARY}[\w.-]*: undefined symbol
        loadlibrary failed with error 12[67].{{0,400}}providers_(?:cuda|tensorrt)
        cuda_path is set but cuda wasn'?t able to be loaded
        cuda setup failed despite gpu being available
        cudnn version incompatibility
        cudnn_status_(?:sublibrary_\w+|version_mismatch)
        detected cuda version \(\S+ mismatches
        compiled with different cuda (?:major )?versions
        """,
        survivable=True,
    ),
    _driver(
        "driver_not_working",
        weight=Weight.SYMPTOM,
        summary="The GPU's driver could not be started.",
        detail="It is not loaded, did not wake from sleep, or is not passed into the container.",
        signs=r"""
        failed to initialize (?:cuda|rocm|nvml): (?!no \w+-capable)
        cuda (?:unknown error|driver initialization failed)
        unexpected error from cudagetdevicecount
        (?:cuda driver library|cudart|nvcuda|nvml vram) (?:init failure|failed to)
        (?:cuinit|cudasetdevice) err: (?!100)\d
        (?:cuda|rocm) (?:error|failure):? (?:999|unknown error)
        couldn't communicate with the nvidia driver
        found no nvidia driver
        your nvidia driver is too old or missing
        unable to load cudart library
        could not select device driver
        nvidia-container-cli: \w+ error
        errorinitializationfailed
        (?:cuda|rocm|hip) error: (?:initialization error|system not yet|no \w+-capable|.{0,30}busy or unavailable)
        no (?:cuda|hip) gpus are available
        synstatus.{0,40}device acquire failed
        cuda initialization failure
        cuda failure (?:3|100|802):
        failed to infer device type
        nvmlerror_\w+:
        no device of requested type available
        clgetplatformids.{0,60}-1001
        error: failed to create command queue
        permission problems block access
        unknown or invalid runtime name: nvidia
        failed to discover gpu vendor
        error 802: system not yet
        """,
    ),
    _driver(
        "gpu_lost",
        weight=Weight.SYMPTOM,
        summary="The GPU stopped answering, and its driver reset it.",
        detail="This is a fault in the driver or the card, or one piece of work outlasted the system's time limit.",
        signs=r"""
        _?error_?device_?(?:lost|removed|hung)
        devicelosterror
        gpu has fallen off the bus
        gpu hang\b
        \bring \S+ timeout
        the launch timed out and was terminated
        uncorrectable ecc error
        because the context is lost
        amdgpu.{0,30}gpu reset
        nvrm: xid \(
        hw exception by gpu node
        kiogpucommandbuffercallbackerror(?:timeout|hang|impactinginteractivity|innocentvictim)
        """,
    ),
    Rule(
        "unsupported_cpu",
        Cause.UNSUPPORTED_CPU,
        Weight.CAUSE,
        summary="This build uses instructions that the processor lacks.",
        detail="It was compiled for a newer processor, usually one with AVX2 or AVX-512. A virtual machine can "
        "hide them.",
        signs=r"""
        illegal (?:hardware )?instruction(?! was encountered)(?! in command stream)
        \bsigill\b
        c000001d
        1073741795\b
        3221225501\b
        (?:exit(?:ed)?(?: with)? (?:code|status):?|exitcode:?) \(?(?:132|-4)\b
        status=4/ill
        signal:? 4\b
        trap invalid opcode
        ~(?:cpu|processor) does(?: not|n't) support (?:the )?avx
        ~(?:requires|required:?) avx2?\b
        invalid cpu architecture
        cpu feature \w+ was required
        18446744072635809821
        built using avx instructions
        ung.ltiger maschinenbefehl
        instruction non permise
        instrucci.n ilegal
        instru.{1,2}o ilegal
        istruzione non consentita
        недопустимая инструкция
        非法指令
        """,
    ),
    _unused(
        summary="The GPU is not used: this build has no support for one.",
        detail="It ignores the number of GPU layers, and runs on the processor.",
        signs=r"""
        not compiled with gpu offload support
        compiled without (?:gpu support|support for gpu offload|cuda|cublas)
        no usable gpu found
        torch not compiled with cuda enabled
        (?:cuda|tensorrt)executionprovider' is not in available provider names
        """,
    ),
    _unused(
        summary="The GPU is not used: the program found none that it can work with.",
        detail="The model runs on the processor instead.",
        signs=r"""
        no compatible gpus were discovered
        no (?:cuda|rocm)-capable device is detected
        ggml_vulkan: no devices found
        ~no (?:nvidia |compatible |suitable )?gpus? (?:was |were )?(?:detected|found)
        inference compute.{0,20} library=cpu
        amdgpu is not supported
        failure during (?:llama-server )?gpu discovery
        insufficient vram to load any model layers
        gpu has too little memory to allocate any layers
        gpu is too old
        cpu does not have minimum vector extensions
        cpu does not have avx or avx2, disabling gpu
        failed to create (?:cuda|tensorrt)executionprovider
        ~cuda is not available
        100% cpu(?<=b 100% cpu)\b
        msg="?offload library=cpu
        amdgpu too old
        gpu will not be used
        will run in cpu-only mode
        ggml_opencl: drop unsupported device
        operation:commit .{0,200}gpulayers:\[\]
        no (?:compatible rocm library|suitable rocm) found
        total.vram"?="0 b"
        ~(?:falling|fell) back to (?:using )?(?:the )?cpu(?: only| mode)?\W*$
        gpu support may not be enabled
        no gpu backend found
        model will be on cpu
        filtering device which didn't fully initialize
        (?:dropping|skipping) (?:cuda|rocm) device
        """,
    ),
    Rule(
        "partly_in_ram",
        Cause.PARTIAL_OFFLOAD,
        Weight.DEGRADED,
        summary="Part of the model is in system memory, which slows writing.",
        detail="Each token reads that part from RAM, which is far slower than the card's own memory.",
        signs=r"""
        %/\d+% cpu/gpu
        on the meta device (?:device )?because they were offloaded to the
        """,
    ),
)
