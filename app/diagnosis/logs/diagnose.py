"""Turns the text of a log into its cause and findings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from elbowroom.app.common.jobs import Job
from elbowroom.app.diagnosis.finding import Cause, Finding, Severity, warning
from elbowroom.app.diagnosis.logs import performance
from elbowroom.app.diagnosis.logs.all_clear import GAPS, placement_not_shown
from elbowroom.app.diagnosis.logs.command import costly_options, read_command
from elbowroom.app.diagnosis.logs.controls import Controls, controls_of
from elbowroom.app.diagnosis.logs.fixes import HARMLESS, fix_for, memory_fix
from elbowroom.app.diagnosis.logs.loading import LoadReport, read_load
from elbowroom.app.diagnosis.logs.log import Hit, Log, evidence_of
from elbowroom.app.diagnosis.logs.memory_figures import pytorch_findings, shortage_detail, vram_holders
from elbowroom.app.diagnosis.logs.programs import Frontend, System, is_on_gaudi, program_of, system_of
from elbowroom.app.diagnosis.logs.recommendation import advice_on_option
from elbowroom.app.diagnosis.logs.rules.rule import Weight
from elbowroom.app.diagnosis.logs.rules.templates import quoted_reason
from elbowroom.app.diagnosis.logs.running import judge_run
from elbowroom.app.diagnosis.logs.shortage import Shortage, read_shortage
from elbowroom.app.diagnosis.logs.verdict import RankedMatches, RuleMatch, judge
from elbowroom.app.hardware.machine import Backend, Machine

_MEMORY = (Cause.GPU_OUT_OF_MEMORY, Cause.HOST_OUT_OF_MEMORY)
_PATH_BEYOND_ASCII = (
    r"(?:failed|unable) to (?:open|load) .{0,60}\b[a-z]:[\\/][^:'\"\n]{0,200}[^ -~\n][^:'\"\n]{0,200}(?:gguf|sha256)"
)
_MOST_LINES = 3  # One rule shows at most this many lines of evidence.


@dataclass(frozen=True)
class Diagnosis:
    cause: Cause
    findings: tuple[Finding, ...]  # The finding about the cause comes first.
    shortage: Shortage | None = None  # only where memory was the cause
    program: Frontend | None = None
    decode: float | None = None  # tokens a second, where the log shows a model that ran
    newer_helps: bool = True  # False where the file is of a kind that no newer version will read
    of_request: bool = False  # True where one request failed, and not the program


@dataclass(frozen=True)
class _Case:
    log: Log
    verdict: RankedMatches
    controls: Controls
    machine: Machine | None

    @property
    def program(self) -> Frontend | None:
        return self.controls.program


def diagnose(text: str, machine: Machine | None = None, job: Job | None = None) -> Diagnosis:
    log = Log(text, job)
    verdict = judge(log)
    if machine and not machine.gpus:  # A computer without a GPU cannot be blamed for not using one.
        verdict = replace(verdict, standing=[s for s in verdict.standing if s.rule.cause is not Cause.GPU_NOT_USED])
    system = next((each.rule.system for each in verdict.standing if each.rule.system), None) or system_of(log)
    if not system and machine and any(gpu.backend is Backend.METAL for gpu in machine.gpus):
        system = System.MACOS
    case = _Case(log, verdict, controls_of(program_of(log), system), machine)
    failed = bool(verdict.standing) and verdict.standing[0].rule.weight >= Weight.WRAPPER
    found = _failure(case) if failed else _running(case)
    findings: dict[str, Finding] = {}
    for finding in (*found.findings, *_asides(case, found.cause), *_surroundings(case, found.cause)):
        findings.setdefault(finding.id, finding)
    return replace(found, findings=_in_order(list(findings.values())), program=case.program)


def _failure(case: _Case) -> Diagnosis:
    log, verdict = case.log, case.verdict
    first = verdict.standing[0]
    rule, lines = first.rule, _lines(first, verdict.standing)
    wrappers = [each for each in verdict.standing if each.rule.weight is Weight.WRAPPER and each.rule is not rule]
    later = (each for each in wrappers if each.hit.place != first.hit.place)
    wrapper = next((each for each in later if each.rule.id in ("shard_failed", "worker_failed")), None)
    beneath = "The later failure of the shard or worker only wraps this." if wrapper else ""
    if rule.cause is Cause.UNKNOWN:
        lines, beneath = lines + [each.hit for each in wrappers[:_MOST_LINES]], ""
    elif wrapper:
        lines.append(wrapper.hit)
    if rule.cause not in _MEMORY:
        reason = quoted_reason(lines) if rule.of_request else ""
        detail, fix = " ".join(filter(None, (reason, rule.detail, beneath))), fix_for(rule, case.controls)
        if rule.id == "unknown_option" and case.program in (Frontend.LLAMA_CPP, None):
            fix = advice_on_option(log, verdict.start) or fix
        finding = Finding(rule.id, rule.summary, detail, evidence_of(*lines), fix, Severity.FAILURE)
        if rule.id in ("model_not_found", "load_failed") and (path := _awkward_path(log, case.controls)):
            return Diagnosis(Cause.BAD_SETTING, (path, finding))
        return Diagnosis(rule.cause, (finding,), newer_helps=rule.newer_helps, of_request=rule.of_request)
    shortage, telling = read_shortage(log, first.hit, rule.cause is Cause.GPU_OUT_OF_MEMORY, verdict.start)
    detail = " ".join(filter(None, (shortage_detail(log, shortage, verdict.start), rule.detail, beneath)))
    fix = memory_fix(rule, shortage, case.controls, is_on_gaudi(log))
    finding = Finding(rule.id, rule.summary, detail, evidence_of(*lines, *telling), fix, Severity.FAILURE)
    return Diagnosis(rule.cause, (finding, *pytorch_findings(log, verdict.start, case.program, case.machine)), shortage)


def _running(case: _Case) -> Diagnosis:
    log, verdict, machine, controls = case.log, case.verdict, case.machine, case.controls
    load = read_load(log, verdict.start)
    degraded = _one_for_each_rule(verdict.standing)
    found = [(each.rule.cause, _finding(case, each, verdict.standing, Severity.WARNING)) for each in degraded]
    if not (found := judge_run(log, load, verdict, found, machine, controls)):
        return _undecided(case, load, tuple(performance.slowdowns(log, load, verdict.start, machine, controls)))
    cause, findings = found[0][0], [finding for _, finding in found]
    fits = load.is_partial and performance.fit_margin(log, load, verdict.previous_end, controls)
    if machine and cause in (Cause.PARTIAL_OFFLOAD, Cause.GPU_NOT_USED) and not fits:
        from elbowroom.app.diagnosis.logs.recommendation import recommendations

        findings += recommendations(load, machine, controls)
    return Diagnosis(
        cause, (*findings, *performance.slowdowns(log, load, verdict.start, machine, controls)), decode=load.decode
    )


def _undecided(case: _Case, load: LoadReport, slowdowns: tuple[Finding, ...]) -> Diagnosis:
    """Diagnose a log that shows neither a failure nor a run.

    A harmless alarm that is pasted alone is the whole question, so its answer comes first.
    """
    if (alarms := tuple(_false_alarms(case))) or slowdowns:
        gap = placement_not_shown(load, None, case.controls)
        return Diagnosis(Cause.HEALTHY if alarms else Cause.UNKNOWN, (*slowdowns, *alarms, gap))
    detail = "It shows neither a failure that Elbowroom knows nor a model that ran."
    fix = f"{case.controls.output}."
    return Diagnosis(Cause.UNKNOWN, (Finding("no_cause", "The log names no cause.", detail, (), fix),))


def _in_order(findings: list[Finding]) -> tuple[Finding, ...]:
    """Put the finding about the cause first, unless it only says that nothing was found while another says more."""
    first, *others = findings
    others.sort(key=lambda finding: finding.severity is Severity.NOTE)
    if slots := next((each for each in others if each.id == "slots_multiply_context"), None):
        # Fewer slots cost the least, so the headline offers that first.
        first = replace(first, fix=f"{slots.fix} {first.fix}")
    holders = [each for each in others if each.id == "vram_holders"]
    troubles = [each for each in others if each.severity is not Severity.NOTE and each.id not in ("earlier_run", *GAPS)]
    if first.id == "healthy" and any(each.id == "earlier_run" for each in others):
        first = replace(first, summary="The last run works, and an earlier one failed.")
    gives_way = first.severity is Severity.NOTE or first.id in GAPS
    if not gives_way or not (leading := troubles or (holders if first.id == "no_cause" else [])):
        return (first, *others)
    if first.id == "healthy":
        first = replace(first, summary="The model runs.", fix="Apart from the above, nothing needs to change.")
    return (*leading, first, *(each for each in others if each not in leading))


def _surroundings(case: _Case, cause: Cause) -> Iterator[Finding]:
    """Yield findings from what people paste beside a log, such as their command or nvidia-smi's table."""
    yield from costly_options(case.log, read_command(case.log), cause, case.controls)
    if holders := vram_holders(case.log):
        # Where the model runs well, the program that holds the memory is most likely its own.
        yield replace(holders, severity=Severity.NOTE) if cause is Cause.HEALTHY else holders


def _awkward_path(log: Log, controls: Controls) -> Finding | None:
    """Report a model's path that has letters beyond ASCII.

    The finding spells this out, since the clue is often the home folder's name, which is removed from the evidence.
    """
    if not (hit := log.last(_PATH_BEYOND_ASCII)):
        return None
    summary = "The model's path has letters beyond plain English ones, which is probably why it cannot be opened."
    detail = "Some builds for Windows cannot open such a path. If they are in the account's name, they are hidden here."
    fix = f"{controls.models_folder}."
    return Finding("path_not_ascii", summary, detail, evidence_of(hit), fix, Severity.FAILURE)


def _asides(case: _Case, cause: Cause) -> Iterator[Finding]:
    verdict = case.verdict
    for each in _one_for_each_rule(verdict.standing):
        if each.rule.cause not in (cause, Cause.UNKNOWN, *_MEMORY) and each.rule.weight is not Weight.SYMPTOM:
            yield _finding(case, each, verdict.standing, Severity.WARNING)
    if earlier := next((each for each in verdict.earlier if each.rule.cause is not cause), None):
        summary, fix = "An earlier run in this log failed.", "Paste that run alone to have it explained."
        yield warning("earlier_run", summary, earlier.rule.summary, evidence_of(earlier.hit), fix)
    yield from _false_alarms(case)


def _false_alarms(case: _Case) -> Iterator[Finding]:
    verdict = case.verdict
    if verdict.survived:
        first = verdict.survived[0]
        what = "allocation" if first.rule.cause in _MEMORY else "step"
        summary, evidence = f"A failed {what} did no harm.", evidence_of(*_lines(first, verdict.survived))
        yield Finding("got_past", summary, "The program got past it, and went on.", evidence, HARMLESS)
    for each in _one_for_each_rule(verdict.harmless):
        yield _finding(case, each, verdict.harmless, Severity.NOTE)


def _finding(case: _Case, match: RuleMatch, among: list[RuleMatch], severity: Severity) -> Finding:
    rule, evidence = match.rule, evidence_of(*_lines(match, among))
    return Finding(rule.id, rule.summary, rule.detail, evidence, fix_for(rule, case.controls), severity)


def _one_for_each_rule(matches: list[RuleMatch]) -> list[RuleMatch]:
    firsts: dict[str, RuleMatch] = {}
    for each in matches:
        firsts.setdefault(each.rule.id, each)
    return list(firsts.values())


def _lines(first: RuleMatch, among: list[RuleMatch]) -> list[Hit]:
    """Return the match's own line, and the next few different lines that match the same rule."""
    lines = {first.hit.line: first.hit}
    for each in among:
        if each.rule.id == first.rule.id and len(lines) < _MOST_LINES:
            lines.setdefault(each.hit.line, each.hit)
    return list(lines.values())
