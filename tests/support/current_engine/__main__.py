"""Compile the current llama.cpp, once, and print the path of its llama-server or of its wheel.

ELBOWROOM_TEST_ENGINE=$(python -m tests.support.current_engine) python3 start.py --test --all
"""

import argparse

import start
from tests.support import current_engine

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--wheel", action="store_true", help="print the wheel, which holds the built-in engine")
options = parser.parse_args()
start.install_system_packages(required=start.COMPILER + start.PATCHELF + start.SIMULATED_CARD, helpful=[])
print(current_engine.wheel() if options.wheel else current_engine.server())
