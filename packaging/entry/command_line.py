"""The bundle's `elbowroom`."""

import sys

from elbowroom.app.cli.main import main

if sys.argv[1:] == ["_check"]:
    from entry.self_check import check_parts

    sys.exit(check_parts())

sys.exit(main())
