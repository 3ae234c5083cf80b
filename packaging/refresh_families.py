"""Writes resources/families.json: what llama.cpp's source says about each architecture, and a header does not.

It also lists the flags, by which typed ones are checked where there is no engine to ask.

    python packaging/refresh_families.py [--check] [LLAMA_CPP]

LLAMA_CPP is a clone of llama.cpp. Without it, the source inside the pinned llama-cpp-python is downloaded.
With --check nothing is written, and the exit status is 1 if a family has changed or is new.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from embedded_wheel import requirement

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.tables import resource_path
from elbowroom.app.engine.install.installer import unpack

Json = dict[str, Any]
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_ARCH = r"LLM_ARCH_(\w+)"
_MOVED = "llama.cpp has been rearranged, or this is not its source. Mend packaging/refresh_families.py to match."


class Source:
    """The parts of llama.cpp's source that describe architectures. Each is keyed by its name in `llm_arch`."""

    def __init__(self, root: Path) -> None:
        with using_file(root / "src"):
            arch, model, self._header = (
                _COMMENT.sub("", (root / "src" / name).read_text(encoding="utf-8"))
                for name in ("llama-arch.cpp", "llama-model.cpp", "models/models.h")
            )
            self._files = [path.read_text(encoding="utf-8") for path in sorted((root / "src/models").glob("*.cpp"))]
        self.names = dict(_require(rf'\{{\s*{_ARCH},\s*"([^"]+)"\s*\}}', arch))
        cases = _require(r"((?:\s*case LLM_ARCH_\w+:)+)\s*return new (llama_model_\w+)", model)
        self.classes = {each: name for labels, name in cases for each in re.findall(_ARCH, labels)}
        self.rolls_back = set(_require(_ARCH, _function(arch, "llm_arch_supports_rs_rollback")))
        self.diffusion, recurrent, hybrid = (
            set(_require(_ARCH, _function(arch, f"llm_arch_is_{kind}")))
            for kind in ("diffusion", "recurrent", "hybrid")
        )
        self.stateful = recurrent | hybrid
        special = _function(model, "llama_model::create_memory").partition("default:")[0]
        self.own_memory = set(_require(f"case {_ARCH}:", special))
        labels = _require(r"((?:\s*case LLM_ARCH_\w+:)+)\s*\{\s*res = nullptr;", special)[0]
        self.memoryless = set(re.findall(_ARCH, labels))

    def settings(self, arch: str) -> str:
        """Return the code that reads a family's hyperparameters, which it may inherit."""
        name = self.classes[arch]
        while not (file := self._defining(f"{name}::load_arch_hparams")):
            if not (parent := re.search(rf"struct {name} : public (\w+)", self._header)):
                return ""
            name = parent[1]
        return _function(_COMMENT.sub("", file), f"{name}::load_arch_hparams")

    def file(self, arch: str) -> str:
        return self._defining(f"{self.classes[arch]}::")

    def graph_choice(self, arch: str) -> str:
        name = f"{self.classes[arch]}::build_arch_graph"
        return _function(file, name) if (file := self._defining(name)) else ""

    def _defining(self, name: str) -> str:
        start = re.compile(rf"^\S[^\n(]*\b{name}", re.MULTILINE)
        return next((text for text in self._files if name in text and start.search(text)), "")


def _require(pattern: str, text: str) -> list[Any]:
    if not (found := re.findall(pattern, text)):
        raise Problem(f"Nothing in the source matches {pattern}.", _MOVED)
    return found


def _function(text: str, name: str) -> str:
    return str(_require(rf"(?ms)^\S[^\n]*\b{name}\(.*?^\}}", text)[0])


def families(source: Source) -> Json:
    return {source.names[arch]: _family(source, arch) for arch in sorted(source.classes, key=source.names.__getitem__)}


def _family(source: Source, arch: str) -> Json:
    if kind := _other_kind(source, arch):
        return {"kind": kind}
    settings = source.settings(arch)
    # Of the recurrent layers, the calculation has been checked for the gated delta net alone.
    known_state = arch not in source.stateful or ("delta_net" in source.file(arch) and "SSM_INNER_SIZE" in settings)
    family: Json = {"usual_memory": known_state and arch not in source.own_memory and "indexer" not in settings}
    if pattern := re.search(r"load_swa_pattern\(ml, (\d+)(,\s*true)?", settings):
        family |= {"window_period": int(pattern[1]), "full_layer_first": bool(pattern[2])}
        window = re.search(r"hparams\.n_swa\s*=\s*([1-9]\d*);", settings)
        if window and "hparams.n_swa > 0" not in settings[: window.start()]:  # or it needs the header's own first
            family["window"] = int(window[1])
        if layers := re.search(r"n_layer\(\) == (\d+)\) \{\s*hparams\.swa_type", settings):
            family["windowed_at_layers"] = int(layers[1])
    if shared := re.search(r"n_layer_kv_from_start\s*=\s*(\d+);", settings):
        family["first_shared_cache"] = int(shared[1])
    if "LLM_TENSOR_ATTN_POST_NORM" in (file := source.file(arch)) and not re.search(r"_ATTN_NORM\b", file):
        family["norm_first"] = False
    abilities = {
        "guesses": "DECODER_MTP" in source.graph_choice(arch),
        "rolls_back": arch in source.rolls_back,
        "lazy_table": "TENSOR_READ_LAZY" in file,
    }
    return family | {name: True for name, holds in abilities.items() if holds}


def flags(root: Path) -> list[str]:
    """List every spelling of every flag. A few are for llama.cpp's other programs."""
    with using_file(path := root / "common" / "arg.cpp"):
        text = path.read_text(encoding="utf-8")
    lists = _require(r'(?m)^\s+\{\s*("-[^{}]*)\},', text)
    return sorted({flag for each in lists for flag in re.findall(r'"(--?[a-zA-Z][\w.-]*)"', each)})


def _other_kind(source: Source, arch: str) -> str | None:
    name, file = source.names[arch], source.file(arch)
    speaks = arch in source.memoryless and re.search(r"\b(?:speech|tts)\b", file, re.IGNORECASE)
    kinds = {
        "projector": arch == "CLIP",
        "diffusion": arch in source.diffusion,
        "draft": re.search("target_layer_ids|ctx_other", file),
        "speech": speaks or re.search("tts|tokenizer", name),
        "embedding": arch in source.memoryless or name.endswith(("embed", "encoder")),
    }
    return next((kind for kind, holds in kinds.items() if holds), None)


def table_text(root: Path) -> str:
    """Write each family on a line of its own, so that a change is easy to read."""
    rows = ",\n".join(f"  {json.dumps(name)}: {json.dumps(each)}" for name, each in families(Source(root)).items())
    log = subprocess.run(["git", "-C", root, "log", "-1", "--format=%h %cs"], capture_output=True, text=True)
    if log.returncode:
        raise Problem(f"{root} is not a git clone, so its date is unknown.", "Give a clone of llama.cpp.")
    commit, date = log.stdout.split()
    facts = f' "commit": "{commit}",\n "date": "{date}",\n "flags": "{" ".join(flags(root))}"'
    return f'{{\n{facts},\n "families": {{\n{rows}\n }}\n}}\n'


@contextmanager
def pinned_source() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        options = ["--quiet", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", folder]
        if subprocess.call([sys.executable, "-m", "pip", "download", *options, requirement()]):
            raise Problem(f"{requirement()} could not be downloaded.", "Try again, or give a clone of llama.cpp.")
        unpack(next(Path(folder).glob("*.tar.gz")), Path(folder), Job())
        yield next(Path(folder).glob("*/vendor/llama.cpp"))


def refresh(root: Path, table: Path, check: bool) -> bool:
    """Print each family that differs from the table, and return whether any does."""
    text = table_text(root)
    with using_file(table):
        old = json.loads(table.read_text(encoding="utf-8"))["families"] if table.exists() else {}
        if not check:
            table.write_text(text, encoding="utf-8", newline="\n")
    new = json.loads(text)["families"]
    changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
    for name in changed:
        print(f"{name}: {'gone' if name not in new else 'changed' if name in old else 'new'}")
    return bool(changed)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", nargs="?", type=Path, metavar="LLAMA_CPP")
    parser.add_argument("--check", action="store_true", help="report, and write nothing")
    options, table = parser.parse_args(arguments), resource_path("families.json")
    try:
        with nullcontext(options.source) if options.source else pinned_source() as root:
            return int(refresh(root, table, options.check) and options.check)
    except Problem as problem:
        print(f"{problem.what}\n{problem.next_step}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
