"""Checks the address of another computer that runs llama.cpp's RPC server, and describes its devices for planning."""

import re
from contextlib import suppress
from ipaddress import IPv4Address

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import GB
from elbowroom.app.hardware.machine import Backend, Figure, Gpu, Link, Source

WARNING = (
    "llama.cpp's RPC protocol has no authentication and no encryption. Anyone who can reach the server can take over "
    "that computer, and anyone on the network can read what the model is working on. Use it only on a network that "
    "you trust, and never open its port to the internet."
)
# The protocol does not say what a device is, so it counts as a modest processor until a run shows otherwise.
ASSUMED_BANDWIDTH = Figure(20 * GB, Source.ASSUMED)
ASSUMED_FLOPS = Figure(2e11, Source.ASSUMED)
ASSUMED_NETWORK = Figure(12e6, Source.ASSUMED)  # 100 Mbit/s
_ADDRESS = re.compile(r"((?:[a-z0-9_][a-z0-9_-]{0,62}\.){0,8}[a-z0-9_][a-z0-9_-]{0,62}):([0-9]{1,5})")
_EXAMPLE = "such as 192.168.1.20:50052"


def parse_address(text: str) -> str:
    """Check HOST:PORT, and return it in the one spelling that is stored and is safe as the value of --rpc."""
    shown, found = one_line(text.strip(), 60), _ADDRESS.fullmatch(text.strip().lower())
    if not found and ("::" in text or "[" in text):
        raise Problem("llama.cpp's RPC does not use IPv6 addresses.", f"Give a name or an IPv4 address, {_EXAMPLE}.")
    if not found or not _is_host(found[1]):
        what = f"“{shown}” is not a computer's address." if shown else "The address is empty."
        raise Problem(what, f"Write it as HOST:PORT, {_EXAMPLE}.")
    if not 0 < int(found[2]) < 65536:
        raise Problem(f"There is no port {found[2]}.", "Choose from 1 to 65535. The server's own default is 50052.")
    if found[1] == "0.0.0.0":
        raise Problem("0.0.0.0 is where a server listens, not where it is found.", f"Give its address, {_EXAMPLE}.")
    return f"{found[1]}:{int(found[2])}"


def remote_gpu(link: Link, total: int, free: int) -> Gpu:
    name = link.address + (f", device {link.index + 1}" if link.devices > 1 else "")
    return Gpu(name, Backend.RPC, total, free, ASSUMED_BANDWIDTH, ASSUMED_FLOPS, device=link.device, link=link)


def _is_host(host: str) -> bool:
    """Accept a name or a complete IPv4 address. Systems read a short or padded number as some other address."""
    if not host.replace(".", "").isdigit():
        return True
    with suppress(ValueError):
        return bool(IPv4Address(host))
    return False
