"""Asks an RPC server for its devices, and times the network.

The messages are those of llama.cpp's ggml-rpc.cpp. Its own client has no time limit, so it waits for ever on a busy
server.
"""

import socket
import statistics
import struct
import time
from contextlib import suppress
from dataclasses import dataclass

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.units import MIB
from elbowroom.app.hardware.machine import Figure, Gpu, Link, Source
from elbowroom.app.hardware.remote import ASSUMED_NETWORK, remote_gpu

PATIENCE = 2.0  # seconds, for each step
SAME_RELEASE = "Use the same release of llama.cpp on both computers."
_ALLOCATE, _BUFFER_BASE, _GET_TENSOR, _DEVICE_MEMORY, _HELLO, _DEVICE_COUNT = 0, 3, 8, 11, 14, 15
_GREETINGS = (bytes(24), b"")  # no RDMA on offer; before version 4 there was nothing to say
_OLDEST_VERSION, _MOST_DEVICES, _MOST_MEMORY = 3, 16, 1 << 46
_TRIPS = 7
_SAMPLES = (MIB // 8, MIB, 8 * MIB)
_LONG_ENOUGH = 0.04  # seconds for a sample, after which no larger one is fetched


@dataclass(frozen=True)
class ServerInfo:
    version: str
    peer: str  # the same for two names of one server
    gpus: tuple[Gpu, ...]
    network: Figure


class _Garbled(Exception):
    pass


def ask(address: str, network: Figure | None = None) -> ServerInfo:
    """Ask a server about its devices, or raise a Problem. `network` is the bandwidth, if it was measured before."""
    for greeting in _GREETINGS:
        with _connect(address) as connection:
            try:
                return _interview(connection, address, greeting, network)
            except TimeoutError as error:
                what = f"{address} does not answer: it is busy or stuck. An RPC server takes one client at a time."
                raise Problem(what, "Stop what is using it, or restart ggml-rpc-server there.") from error
            except (OSError, _Garbled, struct.error):
                continue
    what = f"{address} is not llama.cpp's RPC server, or is a version that Elbowroom does not know."
    raise Problem(what, f"Check the port. {SAME_RELEASE}")


def unreachable(address: str) -> Problem:
    next_step = "Check that it is on, that its firewall lets this computer in, and that nothing else is using it."
    return Problem(f"{address} cannot be reached.", next_step)


def _connect(address: str) -> socket.socket:
    host, _, port = address.partition(":")
    connection = socket.socket(socket.AF_INET)
    try:
        connection.settimeout(PATIENCE)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.connect((host, int(port)))
    except OSError as error:
        connection.close()
        if isinstance(error, socket.gaierror):
            raise Problem(f"No computer called {host} was found.", "Check the name, or use its IP address.") from error
        if isinstance(error, ConnectionRefusedError):
            next_step = f"On that computer, run “ggml-rpc-server -H {host} -p {port}”."
            raise Problem(f"No RPC server is running at {address}.", next_step) from error
        raise unreachable(address) from error
    return connection


def _interview(connection: socket.socket, address: str, greeting: bytes, network: Figure | None) -> ServerInfo:
    version = struct.unpack_from("3B", _call(connection, _HELLO, greeting))
    if version[0] < _OLDEST_VERSION:
        raise Problem(f"The RPC server at {address} is too old.", SAME_RELEASE)
    trips: list[float] = []
    while len(trips) < _TRIPS and sum(trips) < 0.3:
        start = time.perf_counter()
        (count,) = struct.unpack("<I", _call(connection, _DEVICE_COUNT))
        trips.append(time.perf_counter() - start)
    if count > _MOST_DEVICES:
        raise _Garbled
    sizes = [struct.unpack("<QQ", _call(connection, _DEVICE_MEMORY, struct.pack("<I", each))) for each in range(count)]
    peer, trip = "{}:{}".format(*connection.getpeername()), statistics.median(trips)
    network = network or _measure_bandwidth(connection, trip)
    gpus = tuple(
        # A processor calls all of its RAM free, whatever else runs there.
        remote_gpu(Link(address, trip, network, index, count), total, free if free < total else total * 3 // 4)
        for index, (free, total) in enumerate(sizes)
        if MIB <= total <= _MOST_MEMORY
    )
    if not gpus:
        raise Problem(f"The RPC server at {address} offers no memory.", "Start it again without --device.")
    return ServerInfo(".".join(map(str, version)), peer, gpus, network)


def _measure_bandwidth(connection: socket.socket, trip: float) -> Figure:
    """Time the fetching of a small buffer of our own, which the server frees when we hang up."""
    found = ASSUMED_NETWORK
    with suppress(OSError, _Garbled, struct.error):
        buffer, held = struct.unpack("<QQ", _call(connection, _ALLOCATE, struct.pack("<IQ", 0, _SAMPLES[-1])))
        if not buffer or held < _SAMPLES[-1]:
            return found
        (base,) = struct.unpack("<Q", _call(connection, _BUFFER_BASE, struct.pack("<Q", buffer)))
        for size in _SAMPLES:
            # One row of floats: id, type, buffer, lengths, strides, no operation or source, address, no name.
            tensor = struct.pack("<QIQ4I4I168xQ68x", 1, 0, buffer, size // 4, 1, 1, 1, 4, size, size, size, base)
            start = time.perf_counter()
            fetched = len(_call(connection, _GET_TENSOR, tensor + struct.pack("<QQ", 0, size), size))
            seconds = time.perf_counter() - start
            if fetched == size:
                found = Figure(size / max(seconds - trip, seconds / 2), Source.MEASURED)
            if seconds > _LONG_ENOUGH:
                break
    return found


def _call(connection: socket.socket, command: int, request: bytes = b"", longest: int = 256) -> bytearray:
    deadline = time.monotonic() + PATIENCE
    connection.sendall(struct.pack("<BQ", command, len(request)) + request)
    (size,) = struct.unpack("<Q", _receive(connection, 8, deadline))
    if size > longest:
        raise _Garbled
    return _receive(connection, size, deadline)


def _receive(connection: socket.socket, size: int, deadline: float) -> bytearray:
    received, done = bytearray(size), 0
    while done < size:
        if time.monotonic() > deadline:
            raise TimeoutError
        if not (count := connection.recv_into(memoryview(received)[done:])):
            raise _Garbled
        done += count
    return received
