"""Kills the app or its engine at seeded moments, and looks at what is left.

python -m tests.benchmarks.kills [ROUNDS]

The seed fixes each victim and delay. Where a delay lands in the work still depends on the machine.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import count, cycle
from pathlib import Path

import httpx2
import psutil

from elbowroom.app.batch.answers import Answers
from elbowroom.app.chat.store import Chat, ChatStore, Turn
from elbowroom.app.engine.loopback import free_port
from elbowroom.app.models.downloads.queue import QueuedDownload, QueueStore
from elbowroom.app.serving.connection import ServerList
from elbowroom.app.session.address import Serving, ServingStore
from elbowroom.app.session.pauses import Pauses
from elbowroom.app.store.home import Home
from elbowroom.app.store.settings import SettingsStore
from tests.benchmarks.report import print_table
from tests.support import real
from tests.support.commands import (
    ROOT,
    elbowroom,
    elbowroom_json,
    engine_of,
    engines_of,
    eventually,
    has_ended,
    started,
)
from tests.support.fine_tunes import MODELS, write_fine_tune
from tests.support.hollow import write_hollow
from tests.support.homes import decline_measuring
from tests.support.served_app import chat
from tests.support.simulated_gpu import REFERENCE_CARD, SimulatedDesktop
from tests.support.web import Hub, sha256

KINDS = ("loading", "answering", "downloading", "importing", "saving", "swapping", "pausing", "in_the_window")
KINDS += ("with_three_models",)
ASK = "/v1/chat/completions"
UNLOAD = ("/control/unload", "")
PAUSES = [("/control/pause", ""), ("/control/resume", ""), (ASK, "alpha")]
COLUMNS = ("Kills", "Of the engine", "Too late", "Orphans", "Stranded VRAM", "Lost or unreadable", "Temporary files")
TEMPORARY = ("*.elbowroom-draft", "*.partial", "*.incomplete", "*-journal", "elbowroom-scratch-*")


def save_forever():
    """Prints each number once all three stores have it."""
    home = Home.default()
    chats, saved = ChatStore(home), Chat(str(os.getpid()))
    for number in count():
        SettingsStore(home).save(engine=str(number))
        QueueStore(home).add(QueuedDownload(str(number), saved.id, "Q8_0"))
        chats.save(saved, [Turn("user", str(number))])
        chats.flush()
        print(number, flush=True)


class Rounds:
    """Each kind of round returns whether all that had been saved is still there."""

    def __init__(self, folder, desktop, hub):
        self.folder, self.desktop, self.chance = folder, desktop, random.Random(8)
        self.home, self.cache, self.tally = Home(folder / "home"), folder / "hub", Counter()
        (folder / "tmp").mkdir()
        places = {"ELBOWROOM_HOME": self.home.root, "HF_HUB_CACHE": self.cache, "TMPDIR": folder / "tmp"}
        places |= {"ELBOWROOM_ENGINE": real.engine().server, "HF_ENDPOINT": hub.url, "HF_HOME": folder / "hf"}
        self.env = desktop.env | {name: str(value) for name, value in places.items()}
        self.model = write_hollow("tiny", "Q4_K_M", folder / "tiny-Q4_K_M.gguf")
        for name in ("alpha", "beta"):
            write_hollow("tiny", "Q8_0", folder / "library" / f"{name}.gguf")
        shutil.copy(real.embedding_model(), folder / "library" / "minilm.gguf")
        SettingsStore(self.home).keep_model_folder(str(folder / "library"), True)
        decline_measuring(self.home.root)
        ServingStore(self.home).save(Serving(free_port()))
        self.env |= {"QT_QPA_PLATFORM": "offscreen", "HOME": str(folder / "user")}
        self.source = folder / "source.gguf"
        self.source.write_bytes(self.model.read_bytes() + self.chance.randbytes(4_000_000))
        hub.publish("maker/tiny", {"tiny-Q4_K_M.gguf": self.source})
        hub.pause = 0.003
        self.fine_tune = f"{write_fine_tune(MODELS['llama3'], folder / 'fine-tune')}:Q8_0"
        self.imported = self.pulled(self.fine_tune)
        assert self.imported
        self.desktop_share = desktop.held_mib()

    def kill(self, process, within, engine=None):
        time.sleep(self.chance.uniform(0, within))
        children = []
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
        victim = engine if engine and self.chance.random() < 0.5 else process
        self.tally.update({"Kills": 1, "Of the engine": victim is engine, "Too late": process.poll() is not None})
        victim.kill()
        process.wait(30)
        with suppress(AssertionError):
            eventually(lambda: all(map(has_ended, children)), 5)
        orphans = [child for child in children if not has_ended(child)]
        holders = self.desktop.held_mib().keys() - self.desktop_share.keys()
        self.tally["Orphans"] += len(orphans)
        with suppress(psutil.NoSuchProcess):  # the simulated card still lists a process that only awaits reaping
            self.tally["Stranded VRAM"] += any(not has_ended(psutil.Process(pid)) for pid in holders)
        for orphan in orphans:
            orphan.kill()

    def pulled(self, *arguments):
        done = elbowroom("pull", *arguments, "--json", env=self.env)
        print(done.stderr if done.returncode else "", end="", file=sys.stderr)
        return not done.returncode and sha256(Path(json.loads(done.stdout)["file"]))

    def loading(self):
        with started("run", self.model, env=self.env) as process:
            self.kill(process, 0.3, eventually(lambda: engine_of(process.pid)))
        return True

    def answering(self):
        prompts, output = self.folder / "prompts.jsonl", self.folder / "answers.jsonl"
        prompts.write_text(f"{json.dumps({'prompt': 'Hi', 'grammar': 'root ::= [a] root'})}\n" * 500)
        output.unlink(missing_ok=True)
        with started("batch", self.model, prompts, "-o", output, "-n", 8, env=self.env) as process:
            answered = eventually(lambda: output.exists() and output.read_text().count('"text"'))
            self.kill(process, 0.3, engine_of(process.pid))
        return len(Answers(output).records) >= answered

    def while_serving(self, command, orders, first=((ASK, "alpha"),)):
        """Kills the app while `orders` go round, after its engine in half of the rounds."""
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with (
            subprocess.Popen([sys.executable, "-m", *command], env=self.env, **silent) as process,
            ExitStack() as stack,
        ):
            stack.callback(process.kill)
            servers = ServerList(self.home)
            [server] = eventually(lambda: [each for each in servers.running() if each.pid == process.pid])
            http = httpx2.Client(base_url=server.url, headers={"X-Api-Key": server.key}, trust_env=False, timeout=120)

            def go_round():
                with closing(http), suppress(httpx2.TransportError):
                    for path, name in cycle(orders):
                        http.post(path, json=chat("word " * 100, model=name, input="word"))

            assert all(http.post(path, json=chat(model=name, input="word")).is_success for path, name in first)
            assert len(list(engines_of(process.pid))) >= len(first)
            (client := threading.Thread(target=go_round)).start()
            time.sleep(self.chance.uniform(0, 1.5))
            if self.chance.random() < 0.5:
                self.tally["Of the engine"] += 1
                with suppress(psutil.NoSuchProcess):
                    self.chance.choice(eventually(lambda: list(engines_of(process.pid)))).kill()
            self.kill(process, 1)
            client.join()
        Pauses(self.home).resume()  # A pause outlives the app that was killed during it.
        return bool(elbowroom_json("history", env=self.env)["requests"])

    def swapping(self):
        return self.while_serving(("elbowroom.app.cli", "serve"), [(ASK, "beta"), UNLOAD, (ASK, "alpha"), UNLOAD])

    def with_three_models(self):
        three = [(ASK, "alpha"), (ASK, "beta"), ("/v1/embeddings", "minilm")]
        return self.while_serving(("elbowroom.app.cli", "serve"), three, three)

    def pausing(self):
        return self.while_serving(("elbowroom.app.cli", "serve"), PAUSES)

    def in_the_window(self):
        return self.while_serving(("elbowroom.widgets",), [*PAUSES, (ASK, "beta")])

    def downloading(self):
        shutil.rmtree(self.cache, ignore_errors=True)
        with started("pull", "maker/tiny", env=self.env) as process:
            eventually(lambda: any(self.cache.glob("*/blobs/*")))
            self.kill(process, 0.3)
        return self.pulled("maker/tiny") == sha256(self.source)

    def importing(self):
        shutil.rmtree(self.home.imported_models)
        with started("pull", self.fine_tune, env=self.env) as process:
            eventually(lambda: any(self.home.imported_models.glob("*/*")))
            self.kill(process, 0.08)
        return self.pulled(self.fine_tune) == self.imported

    def saving(self):
        command = [sys.executable, "-c", "from tests.benchmarks.kills import save_forever; save_forever()"]
        with subprocess.Popen(command, cwd=ROOT, env=self.env, stdout=subprocess.PIPE, text=True) as process:
            first = process.stdout.readline()
            self.kill(process, 0.2)
            last, name = int((first + process.stdout.read()).split()[-1]), str(process.pid)
        settings, queue = SettingsStore(self.home), QueueStore(self.home)
        kept = (
            int(settings.load().engine or -1) + 1,
            sum(each.reference == name for each in queue.load()),
            len(ChatStore(self.home).load(name).turns),
        )
        settings.save(engine="")
        queue.remove(QueuedDownload("0", name, "Q8_0"))
        (chats := ChatStore(self.home)).delete(name)
        chats.close()
        return min(kept) > last

    def unreadable(self):
        for path in self.home.root.rglob("*.json"):
            try:
                json.loads(path.read_bytes())
            except ValueError:
                return True
        return any(self.home.root.rglob("*.damaged-*"))

    def leftovers(self):
        return [path for pattern in TEMPORARY for path in self.folder.rglob(pattern)]


def main():
    tallies = {kind: Counter() for kind in KINDS}
    with tempfile.TemporaryDirectory() as folder, SimulatedDesktop(REFERENCE_CARD) as desktop, Hub() as hub:
        rounds = Rounds(Path(folder), desktop, hub)
        for number in range(int(sys.argv[1]) if sys.argv[1:] else 15 * len(KINDS)):
            kind, before = KINDS[number % len(KINDS)], set(rounds.leftovers())
            rounds.tally = tallies[kind]
            rounds.tally["Lost or unreadable"] += not getattr(rounds, kind)() or rounds.unreadable()
            rounds.tally["Temporary files"] += len(left := set(rounds.leftovers()) - before)
            print(number, kind, dict(+rounds.tally), *left, file=sys.stderr, flush=True)
        assert not elbowroom("run", rounds.model, "--prompt", "Hi", "-n", 2, env=rounds.env).returncode
        print_table(
            ("While", *COLUMNS), [(kind, *(int(each[name]) for name in COLUMNS)) for kind, each in tallies.items()]
        )
        print("Temporary files after one more start:", len(left := rounds.leftovers()), *left)


if __name__ == "__main__":
    main()
