"""How closely imported models agree with transformers, and how much RAM an import takes.

python -m tests.benchmarks.importing [agreement|memory]
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from elbowroom.app.common.units import MIB
from elbowroom.app.store.home import Home
from tests.benchmarks.import_reference import REAL, REAL_PROMPTS, REAL_TEXTS
from tests.benchmarks.report import print_table
from tests.support import fine_tunes, real
from tests.support.imported import convert, expected, served

# Qwen2.5 0.5B's dimensions
LARGE = {"hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14, "num_hidden_layers": 24}
LARGE |= {"vocab_size": 151_936, "tie_word_embeddings": True}


def compare(name, path, texts, prompts):
    theirs = expected(name)
    with served(real.engine(), path) as model:
        same_ids = sum(model.ids(text) == ids for text, ids in zip(texts, theirs["ids"], strict=True))
        pairs = list(zip(map(model.next, prompts), theirs["next"], strict=True))
    same_next = sum(next(iter(ours)) == top[0][0] for ours, top in pairs)
    gap = max(abs(ours.get(token, -99) - value) for ours, top in pairs for token, value in top)
    return f"{same_ids}/{len(texts)}", f"{same_next}/{len(prompts)}", f"{gap:.3f}"


def agreement(home):
    rows = []
    for name, model in fine_tunes.MODELS.items():
        path = convert(fine_tunes.write_fine_tune(model, home.root / name), home, real.engine()).path
        rows.append((name, "F16", *compare(name, path, fine_tunes.texts_for(model), fine_tunes.prompts())))
    for repo in REAL:
        for quant in ("F16", "Q8_0"):
            path = convert(repo, home, real.engine(), quant).path
            rows.append((repo, quant, *compare(repo, path, REAL_TEXTS, REAL_PROMPTS)))
    print_table(("Model", "Quant", "Same ids", "Same next token", "Largest gap"), rows)


def memory(home):
    model = fine_tunes.FineTune("qwen2", "qwen", settings=LARGE, shards=4)
    folder = fine_tunes.write_fine_tune(model, home.root / "large")
    peaks, start = {}, time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", __spec__.name, "import", folder, home.root]) as child:
        while child.poll() is None:
            with contextlib.suppress(psutil.Error):
                for process in (top := psutil.Process(child.pid), *top.children(recursive=True)):
                    used, name = process.memory_info(), "Elbowroom" if process is top else process.name()
                    # Pages of a mapped file are the system's to take back.
                    peaks[name] = max(peaks.get(name, 0), used.rss - getattr(used, "shared", 0))
            time.sleep(0.005)
    assert not child.returncode
    weights = sum(map(os.path.getsize, folder.glob("*.safetensors")))
    largest = 2 * LARGE["vocab_size"] * LARGE["hidden_size"]
    print(
        f"{weights / MIB:.0f} MiB of BF16, largest tensor {largest / MIB:.0f} MiB, {time.perf_counter() - start:.0f} s"
    )
    rows = [(name, peaks[name] // MIB, f"{peaks[name] / largest:.1f}") for name in ("Elbowroom", "llama-quantize")]
    print_table(("Process", "Peak MiB", "Times the largest tensor"), rows)


def main(part=None, *arguments):
    if part == "import":
        convert(arguments[0], Home(Path(arguments[1])), real.engine(), "Q8_0")
        return
    with tempfile.TemporaryDirectory() as folder:
        for measure in (agreement, memory):
            if part in (None, measure.__name__):
                measure(Home(Path(folder)))


if __name__ == "__main__":
    main(*sys.argv[1:])
