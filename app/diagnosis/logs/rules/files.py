"""Recognises models that a program does not know, and files that are damaged or out of reach."""

from functools import partial

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_unsupported = partial(Rule, cause=Cause.UNSUPPORTED_MODEL, weight=Weight.CAUSE)
_damaged = partial(Rule, cause=Cause.DAMAGED_FILE, weight=Weight.CAUSE)
_denied = partial(Rule, cause=Cause.ACCESS_DENIED, weight=Weight.CAUSE)
_FAMILY = r"(?:llama|llava|mistral|mixtral|ministral|gemma|qwen|phi|deepseek|glm|gpt_|falcon|olmo|cohere|granite)"

RULES = (
    _unsupported(
        "unknown_model",
        summary="This version of the program does not know this kind of model.",
        detail="The model is newer than the program, or needs another one. No memory setting helps.",
        signs=r"""
        unknown (?:model )?architecture
        unsupported (?:model )?architecture
        unsupported model type
        unknown (?:pre-tokenizer type|tokenizer: |model type)
        (?:invalid|unknown) (?:tensor )?type \d+
        unrecognized tensor type
        does not recognize this architecture
        model architectures? .{0,120}(?:(?:are|is) not supported|failed to be inspected)
        architecture "?\w+"? is not supported
        model \w+(?:forcausallm|forconditionalgeneration|model) is not supported
        model type \S+ (?:is )?not supported
        has no vllm implementation
        model \S+ is not supported for
        unrecognized (?:configuration class|model in)
        not supported by your version of ollama
        requires a newer version of ollama
        no lm runtime found for model format
        this gguf file is version \d+
        unknown quantization (?:method|type)
        rope_scaling. must be a dictionary with
        (?:unknown|unsupported) rope.{0,10}type
        sharded is not supported for
        unsupported (?:model )?ir version
        no importer registered for op
        is not a registered function/op
        not_implemented : could not find an implementation for
        ggml_assert\W.{0,60}type < ggml_type_count
        plugin not found, are the plugin name
        getplugincreator could not find plugin
        unsupported_node\b
        no op registered for
        only \W?guarantees\W? support for models stamped
        no model architectures are specified
        unidentified model encountered
        unknown model, cannot load
        does not support (?:tools|thinking|chat|generate|insert)\b
        requires flash attention enabled models
        no module named '(?:mlx_lm|mlx_vlm|transformers)\.models\.
        cannot import name '\w+(?:forcausallm|forconditionalgeneration)'
        module transformers has no attribute \w+for
        tokenizer class '\w+' specified in the tokenizer config was not found
        unknown gguf model_type
        safetensors of unknown dtype
        """,
    ),
    _unsupported(
        "unknown_quant",
        weight=Weight.PRECISE,
        summary="This version of the program does not know the file's quant.",
        detail="The quant is newer than the program, was withdrawn, or belongs to a fork of llama.cpp.",
        signs=r"""
        (?:invalid|unknown|unsupported) ggml type (?:\(?\d{1,3})\b
        not a multiple of block size \(0\)
        """,
    ),
    _unsupported(
        "old_tokenizer_library",
        summary="The tokenizer is newer than the library that reads it.",
        detail="This is a version problem, not memory: the file uses a format that this `tokenizers` predates.",
        signs=r"""
        data did not match any variant of untagged enum \w*(?:wrapper|untagged|helper)
        tokenizer class \w+ does not exist
        """,
    ),
    _unsupported(
        "wrong_format",
        weight=Weight.PRECISE,
        summary="The file is in a format that this program does not read.",
        detail="Its first bytes belong to another format, or to an older or newer one. The download is not at fault.",
        signs=r"""
        unknown \(magic, version\) combination: (?:46554747|67676a74|67676d66)
        invalid magic (?:characters|number):? '?pk
        \(bad magic.{0,12}(?:0x46554747|0x67676a74)
        (?:engine plan file is not compatible with|version tag does not match)
        engine plan file is generated on an incompatible device
        magic tag does not match
        """,
    ),
    _unsupported(
        "tensors_differ",
        weight=Weight.SYMPTOM,
        summary="The model is not laid out as this version of the program expects.",
        detail="The file was made for a newer version or for another program; less often, it was converted wrongly.",
        signs=rf"""
        missing tensor(?: '|\W*$)
        tensor '\S+' (?:not found|is missing from model|has wrong shape)
        wrong number of tensors
        unable to find tensor
        key not found in model
        has wrong (?:array length|type \w+ but)
        error loading model (?:hyperparameters|vocabulary)
        keyerror: '(?:[\w.]+\.(?:weight|qweight|bias)\w*|{_FAMILY}\w*)'
        weight \S+ does not exist
        keyerror: 'model_type'
        received (?:\d+ )?parameters not in model
        missing (?:\d+ )?parameters:
        "error": ?"invalid version"
        size mismatch for \S+ copying a param
        there is no module or parameter named
        following weights were not initialized from checkpoint
        (?:missing|unexpected) key\(s\) in state_dict
        invalid n_rot:
        should not be \d+-dimensional
        has wrong (?:size|shape) in model file
        invalid gguf (?:element )?type for
        cannot find tokenizer (?:merges|vocab) in model file
        too many tensors created
        wrong model arch:
        but received shape .{{0,60}}for parameter
        model has expert layers but no expert
        elements per row, not a multiple of block size
        """,
    ),
    _damaged(
        "not_a_model",
        summary="The file does not begin as a model does.",
        detail="It is often a Git LFS pointer, a saved web page or an empty download under the model's name.",
        signs=r"""
        invalid (?:file )?magic
        failed to read magic
        magic (?:is )?invalid
        \(bad magic
        ~file is not (?:in |an? )?(?:valid )?gguf
        unknown \(magic, version\) combination
        headertoolarge
        deserializing header: header too large
        invalid load key, '
        cloned a repository without having git-lfs
        """,
    ),
    _damaged(
        "damaged_file",
        summary="The model's file is damaged or incomplete.",
        detail="An interrupted download or a full disk is the usual reason.",
        signs=r"""
        not within the file bounds
        model is corrupted or incomplete
        gguf_\w+: (?:failed to read|string length \d+ exceeds|key .{0,80}invalid gguf type)
        badzipfile:
        failed to read (?:key-value pairs|tensor (?:info|data))
        unexpectedly reached end of file
        (?:corrupted|incomplete) model:
        tensor '\S+' has invalid data
        found tensors with invalid data
        error while deserializing header
        metadataincompletebuffer
        incomplete metadata, file not fully covered
        pytorchstreamreader failed
        digest mismatch
        consistency check failed: file should be of size
        (?:checksum|sha256|hash) mismatch
        checksum (?:verification )?failed
        protobuf parsing failed
        exceeds file size
        unexpected eof, expected \d+ more bytes
        (?:config|tokenizer)\S* .{0,200}is not a valid json file
        could not parse modelproto
        model_proto->parsefromarray
        decodeerror: error parsing message
        invalid model: tensor '\S+' is duplicated
        error loading model: read error
        """,
    ),
    _damaged(
        "damaged_file",
        weight=Weight.HINT,
        summary="The model's file is probably damaged or incomplete.",
        detail="Less often, it was saved by a newer version of the library.",
        signs=r"unable to load (?:weights from (?:the )?pytorch checkpoint|vocabulary from) file",
    ),
    _damaged(
        "missing_part",
        weight=Weight.PRECISE,
        summary="A part of the model is missing or cannot be read.",
        detail="This model comes as several files, and all of them must be in one folder.",
        signs=r"""
        failed to load gguf split
        invalid split count
        invalid split file
        blobs[/\\]sha256\W\w+: (?:no such file|the system cannot find)
        no such file or directory.{0,300}-\d{5}-of-\d{5}\.
        """,
    ),
    _denied(
        "hub_refused",
        summary="The model's host refused access.",
        detail="The model is gated or private, or the token is missing or wrong.",
        signs=r"""
        gatedrepoerror
        (?:cannot|to) access (?:a )?gated repo
        access to model \S+ is restricted
        you are not in the authorized list
        40[13] client error
        status(?: client error| code|:)? ?\(?40[13]\b
        http (?:error |status |code:? )?40[13]\b
        40[13](?: ?:)? (?:unauthorized|forbidden)
        invalid (?:user token|credentials in authorization|username or password)
        model is private or does not exist
        pull model manifest: 40[13]
        is a gated repository
        (?:response|error) code:? 40[13]\b
        localtokennotfounderror
        """,
        survivable=True,
    ),
    _denied(
        "key_refused",
        weight=Weight.PRECISE,
        summary="The server refused the request's API key.",
        signs=r"""
        ~(?:invalid|incorrect) api key
        "authentication_error"
        """,
    ),
    _denied(
        "permission_denied",
        weight=Weight.SYMPTOM,
        summary="The system refused access to a file or folder.",
        detail="The account that runs the program may not read or write it.",
        signs=r"""
        (?:: |\] |\(|")permission denied
        permissionerror:
        access is denied
        read-only file system
        (?:open|mkdir|stat|chmod|remove) \S+: operation not permitted
        """,
        survivable=True,
    ),
)
