"""Recognises chat templates that refuse a request's messages, or that the program cannot run."""

import re
from functools import partial

from elbowroom.app.common.text import one_line
from elbowroom.app.diagnosis.finding import Cause
from elbowroom.app.diagnosis.logs.log import Hit
from elbowroom.app.diagnosis.logs.privacy import redacted
from elbowroom.app.diagnosis.logs.rules.rule import Rule, Weight

_template = partial(Rule, cause=Cause.BAD_SETTING, weight=Weight.SYMPTOM, of_request=True)
_unreadable = partial(
    _template,
    "template_unreadable",
    summary="The program could not run the model's chat template.",
    detail="The template turns messages into a prompt. This one uses something that the program does not know, or got "
    "a value that it does not expect.",
)
_FAILED = (
    r"(?:jinja exception|jinja template error|error rendering prompt with jinja template|templateerror"
    r"|failed to (?:apply|render) (?:the )?(?:chat |jinja )?template|template error: syntax error"
    r"|error (?:applying|rendering) (?:the )?chat template)"
)
_NOT_UNDERSTOOD = (
    r"(?:unknown (?:test|statement|operator|\w* ?filter|method)|parser error|cannot (?:apply filter|call something"
    r"|perform operation)|expected \w+ (?:\w+ )?token|unexpected (?:token|character))"
)
# Some programs print only the template's own words. The same words stand in its source, inside raise_exception().
_USUAL_REASONS = (
    r"(?:conversation roles must alternate|no user query found in messages|system role not supported"
    r"|system message must be at the beginning|only user and assistant roles are supported"
    r"|tool call ids should be alphanumeric)"
)

RULES = (
    _unreadable(
        signs=rf"""
        {_FAILED}: .{{0,20}}{_NOT_UNDERSTOOD}
        value is not callable: \w+ at row \d
        unknown (?:method|filter|test):? \S+ at row \d
        jinja2\.exceptions\.(?:undefinederror|templatesyntaxerror):
        """,
    ),
    _template(
        "template_refused",
        summary="The model's chat template refused the messages.",
        detail="The template turns messages into a prompt, and has rules for their order and roles.",
        signs=rf"""
        {_FAILED}: (?!.{{0,20}}{_NOT_UNDERSTOOD})
        (?:error|exception|message|what\(\))"?: ?(?:(?!raise_exception).){{0,120}}{_USUAL_REASONS}
        "message": ?"[^"\n]{{1,200}} at row \d+, column \d
        """,
    ),
    _unreadable(
        weight=Weight.HINT,
        signs=r"""
        while executing \w+ at line \d+, column \d+ in source
        unable to generate parser for this template
        """,
    ),
)
_BEFORE_REASON = re.compile(rf"""(?:.*{_FAILED}|.*(?:error|exception|message|what\(\))"?): ?"?(?:error: )?""", re.I)


def quoted_reason(hits: list[Hit]) -> str:
    """Return a sentence with the template's own words. They lose their markup, since a report is Markdown."""
    for hit in hits:
        line = redacted(hit.line)
        if "raise_exception" not in hit.before[-40:] and (start := _BEFORE_REASON.match(line)):
            reason = re.split(r'"(?:[.,}]|$)| at row \d', line[start.end() :])[0]
            if reason := one_line(re.sub(r"[`*<>\[\]]", "", reason), 200):
                return f"Its reason: “{reason}”"
    return ""
