"""Writes the GGUF file, a tensor at a time, and has the engine quantize it."""

from contextlib import closing, suppress
from pathlib import Path

import numpy
from gguf import GGUFWriter, LlamaFileType

from elbowroom.app.common.errors import Problem, using_file
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.importing.architectures import Pending, list_pending, write_settings
from elbowroom.app.models.importing.config import Config, read_config
from elbowroom.app.models.importing.offer import Quantize, conversion_path
from elbowroom.app.models.importing.tokenizer import write_tokenizer
from elbowroom.app.models.library.download_folders import DownloadFolders
from elbowroom.app.models.local import read_variant
from elbowroom.app.models.model import Import
from elbowroom.app.models.sketch import sketch_variant
from elbowroom.app.store.files import delete_file, locked, replace_file


def import_model(origin: Import, quant: str, quantize: Quantize, job: Job, folders: DownloadFolders) -> Path:
    """Convert a model. The target appears whole or not at all."""
    # The user may have chosen another drive since the quant was offered.
    target = conversion_path(origin.target.parent.name, origin.target.name, folders)
    folder = target.parent
    converted, quantized = folder / "converted.partial", folder / "quantized.partial"
    with folders.writing(), locked(folder / ".lock", job), using_file(target):
        with suppress(Problem):  # another instance may have made it while this one waited
            read_variant(target)
            return target
        config = read_config(origin.folder, str(origin.folder))
        dimensions, tensors = list_pending(origin.folder, config)
        try:
            for leftover in (converted, quantized):
                delete_file(leftover)
            sizes = [sketch_variant(dimensions, each).size for each in {"F16", quant}]
            folders.require_room(folder, sum(sizes), max(sizes), "converting the model")
            _write_f16(origin.folder, config, tensors, target.stem.removesuffix(f"-{quant}"), converted, job)
            if quant != "F16":
                quantize(converted, quantized, quant, job)
            replace_file(converted if quant == "F16" else quantized, target)
        finally:
            for leftover in (converted, quantized):
                delete_file(leftover)
    return target


def _write_f16(source: Path, config: Config, tensors: list[Pending], name: str, target: Path, job: Job) -> None:
    done, total = 0, sum(tensor.size for tensor in tensors)
    job.report("Converting the model", done, total)
    with closing(GGUFWriter(target, config.dimensions.architecture)) as writer:
        writer.add_name(name)
        writer.add_file_type(LlamaFileType.MOSTLY_F16)
        write_settings(writer, config)
        write_tokenizer(writer, source, config)
        for tensor in tensors:
            writer.add_tensor_info(tensor.name, tensor.shape, tensor.kind, tensor.size)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for tensor in tensors:
            _write_tensor(writer, tensor.load(tensor.kind), target)
            done += tensor.size
            job.report("Converting the model", done, total)


def _write_tensor(writer: GGUFWriter, values: numpy.ndarray, target: Path) -> None:
    try:
        writer.write_tensor_data(values)
    except OSError as error:
        if error.errno:
            raise
        # numpy reports a short write without its cause.
        raise Problem(f"The disk is full: there is no room for {target}.", "Free some space and try again.") from error
