"""The other computers: which were added, what each last said, and which of them an engine can use."""

import re
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import size_text
from elbowroom.app.engine.build import Engine
from elbowroom.app.engine.child import run_to_end, servers_in_use
from elbowroom.app.engine.engines import Engines
from elbowroom.app.engine.remotes.rpc_client import PATIENCE, SAME_RELEASE, ServerInfo, ask, unreachable
from elbowroom.app.hardware import summary
from elbowroom.app.hardware.machine import Accelerator, Gpu, Machine, Source
from elbowroom.app.hardware.remote import parse_address
from elbowroom.app.store.document import Document
from elbowroom.app.store.home import Home

_LISTING_SECONDS = 10
_TRIES = 4  # on a busy machine, llama.cpp may end before its log has said why
_LISTED = re.compile(r"^\s+RPC\d+:", re.MULTILINE)
_OTHER_VERSION = re.compile(r"version mismatch|hello exchange|malformed response")

_STAYS_FRESH = 15.0  # seconds
_STAYS_FAILED = 60.0  # asking one that is switched off takes a while
_LONGEST_WAIT = 3 * PATIENCE  # looking a name up has no time limit of its own


@dataclass(frozen=True)
class _Added:
    addresses: tuple[str, ...] = ()


class RemoteStore:
    def __init__(self, home: Home) -> None:
        self._document = Document(home.root / "remotes.json")

    def load(self) -> list[str]:
        return list(dict.fromkeys(self._document.load(_Added).addresses))

    def add(self, address: str) -> None:
        self._document.change(_Added, lambda old: {"addresses": list(dict.fromkeys((*old.addresses, address)))})

    def remove(self, address: str) -> None:
        self._document.change(_Added, lambda old: {"addresses": [each for each in old.addresses if each != address]})


def lack_of_rpc(engine: Engine) -> Problem | None:
    return _built_without(engine) if not engine.traits.has("--rpc") else None


def refusal_of_server(engine: Engine, address: str, version: str, job: Job) -> Problem | None:
    """Return a lasting reason why the engine cannot use a server. Raise a Problem if the server has gone silent."""
    arguments = ["--rpc", address, "--list-devices"]
    for _ in range(_TRIES):
        try:
            output = run_to_end(engine.server_program, arguments, job, _LISTING_SECONDS).output
        except Problem as problem:
            raise unreachable(address) from problem
        if _LISTED.search(output):
            return None
        if _OTHER_VERSION.search(output):
            what = f"{address} speaks version {version} of the RPC protocol"
            return Problem(f"{what}, and this llama.cpp ({engine.origin}) does not.", SAME_RELEASE)
        if "RPC not supported" in output or "failed to find RPC" in output:  # some builds list the flag regardless
            return _built_without(engine)
    raise unreachable(address)


def _built_without(engine: Engine) -> Problem:
    what = f"This llama.cpp ({engine.origin}) was built without RPC, so it cannot use another computer."
    return Problem(what, "Install the official build in Settings, or choose one that was built with GGML_RPC.")


@dataclass(frozen=True)
class Remote:
    address: str
    gpus: tuple[Gpu, ...] = ()
    problem: Problem | None = None

    @property
    def facts(self) -> str:
        if not self.gpus or not (link := self.gpus[0].link):
            return str(self.problem)
        free, total = sum(gpu.free for gpu in self.gpus), sum(gpu.total for gpu in self.gpus)
        return f"{size_text(free)} of {size_text(total)} to use · {summary.link_facts(link)}"


class Remotes:
    """Its methods are safe to call from several threads. `joined` never waits for the network."""

    def __init__(self, home: Home, engines: Engines) -> None:
        self._store, self._engines = RemoteStore(home), engines
        engines.on_change = self.refresh
        self._lock = threading.Lock()
        self._heard: dict[str, tuple[float, ServerInfo | Problem]] = {}  # replaced whole, so that reading needs no lock
        self._refusals: dict[tuple[str, str, str], Problem | None] = {}

    def add(self, text: str, job: Job) -> str:
        """Only a server that answers is saved, so that a slip of the finger does not slow every start."""
        if (address := parse_address(text)) in self._store.load():
            return address
        job.report(f"Asking {address}")
        if isinstance(answer := self._ask_all([address], job)[address], Problem):
            raise answer
        self._store.add(address)
        with self._lock:
            self._heard = self._heard | {address: (time.monotonic(), answer)}
        return address

    def remove(self, text: str) -> None:
        saved = self._store.load()
        if (address := text if text in saved else parse_address(text)) not in saved:
            raise Problem(f"{address} has not been added.", "`elbowroom remotes` lists those that have.")
        self._store.remove(address)
        with self._lock:
            self._heard = {each: heard for each, heard in self._heard.items() if each != address}

    def check(self, job: Job) -> list[Remote]:
        """Ask each of them afresh."""
        if not self._store.load():
            self.refresh(job)
            return []
        had_engine = self._engines.current is not None
        with suppress(Problem):  # a broken engine is reported where it is chosen
            self._engines.find(job)
        if had_engine or not self._heard:
            self.refresh(job, at_once=True, failed_too=True)
        return self.listed()

    def refresh(self, job: Job, at_once: bool = False, failed_too: bool = False) -> None:
        saved, engines = self._store.load(), self._engines.candidates
        if not saved and not self._heard:
            return
        with self._lock:
            heard, in_use = {each: self._heard[each] for each in saved if each in self._heard}, servers_in_use()
            if not engines or not all(map(lack_of_rpc, engines)):
                due = [each for each in saved if each not in in_use and self._is_due(each, at_once, failed_too)]
                heard |= {each: (time.monotonic(), answer) for each, answer in self._ask_all(due, job).items()}
            for address, (_, answer) in list(heard.items()):
                try:
                    if isinstance(answer, ServerInfo) and address not in in_use:
                        self._try_engines(engines, address, answer, job)
                except Problem as problem:
                    heard[address] = (time.monotonic(), problem)
            self._heard = {each: heard.get(each, (-_STAYS_FAILED, unreachable(each))) for each in saved}

    def failed(self, addresses: Collection[str]) -> list[str]:
        """Return the addresses that did not answer when they were last asked."""
        answered = {address for address, (_, answer) in self._heard.items() if isinstance(answer, ServerInfo)}
        return [address for address in addresses if address not in answered]

    def set_aside(self, addresses: Collection[str]) -> None:
        """Leave these servers out for a while, since one that is restarted at once may fail in the same way."""
        next_step = "Check the output of ggml-rpc-server there. It is asked again in a minute."
        lost = {each: (time.monotonic(), Problem(f"{each} was lost while in use.", next_step)) for each in addresses}
        with self._lock:
            self._heard = {each: lost.get(each, heard) for each, heard in self._heard.items()}

    def listed(self, engine: Engine | None = None) -> list[Remote]:
        engine, remotes, first_names = engine or self._engines.current, [], dict[str, str]()
        for address, (_, answer) in self._heard.items():
            if problem := lack_of_rpc(engine) if engine else None:
                remotes.append(Remote(address, problem=problem))
            elif isinstance(answer, Problem):
                remotes.append(Remote(address, problem=answer))
            elif (first := first_names.setdefault(answer.peer, address)) != address:
                remotes.append(Remote(address, (), Problem(f"This is the same server as {first}.", "Remove one.")))
            else:
                problem = self._refusals.get((str(engine.server), address, answer.version)) if engine else None
                remotes.append(Remote(address, () if problem else answer.gpus, problem))
        return remotes

    def joined(self, machine: Machine, engine: Engine | None = None) -> Machine:
        """Add the other computers' devices to a machine. One that cannot be used is only listed, with the reason."""
        if not (remotes := self.listed(engine)):
            return machine
        gpus = tuple(gpu for each in remotes for gpu in each.gpus)
        unused = (each for each in remotes if each.problem)
        idle = tuple(Accelerator(one_line(each.address), None, None, each.facts, is_remote=True) for each in unused)
        return replace(machine, gpus=machine.gpus + gpus, accelerators=machine.accelerators + idle)

    def _is_due(self, address: str, at_once: bool, failed_too: bool) -> bool:
        if address not in self._heard:
            return True
        then, answer = self._heard[address]
        if isinstance(answer, Problem):
            return failed_too or time.monotonic() - then > _STAYS_FAILED
        return at_once or time.monotonic() - then > _STAYS_FRESH

    def _try_engines(self, engines: Sequence[Engine], address: str, answer: ServerInfo, job: Job) -> None:
        for engine in engines:
            if not lack_of_rpc(engine) and (key := (str(engine.server), address, answer.version)) not in self._refusals:
                self._refusals[key] = refusal_of_server(
                    self._engines.obeying_pause(engine), address, answer.version, job
                )

    def _ask_all(self, addresses: Sequence[str], job: Job) -> dict[str, ServerInfo | Problem]:
        answers: dict[str, ServerInfo | Problem] = {}

        def ask_one(address: str) -> None:
            before = self._heard.get(address, (0, None))[1]
            measured = (
                before.network if isinstance(before, ServerInfo) and before.network.source is Source.MEASURED else None
            )
            try:
                answers[address] = ask(parse_address(address), measured)
            except Problem as problem:
                answers[address] = problem

        for address in addresses:
            threading.Thread(target=ask_one, args=(address,), name="remote", daemon=True).start()
        deadline = time.monotonic() + _LONGEST_WAIT
        while len(answers) < len(addresses) and time.monotonic() < deadline:
            job.sleep(0.01)
        return {address: answers.get(address, unreachable(address)) for address in addresses}
