"""Ends an engine whose RPC server has gone silent. llama.cpp notices only one that hangs up."""

import asyncio
import math
import threading
import time
from contextlib import suppress
from typing import Any

from elbowroom.app.engine.http_client import EngineGone, ask_json
from elbowroom.app.engine.server import Server
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.speed.network import links_of, load_seconds

_LEAST_PATIENCE = 20.0  # seconds
_TIMES_THE_PREDICTION = 4
_SLOWEST_DISK = 20e6  # bytes a second
_INTERVAL = 1.0

Slot = dict[str, Any]


def guard_remotes(server: Server, plan: Plan) -> None:
    """Watch the other computers that a plan uses, for as long as its engine runs."""
    if links_of(plan):
        threading.Thread(target=_guard, args=(server, plan), name="remote-guard", daemon=True).start()


def _guard(server: Server, plan: Plan) -> None:
    patience = _LEAST_PATIENCE + _TIMES_THE_PREDICTION * load_seconds(plan) + plan.variant.size / _SLOWEST_DISK
    seen: list[Slot] = []
    writing, waited, last = False, 0.0, time.monotonic()
    while server.running:
        # Some builds do not answer this while they wait, and others answer with the same counts.
        with suppress(EngineGone):
            status, slots = asyncio.run(ask_json(server.endpoint, "/slots", seconds=5))
            if status not in (200, 503):
                return  # it will not say, and a guess could end a healthy engine
            if isinstance(slots, list):
                at_work = [slot for slot in slots if slot.get("is_processing")]
                if not at_work or at_work != seen:
                    writing = _all_wrote(seen, at_work)
                    seen, waited, patience = at_work, 0.0, _longest_step(plan, writing=False)
                elif writing:  # only now is it certain that no new prompt is being read
                    patience = _longest_step(plan, writing=True)
        time.sleep(_INTERVAL)
        now = time.monotonic()
        waited, last = waited + min(now - last, 10), now  # this computer's own sleep does not count
        if waited > patience:
            server.close(gently=False)


def _all_wrote(before: list[Slot], now: list[Slot]) -> bool:
    then = {slot.get("id_task"): _written(slot) for slot in before}
    return all(_written(slot) > then.get(slot.get("id_task"), math.inf) for slot in now)


def _written(slot: Slot) -> int:
    counts = slot.get("next_token") or {}
    return int((counts[0] if isinstance(counts, list) else counts).get("n_decoded", 0))


def _longest_step(plan: Plan, writing: bool) -> float:
    """Return how long a pass may take: one with a token for each slot, or else with a whole batch of a prompt."""
    context = plan.settings.context
    batch = min(context.batch(len(plan.settings.placement.gpus)), context.size)
    token, prompt = plan.token_time_at(context.per_slot), plan.prompt_time_at(batch, context.per_slot / 2)
    return _LEAST_PATIENCE + _TIMES_THE_PREDICTION * (context.slots * token.total if writing else prompt.total)
