"""Implements `elbowroom history`, which lists earlier sessions."""

import argparse
import sys

from elbowroom.app.cli.terminal import print_json
from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import count_text
from elbowroom.app.history.export import history_text, write_csv, write_json
from elbowroom.app.history.wording import HistoryReader


def history_command(options: argparse.Namespace) -> None:
    home = Client().home
    if options.clear:
        count = HistoryReader(home).clear()
        if options.json:
            print_json({"cleared": count, "requests": [], "days": []})
        else:
            print(f"Cleared {count_text(count, 'request')} from the history.")
    elif options.json:
        write_json(home, sys.stdout)
    elif options.csv:
        write_csv(home, sys.stdout)
    else:
        print(printable(history_text(HistoryReader(home).models(Job()))))
