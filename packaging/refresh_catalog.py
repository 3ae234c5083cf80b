"""Brings the catalog's shapes and sizes up to date from the real headers on the Hub, without downloading weights.

    python packaging/refresh_catalog.py [--check] [CATALOG]

Names, licences, purposes and scores are edited in the file. A new row needs those and its quants' names,
and for a prediction head outside its files, the twin's reference or the side file's name.
The exit status is 1 if a repository or a quant has gone or could not be read. Its figures are then kept.
"""

import argparse
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from elbowroom.app.common.errors import Missing, Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.tables import resource_path
from elbowroom.app.common.text import printable
from elbowroom.app.models.derive_shape import derive_shape
from elbowroom.app.models.file_names import head_names, model_file_sets, quant_in_name
from elbowroom.app.models.gguf_reader import Header
from elbowroom.app.models.hub.client import list_files
from elbowroom.app.models.hub.refusals import Unreachable
from elbowroom.app.models.hub.remote_header import remote_header
from elbowroom.app.models.model import HubFile
from elbowroom.app.models.outline import share_of
from elbowroom.app.store.home import Home

Json = dict[str, Any]
_BLOCK_TENSOR = re.compile(r"blk\.(\d+)\.(.+)")
# Settings that change what a model answers, and neither its memory nor its speed.
_IRRELEVANT = ("rope.", "epsilon", "softcapping", "expert_weights_")


def refresh(row: Json, home: Home) -> Iterator[str]:
    """Update `row`, and yield what needs a decision."""
    repo = row["reference"]
    files = {file.name: file for file in list_files(repo, "main")}
    offered, outlined = _quants_in(files), False
    for quant in row["quants"]:
        if quant not in offered:
            yield f"{repo} no longer has {quant}. It has: {', '.join(filter(None, offered)) or 'no GGUF file'}."
            continue
        headers = [remote_header(files[name], home, Job()) for name in offered[quant]]
        shape = derive_shape(headers, offered[quant][0])
        tensors = [tensor for header in headers for tensor in header.tensors]
        row["quants"][quant] = {"size": sum(tensor.size for tensor in tensors)}
        for share in ("experts", "table"):
            if size := sum(tensor.size for tensor in tensors if share_of(tensor) == share):
                row["quants"][quant][share] = size
        if not outlined:
            outline = outline_of(headers)
            row |= {"thinks": shape.thinks, "shape_source": f"the header of {offered[quant][0]}", "outline": outline}
            outlined = True
    if outlined and "twin" in row:
        yield from _refresh_twin(row, home)
    if "side_head" in row:
        yield from _refresh_side_head(row["side_head"], repo, files, home)


def _quants_in(files: Mapping[str, HubFile]) -> dict[str | None, list[str]]:
    whole = [names for names in model_file_sets(files) if all(name in files for name in names)]
    return {quant_in_name(names[0]): names for names in whole}


def _refresh_twin(row: Json, home: Home) -> Iterator[str]:
    """Keep only what the twin's files hold beyond the original's."""
    repo = row["twin"]["reference"]
    try:
        files = {file.name: file for file in list_files(repo, "main")}
    except Missing as problem:
        yield f"{problem.what} Remove the twin of {row['reference']}."
        return
    offered = _quants_in(files)
    if lacking := [quant for quant in row["quants"] if quant not in offered]:
        yield f"{repo} lacks {', '.join(lacking)}, which is listed for {row['reference']}."
        return
    names = offered[next(iter(row["quants"]))]
    headers = [remote_header(files[name], home, Job()) for name in names]
    if not derive_shape(headers, names[0]).head:
        yield f"{repo} has no prediction head. Remove the twin of {row['reference']}."
        return
    whole, trunk = outline_of(headers), row["outline"]["keys"]
    keys = {key: value for key, value in whole["keys"].items() if trunk.get(key) != value}
    blocks = [block for block in whole["blocks"] if block["layers"][0] >= trunk["block_count"]]
    row["twin"]["outline"] = whole | {"keys": keys, "tensors": {}, "blocks": blocks}


def _refresh_side_head(head: Json, repo: str, files: Mapping[str, HubFile], home: Home) -> Iterator[str]:
    if head["file"] not in files:
        yield f"{repo} no longer has {head['file']}. Its heads are: {', '.join(head_names(files)) or 'none'}."
        return
    header = remote_header(files[head["file"]], home, Job())
    head |= {"quant": max(header.tensors, key=lambda tensor: tensor.size).type, "outline": outline_of([header])}


def outline_of(headers: Sequence[Header]) -> Json:
    """Return what `Outline.from_json` reads. `headers` are those of a file, or of all its shards in order."""
    architecture = str(headers[0].keys["general.architecture"])
    keys = {
        key.removeprefix(f"{architecture}."): value
        for key, value in headers[0].keys.items()
        if key.startswith(f"{architecture}.") and not any(word in key for word in _IRRELEVANT)
    }
    outer: dict[str, tuple[int, ...]] = {}
    inner: dict[int, dict[str, tuple[int, ...]]] = defaultdict(dict)
    for tensor in (tensor for header in headers for tensor in header.tensors):
        if len(tensor.shape) > 1 and not tensor.name.endswith(".bias"):
            found = _BLOCK_TENSOR.fullmatch(tensor.name)
            (inner[int(found[1])] if found else outer)[found[2] if found else tensor.name] = tensor.shape
    alike = defaultdict(list)
    for layer in sorted(inner):
        alike[tuple(sorted(inner[layer].items()))].append(layer)
    blocks = [{"layers": tuple(layers), "tensors": dict(matrices)} for matrices, layers in alike.items()]
    return {"architecture": architecture, "keys": keys, "tensors": dict(sorted(outer.items())), "blocks": blocks}


def catalog_text(content: Json) -> str:
    """Write each list or table of plain values on one line, so that a change is easy to read."""
    text = json.dumps(content, indent=1, ensure_ascii=False)
    flat = re.compile(r"([\[{])\n((?:[^\n]*[^\n\[{]\n)+?) *([\]}])")
    return flat.sub(lambda found: found[1] + " ".join(map(str.strip, found[2].splitlines())) + found[3], text) + "\n"


def refresh_file(path: Path, check: bool) -> bool:
    """Return whether all was found. The file is left as it was if the Hub cannot be reached."""
    with using_file(path):
        text = path.read_text(encoding="utf-8")
    try:
        content = json.loads(text)
        rows = {row["reference"]: row for row in content["models"] if row["quants"]}
    except (ValueError, KeyError, TypeError) as error:
        raise Problem(f"{path} is not a catalog ({error}).", "Mend it, or give resources/catalog.json.") from error
    all_found = True
    for reference, row in rows.items():
        before = json.dumps(row)
        try:
            troubles = list(refresh(row, Home.default()))
        except Unreachable:
            raise
        except Problem as problem:
            troubles = [f"{problem.what} Replace its row, or remove it."]
        all_found = all_found and not troubles
        for line in troubles or [f"{reference}: {'unchanged' if json.dumps(row) == before else 'new figures'}"]:
            print(printable(line), flush=True)
    if not check:
        with using_file(path):
            draft = path.with_suffix(".new")
            draft.write_text(catalog_text(content), encoding="utf-8", newline="\n")
            draft.replace(path)
    return all_found


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("catalog", nargs="?", type=Path, default=resource_path("catalog.json"))
    parser.add_argument("--check", action="store_true", help="report, and write nothing")
    options = parser.parse_args(arguments)
    try:
        return 0 if refresh_file(options.catalog, options.check) else 1
    except Problem as problem:
        print(printable(f"{problem.what}\n{problem.next_step}"), file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
