"""Installs the Vulkan build of llama.cpp's newest official release, as the app would, and prints its server's path.

ELBOWROOM_TEST_ENGINE=$(python -m tests.support.newest_engine) python3 start.py --test -m engine

It asks GitHub, or the address that follows the command.
"""

import os
import sys
from unittest.mock import patch

from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.install.assets import Target
from elbowroom.app.engine.install.installer import install_official
from elbowroom.app.store.home import Home
from elbowroom.app.store.settings import OFFICIAL_RELEASES
from tests.support.real import CACHE
from tests.support.simulated_gpu import SimulatedDesktop


def install(home, release_url):
    # On a simulated card, since the app keeps no Vulkan build that finds no GPU.
    with SimulatedDesktop("4096") as desktop, patch.dict(os.environ, desktop.env):
        return install_official(home, release_url, Target("ubuntu", "x64", None, True), Job(), for_gpu=True)


if __name__ == "__main__":
    engine = install(Home(CACHE.root / "newest"), sys.argv[1] if sys.argv[1:] else OFFICIAL_RELEASES)
    print(engine.origin, file=sys.stderr)
    print(engine.server)
