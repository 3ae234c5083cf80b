"""llama.cpp's C library, with the calls about devices that llama-cpp-python does not bind."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import llama_cpp
from llama_cpp._ctypes_extensions import load_shared_library

from elbowroom.app.common.units import MIB
from elbowroom.app.engine.embedded.errors import EngineError

llama: Any = llama_cpp
_CPU_DEVICE = 0
_INFO, _WARNING, _CONTINUED = 2, 3, 5  # of ggml_log_level
_FOLDER = Path(os.environ.get("LLAMA_CPP_LIB_PATH") or Path(llama.__file__).with_name("lib"))


class _Log:
    """Debugging lines can quote a prompt, so they are never printed."""

    def __init__(self) -> None:
        self.least_level = _WARNING
        self._level = 0
        self.callback = llama.llama_log_callback(self._write)

    def _write(self, level: int, text: bytes, _: object) -> None:
        self._level = self._level if level == _CONTINUED else level
        if self._level >= self.least_level:
            with suppress(OSError):
                os.write(2, text)  # unbuffered, since a crash often follows


_log = _Log()


@contextmanager
def telling_progress() -> Iterator[None]:
    """Otherwise only warnings and errors are printed."""
    _log.least_level = _INFO
    try:
        yield
    finally:
        _log.least_level = _WARNING


def start() -> None:
    llama.llama_log_set(_log.callback, None)
    llama.llama_backend_init()


def devices() -> dict[str, int]:
    """Every device but the processor, by name."""
    count = _ggml("ggml_backend_dev_count", c_size_t)()
    handles = (_ggml("ggml_backend_dev_get", c_void_p, c_size_t)(index) for index in range(count))
    return {
        _ggml("ggml_backend_dev_name", c_char_p, c_void_p)(handle).decode(): handle
        for handle in handles
        if _ggml("ggml_backend_dev_type", c_int, c_void_p)(handle) != _CPU_DEVICE
    }


def device_listing() -> str:
    """As llama-server prints it."""
    lines = [f"system_info: {llama.llama_print_system_info().decode()}", "Available devices:"]
    read_memory = _ggml("ggml_backend_dev_memory", None, c_void_p, POINTER(c_size_t), POINTER(c_size_t))
    for name, handle in devices().items():
        free, total = c_size_t(), c_size_t()
        read_memory(handle, free, total)
        description = _ggml("ggml_backend_dev_description", c_char_p, c_void_p)(handle).decode(errors="replace")
        lines.append(f"  {name}: {description} ({total.value // MIB} MiB, {free.value // MIB} MiB free)")
    return "\n".join(lines)


def cpu_buffer_type() -> int:
    return int(_ggml("ggml_backend_cpu_buffer_type", c_void_p)())


def quantize(source: str, target: str, quant: str) -> None:
    parameters = llama.llama_model_quantize_default_params()
    name = "LLAMA_FTYPE_ALL_F32" if quant.upper() == "F32" else f"LLAMA_FTYPE_MOSTLY_{quant.upper()}"
    if not hasattr(llama, name):
        raise EngineError(f"there is no quant called {quant}")
    parameters.ftype = getattr(llama, name)
    with telling_progress():
        if llama.llama_model_quantize(os.fsencode(source), os.fsencode(target), ctypes.byref(parameters)):
            raise SystemExit(1)  # llama.cpp's last line is the reason


@cache
def _ggml(name: str, result: Any, *arguments: Any) -> Any:
    """Windows finds a function only in the library that defines it."""
    libraries: list[ctypes.CDLL] = [load_shared_library(library, _FOLDER) for library in ("ggml", "ggml-base")]
    function = next(getattr(library, name) for library in libraries if hasattr(library, name))
    function.restype, function.argtypes = result, arguments
    return function
