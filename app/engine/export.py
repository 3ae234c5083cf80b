"""A plan, for running without Elbowroom."""

import re
import shlex
import sys
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line, printable
from elbowroom.app.engine.environment import engine_environment
from elbowroom.app.engine.flags import llama_args, server_args
from elbowroom.app.engine.setting_values import layers_by_card, missing_pooling
from elbowroom.app.engine.settings import SETTINGS
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.speed.network import links_of

_MEAN_POOLING = 1
_WHOLE_LAYERS = "cannot keep part of a layer in RAM, so this has whole layers only."


class Form(StrEnum):
    SH = "sh"
    POWERSHELL = "powershell"
    PYTHON = "python"
    OLLAMA = "ollama"


OWN_SHELL = Form.POWERSHELL if sys.platform == "win32" else Form.SH
# (title, a name for its file)
FORMS = {
    Form.SH: ("llama-server, for sh", "run-model.sh"),
    Form.POWERSHELL: ("llama-server, for PowerShell", "run-model.ps1"),
    Form.PYTHON: ("llama-cpp-python", "run_model.py"),
    Form.OLLAMA: ("Ollama Modelfile", "Modelfile"),
}


def export(plan: Plan, form: Form) -> str:
    path = str(plan.variant.path or "MODEL.gguf")
    if form in (Form.PYTHON, Form.OLLAMA) and links_of(plan):
        raise Problem("This plan uses another computer, which only llama-server can.", "Take it as a command instead.")
    if form in (Form.PYTHON, Form.OLLAMA) and plan.role is ModelRole.RERANKING:
        raise Problem("Only llama-server has a route for a reranking model.", "Take the plan as a command instead.")
    if form is Form.PYTHON:
        return _python(plan, path)
    if form is Form.OLLAMA:
        return _modelfile(plan, path)
    words = ["llama-server", "-m", path, *llama_args(plan), *server_args(plan)]
    if form is Form.POWERSHELL and any('"' in word for word in words):
        # The PowerShell that comes with Windows drops a double quote unless it is escaped, which spoils JSON. From 7.3
        # on it would pass the backslash too, so it is told to behave as before, within this block only.
        escaped = [re.sub(r'\\+"?|"', _with_quote_escaped, word) for word in words]
        line = shell_line_with(engine_environment(plan), escaped, form, inline=True)
        return f"& {{ $PSNativeCommandArgumentPassing = 'Legacy'; {line} }}"
    return shell_line_with(engine_environment(plan), words, form, inline=True)


def _with_quote_escaped(found: re.Match[str]) -> str:
    """A Windows program halves the backslashes that stand before a quote, and keeps all others."""
    return found[0][:-1] * 2 + '\\"' if found[0].endswith('"') else found[0]


def saved_form(text: str, form: Form) -> bytes:
    """Windows PowerShell reads a script as UTF-8 only if it has a mark."""
    return f"{text}\n".encode("utf-8-sig" if form is Form.POWERSHELL else "utf-8", "replace")


def shell_line_with(variables: Mapping[str, str], words: Sequence[str], form: Form, inline: bool = False) -> str:
    """Return a command with variables in its environment. Each has a line of its own, unless they are `inline`."""
    if form is Form.POWERSHELL:
        end = "; " if inline else "\n"
        lines = (f"$env:{name} = {_in_single_quotes(value)}{end}" for name, value in variables.items())
    else:
        end = " " if inline else " \\\n"
        lines = (f"{name}={_for_sh(value)}{end}" for name, value in variables.items())
    return "".join(lines) + shell_line(words, form)


def shell_line(words: Sequence[str], form: Form) -> str:
    return " ".join(map(_for_powershell if form is Form.POWERSHELL else _for_sh, words))


def line_to_type(words: Sequence[str]) -> str:
    """Return one of our own commands for this system's terminal. On Windows that may be cmd or PowerShell."""
    return " ".join(map(_for_windows if OWN_SHELL is Form.POWERSHELL else _for_sh, words))


def _for_windows(word: str) -> str:
    """Both shells take double quotes. Where either would expand what is inside them, only PowerShell is served."""
    if re.fullmatch(r"[\w./:\\-]+", word):
        return word
    is_literal = not re.search('["$`%\u201c-\u201e]', word) and printable(word) == word
    return f'"{word}"' if is_literal else _in_single_quotes(word)


def _for_sh(word: str) -> str:
    """A control character must not reach a terminal, so printf makes it."""
    pieces = re.split(r"([^\n\t -~\xa0-\u2029\u202f-\u2065\u206a-\ud7ff\ue000-\U0010ffff]+)", word)
    quoted = [shlex.quote(piece) for piece in pieces]
    for index in range(1, len(pieces), 2):
        octal = "".join(f"\\{byte:03o}" for byte in pieces[index].encode(errors="surrogateescape"))
        quoted[index] = f"\"$(printf '{octal}')\""
    return "".join(quoted)


def _for_powershell(word: str) -> str:
    if re.fullmatch(r"-{0,2}[A-Za-z0-9][\w-]*", word, re.ASCII):
        return word
    return _in_single_quotes(word)


def _in_single_quotes(word: str) -> str:
    return "'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", printable(word)))  # it takes curly quotes too


def _in_whole_layers(plan: Plan) -> Plan:
    settings, goal, context = plan.settings, plan.situation.goal, plan.settings.context
    if not settings.n_cpu_moe and not settings.ram_tensors:
        return plan
    pins = replace(goal.pins, ctx_size=context.size, ubatch_size=context.ubatch, n_cpu_moe=None)
    pins = replace(pins, cache_type_k=context.type_k, cache_type_v=context.type_v)
    pins = replace(pins, spec_type="none", moe_cache_mib=None)

    def with_layers(count: int) -> Plan:
        situation = replace(plan.situation, goal=replace(goal, pins=replace(pins, n_gpu_layers=count)))
        return plan_variant(plan.model, plan.variant, situation)

    counts = range(1, plan.variant.shape.layers + 1)
    return with_layers(bisect_left(counts, True, key=lambda count: with_layers(count).memory.gpu_shortfall > 0))


def _left_out(program: str, plan: Plan) -> Iterator[str]:
    """Return comments that name what only llama-server can do."""
    settings, flags = plan.settings, plan.situation.goal.pins.flags
    if settings.n_cpu_moe or settings.ram_tensors:
        yield f"# {program} {_WHOLE_LAYERS}"
    if settings.context.speculation or settings.context.expert_cache:
        yield f"# {program} gets no speculation or expert cache from this, so it may be slower than the plan says."
    if settings.split_tensors:
        yield f"# {program} gives each card whole layers from this, so it may be slower than the plan says."
    if plan.projector:
        yield f"# {program} gets no vision projector from this, so it reads text only."
    if flags:
        yield f"# {program} takes none of llama-server's flags, such as your {one_line(shlex.join(flags), 2000)}"


def _python(original: Plan, path: str) -> str:
    plan = _in_whole_layers(original)
    arguments: dict[str, object] = {"model_path": path, "swa_full": False}
    for setting in (each for each in SETTINGS if each.python):
        value = (setting.json or setting.value)(plan)
        arguments[setting.python] = setting.pin.for_python(value) if setting.pin else value
    arguments["n_ctx"] = plan.settings.context.per_slot  # it has one slot
    if (gpus := plan.situation.machine.gpus)[1:] and plan.gpu_layers:
        in_engines_order = sorted(range(len(gpus)), key=lambda index: (gpus[index].device or "", index))
        arguments["tensor_split"] = [layers_by_card(plan)[index] for index in in_engines_order]
    arguments |= {"use_mmap": False} if plan.settings.placement.pinned else {}
    if plan.role is ModelRole.EMBEDDING:  # It cuts an input short at its batch, so that must hold the longest.
        arguments |= {"n_batch": max(plan.context_per_request, plan.settings.context.ubatch), "embedding": True}
        arguments |= {"pooling_type": _MEAN_POOLING} if missing_pooling(plan) else {}
    # llama.cpp reads its variables as its library is loaded.
    variables = [f"os.environ[{name!r}] = {value!r}" for name, value in engine_environment(plan).items()]
    lines = ["import os", "", *variables, ""] if variables else []
    lines += ["from llama_cpp import Llama", "", *_left_out("llama-cpp-python", original)]
    return "\n".join((*lines, "llm = Llama(", *(f"    {name}={value!r}," for name, value in arguments.items()), ")"))


def _modelfile(original: Plan, path: str) -> str:
    if re.search('["\n\t]', path) or printable(path) != path:
        raise Problem("A Modelfile cannot name a file with quotes or control characters.", "Rename the model's file.")
    plan = _in_whole_layers(original)
    context = plan.settings.context
    kind = context.type_k if context.type_k in ("q8_0", "q4_0") else "f16"
    parameters = {each.ollama: each.value(plan) for each in SETTINGS if each.ollama} | {"num_ctx": context.per_slot}
    parameters |= {"use_mmap": "false"} if plan.settings.placement.pinned else {}
    variables = f"OLLAMA_FLASH_ATTENTION={context.flash_attn:d} OLLAMA_KV_CACHE_TYPE={kind}"
    variables += "".join(f" {name}={value}" for name, value in engine_environment(plan).items())
    return "\n".join(
        (
            "# ollama create NAME -f Modelfile",
            f"# Start Ollama with {variables} OLLAMA_NUM_PARALLEL={context.slots}",
            *_left_out("Ollama", original),
            f'FROM "{path}"' if re.search(r"[\s#]", path) else f"FROM {path}",
            *(f"PARAMETER {name} {value}" for name, value in parameters.items()),
        )
    )
