"""Windows on Linux: Windows's Python, our packages and a llama-server.exe, all under Wine.

    python -m tests.support.windows python -m elbowroom.app.cli hardware

`rig.py` builds it and runs commands in it. `card.py` gives those commands a graphics card.
"""
