"""Finds requests that a client gave up on. Someone who presses Stop during an answer causes much the same lines."""

import re
from dataclasses import replace

from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.logs.controls import Controls
from elbowroom.app.diagnosis.logs.log import NUMBER, Hit, Log, evidence_of
from elbowroom.app.diagnosis.logs.programs import Frontend

_TIMED_OUT = (
    r"request cancelled after \d+ ?s",
    r"apitimeouterror\b",
    r"headers timeout error",
    # Ollama logs how long a failed request took. People do not press Stop on the whole minute, and timers do.
    r"\| (?:499|500) \| (?:\d{1,2}m0s|30\.0\d*s) \|.{0,60} post \W?/(?:api/(?:chat|generate)|v1/)",
)
_LEFT = (
    r"stopping wait for next result due to should_stop",
    r"client disconnected\. stopping generation",
    r"due to client closing the connection",
    r"disconnected from client",
    r"token streaming was interrupted",
)
_CANCELLED = (r"cancel task, id_task = (\d+)", r"generation aborted", r"aborted request")
_PROGRESS = (
    rf"prompt processing.{{0,80}}progress = {NUMBER}()",
    rf"prompt processing progress: {NUMBER}(%)",
    r"processing prompt (?:\[\w+\] )?\((\d{1,9}) / (\d{1,9}) tokens",
)
_READ = (
    r"prompt (?:processing )?done",
    r"n_decoded = \d",
    r"eval time = ",
    r"generating \(\d",
    r"first token generated",
    r"accumulated \d+ tokens",
)
_TASK = re.compile(r"\| task (\d+) \|")
_MOST_CHECKED = 20


def client_gave_up(log: Log, since: int, controls: Controls) -> tuple[Finding, bool] | None:
    """Return the finding, and whether the log proves that the request was cut off before its answer began."""
    timed_out, left = log.find(*_TIMED_OUT, since=since), log.find(*_LEFT, since=since)
    fix = "Raise the timeout in the client that sent the request, or send less: a shorter conversation or fewer files."
    if controls.program is Frontend.LLAMA_CPP:
        fix += " A proxy between the two may have a timeout of its own, as does the server (`--timeout`)."
    unexplained = []
    for end in reversed(log.find(*_TIMED_OUT, *_LEFT, *_CANCELLED, since=since)[-_MOST_CHECKED:]):
        stage = _last_stage(log, since, end)
        share = _share_read(stage) if stage else 1
        # llama.cpp may not report the last batch, so a prompt with one batch to go may have been read to its end.
        before = stage and _last_stage(log, since, replace(end, place=stage.place))
        step = max(share - _share_read(before), 0) if before else 0
        if stage and share + step < 1:
            summary = "The client gave up while the prompt was being read."
            detail = f"The server was still working, and had read {share:.0%} of the prompt when it last reported. "
            detail += "Unless someone pressed Stop, the client's time ran out."
            reason = next((hit for hit in reversed(timed_out + left) if stage.place < hit.place <= end.place), None)
            return warning("client_gave_up", summary, detail, evidence_of(stage, reason, end), fix), True
        if (not stage or share < 1) and end in left:
            unexplained.append(end)
    if not (hits := timed_out or unexplained):
        return None
    summary = "The client gave up before the answer was complete."
    detail = "Its time ran out" if timed_out else "Unless someone pressed Stop, its time ran out"
    detail += ", which mostly happens while a long prompt is read."
    return warning("client_gave_up", summary, detail, evidence_of(*hits[:2]), fix), bool(timed_out)


def _last_stage(log: Log, since: int, end: Hit) -> Hit | None:
    """Return the last report on the request before `end`. Where tasks are numbered, other tasks do not count."""
    task = end.groups[0] if end.groups else None
    for hit in reversed(log.find(*_PROGRESS, *_READ, since=since)):
        named = _TASK.search(hit.line)
        if hit.place < end.place and not (task and named and named[1] != task):
            return hit
    return None


def _share_read(stage: Hit) -> float:
    if not stage.groups:
        return 1
    whole = stage.groups[1]
    return stage.number() / (100 if whole == "%" else max(int(whole or 1), 1))
