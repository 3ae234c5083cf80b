"""The real engine and the real models. They are fetched once, into a cache that outlasts a test run."""

import os
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import platformdirs
from huggingface_hub import snapshot_download

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.discovery import chosen_engine, known_engines
from elbowroom.app.engine.install.assets import Target
from elbowroom.app.engine.install.installer import update_engine
from elbowroom.app.engine.quantize import quantize
from elbowroom.app.models.opening import fetch, open_model
from elbowroom.app.store.home import Home
from tests.support import encoders

REPO = "HuggingFaceTB/SmolLM2-135M-Instruct"
NO_RELEASES = "http://127.0.0.1:9/releases"  # nothing listens there, and no test contacts GitHub
CACHE = Home(platformdirs.user_cache_path("elbowroom-tests"))


@cache
def engine():
    """conda-forge's build 9222, unless ELBOWROOM_TEST_ENGINE names another."""
    if choice := os.environ.get("ELBOWROOM_TEST_ENGINE"):
        return chosen_engine(choice, Job())
    installed = CACHE.engines / "conda-forge"
    try:
        if not (installed / "engine.json").exists():  # for a GPU, or the built-in engine would do instead
            with patch("elbowroom.app.engine.install.conda_forge._PACKAGE", "llama.cpp ==9222"):
                update_engine(CACHE, NO_RELEASES, Target.here(None), Job(), for_gpu=True)
    except Problem:
        if not (installed / "engine.json").exists():  # the other test process may have been quicker
            raise
    return next(each for each in known_engines(CACHE) if each.folder == installed).probe(Job())


@cache
def model(quant="Q8_0"):
    variant = open_model(f"{REPO}:{quant}", CACHE, Job()).variants[0]
    return fetch(variant, partial(quantize, engine()), Job(), CACHE).path


@cache
def embedding_model():
    """It is 384 wide, and reads up to 512 tokens."""
    return _encoder("sentence-transformers/all-MiniLM-L6-v2")


@cache
def reranking_model():
    """llama.cpp leaves out this model's pooler, so it can test the route and not the ranking."""
    return _encoder("cross-encoder/ms-marco-MiniLM-L6-v2")


def _encoder(repo):
    name = repo.partition("/")[2]
    path = CACHE.root / "encoders" / name / f"{name}-F16.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}.part")  # The other test process may be converting it too.
        encoders.convert_bert(Path(snapshot_download(repo, allow_patterns=encoders.FILES)), draft)
        draft.replace(path)
    return path
