import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from elbowroom.app.chat.store import ChatStore
from elbowroom.app.common.units import MIB
from elbowroom.app.history.store import HistoryStore
from elbowroom.app.store.home import Home
from tests.benchmarks import scan_time
from tests.benchmarks.overhead import start_bare
from tests.benchmarks.report import print_table
from tests.history import records
from tests.support import real
from tests.support.chatting import long_chat
from tests.support.commands import REFERENCE_DESKTOP, ROOT, elbowroom, elbowroom_json, read_json, started
from tests.support.hollow import QUANTS, write_hollow
from tests.support.homes import decline_measuring
from tests.support.simulated_gpu import REFERENCE_CARD, SimulatedDesktop
from tests.support.web import Hub

ROUNDS, LARGE = 9, "mistral-small-24b"


def child(module, env, *arguments):
    command = [sys.executable, "-m", f"{__package__}.{module}", *map(str, arguments)]
    return json.loads(subprocess.run(command, env=env, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)


def medians(measure):
    """`measure` takes the yardstick and ours in turn, so that both meet the same conditions."""
    measure()
    return map(statistics.median, zip(*(measure() for _ in range(ROUNDS)), strict=True))


def seconds(work):
    begun = time.perf_counter()
    work()
    return time.perf_counter() - begun


def opened(kind, env):
    begun = time.time()
    painted, filled, memory = child("first_paint", env, kind)
    return painted - begun, filled - begun, memory


def start(folder, env):
    empty, _, _, painted, filled, _ = medians(lambda: (*opened("empty", env), *opened("ours", env)))
    for what, ours, target in (("first painted window", painted, "at most 2"), ("first page", filled, "")):
        yield f"Start to {what}", f"{ours:.2f} s", f"empty window, {empty:.2f} s", f"{ours / empty:.2f}", target


def fill_home(home, chats, requests):
    with closing(ChatStore(home)) as store:
        for number in range(chats):
            chat = replace(long_chat(10), id=str(number))
            store.save(chat, chat.turns)
    HistoryStore(home).add([each for day in range(100) for each in records.requests(day, *[20.0] * (requests // 100))])


def second_day(folder, env):
    """The same start with nothing stored, and with much."""
    full = Home(folder / "full")
    shutil.copytree(env["ELBOWROOM_HOME"], full.root)
    fill_home(full, chats=1000, requests=100_000)
    homes = (env, env | {"ELBOWROOM_HOME": str(full.root)})
    _, empty, _, _, filled, _ = medians(lambda: tuple(each for home in homes for each in opened("ours", home)))
    yield (
        "Start to first page, with 1,000 chats and 100,000 requests",
        f"{filled:.2f} s",
        f"a fresh home, {empty:.2f} s",
        f"{filled / empty:.2f}",
        "at most 1.1",
    )


def use(folder, env):
    for quant in QUANTS:
        write_hollow(LARGE, quant, folder / "quants" / f"{LARGE}-{quant}.gguf")
    scan_time.write_models(folder / "shelf", scan_time.FILES, scan_time.FILES)
    with Hub() as hub:
        hub.publish("maker/model", {"m-Q4_K_M.gguf": write_hollow("llama-3.2-1b", "Q4_K_M", folder / "m.gguf")})
        given = (real.model(), folder / "quants", folder / "shelf", "maker/model")
        found = child("in_use", env | {"HF_ENDPOINT": hub.url}, *given)
    ours, empty = found["memory"] / MIB, opened("empty", env)[2] / MIB
    yield (
        "Memory with the monitor open",
        f"{ours:.0f} MiB",
        f"empty window, {empty:.0f} MiB",
        f"{ours / empty:.2f}",
        "at most 2.5",
    )
    yield "GPU libraries loaded", ", ".join(found["gpu_libraries"]) or "none", "", "", "none"
    for what, share, target in (
        ("monitoring", found["monitoring"], "under 3%"),
        ("monitoring another program's answer", found["serving"], "under 3%"),
        (f"chatting at {found['answer_tps']:.0f} tokens/s", found["answering"], "at most 5%"),
        ("idle in the tray", found["tray"], "under 0.3%"),
    ):
        yield f"Processor, {what}", "", "one core", f"{share:.2%}", target
    yield "Readings of the GPU in the tray", found["readings_in_tray"], "", "", "none"
    for what, stall in found["stalls"].items():
        yield f"Longest stall during {what}", f"{1000 * stall:.0f} ms", "50 ms", f"{stall / 0.05:.2f}", "under 1"


def plan(folder, env):
    model = write_hollow(LARGE, "Q4_K_M", folder / f"{LARGE}.gguf")
    fit = [real.engine().tool("llama-fit-params"), "-m", model]
    theirs, ours = medians(
        lambda: (
            seconds(lambda: subprocess.run(fit, env=env, capture_output=True, check=True)),
            seconds(lambda: elbowroom("plan", model, "--machine", REFERENCE_DESKTOP, env=env).check_returncode()),
        )
    )
    yardstick = f"`llama-fit-params`, {theirs:.2f} s"
    yield "`plan --machine`, 24B", f"{ours:.2f} s", yardstick, f"{ours / theirs:.2f}", "at most 0.33"


def ready(folder, env):
    env = os.environ | {name: value for name, value in env.items() if name.startswith("ELBOWROOM")}  # no card
    planned = elbowroom_json("plan", real.model(), env=env)

    def both():
        begun = time.perf_counter()
        with start_bare(planned["llama_args"] + planned["server_args"])[0] as bare:
            theirs = time.perf_counter() - begun
            bare.terminate()
        begun = time.perf_counter()
        with started("run", real.model(), "--json", env=env) as process:
            read_json(process.stdout)
            return theirs, time.perf_counter() - begun

    theirs, ours = medians(both)
    yardstick = f"bare llama-server, {theirs:.2f} s"
    yield "Start to ready", f"{ours:.2f} s", yardstick, f"+{ours - theirs:.2f} s", "at most +1.5 s"


def main():
    parts = {part.__name__: part for part in (start, second_day, use, plan, ready)}
    wanted = sys.argv[1:] or [*parts, "growth"]
    if not os.environ.get("DISPLAY"):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
    for package in ("app", "widgets"):
        compileall.compile_dir(ROOT / package, quiet=1)  # as installing does
    with tempfile.TemporaryDirectory() as name, SimulatedDesktop(REFERENCE_CARD) as desktop:
        folder = Path(name)
        decline_measuring(folder / "home")
        places = {"ELBOWROOM_HOME": folder / "home", "HF_HUB_CACHE": folder / "hub"}
        env = desktop.env | {
            key: str(path) for key, path in (places | {"ELBOWROOM_ENGINE": real.engine().server}).items()
        }
        rows = [row for name, part in parts.items() if name in wanted for row in part(folder, env)]
        print_table(("What", "Elbowroom", "Against", "Ratio", "Target"), rows)
        if "growth" in wanted:
            from tests.benchmarks.lightness import growth

            print_table(("Job", "Time", "Ratio", "Peak memory", "Ratio"), list(growth.rows(folder)))


main()
