"""Weighs all that a log shows: which run counts, what it got past, and which line is the cause."""

import re
from dataclasses import dataclass, replace

from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.log import Hit, Log
from elbowroom.app.diagnosis.logs.rules import (
    alarms,
    files,
    hardware,
    memory,
    particular,
    settings,
    system,
    templates,
    wording,
)
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_SUBJECTS = (memory, system, particular, files, hardware, settings, templates, wording, alarms)
RULES: tuple[Rule, ...] = tuple(rule for subject in _SUBJECTS for rule in subject.RULES)
_BY_ID = {rule.id: rule for rule in reversed(RULES)}
_WORKSPACE = (
    r"insufficient (?:workspace|memory)",
    r"sufficient workspace memory",
    r"(?:try increasing|exceeds) (?:the )?(?:max(?:imum)? )?workspace",
    r"requested amount of (?:gpu )?memory \(\d+ bytes\) could not be allocated",
    r"due to exception.{0,160}(?:out of memory|error allocating)",
    r"tactic device request: \d+mb available",
)
_UNPLACED_ALLOCATION = (
    r"failed to allocate buffer for \w+ cache",
    r"failed to allocate compute (?:pp |tg )?buffers",
    r"unable to allocate backend buffer",
    r"error loading model: failed to allocate buffer",
)
_GPU_AT_WORK = (r"offloaded [1-9]\d*/\d+ layers", r"using device (?:cuda|vulkan|rocm|sycl|metal|mtl)")
_OLLAMA_ON_GPU = (
    r"inference compute.{0,80} library=(?:cuda|rocm|metal|vulkan)",
    r"model weights\W (?:device|buffer)=(?:cuda|rocm|metal|vulkan)",
)
_NO_GPU_AT_WORK = (r"offloaded 0/\d+ layers", r"cpu\w* (?:model |kv )?buffer size")
# Earlier in the same sentence, these words make a message advice, a guess, a denial or source code.
_NOT_A_REPORT = re.compile(
    r"\b(?:if (?:you|this|it|the|there)|in case|to (?:avoid|prevent|reduce)|(?:may|might|can|could) "
    r"(?:be|cause|lead|result|run|mean|indicate|trigger)|risk of|is (?:this|it|that)|could (?:this|it)|maybe|perhaps"
    r"|(?:i|we) (?:thought|think|guess|suspect|expected|assumed?|wonder)|(?:not|n't|never) (?:see|get|seen|got|an?)"
    r"|rather than|instead of|unlike|no sign of)\b(?:(?![.!?:] ).){0,70}$"
    r"|\b(?:no|not|without|except|grep(?: -\w+)*) [\"'`(]?$|│ (?:❱ )?\d+ │|\bexcept [\w.(, ]*$"
)
_TALK = re.compile(r"(?<![\w/.-])(?:i(?:'m|'ve| [a-z]{2,}(?![\w:]))|my|me|anyone|seems?|probably|likely)\b|\?(?:\s|$)")
_ERROR = re.compile(
    r"\w*(?:error|exception)\b|\b(?:fatal|panic|traceback|failed|failure|unable to|could not|too long)"
    r"|ggml_assert|what\(\):|\d e |\[e\]"
)
_WARNING = re.compile(r'warn|\bdebug\b|\binfo\b|\d [wid] |\[[wiv]\]|\bfile "|\braise\b|usage:')
# These are Python's own words for a bug in the code. They say nothing of models or settings.
_SLIP_IN_CODE = re.compile(r"TypeError: .*(?:NoneType|operand type|between instances|(?:keyword|positional) argument)")
_PATH = re.compile(r"\S*[/\\]\S*|\S+\.(?:py|go|rs|cc|cpp|cu)\b\S*|\(\w+ pid=\d+\)")
_OTHER_EXCEPTION = re.compile(r"[a-z](?<!Memory)Error: (?!.*(?:memory|ALLOC))")
# Drivers also print these and go on, so they count only just before the device is lost.
_DRIVER_SHORT = (
    r"\b(?:radv|amdgpu|nvrm|mesa|i915|anv|nvk|ttm)\b.{0,120}(?:(?:not enough|out of|insufficient) (?:\w+ )?memory"
    r"|nv_err_no_memory|failed to allocate a buffer|buffer eviction failed|enomem)"
)
_JUST_BEFORE = 3000  # characters
# This allows, in characters, for Vulkan giving the refusal and what it was for on separate lines.
_BESIDE_PINNED_MEMORY = 300


@dataclass(frozen=True)
class RuleMatch:
    rule: Rule
    hit: Hit


@dataclass(frozen=True)
class RankedMatches:
    start: int  # The run that counts starts at this place in the log.
    standing: list[RuleMatch]  # heaviest first
    survived: list[RuleMatch]
    earlier: list[RuleMatch]  # failures of earlier runs
    harmless: list[RuleMatch]
    success: Hit | None
    previous_end: int  # The run before ends here. A run plans its memory between this place and `start`.


def judge(log: Log) -> RankedMatches:
    seen = _matches(log)
    harmless = [each for each in seen if each.rule.weight is Weight.HARMLESS]
    troubles = _unmasked(log, seen, harmless)
    successes = log.find(*alarms.SUCCESSES)
    failures = [each for each in troubles if each.rule.weight >= Weight.WRAPPER]
    start = _start_of_last_run(log, failures, successes)
    # A server finds its GPUs once, and then loads many models.
    current = [each for each in troubles if each.hit.place >= start or _outlasts_its_run(log, each)]
    gave_up = [each.hit.place for each in current if each.rule.weight is Weight.WRAPPER and not each.rule.survivable]
    went_on = [hit.place for hit in successes + log.find(*alarms.RETRIES)]
    standing: list[RuleMatch] = []
    survived: list[RuleMatch] = []
    for each in current:
        (survived if _got_past(log, each, went_on, gave_up) else standing).append(each)
    standing = [each for each in standing if not _blames_memory_for_another_error(each, standing)]
    standing = _without_explained_crashes(standing)
    standing += _inferred(log, standing, start, max(went_on, default=-1))
    standing = _without_vaguer_readings(standing)
    earlier = [each for each in failures if each.hit.place < start and each not in current]
    success = log.last(*alarms.SUCCESSES, *alarms.SIGNS_OF_LIFE, since=start)
    survived = [each for each in survived if each.rule.weight > Weight.HINT]
    previous_end = max((hit.place for hit in successes if hit.place < start), default=0)
    return RankedMatches(start, _ranked(standing), survived, _ranked(earlier), harmless, success, previous_end)


def _matches(log: Log) -> list[RuleMatch]:
    return [
        RuleMatch(rule, hit)
        for rule in RULES
        for pattern in rule.patterns
        for hit in log.find(pattern.removeprefix("~"))
        if not _NOT_A_REPORT.search(hit.before[-110:])
        and not (pattern.startswith("~") and _TALK.search(f"{hit.before[-200:]} {hit.after[:200]}"))
        and (rule.about is None or re.search(rule.about, _error_message(hit)))
        and (rule.beside is None or log.find(rule.beside))
        and not (rule.weight is Weight.HINT and _SLIP_IN_CODE.search(hit.line))
    ]


def _error_message(hit: Hit) -> str:
    """Return the line from the word that makes it an error, without its paths, which say nothing of what failed."""
    line = hit.line.lower()
    mark = _ERROR.search(line, 0, len(line) - len(hit.after) + 12)
    if not mark or _WARNING.search(hit.before):
        return ""
    return _PATH.sub(" ", line[max(mark.start(), len(hit.before) - 200) : len(line) - len(hit.after) + 200])


def _unmasked(log: Log, seen: list[RuleMatch], harmless: list[RuleMatch]) -> list[RuleMatch]:
    lines = {each.hit.place for each in harmless}
    pinned = [hit.place for hit in log.find(alarms.PINNED_MEMORY) if "cuda" not in hit.line.lower()]

    def was_for_pinned_memory(hit: Hit) -> bool:
        return "ggml_vulkan" in hit.line and any(abs(place - hit.place) < _BESIDE_PINNED_MEMORY for place in pinned)

    known = {each.hit.place for each in seen if each.rule.weight not in (Weight.WRAPPER, Weight.HINT)}
    return [
        each
        for each in seen
        if each.hit.place not in (known if each.rule.weight is Weight.HINT else lines)
        and not was_for_pinned_memory(each.hit)
    ]


def _start_of_last_run(log: Log, failures: list[RuleMatch], successes: list[Hit]) -> int:
    """Return where the last run starts.

    One that is cut off before it shows anything does not count, nor does a bare repeat of a named failure.
    """
    named = [each.hit.place for each in failures if each.rule.weight > Weight.WRAPPER]
    decided = max([hit.place for hit in successes] + named, default=0)
    return max((hit.place for hit in log.find(*alarms.STARTS) if hit.place <= decided), default=0)


def _outlasts_its_run(log: Log, match: RuleMatch) -> bool:
    if match.rule.cause not in (Cause.GPU_NOT_USED, Cause.DRIVER_PROBLEM) or match.rule.id == "gpu_lost":
        return False
    return not _gpu_worked(log, match.hit.place)


def _gpu_worked(log: Log, since: int) -> bool:
    """Tell whether the log shows a GPU at work.

    Some builds say "offloaded 33/33" with no GPU at all, so only a buffer on one, or a device, is proof.
    """
    signs = (r"(?:cuda|vulkan|rocm|sycl|metal|mtl)\d*(?:_mapped)? (?:model |kv |compute )?buffer size", _GPU_AT_WORK[1])
    return bool(log.last(*signs, *_OLLAMA_ON_GPU, since=since))


def _got_past(log: Log, match: RuleMatch, went_on: list[int], gave_up: list[int]) -> bool:
    rule, place = match.rule, match.hit.place
    if rule.cause is Cause.GPU_NOT_USED or rule.id in ("driver_not_working", "driver_too_old"):
        return _gpu_worked(log, place + 1)  # The GPU may have worked through another back end.
    if not rule.survivable or (resumed := min((each for each in went_on if each > place), default=None)) is None:
        return False
    if rule.weight is Weight.WRAPPER:
        return True
    if rule.id == "gpu_library_missing":
        return _gpu_worked(log, place)
    return not any(place <= each < resumed for each in gave_up)


def _blames_memory_for_another_error(match: RuleMatch, standing: list[RuleMatch]) -> bool:
    """Tell whether a warm-up failed for another reason, since TGI has said "Not enough memory" for any
    exception there.
    """
    return match.rule.id == "warmup_failed" and any(
        each.hit.place < match.hit.place and _OTHER_EXCEPTION.search(each.hit.line) for each in standing
    )


def _without_explained_crashes(standing: list[RuleMatch]) -> list[RuleMatch]:
    """Drop the crashes that an error about an unused GPU explains: its own line, and the traceback above it."""
    crashes = [each for each in standing if each.rule.id == "crashed"]
    lines = {each.hit.place for each in crashes} & {s.hit.place for s in standing if s.rule.weight is Weight.DEGRADED}
    explained = max(lines, default=-1)
    return [each for each in standing if each.rule.id != "crashed" or each.hit.place > explained]


def _without_vaguer_readings(standing: list[RuleMatch]) -> list[RuleMatch]:
    """Drop the matches that a precise one overrules.

    A file that is known to be of another kind is not also damaged, though reading it fails in the same words.
    """
    precise = [each for each in standing if each.rule.weight is Weight.PRECISE]
    lines = {each.hit.place for each in precise}
    is_whole = any(each.rule.cause is Cause.UNSUPPORTED_MODEL for each in precise)
    return precise + [
        each
        for each in standing
        if each.rule.weight is not Weight.PRECISE
        and not (each.hit.place in lines and each.rule.cause is Cause.UNSUPPORTED_MODEL)
        and not (is_whole and each.rule.cause is Cause.DAMAGED_FILE)
    ]


def _inferred(log: Log, standing: list[RuleMatch], start: int, went_on: int) -> list[RuleMatch]:
    """Infer a lack of memory that no single line proves."""
    if any(each.rule.weight >= Weight.CAUSE for each in standing):
        return []
    if short := _shortage_before_loss(log, standing, max(start, went_on)):
        detail = "The device was lost afterwards because of this, and not through a fault in its driver."
        return [RuleMatch(replace(_BY_ID["gpu_out_of_memory"], weight=Weight.CAUSE, detail=detail), short)]
    if any(each.rule.id == "engine_not_built" for each in standing) and (hit := log.last(*_WORKSPACE, since=start)):
        detail = "TensorRT found no way to run a layer within the memory (workspace) that it had."
        return [RuleMatch(replace(_BY_ID["allocator_failed"], detail=detail), hit)]
    if hit := log.last(*_UNPLACED_ALLOCATION, since=max(start, went_on)):
        # With nothing else to go by, weights that could not be allocated were mostly bound for RAM.
        likely_ram = "backend" in hit.line or log.last(*_NO_GPU_AT_WORK, since=start)
        on_cpu = likely_ram and not log.last(*_GPU_AT_WORK, since=start)
        rule = _BY_ID["host_out_of_memory" if on_cpu else "gpu_out_of_memory"]
        detail = f"No line names the device, so it could also be {'the GPU' if on_cpu else 'system memory'}."
        return [RuleMatch(replace(rule, weight=Weight.SYMPTOM, detail=detail), hit)]
    return []


def _shortage_before_loss(log: Log, standing: list[RuleMatch], since: int) -> Hit | None:
    losses = [each.hit.place for each in standing if each.rule.id == "gpu_lost"]
    hints = [each.hit for each in standing if each.rule.cause is Cause.GPU_OUT_OF_MEMORY]
    said = [hit for hit in log.find(_DRIVER_SHORT, since=since) if _is_a_report(hit)]
    return next((hit for hit in hints + said if any(0 <= at - hit.place < _JUST_BEFORE for at in losses)), None)


def _is_a_report(hit: Hit) -> bool:
    return not _NOT_A_REPORT.search(hit.before[-110:]) and not _TALK.search(hit.line[:600].lower())


def _ranked(matches: list[RuleMatch]) -> list[RuleMatch]:
    def rank(match: RuleMatch) -> tuple[int, bool, int]:
        rule = match.rule
        # Wrappers are listed from the most telling to the least.
        order = alarms.RULES.index(rule) if rule.weight is Weight.WRAPPER else match.hit.place
        return -rule.weight, rule.of_request, order

    return sorted(matches, key=rank)
