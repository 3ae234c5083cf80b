"""Says what to do about each thing that a log can show, in that program's own settings."""

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.programs import Frontend, System
from elbowroom.app.diagnosis.logs.rules.rule import Rule
from elbowroom.app.diagnosis.logs.shortage import Buffer, Shortage

NOTHING_TO_FIX = "Nothing needs to change."  # Only an all-clear may say this.
HARMLESS = "You can ignore this message."
# A fix is looked up by the rule's id, or else by its cause. The names in braces are fields of Controls.
_FIXES: dict[str, str] = {
    Cause.UNSUPPORTED_MODEL: "{update}, or choose another model.",
    "old_tokenizer_library": "{update}. The tokenizers library must be 0.20 or later.",
    "wrong_format": "{update}, and use a file made for that version: for llama.cpp and its relatives, a current GGUF.",
    "tensors_differ": "{update}. If it is current, the file is too old or made for another program: get a "
    "current conversion.",
    Cause.DAMAGED_FILE: "{download}. Check that the disk has room, and compare the file's size with the publisher's.",
    "not_a_model": "{download}, from its download link and not its web page. After `git clone`, run `git lfs pull`.",
    "missing_part": "Download every part into one folder, keep their names, and open the first.",
    "hub_refused": "Accept the model's terms on its page, and {sign_in}. "
    "Check the model's name too: a wrong one is refused in the same way.",
    Cause.ACCESS_DENIED: "Check the token or key that was sent, and this account's rights to what the message names.",
    "key_refused": "Send the key that the server was started with, as a bearer token.",
    "permission_denied": "Give that account access to the path in the message, or move the models to a folder of its "
    "own. In a container, check the volume's owner.",
    "port_forbidden": "Choose another port, above 1024, with {port}.",
    "driver_too_old": "Restart the computer. If it still fails, update the GPU's driver, or {other_backend}.",
    "no_code_for_gpu": "Update the GPU's driver. If it still fails, {other_backend}.",
    "gpu_library_missing": "{libraries}.",
    "driver_not_working": "Restart the computer, and {driver_check}. If it still fails, reinstall the driver.",
    "metal_shaders": "{update}. If it still fails, update macOS.",
    "system_too_old": "Update the operating system. If you cannot, {older_system}.",
    "gpu_lost": "Update the GPU's driver, and undo any overclocking. Lower {batch}, so that each piece of work is "
    "shorter.",
    Cause.UNSUPPORTED_CPU: "{old_cpu}. In a virtual machine, pass the host's processor type through.",
    Cause.GPU_NOT_USED: "{gpu_build}.",
    Cause.PARTIAL_OFFLOAD: "Choose a smaller model or quant, lower {context}, or close programs that use the GPU.",
    "unknown_option": "Correct or remove the option that the message names. {options}.",
    "cache_needs_flash_attention": "Turn flash attention on, or leave the V cache at f16. Together: {small_cache}.",
    "settings_conflict": "Change that setting as the message says, or leave it at its default.",
    "model_not_found": "Check the spelling, and give the full path or name. In a container, check that the folder is "
    "mounted.",
    Cause.PORT_IN_USE: "Use the server that is already running, or stop it, or choose another port with {port}.",
    Cause.CONTEXT_OVERFLOW: "Raise {context}, which takes more memory, or send less: start a new conversation, or "
    "ask for a shorter answer.",
    "killed": "{who_killed}. If memory is short, close other programs or choose a smaller model.",
    "aborted": "Close programs that use the GPU, or lower {context}, and try again. {output}.",
    "template_refused": "Change the messages that the client sends as that reason asks, or start a new conversation. "
    "If you cannot, {template}.",
    "template_unreadable": "{update}. If it still fails, {template}.",
    "load_abandoned": "Raise the client's timeout, or load the model before the client asks for it.",
    Cause.UNKNOWN: "{output}.",
    Cause.HEALTHY: HARMLESS,
}
# These take the place of any other fix on a Mac, where the GPU's software is a part of the system.
_MAC_FIXES: dict[str, str] = {
    Cause.DRIVER_PROBLEM: "Restart the Mac. {update}. If it still fails, update macOS.",
    "metal_shaders": _FIXES["metal_shaders"],
    "system_too_old": "Update macOS. If you cannot, {older_system}.",
    "gpu_library_missing": "{gpu_build}.",
    "gpu_lost": "Close programs that use the GPU, and lower {batch}, so that each piece of work is shorter. If it "
    "still fails, update macOS.",
    Cause.UNSUPPORTED_CPU: "{old_cpu}.",
}
_VLLM = (
    "Lower `--max-model-len` and `--max-num-seqs`, spread the model over more cards with `--tensor-parallel-size`, "
    "or use a quantized model."
)
_SERVER_FIXES = {
    Frontend.VLLM: f"Lower `--gpu-memory-utilization` to leave room outside the cache. {_VLLM}",
    Frontend.TGI: "Lower `--max-batch-prefill-tokens`, `--max-batch-total-tokens` and `--max-total-tokens`. If the "
    "weights alone nearly fill the card, use `--quantize`, more cards (`--num-shard`) or a larger instance.",
    Frontend.PYTORCH: "Use a smaller batch or shorter inputs, or load the model in 16, 8 or 4 bits. With several "
    'cards, pass `device_map="auto"`.',
    Frontend.TENSORRT: "Free the card, and set the workspace to what it has spare (`--memPoolSize=workspace:N`). "
    "Smaller `--maxShapes` or `--fp16` need less.",
    Frontend.ONNX_RUNTIME: "Use a smaller batch or input, check `gpu_mem_limit`, and set `arena_extend_strategy` to "
    "kSameAsRequested.",
}
_VLLM_FIXES = {
    "gpu_memory_held": "Stop what else uses the card, or lower `--gpu-memory-utilization`.",
    "no_room_for_context": f"Raise `--gpu-memory-utilization` if nothing else needs the card. {_VLLM}",
}
_GAUDI = (
    "On Gaudi, see who holds the card with `hl-smi`. HPU graphs take memory too: lower `VLLM_GRAPH_RESERVED_MEM`, or "
    "turn them off with `--enforce-eager`. Fewer and smaller buckets (`VLLM_PROMPT_BS_BUCKET_MAX`, "
    "`VLLM_DECODE_BLOCK_BUCKET_MAX`) need less."
)
_GPU_FIXES = {
    Buffer.WEIGHTS: "Lower {layers}, close programs that use the GPU, or choose a smaller quant. A shorter context "
    "will not help by itself.",
    Buffer.CONTEXT: "Lower {context}, or halve the cache with {small_cache}. Failing that, lower {layers}.",
    Buffer.SCRATCH: "Halve {batch}, and turn flash attention on. Failing that, lower {context} or {layers}, and close "
    "programs that use the GPU.",
    Buffer.UNKNOWN: "Close programs that use the GPU, or lower {layers} or {context}, or choose a smaller quant.",
}
_LARGE_BUFFER = "Halve {batch}, turn flash attention on, or lower {context}."
_HOST_FIXES = {
    Buffer.CONTEXT: "Lower {context}, or halve the cache with {small_cache}.",
    Buffer.SCRATCH: "Halve {batch}, lower {context}, or close other programs.",
}
_HOST = "Close other programs, lower {context}, or choose a smaller model or quant. In a container, raise its limit."
_PROMPT_CACHE = " The server's prompt cache and checkpoints grow in RAM: limit `--cache-ram` and `--ctx-checkpoints`."


def fix_for(rule: Rule, controls: Controls) -> str:
    on_a_mac = controls.system is System.MACOS and (_MAC_FIXES.get(rule.id) or _MAC_FIXES.get(rule.cause))
    return _worded(on_a_mac or rule.fix or _FIXES.get(rule.id) or _FIXES[rule.cause], controls)


def memory_fix(rule: Rule, shortage: Shortage, controls: Controls, on_gaudi: bool) -> str:
    program = controls.program
    if not shortage.on_gpu:
        grows = rule.id == "killed_for_memory" and program is Frontend.LLAMA_CPP
        return _worded(_HOST_FIXES.get(shortage.buffer, _HOST), controls) + (_PROMPT_CACHE if grows else "")
    if on_gaudi and program is Frontend.PYTORCH:  # a lone line from the driver may as well be vLLM's
        return f"Use a smaller batch, or more cards. Under vLLM: {_SERVER_FIXES[Frontend.VLLM]} {_GAUDI}"
    of_vllm = program in (Frontend.VLLM, Frontend.PYTORCH, None) and _VLLM_FIXES.get(rule.id)
    if fix := of_vllm or (program and _SERVER_FIXES.get(program)):
        return f"{fix} {_GAUDI}" if on_gaudi else fix
    too_large = rule.id == "gpu_buffer_limit" and shortage.buffer is not Buffer.WEIGHTS
    return _worded(_LARGE_BUFFER if too_large else _GPU_FIXES[shortage.buffer], controls)


def _worded(template: str, controls: Controls) -> str:
    return template.format_map(vars(controls))
