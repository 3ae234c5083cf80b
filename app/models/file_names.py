"""Reads what the names of GGUF files say: the quant, the shard, and whether it is a model at all."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from elbowroom.app.models.gguf_reader import Header
from elbowroom.app.models.shape import Shape

_SHARD = re.compile(r"(.*)-([0-9]{5})(-of-(0[0-9]{4})(?:\.gguf)?)", re.IGNORECASE | re.DOTALL)
_SIDE_FILE = re.compile(r"mmproj|^imatrix|^mtp-|(?:^|[-_.])(?:dflash|eagle3|dspark)-(?!gguf)", re.IGNORECASE)
_QUANT = re.compile(
    r"(?<![A-Z0-9])((?:UD-)?(?:[IT]?Q[1-8]_(?:K[SLT]{0,2}|[01]|XXS|XS|NL|S|M|G\d+)(?:_(?:XX?[SL]|[A-Z]|[48]_[48]|[RG]\d+))?"
    r"|(?:MX|NV)FP4|BF16|FP?16|FP?32))(?:_MOE)?(?![A-Z0-9])",
    re.IGNORECASE,
)
# general.file_type (llama.h)
_FILE_TYPES = {
    0: "F32",
    1: "F16",
    2: "Q4_0",
    3: "Q4_1",
    7: "Q8_0",
    8: "Q5_0",
    9: "Q5_1",
    10: "Q2_K",
    11: "Q3_K_S",
    12: "Q3_K_M",
    13: "Q3_K_L",
    14: "Q4_K_S",
    15: "Q4_K_M",
    16: "Q5_K_S",
    17: "Q5_K_M",
    18: "Q6_K",
    19: "IQ2_XXS",
    20: "IQ2_XS",
    21: "Q2_K_S",
    22: "IQ3_XS",
    23: "IQ3_XXS",
    24: "IQ1_S",
    25: "IQ4_NL",
    26: "IQ3_S",
    27: "IQ3_M",
    28: "IQ2_S",
    29: "IQ2_M",
    30: "IQ4_XS",
    31: "IQ1_M",
    32: "BF16",
    36: "TQ1_0",
    37: "TQ2_0",
    38: "MXFP4",
    39: "NVFP4",
    40: "Q1_0",
    41: "Q2_0",
    42: "F8_E4M3",
}


def shard_names(name: str) -> list[str]:
    """Return every file of the set that `name` belongs to, in order."""
    found = _SHARD.fullmatch(name)
    if not found or not 0 < int(found[2]) <= int(found[4]):
        return [name]
    return [f"{found[1]}-{number:05d}{found[3]}" for number in range(1, int(found[4]) + 1)]


def shards_of(path: Path) -> list[Path]:
    """Return the path of every shard in the set that `path` belongs to, in order."""
    return [path.with_name(name) for name in shard_names(path.name)]


def file_sets(names: Iterable[str]) -> list[list[str]]:
    """Return the GGUF files among some files, with shards grouped."""
    shown = (name for name in names if name.lower().endswith(".gguf") and not PurePosixPath(name).name.startswith("."))
    return [shard_names(first) for first in sorted({shard_names(name)[0] for name in shown})]


def model_file_sets(names: Iterable[str]) -> list[list[str]]:
    """Group files as `file_sets` does, leaving out those named like side files. It serves where no header is read."""
    return [files for files in file_sets(names) if not is_side_file(files[0])]


def is_side_file(name: str) -> bool:
    """Say whether the name is that of a side file. Its header may still show a whole model."""
    base = PurePosixPath(name).name
    # Some publishers end a quant's name with "imatrix" to say that it was made with one.
    is_matrix = base.lower().endswith("imatrix.gguf") and "Q" not in (quant_in_name(base) or "")
    in_head_folder = PurePosixPath(name).parent.name.upper() == "MTP"
    return base.startswith(".") or is_matrix or in_head_folder or bool(_SIDE_FILE.search(base))


def head_names(names: Iterable[str]) -> list[str]:
    """Return the files that may be a prediction head. Their headers decide."""
    pattern = r"(?:.*/)?(?:mtp/[^/.].*|mtp[-_.].*|[^/.].*[-_.]mtp(?:[-_.][^/]*)?|[^/.].*-assistant.*)\.gguf"
    return sorted(name for name in names if re.fullmatch(pattern, name, re.IGNORECASE))


def quant_in_name(name: str) -> str | None:
    if not (found := _QUANT.findall(name.upper())):
        return None
    return re.sub(r"_G(?=\d)", "_g", found[-1]).replace("FP16", "F16").replace("FP32", "F32")


def is_quant(word: str) -> bool:
    return _QUANT.fullmatch(word) is not None


def words_of(text: str) -> list[re.Match[str]]:
    """Split a name into words. A quant is one word, and so is a number with a point in it."""
    return list(re.finditer(rf"{_QUANT.pattern}|(?:[^\W_]|\+|(?<=\d)\.(?=\d))+", text, re.IGNORECASE))


def stem_of(name: str) -> str:
    """Return a file's name without its shard number and ending."""
    return re.sub(r"(-\d{5}-of-\d{5})?(\.gguf)?$", "", name, count=1, flags=re.IGNORECASE)


def quant_of(name: str, header: Header, shape: Shape) -> str:
    """Name a file's quant. Its name counts if the header agrees, since only that tells Q4_K_M from UD-Q4_K_XL."""
    named, file_type = quant_in_name(name), header.keys.get("general.file_type")
    declared = _FILE_TYPES.get(file_type) if isinstance(file_type, int) else None
    if named and (not declared or named not in _FILE_TYPES.values() or _bits(named) == _bits(declared)):
        return named
    return declared or max(shape.type_shares, key=lambda kind: shape.type_shares[kind])


def _bits(quant: str) -> list[str]:
    return re.findall(r"\d+", quant)[:1]


def title_of(name: str) -> str:
    """Return a file's name without its folder, quant, shard number and ending."""
    stem = stem_of(PurePosixPath(name).name)
    return re.sub(f"[-_. ]?{_QUANT.pattern}", "", stem, flags=re.IGNORECASE).strip("-_. ") or stem


def title_of_repository(repo: str) -> str:
    return repo.partition("/")[2].removesuffix("-GGUF").removesuffix("-gguf")
