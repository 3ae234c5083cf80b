"""Writes a diagnosis as Markdown that is safe to post."""

import re

from elbowroom.app.common.text import printable
from elbowroom.app.diagnosis.logs.diagnose import Diagnosis


def markdown_report(diagnosis: Diagnosis) -> str:
    """Write the report. It quotes only the log's lines of evidence, which are already redacted."""
    parts = ["# Elbowroom diagnosis", f"- Cause: `{diagnosis.cause}`\n- Program: {diagnosis.program or 'not known'}"]
    for finding in diagnosis.findings:
        parts += [f"## {finding.summary}", finding.detail]
        if finding.evidence:
            lines = "\n".join(finding.evidence)
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])  # no line can close it
            parts.append(f"{fence}text\n{lines}\n{fence}")
        parts.append(finding.fix and f"**What to do:** {finding.fix}")
    return printable("\n\n".join(filter(None, parts))) + "\n"
