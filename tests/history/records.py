"""Made-up requests."""

from dataclasses import replace
from datetime import date, datetime, time, timedelta

from elbowroom.app.common.units import MIB
from elbowroom.app.history.record import EngineSetup, RequestRecord
from elbowroom.app.models.shape import ModelRole

SETTINGS = (("ctx_size", 8192), ("n_gpu_layers", 33))
SETUP = EngineSetup("Llama 8B", "Q4_K_M", "llama-8b-Q4_K_M.gguf", 4900 * MIB, "build 9222", "first", SETTINGS)
NEW_ENGINE = replace(SETUP, engine="build 9400", engine_id="second")
FEWER_LAYERS = replace(SETUP, settings=(("ctx_size", 8192), ("n_gpu_layers", 20)))
OTHER_MODEL = replace(SETUP, model="Qwen 2B", file="qwen-2b-Q4_K_M.gguf")
EMBEDDER = replace(SETUP, model="Vectors", file="vectors.gguf", role=ModelRole.EMBEDDING, vram=0, ram=300 * MIB)
DESKTOP = (("Xorg", 1100 * MIB),)
GAME = (("game", 2048 * MIB), *DESKTOP)


def requests(days_ago, *speeds, setup=SETUP, **fields):
    """One for each writing speed."""
    noon = datetime.combine(date.today() - timedelta(days_ago), time(12)).timestamp()
    usual = {"client": "curl", "prompt_tokens": 500, "answer_tokens": 200, "prefill_tps": 900.0}
    usual |= {"free_vram": 600 * MIB, "programs": DESKTOP}
    return [
        RequestRecord(setup, noon + index / 100, decode_tps=speed, **usual | fields)
        for index, speed in enumerate(speeds)
    ]


def embeddings(count, **fields):
    usual = {"setup": EMBEDDER, "prompt_tokens": 100, "answer_tokens": 0, "engine_timed": False}
    return requests(0, *[None] * count, **usual | fields)
