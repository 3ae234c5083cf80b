"""Recognises settings, ports and prompts that a program refuses."""

from functools import partial

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_setting = partial(Rule, cause=Cause.BAD_SETTING, weight=Weight.CAUSE)
_port_in_use = partial(Rule, "port_in_use", Cause.PORT_IN_USE)
_context_full = partial(Rule, "context_full", Cause.CONTEXT_OVERFLOW)

RULES = (
    _setting(
        "unknown_option",
        summary="The program refused one of its options.",
        detail="The option or its value is misspelt, or belongs to another version.",
        signs=r"""
        error: (?:invalid|unknown) (?:argument|parameter|option|value)(?::| for| ')(?<!cuda error: invalid argument:)
        error while handling (?:argument|environment variable)
        error: (?:unrecognized arguments|argument -|unexpected argument|found argument|ambiguous option)
        the following (?:required )?arguments (?:are required|were not provided)
        unknown (?:shorthand )?flag:
        no such option:
        the argument has been removed
        error: --model is required
        unsupported cache type
        argumentvalidation\(
        invalid (?:choice|int value|float value):
        error: unknown command "
        unknown buffer type\W*$
        what\(\): sto[dfil]
        ~invalid argument: --\w
        error: invalid model (?:name|path|reference)
        command must be one of
        not recognized in preset
        invalid tool call parser
        """,
    ),
    _setting(
        "cache_needs_flash_attention",
        summary="A quantized context (V cache) needs flash attention, which is off.",
        signs=r"""
        v cache quantization requires flash_attn
        quantized v cache .{0,40}requires flash
        """,
    ),
    _setting(
        "settings_conflict",
        summary="A setting does not suit this model or this machine.",
        detail="The program's own message names it.",
        signs=r"""
        cache type \w+ with block size \d+ does not divide
        does not support different k \(
        split_mode_tensor (?:requires|needs|not implemented)
        invalid value for main_gpu
        invalid device(?:: | ordinal)
        n_seq_max must be <=
        cannot both be zero
        must be divisible by .?(?:tensor parallel size|num_shard)
        is greater than the derived max_model_len
        max_num_batched_tokens \(\d+\) (?:is smaller than|must be greater)
        (?:number of required \w+ exceeds the total|is larger than the number of available gpus)
        bfloat16 is only supported on gpus with
        quantization method .{0,200}(?:does not match|is not supported for the current gpu)
        .max_\w+. must be (?:<|>)=? .max_
        (?:set|pass) the (?:option|argument) .trust_remote_code=true
        must be loaded with the first split
        model must be created with embedding=true
        no file found in \S+ that match
        is not divisible by (?:weight quantization block|tensor parallel)
        input size is not aligned with the quantized weight shape
        this server does not support \w+\. start it with
        pooling type 'none' is not oai compatible
        requires --jinja flag
        tool choice requires --enable-auto-tool-choice
        (?:custom|supplied chat) template is not supported
        error while creating shared memory segment
        insufficient shared memory \(shm\)
        bind.{0,60}(?:cannot|can't) assign requested address
        requested address is not valid in its context
        notenoughcudadevices\(
        is not valid for this configuration
        (?:image|audio|video) input is not supported
        cannot find the config file for \w+
        is not supported for .[48]-bit. (?:or|quantized)
        but you are passing a \w+config
        no optimization profile has been defined
        required to explicitly set the providers
        got invalid dimensions for input
        model arch and lora arch mismatch
        expect general\.type to be 'adapter'
        draft model .{0,200}(?:is not compatible with the target|must match target)
        """,
    ),
    _setting(
        "model_not_found",
        weight=Weight.SYMPTOM,
        summary="There is no model at the path or name that was given.",
        signs=r"""
        failed to open gguf file
        failed to open .{0,300}no such file or directory
        model path does not exist
        cannot find text model file
        model .{1,100} not found, try pulling it
        pull model manifest: file does not exist
        is not a local folder and is not a valid model identifier
        repo id must (?:be in the form|use alphanumeric)
        does not appear to have a file named
        no file named \S+.{0,120} found in
        no such file or directory.{0,300}\.(?:gguf|safetensors|onnx)\b
        the model .{1,100} does not exist\.
        no_suchfile
        model ['"]\S+['"] not found
        invalid repository id or local directory
        can't load (?:the )?(?:tokenizer for|model for|configuration of) '
        is not a valid git identifier
        is not a local folder or a valid repository name
        incorrect path_or_model_id
        no modelfile or safetensors files found
        """,
    ),
    _setting(
        "load_abandoned",
        weight=Weight.SYMPTOM,
        summary="The client gave up while the model was loading.",
        detail="The program then stopped the load. Nothing shows that the load itself would have failed.",
        signs=r"client connection closed before (?:llama-)?server finished loading",
        survivable=True,
    ),
    _port_in_use(
        Weight.CAUSE,
        summary="Another program holds the port.",
        detail="It is often an earlier copy of the same server.",
        signs=r"""
        address (?:is )?already in use
        couldn't bind (?:http server socket|to server socket)
        eaddrinuse
        addrinuse
        only one usage of each socket address
        un uso de cada direcci.n de socket
        port is already allocated
        port \d+ (?:is |may |appears to )?(?:be )?already (?:appears to )?(?:be )?in use
        10048(?<=(?:rror|rrno) 10048)\b
        jede socketadresse
        une seule utilisation de chaque adresse
        cannot find empty port in range
        """,
        survivable=True,
    ),
    _port_in_use(
        Weight.HINT,
        summary="The port could not be opened. Most likely, another program holds it.",
        detail="The system gave its reason in words that Elbowroom does not know.",
        signs=r"listen tcp \S+ bind:",
    ),
    Rule(
        "port_forbidden",
        Cause.ACCESS_DENIED,
        Weight.PRECISE,
        summary="The system does not let the program use that port.",
        detail="It keeps some ports for itself, or for administrators.",
        signs=r"""
        access a socket in a way forbidden
        10013(?<=(?:rror|rrno) 10013)\b
        bind: permission denied
        eacces.{0,40}listen
        listen eacces
        """,
    ),
    _context_full(
        Weight.SYMPTOM,
        summary="The conversation is longer than the context.",
        detail="The prompt and its answer must fit in the context together. This is a limit in tokens, not a "
        "lack of memory.",
        signs=r"""
        exceeds? the available context size
        exceed_context_size_error
        context size has been exceeded
        is larger than the max context size
        context_length_exceeded
        cannot truncate prompt with n_keep
        prompt size exceeds the context window
        llama_tokenize: too many tokens
        ~(?:prompt|input) (?:is )?too long
        requested tokens (?:\(\d+\) )?exceed context window
        maximum context length is (?:only )?\d+
        is (?:too long and exceeds|longer than the maximum model length)
        max_(?:completion_)?tokens.{0,40} is too large
        input length exceeds (?:the |maximum )?context length
        tokens \+ .?max_new_tokens.? must be <=
        must have less than \d+ tokens
        trying to keep the first \d+ tokens when context
        tokens to keep from the initial prompt is greater than
        reached context length of \d+
        context (?:is )?full and context shift is disabled
        context shift is disabled
        failed to find free space in the kv cache
        could not find a kv slot for
        failed to find a memory slot for
        llama_decode returned 1\b
        number of tokens \(\d+\) exceeded maximum context length
        failed to decode, ret = 1\b
        does not support k-shift
        required kv cache size is not big enough
        n_keep: \d+ ?>= n_ctx
        context overflow policy error
        input length of input_ids is \d+, but
        max_tokens must be at least 1, got -
        validation error: .max_new_tokens. must be <=
        prompt length \(\d+\) exceeds maximum input length
        """,
    ),
    _context_full(
        Weight.DEGRADED,
        summary="The conversation is longer than the context, so some of it was dropped.",
        detail="The model answered without seeing all of it.",
        signs=r"""
        truncating input prompt
        input truncated
        slot context shift
        context limit hit - shifting
        stop processing: .{0,40}truncated = 1
        is longer than the specified maximum sequence length
        will exceed the model's predefined maximum length
        """,
    ),
    _context_full(
        Weight.DEGRADED,
        summary="A request asked for a longer context than the program was started with.",
        detail="It got the shorter one, so a long conversation loses its start.",
        signs=r"exceeds (?:max )?allocated context size",
        survivable=True,
    ),
)
