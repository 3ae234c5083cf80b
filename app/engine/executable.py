"""The folder and the variables that one of llama.cpp's programs needs in order to start."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from elbowroom.app.common.bundle import bundle_folder, outside_environment

_LIBRARY_PATH = {"win32": "PATH", "darwin": "DYLD_LIBRARY_PATH"}.get(sys.platform, "LD_LIBRARY_PATH")
# `--device none` is not enough, since every back end opens its driver before the flags are read.
_NO_GPUS = {
    **dict.fromkeys(("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"), "-1"),
    **dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), os.devnull),
    "GGML_VK_VISIBLE_DEVICES": " ",  # Windows would drop an empty value.
    "GGML_METAL_DEVICES": "0",
    "ONEAPI_DEVICE_SELECTOR": "*:cpu",
}


@dataclass(frozen=True)
class Executable:
    path: Path
    folder: Path  # its working folder, from which ggml loads back ends
    variables: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, program: "Path | Executable") -> "Executable":
        if isinstance(program, Executable):
            return program
        inherited, root = outside_environment().get(_LIBRARY_PATH, ""), program.parent.parent
        if sys.platform == "win32" and (bundle := bundle_folder()) and program.is_relative_to(bundle):
            # Windows searches PATH last, so the bundle's spare Vulkan loader serves only where there is no other.
            folders = [inherited, str(Path(bundle, "vulkan"))]
        elif program.parent.name == "bin" and (root / "llama_cpp").is_dir():
            # The programs in llama-cpp-python's wheel are built without a path to their libraries.
            folders = [str(root / "lib"), str(root / "lib64"), str(root / "llama_cpp" / "lib"), inherited]
        else:
            return cls(program, program.parent)
        return cls(program, program.parent, {_LIBRARY_PATH: os.pathsep.join(filter(None, folders))})

    def without_gpus(self) -> "Executable":
        return self.with_variables(_NO_GPUS)

    def with_variables(self, variables: Mapping[str, str]) -> "Executable":
        return replace(self, variables={**self.variables, **variables})

    def __str__(self) -> str:
        return str(self.path)
