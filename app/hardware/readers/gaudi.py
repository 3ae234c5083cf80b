"""Reads Intel Gaudi cards through hl-smi. They are listed, but no plan uses them."""

import re
import shutil

from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.machine import Accelerator
from elbowroom.app.hardware.readers.base import Paced, Readout, tool_output

_QUERY = ("-Q", "index,name,memory.total,memory.used", "-f", "csv,noheader,nounits")
_SECONDS = 15.0
_ROW = re.compile(r"^ *\d+ *, *([^,\n]+?) *, *(\d+)(?: *MiB)? *, *(\d+)?", re.MULTILINE)
_NOTE = "llama.cpp cannot use a Gaudi card, so no plan counts on it. vLLM can run models on it."


class GaudiReader:
    subject = "Intel Gaudi cards"

    def __init__(self) -> None:
        self.read = Paced(self._read, _SECONDS)

    def _read(self) -> Readout:
        tool = shutil.which("hl-smi")
        return Readout(accelerators=parse_hl_smi(tool_output(tool, *_QUERY)) if tool else ())


def parse_hl_smi(output: str) -> tuple[Accelerator, ...]:
    rows = _ROW.findall(output)
    if output.strip() and not rows:
        raise ValueError(f"hl-smi said: {output}")
    return tuple(
        Accelerator(
            one_line(name if "gaudi" in name.lower() else f"Intel Gaudi {name}"),
            int(total) * MIB,
            max(int(total) - int(used), 0) * MIB if used else None,
            _NOTE,
        )
        for name, total, used in rows
        if int(total)
    )
