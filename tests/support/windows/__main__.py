"""Run a Windows command under Wine, on this checkout's code, and end with its status.

    python -m tests.support.windows python -m elbowroom.app.cli hardware
    python -m tests.support.windows python start.py --test tests/store
    xvfb-run -a python -m tests.support.windows python -m elbowroom.widgets.main

The first call builds all that it needs into the user's cache folder. Linux's / is the drive Z:.
The command's ELBOWROOM_TEST_ENGINE is a llama-server.exe for the processor. With no command, its path is printed.
Its pip reaches no index, and finds our dependencies in a folder; give it --find-links for any others.
"""

import sys

from tests.support.windows import rig

if sys.argv[1:] in (["-h"], ["--help"]):
    print(__doc__)
elif sys.argv[1:]:
    sys.exit(rig.run(sys.argv[1:]))
else:
    print(rig.environment()["ELBOWROOM_TEST_ENGINE"])
