"""Holds the words that advice is built from, in the terms of each program and each operating system."""

from dataclasses import dataclass, replace

from elbowroom.app.diagnosis.logs.programs import Frontend, System


@dataclass(frozen=True)
class Controls:
    """Names a program's settings, in phrases that complete a sentence of advice.

    The defaults serve a program and a system that are not known.
    """

    program: Frontend | None = None
    system: System | None = None
    layers: str = "the number of GPU layers"
    context: str = "the context length"
    batch: str = "the batch size"
    both_batches: str = "the batch size and the micro-batch size"
    device: str = "the program's device setting"
    small_cache: str = "a quantized KV cache"
    threads: str = "the number of threads"
    port: str = "its port setting"
    update: str = "Update the program"
    gpu_build: str = "Install a build with support for your GPU"
    old_cpu: str = "Use a build without AVX2, or compile the program on this computer"
    download: str = "Delete the file and download it again"
    sign_in: str = "set `HF_TOKEN` to a token of that account which may read it"
    output: str = "Run it again from a terminal, and paste all of its output, from both streams"
    show_placement: str = "Turn on the program's detailed log, and paste all of it from the start of the load"
    show_speed: str = "Ask for a long answer, and paste the lines that give its tokens a second too"
    options: str = "The program's help lists what this version takes"
    one_slot: str = "Let it serve one request at a time"
    share_context: str = "Let it serve fewer requests at a time"
    fewer_experts: str = "the program's setting for experts on the processor"
    cache_on_gpu: str = "Let the program keep the KV cache on the GPU"
    keep_checkpoints: str = "Keep the start of the conversation unchanged"
    no_projector: str = "leave out the mmproj file"
    projector: str = "give this file as its projector"
    template: str = "give the program another chat template for this model"
    models_folder: str = "Move the models to a folder such as C:\\models"
    other_backend: str = "use a build that covers this card"
    libraries: str = "Install the library that the message names, in that version, where the program can find it"
    driver_check: str = "check that the system lists the card"
    who_killed: str = "Look in the system's own log for a lack of memory at that time"
    older_system: str = "use an older version of the program, or compile it on this computer"


_TRANSFORMERS = "Update it and its libraries (`pip install -U transformers tokenizers`)"
_HUB_DOWNLOAD = "Download it again with `hf download --force-download`"
_REBUILD = (
    "Build it for the GPU: set the variable `CMAKE_ARGS` to {}, and run `pip install --force-reinstall --no-cache-dir "
    "llama-cpp-python`"
)
_OLLAMA_LOG = "Paste the server's log, from the start of the load: {}"
_OLLAMA_LOGS = {
    None: "Ollama's troubleshooting guide says where it is",
    System.WINDOWS: "server.log in %LOCALAPPDATA%\\Ollama",
    System.MACOS: "~/.ollama/logs/server.log",
    System.LINUX: "`journalctl -u ollama`",
}
_FROM_A_BROWSER = "download the file in a browser that is signed in to that account"
_CONTROLS = {
    Frontend.LLAMA_CPP: Controls(
        layers="`-ngl`",
        context="`-c`",
        batch="the micro-batch, `-ub`",
        both_batches="`-ub` and `-b`",
        device="`--device` (`--list-devices` gives the names)",
        small_cache="`-fa on -ctk q8_0 -ctv q8_0`",
        threads="`-t`",
        port="`--port`",
        update="Update llama.cpp",
        gpu_build="Use a build for your GPU, and check that `--list-devices` shows the card",
        old_cpu="Use an official release, which picks its code to suit the processor, or compile it on this computer",
        output="Run it again with `-lv 4`, and paste all of its output, from both streams",
        show_placement="Start it again with `-lv 4`, ask for a long answer, and paste all of its output",
        show_speed="Ask for a long answer, and paste the output up to the “eval time” lines that follow it",
        options="`--help` lists what this version takes",
        one_slot="Add `-np 1`",
        share_context="Lower `--parallel`, or let the slots share the context with `--kv-unified`",
        fewer_experts="a lower `--n-cpu-moe`",
        cache_on_gpu="Leave out `--no-kv-offload`",
        keep_checkpoints="Keep the start of the conversation unchanged, or raise `--ctx-checkpoints`",
        no_projector="pass `--no-mmproj`",
        projector="give this file as its projector (`--mmproj`)",
        template="give it another template with `--chat-template-file`",
        other_backend="use the Vulkan build, which runs on most cards",
    ),
    Frontend.LLAMA_CPP_PYTHON: Controls(
        layers="`n_gpu_layers`",
        context="`n_ctx`",
        batch="`n_batch` and `n_ubatch`",
        both_batches="`n_batch` and `n_ubatch`",
        device="`main_gpu` and `split_mode`",
        small_cache="`flash_attn=True, type_k=8, type_v=8`",
        threads="`n_threads`",
        port="`--port`",
        update="Update it with `pip install -U llama-cpp-python`",
        gpu_build=_REBUILD.format("`-DGGML_CUDA=on` or `-DGGML_VULKAN=on`"),
        old_cpu="Compile it here: `pip install --force-reinstall --no-cache-dir --no-binary llama-cpp-python "
        "llama-cpp-python`",
        output="Pass `verbose=True`, and paste the lines above the traceback too",
        show_placement="Pass `verbose=True` to `Llama`, ask for a long answer, and paste all of the output",
        show_speed="Pass `verbose=True` to `Llama`, ask for a long answer, and paste its “eval time” lines too",
        fewer_experts="a higher `n_gpu_layers`",
        cache_on_gpu="Pass `offload_kqv=True`",
        no_projector="leave out `chat_handler`",
        projector="give this file as `clip_model_path`",
        template="choose another template with `chat_format`",
    ),
    Frontend.OLLAMA: Controls(
        layers="`num_gpu`",
        context="`num_ctx` (or `OLLAMA_CONTEXT_LENGTH`)",
        batch="`num_batch`",
        both_batches="`num_batch`",
        device="`CUDA_VISIBLE_DEVICES`, `ROCR_VISIBLE_DEVICES` or `GGML_VK_VISIBLE_DEVICES`",
        small_cache="`OLLAMA_FLASH_ATTENTION=1` and `OLLAMA_KV_CACHE_TYPE=q8_0`",
        threads="`num_thread`",
        port="`OLLAMA_HOST`",
        update="Update Ollama",
        gpu_build="Reinstall Ollama, restart it, and check `ollama ps`",
        old_cpu="Update Ollama, which picks its code to suit the processor",
        sign_in="add Ollama's public key (id_ed25519.pub) to that account, as Ollama sends no Hugging Face token",
        download="Remove it with `ollama rm`, and `ollama pull` it again",
        show_placement="While the model is loaded, run `ollama ps` and paste its table too",
        show_speed="Run the model with `ollama run --verbose`, ask for a long answer, and paste the “eval rate” too",
        options="`ollama help` lists what this version takes",
        one_slot="Set `OLLAMA_NUM_PARALLEL` to 1",
        share_context="Lower `OLLAMA_NUM_PARALLEL`",
        fewer_experts="a lower `num_ctx`",
        no_projector="create the model from a Modelfile that names only the main file",
        projector="name this file in a second `FROM` line of the Modelfile",
        template="use the model from Ollama's own library, or set `TEMPLATE` in its Modelfile",
        models_folder="Move the models to a folder such as C:\\models, and name it in `OLLAMA_MODELS`",
        other_backend="update Ollama, and check that its list of supported GPUs has this card",
        libraries="Reinstall Ollama, which brings its own libraries",
        older_system="install an older version of Ollama",
    ),
    Frontend.KOBOLDCPP: Controls(
        layers="`--gpulayers`",
        context="`--contextsize`",
        batch="`--blasbatchsize`",
        both_batches="`--blasbatchsize`",
        device="the number after `--usevulkan` or `--usecuda`",
        small_cache="`--quantkv 1` and flash attention",
        threads="`--threads`",
        port="`--port`",
        update="Update KoboldCpp",
        gpu_build="Start it with `--usecuda` (`--usecublas` in older versions) or `--usevulkan`",
        old_cpu="Start it with `--noavx2`, or else `--failsafe`, or use the oldpc build",
        sign_in=_FROM_A_BROWSER,
        show_placement="Start it without `--quiet`, and paste all that its console shows from the start",
        show_speed="Ask for a long answer, and paste the “CtxLimit” line that its console shows after it too",
        options="`--help` lists what this version takes",
        fewer_experts="a lower `--moecpu`",
        cache_on_gpu="Leave out `--lowvram`",
        no_projector="leave out `--mmproj`",
        projector="give this file as its projector (`--mmproj`)",
        template="start it without `--jinja`",
        other_backend="start it with `--usevulkan`, which runs on most cards",
        libraries="Download KoboldCpp again, as it brings its own libraries",
    ),
    Frontend.LM_STUDIO: Controls(
        layers="GPU Offload in the model's load settings",
        context="Context Length in the model's load settings",
        batch="Evaluation Batch Size",
        both_batches="Evaluation Batch Size",
        device="the Hardware settings",
        small_cache="Flash Attention and K and V Cache Quantization",
        threads="CPU Thread Pool Size",
        port="Server Port on the Developer page",
        update="Update LM Studio and its runtimes",
        gpu_build="Choose a runtime for your GPU in LM Studio's Runtime settings",
        old_cpu="LM Studio needs AVX2, so use llama.cpp or Elbowroom on this computer",
        output="Paste the Developer Logs, from the Developer page, of the same load",
        sign_in=_FROM_A_BROWSER,
        download="Delete the model in My Models, and download it again",
        show_placement="Load the model again, and paste the Developer Logs of that load, from the Developer page. GPU "
        "Offload in the model's load settings also shows how many layers are on the GPU",
        show_speed="Ask for a long answer, and paste the Developer Logs up to its end",
        options="Resetting the model's load settings removes it",
        one_slot="Set Max Concurrent Predictions to 1 in the model's load settings",
        share_context="Lower Max Concurrent Predictions in the model's load settings",
        fewer_experts="the setting for expert weights in the model's load settings",
        cache_on_gpu="Turn on Offload KV Cache to GPU Memory",
        no_projector="move the mmproj file out of the model's folder",
        projector="keep this file in the same folder",
        template="change the model's Prompt Template in My Models",
        other_backend="choose the Vulkan runtime, which runs on most cards",
        libraries="Delete the runtime in LM Studio's Runtime settings, and download it again",
        older_system="choose an older runtime in LM Studio",
    ),
    Frontend.TGI: Controls(
        context="`--max-input-tokens` and `--max-total-tokens`",
        port="`--port`",
        update="Use a newer TGI image (on Inference Endpoints, update the container)",
        gpu_build="Give its container the GPU",
        download=_HUB_DOWNLOAD,
        output="Look above it for “Shard complete standard error output” or the first traceback, and paste that. On "
        "Inference Endpoints it is in the Logs tab",
    ),
    Frontend.VLLM: Controls(
        context="`--max-model-len`",
        port="`--port`",
        update="Update it with `pip install -U vllm transformers`",
        gpu_build="Install the build of vLLM for your GPU",
        download=_HUB_DOWNLOAD,
        template="give it another template with `--chat-template`",
        output="Look above it for the first traceback, from the EngineCore or a worker, and paste that",
    ),
    Frontend.PYTORCH: Controls(
        context="`max_length`, within what the model was trained on",
        update=_TRANSFORMERS,
        gpu_build="Install the build of PyTorch for your GPU",
        download=_HUB_DOWNLOAD,
    ),
    Frontend.TENSORRT: Controls(
        update="Build the engine again on this GPU, with a current TensorRT",
        output="Build it again with `trtexec --verbose`, and look for the first skipped tactic",
    ),
    Frontend.ONNX_RUNTIME: Controls(
        update="Update onnxruntime, or export the model with an older opset",
        gpu_build="Install onnxruntime-gpu in place of onnxruntime, with the CUDA and cuDNN that it names",
        output="Set `log_severity_level = 0`, and paste all of the output",
    ),
}
# Metal is a part of macOS, so a Mac has no driver to update, one GPU, and no other back end to try.
_ON_A_MAC = {
    Frontend.LLAMA_CPP: "Use the official build for Apple silicon, and check that `--list-devices` shows the GPU",
    Frontend.LLAMA_CPP_PYTHON: _REBUILD.format("`-DGGML_METAL=on`") + " in a Python for Apple silicon",
    Frontend.OLLAMA: "Reinstall Ollama's app for macOS, and run it outside Docker, which has no GPU on a Mac",
    Frontend.LM_STUDIO: "Choose the Metal runtime in LM Studio's Runtime settings",
    Frontend.PYTORCH: 'Move the model to the device "mps"',
}
_NOT_BUILT_ON_LLAMA_CPP = (Frontend.TGI, Frontend.VLLM, Frontend.PYTORCH, Frontend.TENSORRT, Frontend.ONNX_RUNTIME)
_CONTAINER = "In Docker, pass `--gpus all`"


def controls_of(program: Frontend | None, system: System | None) -> Controls:
    controls = replace(_CONTROLS[program] if program else Controls(), program=program, system=system)
    if program in _NOT_BUILT_ON_LLAMA_CPP:
        controls = replace(
            controls,
            show_placement="While the model is loaded, check in a GPU monitor that this program holds its memory",
            show_speed="Time a long answer yourself, since Elbowroom cannot judge this program's speed from its log",
        )
    if program is Frontend.OLLAMA:
        controls = replace(controls, output=_OLLAMA_LOG.format(_OLLAMA_LOGS[system]))
    if system is System.MACOS:
        return replace(
            controls,
            gpu_build=(program and _ON_A_MAC.get(program)) or "Use a build for Apple silicon, outside any container",
            device=Controls.device,
            other_backend="use a build for Apple silicon",
            old_cpu="Use the build for this Mac's processor, as one for Intel does not suit Apple silicon",
            who_killed="Look at Memory Pressure in Activity Monitor while it loads",
        )
    if system is System.WINDOWS:
        return replace(
            controls,
            driver_check="check that Device Manager lists the card without a warning",
            who_killed="Look at Memory in Task Manager while it loads",
        )
    if system is System.LINUX:
        in_docker = program in (Frontend.OLLAMA, Frontend.VLLM, Frontend.TGI)
        return replace(
            controls,
            gpu_build=f"{controls.gpu_build}. {_CONTAINER}" if in_docker else controls.gpu_build,
            libraries=f"{controls.libraries}. {_CONTAINER}",
            driver_check=f"check that `nvidia-smi` or `vulkaninfo` lists the card. {_CONTAINER}",
            who_killed="Look for “Out of memory” in `journalctl -k`, or for OOMKilled in `docker inspect`",
        )
    return controls
