"""Works out from vm_stat's output how much memory macOS can give a model without swapping.

psutil counts free and inactive pages, which leaves out the active file cache and all that macOS would compress. The
"free percentage" of memory_pressure errs the other way, since it counts every page that programs are using.

The sources are in apple-oss-distributions. xnu's osfmk/vm/vm_page.h defines AVAILABLE_NON_COMPRESSED_MEMORY as the
active, inactive, free and speculative pages, and AVAILABLE_MEMORY as those plus the compressor's. The kernel swaps once
the first falls below 10/25 of the second (VM_PAGE_COMPRESSOR_SWAP_THRESHOLD, whose divisor is set in vm_compressor.c).
vm_stat.c in system_cmds gives the format.
"""

import re

# At the threshold for swapping, this many pages stay uncompressed for each of the compressor's.
_KEPT_PER_COMPRESSOR_PAGE = 10 / (25 - 10)
# These are our own assumptions. Pages that are swapped out count as stored, which flatters the ratio that is measured.
_USUAL_RATIO, _BEST_RATIO = 2.0, 3.0
_IDLE_SHARE = 0.5  # This share of the programs' pages is taken to be idle.


def available(vm_stat: str) -> int:
    """Return the available bytes. Raises KeyError where the text is not vm_stat's."""
    counts = {name: int(count) for name, count in re.findall(r"^(.+): +(\d+)\.$", vm_stat, re.MULTILINE)}
    if not (page := re.search(r"page size of (\d+) bytes", vm_stat)):
        raise KeyError("page size")
    compressor, purgeable = counts["Pages occupied by compressor"], counts["Pages purgeable"]
    # The file-backed pages include the speculative ones, and the anonymous pages include the purgeable ones.
    droppable = counts["Pages free"] + counts["File-backed pages"] + purgeable
    in_use = max(counts["Anonymous pages"] - purgeable, 0)
    spare = in_use - _KEPT_PER_COMPRESSOR_PAGE * compressor
    if spare <= 0:  # Some of the file cache must stay too, or the kernel would swap.
        return int(max(droppable + spare, counts["Pages free"]) * int(page[1]))
    ratio = min(max(counts["Pages stored in compressor"] / compressor, 1), _BEST_RATIO) if compressor else _USUAL_RATIO
    # Each page that is compressed leaves one side of the threshold, and adds a part of a page to the other.
    compressible = min(spare / (1 + _KEPT_PER_COMPRESSOR_PAGE / ratio), _IDLE_SHARE * in_use)
    return int((droppable + compressible * (1 - 1 / ratio)) * int(page[1]))
