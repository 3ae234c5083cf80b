"""Implements `elbowroom explain`, which finds the cause in a log."""

import argparse
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Any

from elbowroom.app.cli.terminal import print_json
from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import mib
from elbowroom.app.diagnosis.logs.diagnose import Diagnosis, diagnose
from elbowroom.app.diagnosis.logs.fixes import HARMLESS, NOTHING_TO_FIX
from elbowroom.app.diagnosis.logs.report import markdown_report
from elbowroom.app.diagnosis.logs.source import read_log, read_log_file
from elbowroom.app.diagnosis.plan_json import finding_to_json
from elbowroom.app.diagnosis.verdicts import log_verdict
from elbowroom.app.hardware.machine_file import read_machine_file

_WIDEST = 100


def explain_command(options: argparse.Namespace) -> None:
    machine = read_machine_file(options.machine) if options.machine else None
    diagnosis = diagnose(_read(options.log), machine)
    if options.json:
        print_json(_to_json(diagnosis) | ({"report": markdown_report(diagnosis)} if options.report else {}))
    else:
        print(markdown_report(diagnosis) if options.report else _to_text(diagnosis), end="")


def _read(name: str) -> str:
    if name != "-":
        return read_log_file(Path(name))
    if sys.stdin is None:
        raise Problem("There is no standard input to read.", "Name the log's file.")
    if sys.stdin.isatty():
        print("Paste the log, then press Ctrl-D (on Windows, Ctrl-Z and Enter).", file=sys.stderr)
    return read_log(sys.stdin.buffer, "The input")


def _to_json(diagnosis: Diagnosis) -> dict[str, Any]:
    shortage = diagnosis.shortage
    return {
        "cause": diagnosis.cause,
        "program": diagnosis.program,
        "shortage": shortage
        and {
            "on_gpu": shortage.on_gpu,
            "buffer": shortage.buffer,
            "device": shortage.device,
            "size_mib": shortage.size and mib(shortage.size),
        },
        "findings": [finding_to_json(finding) for finding in diagnosis.findings],
    }


def _to_text(diagnosis: Diagnosis) -> str:
    width = max(min(shutil.get_terminal_size().columns, _WIDEST), 40) if sys.stdout.isatty() else sys.maxsize
    wrapper = textwrap.TextWrapper(width, "  ", "  ", break_long_words=False, break_on_hyphens=False)
    lines = []
    if verdict := log_verdict(diagnosis):
        change = verdict.fix.summary if verdict.fix and verdict.fix.summary not in (NOTHING_TO_FIX, HARMLESS) else ""
        if len(diagnosis.findings) == 1:  # The only finding follows at once, with the same fix.
            change = ""
        lines += [verdict.summary, *wrapper.wrap(change and f"Best change: {change}"), ""]
    lines += [f"Cause: {diagnosis.cause}" + (f" ({diagnosis.program})" if diagnosis.program else "")]
    for finding in diagnosis.findings:
        lines += ["", finding.summary, *wrapper.wrap(finding.detail)]
        lines += [f"  | {line}" for line in finding.evidence]
        lines += wrapper.wrap(finding.fix and f"What to do: {finding.fix}")
    return printable("\n".join(lines)) + "\n"
