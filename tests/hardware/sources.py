"""Stand-ins for what the readers read. They are written in the documented formats; none came from a real card."""

from elbowroom.app.common.units import MIB
from elbowroom.app.engine.build import parse_devices
from elbowroom.app.hardware.reader import MachineReader
from elbowroom.app.hardware.readers.base import Readout


class Fixed:
    subject = "Test cards"

    def __init__(self, *gpus):
        self.gpus = gpus

    def read(self):
        return Readout(self.gpus)


def machine_reader(home, *readers, engine=()):
    reader = MachineReader(home, readers)
    reader.use_devices(parse_devices("Available devices:\n" + "".join(f"  {line}\n" for line in engine)))
    return reader


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


class Linux:
    """A root folder with sysfs and /proc."""

    def __init__(self, root):
        self.root, self._cards = root, 0
        write(root, {"proc/uptime": 1, "sys/class/drm/version": "drm 1.1.0", "sys/class/drm/card0-DP-1/status": "on"})

    def card(self, path, driver, device, files=None, revision="0xc7", **mebibytes):
        folder = self.root / "sys/devices/pci0000:00" / path
        vendor = "0x1002" if driver == "amdgpu" else "0x8086"
        facts = {"uevent": f"DRIVER={driver}", "vendor": vendor, "device": device, "revision": revision}
        write(folder, facts | {f"mem_info_{key}": size * MIB for key, size in mebibytes.items()} | (files or {}))
        for node in (f"card{self._cards}", f"renderD{128 + self._cards}"):
            (self.root / "sys/class/drm" / node).mkdir()
            (self.root / "sys/class/drm" / node / "device").symlink_to(folder)
        self._cards += 1
        return folder

    def client(self, pid, number, address, identity, sizes, node="renderD128", name="program"):
        info = f"pos:\t0\nflags:\t02100002\ndrm-pdev:\t{address}\ndrm-client-id:\t{identity}\n"
        info += "\n".join(f"drm-{key}:\t{value}" for key, value in sizes.items())
        write(self.root / f"proc/{pid}", {f"fdinfo/{number}": info, "comm": name})
        (self.root / f"proc/{pid}/fd").mkdir(exist_ok=True)
        (self.root / f"proc/{pid}/fd/{number}").symlink_to(f"/dev/dri/{node}")
