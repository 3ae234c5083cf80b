"""Calls DXGI for its list of adapters, and reads the performance counters, through ctypes."""

import ctypes
import struct
import sys
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Adapter:
    name: str
    vendor: int
    device: int
    dedicated: int
    shared: int
    luid: int
    flags: int = 0  # DXGI_ADAPTER_FLAG
    kind: int | None = None  # D3DKMT_ADAPTERTYPE
    address: tuple[int, int, int] | None = None  # bus, device, function
    driver: str | None = None  # the version that Device Manager shows


_DESCRIPTION = struct.Struct("@256s4I3N2II0N")  # DXGI_ADAPTER_DESC1


def parse_description(raw: bytes) -> Adapter:
    name, vendor, device, _, _, video, system, shared, low, high, flags = _DESCRIPTION.unpack(raw)
    name = name.decode("utf-16-le", "replace").partition("\0")[0]
    return Adapter(name, vendor, device, video + system, shared, high << 32 | low, flags)


if sys.platform == "win32":
    from dataclasses import replace
    from uuid import UUID

    _FACTORY1 = UUID("770aae78-f26f-4dba-a829-253c83d1b387").bytes_le
    _RELEASE, _GET_DESC1, _ENUM_ADAPTERS1 = 2, 10, 12  # These are the methods' places in the COM interfaces' tables.
    _ADAPTER_ADDRESS, _ADAPTER_TYPE, _UMD_DRIVER_VERSION = 6, 15, 18
    _LARGE, _MORE_DATA = 0x400, 0x800007D2
    _SYSTEM_FOLDER = 0x800  # LOAD_LIBRARY_SEARCH_SYSTEM32

    class _Item(ctypes.Structure):  # PDH_FMT_COUNTERVALUE_ITEM_W
        _fields_ = (("name", ctypes.c_wchar_p), ("status", ctypes.c_uint32), ("value", ctypes.c_int64))

    def list_adapters() -> list[Adapter]:
        factory, adapter = ctypes.c_void_p(), ctypes.c_void_p()
        adapters: list[Adapter] = []
        if status := ctypes.WinDLL("dxgi", winmode=_SYSTEM_FOLDER).CreateDXGIFactory1(_FACTORY1, ctypes.byref(factory)):
            raise OSError(f"DXGI gave error {status & 0xFFFFFFFF:#x}")
        try:
            index = 0
            while not _call(factory, _ENUM_ADAPTERS1, ctypes.c_void_p(index), ctypes.byref(adapter)):
                raw = ctypes.create_string_buffer(_DESCRIPTION.size)
                if not _call(adapter, _GET_DESC1, raw):
                    adapters.append(_with_kernel_facts(parse_description(raw.raw)))
                _call(adapter, _RELEASE)
                index += 1
        finally:
            _call(factory, _RELEASE)
        return adapters

    def _call(interface: ctypes.c_void_p, place: int, *arguments: Any) -> int:
        table = ctypes.cast(interface, ctypes.POINTER(ctypes.POINTER(ctypes.c_void_p)))[0]
        method = ctypes.WINFUNCTYPE(ctypes.c_long, *[ctypes.c_void_p] * (1 + len(arguments)))(table[place])
        return int(method(interface, *arguments))

    def _with_kernel_facts(adapter: Adapter) -> Adapter:
        gdi = ctypes.WinDLL("gdi32", winmode=_SYSTEM_FOLDER)
        opened = ctypes.create_string_buffer(struct.pack("=QI", adapter.luid, 0))
        if not hasattr(gdi, "D3DKMTQueryAdapterInfo") or gdi.D3DKMTOpenAdapterFromLuid(opened):
            return adapter
        handle = struct.unpack_from("=I", opened, 8)[0]

        def ask(question: int, count: int) -> Any:
            reply = (ctypes.c_uint32 * count)()
            query = struct.pack("@IIPI0P", handle, question, ctypes.addressof(reply), ctypes.sizeof(reply))
            return None if gdi.D3DKMTQueryAdapterInfo(ctypes.create_string_buffer(query)) else tuple(reply)

        kind, address, version = ask(_ADAPTER_TYPE, 1), ask(_ADAPTER_ADDRESS, 3), ask(_UMD_DRIVER_VERSION, 2)
        gdi.D3DKMTCloseAdapter(ctypes.byref(ctypes.c_uint32(handle)))
        driver = (
            ".".join(str(part) for half in reversed(version) for part in divmod(half, 1 << 16)) if version else None
        )
        return replace(adapter, kind=kind[0] if kind else None, address=address, driver=driver)

    class Counters:
        """Reads performance counters.

        The query is kept open, since a rate such as utilisation is the change since the last collection.
        """

        def __init__(self, paths: tuple[str, ...]) -> None:
            self._paths, self._query = paths, ctypes.c_void_p()
            self._counters: dict[str, ctypes.c_void_p] = {}
            self._pdh = ctypes.WinDLL("pdh", winmode=_SYSTEM_FOLDER)

        def __call__(self) -> dict[str, list[tuple[str, int]]]:
            """Return each counter's instances and values. A counter that this Windows lacks is left out."""
            if not self._query and not self._pdh.PdhOpenQueryW(None, None, ctypes.byref(self._query)):
                for path in self._paths:
                    counter = ctypes.c_void_p()
                    # Counters' names are translated with Windows, and only this call takes the English ones.
                    if not self._pdh.PdhAddEnglishCounterW(self._query, path, None, ctypes.byref(counter)):
                        self._counters[path] = counter
            if not self._counters or self._pdh.PdhCollectQueryData(self._query):
                return {}
            return {path: self._values(counter) for path, counter in self._counters.items()}

        def _values(self, counter: ctypes.c_void_p) -> list[tuple[str, int]]:
            size, count = ctypes.c_uint32(), ctypes.c_uint32()
            arguments = (counter, _LARGE, ctypes.byref(size), ctypes.byref(count))
            if self._pdh.PdhGetFormattedCounterArrayW(*arguments, None) & 0xFFFFFFFF != _MORE_DATA:
                return []
            buffer = ctypes.create_string_buffer(size.value)
            if self._pdh.PdhGetFormattedCounterArrayW(*arguments, buffer):
                return []
            items = (_Item * count.value).from_buffer(buffer)
            # 0 means valid data, and 1 means new data.
            return [(item.name, item.value) for item in items if item.status in (0, 1)]
