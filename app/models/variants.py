"""Makes a model's quants and its vision projector from their headers."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath, PurePosixPath

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.models.derive_shape import derive_shape
from elbowroom.app.models.file_names import is_side_file, quant_in_name, quant_of, title_of
from elbowroom.app.models.gguf_reader import Header
from elbowroom.app.models.labels import FileChoice, labels_of, shared_title
from elbowroom.app.models.model import HubFile, Model, Projector, Variant

# Models that take any resolution reserve memory for an image of 46 x 46 tokens (tools/mtmd/clip.cpp).
_ANY_RESOLUTION = ("qwen", "glm4v", "youtuvl")
_LARGEST_IMAGE_SIDE = 46


def projector_names(names: Iterable[str]) -> list[str]:
    """List the projectors with the 16-bit one first, since 32 bits add only size."""
    found = (name for name in names if re.fullmatch(r"(?!\.).*mmproj.*\.gguf", PurePosixPath(name).name.lower()))
    return sorted(found, key=lambda name: ("f16" not in name.lower(), "bf16" in name.lower(), name))


def likest_first(names: Iterable[str], title: str) -> list[str]:
    """Put first the names that are for this model, then those for no model, and last those for another."""
    own = _words(title)
    return sorted(names, key=lambda name: (len((words := _words(title_of(name))) - own), -len(words & own)))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z]+|[0-9]+", name.lower())) - {"mmproj", "model"}


def projector_of(header: Header, name: str, path: Path | None, remote: HubFile | None = None) -> Projector:
    if header.keys.get("general.architecture") != "clip":
        raise Problem(f"{name} is not a vision projector.", "Choose the file with mmproj in its name.")

    def number(key: str, default: int) -> int:
        value = header.keys.get(f"clip.vision.{key}")
        return value if isinstance(value, int) and value > 0 else default

    kind = str(header.keys.get("clip.projector_type") or header.keys.get("clip.vision.projector_type"))
    side = number("image_size", 896) // number("patch_size", 14)
    if kind.startswith(_ANY_RESOLUTION):
        side = _LARGEST_IMAGE_SIDE * number("spatial_merge_size", 2)
    # For each patch, in 32-bit floats: the feed-forward layer's activations, and three residuals.
    compute = side**2 * 4 * (number("feed_forward_length", 4304) + 3 * number("embedding_length", 1152))
    return Projector(sum(tensor.size for tensor in header.tensors), compute, path, remote)


def variant_of(name: str, headers: Sequence[Header], size: int) -> Variant:
    """Describe a set of shards, of which `name` is the first."""
    shards = headers[0].keys.get("split.count")
    if isinstance(shards, int) and shards > len(headers):
        raise Problem(
            f"{name} is one part of a model that is split into {shards} files.",
            f"Put all the parts in one folder, under their own names (…-00001-of-{shards:05d}.gguf).",
        )
    expected, found = headers[0].keys.get("split.tensors.count"), sum(len(header.tensors) for header in headers)
    in_order = all(header.keys.get("split.no", number) == number for number, header in enumerate(headers))
    if len(headers) > 1 and (not in_order or expected not in (None, found)):
        raise Problem(f"The parts of {name} do not belong together.", "Download all of them again from one place.")
    shape = derive_shape(headers, name)
    return Variant(quant_of(name, headers[0], shape), size, shape)


def model_of(
    title: str | None, reference: str, outcomes: dict[str, Variant | Problem], unread: Sequence[str] = ()
) -> Model:
    """Make a model of `outcomes`, which is by file name. A bad file costs only itself, unless there is no other.

    `title` is a repository's. Its `unread` files count as neighbours, so that a label is the same whichever are read.
    """
    kept = _without_side_files(outcomes)
    good = {name: variant for name, variant in kept.items() if isinstance(variant, Variant)}
    problems = {name: problem for name, problem in kept.items() if isinstance(problem, Problem)}
    if not good:
        raise next(each for each in (*kept.values(), *outcomes.values()) if isinstance(each, Problem))
    models = {_fingerprint(variant): title_of(name) for name, variant in good.items()}
    if len(models) > 1:
        names = ", ".join(sorted(set(models.values()))[:5])
        what = f"{reference} holds {len(models)} different models ({names}), not quants of one."
        raise Problem(what, "Choose one file, or a folder with one model's quants.")
    neighbours = {name: quant_in_name(name) for name in (*unread, *kept) if title}
    labels = labels_of(neighbours | {name: variant.quant for name, variant in good.items()}, title)
    labelled = (
        replace(variant, quant=labels[name], choice=FileChoice(labels[name], name, variant.quant))
        for name, variant in good.items()
    )
    named = labels_of({name: quant_in_name(name) for name in (*unread, *kept)}, title)
    unusable = tuple((FileChoice(named[name], name, quant_in_name(name)), each) for name, each in problems.items())
    title = title or shared_title(good) or PurePath(reference).name
    model = Model(one_line(title, 200) or "Model", reference, tuple(sorted(labelled, key=lambda each: -each.size)))
    return replace(model, notes=tuple(f"{each.what} It was left out." for each in problems.values()), unusable=unusable)


def _without_side_files(outcomes: dict[str, Variant | Problem]) -> dict[str, Variant | Problem]:
    """A file that is named like a side file stays if it holds a whole model, and not a small one beside the main."""
    whole = {name: _fingerprint(each) for name, each in outcomes.items() if isinstance(each, Variant)}
    main = {kind for name, kind in whole.items() if not is_side_file(name)} or set(whole.values())
    return {name: each for name, each in outcomes.items() if not is_side_file(name) or whole.get(name) in main}


def _fingerprint(variant: Variant) -> tuple[object, ...]:
    shape = variant.shape
    blocks = sum(block.weights.size > 0 for block in shape.blocks)
    return shape.architecture, shape.width, blocks, shape.experts, shape.vocabulary
