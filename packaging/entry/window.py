"""The bundle's `elbowroom-gui`."""

import os
import sys

# A Windows program without a console has no streams, and libraries write to them all the same.
for name in ("stdout", "stderr"):
    if getattr(sys, name) is None:
        setattr(sys, name, open(os.devnull, "w", encoding="utf-8"))  # noqa: PTH123, SIM115

# Qt starts the browser and the file manager with our environment. Our own libraries are found without it by now.
if sys.platform == "linux":
    os.environ.pop("LD_LIBRARY_PATH", None)
    if original := os.environ.get("LD_LIBRARY_PATH_ORIG"):
        os.environ["LD_LIBRARY_PATH"] = original

if sys.argv[1:2] == ["_check"]:
    from entry.window_check import chat

    sys.exit(chat(*sys.argv[2:]))

from elbowroom.widgets.main import main  # noqa: E402

sys.exit(main())
