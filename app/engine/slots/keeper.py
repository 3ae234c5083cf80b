"""Saves and restores the slots of one engine, and steers a new plan towards a context that they fit."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.engine.http_client import EngineGone, ask_json
from elbowroom.app.engine.loopback import Endpoint
from elbowroom.app.engine.slots.store import SavedSlot, SlotStore
from elbowroom.app.planning.memory.kv_cache import checkpoint_size
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.settings import Context

_LONGEST_SAVE = 20.0  # seconds, while nobody waits for the card

_TURNS_AHEAD = 10  # over which a slower plan is weighed against reading the conversation again


class SlotKeeper:
    """Only the thread that runs the engine may call this."""

    def __init__(self, store: SlotStore, plan: Plan, engine: Endpoint) -> None:
        self._store, self._plan, self._engine = store, plan, engine
        self._settled: dict[int, int] = {}  # each slot's last task whose words are saved, or must not be
        self._times_cleared = store.times_cleared
        self.files: list[Path] = []  # The engine has been asked to write these.

    def restore(self, job: Job) -> None:
        """Restore the saved slots. A state that ends the engine is dropped, and EngineGone is raised."""
        context = self._plan.settings.context
        for slot in self._store.saved_for(self._plan):
            job.report("Restoring the conversation")
            status = 0
            try:
                if slot.number < context.slots and slot.tokens <= context.per_slot and self._store.is_whole(slot):
                    path = f"/slots/{slot.number}?action=restore"
                    status, _ = job.run(ask_json(self._engine, path, {"filename": slot.file.name}))
            finally:
                if status != 200 and not job.cancelled:
                    self._store.drop(slot)

    def save(self, deadline: Callable[[], float]) -> None:
        """Save each slot that has changed. Give up at the deadline, which may be brought forward meanwhile."""
        self._run(self._save_changed(), deadline)

    def note_deletions(self, deadline: Callable[[], float]) -> None:
        """The engine may still hold a chat that was deleted. Only what is asked from now on may be saved."""
        if self._times_cleared != self._store.times_cleared:
            self._run(self._changed_slots(), deadline)

    def _run(self, work: Coroutine[Any, Any, object], deadline: Callable[[], float]) -> None:
        async def until_deadline() -> None:
            task, latest = asyncio.ensure_future(work), time.monotonic() + _LONGEST_SAVE
            while not task.done() and time.monotonic() < min(deadline(), latest):
                await asyncio.wait([task], timeout=0.02)
            if task.done():
                task.result()

        with suppress(EngineGone, OSError, LookupError, TypeError):  # the prompt is then read again
            asyncio.run(until_deadline())

    async def _changed_slots(self) -> list[dict[str, Any]]:
        times_cleared = self._store.times_cleared
        slots = [each for each in (await ask_json(self._engine, "/slots"))[1] if "id_task" in each]
        if self._times_cleared != times_cleared:
            self._settled, self._times_cleared = {each["id"]: each["id_task"] for each in slots}, times_cleared
        changed = (each for each in slots if self._settled.get(each["id"]) != each["id_task"])
        return sorted(changed, key=lambda each: (each["is_processing"], -each["id_task"]))

    async def _save_changed(self) -> None:
        for slot in await self._changed_slots():
            if not (file := self._store.new_file(self._size_of(slot.get("n_prompt_tokens")))):
                continue
            self.files.append(file)
            status, reply = await ask_json(self._engine, f"/slots/{slot['id']}?action=save", {"filename": file.name})
            if status == 200 and reply["n_saved"]:
                self._store.keep(self._plan, slot["id"], reply["n_saved"], file, self._times_cleared)
                self._settled[slot["id"]] = slot["id_task"]

    def _size_of(self, tokens: int | None) -> int:
        """Estimate the size of a slot's state. Older engines do not say how full a slot is."""
        allocation, context = self._plan.allocation, self._plan.settings.context
        cache = allocation.host.context + sum(card.context for card in allocation.cards)
        checkpoints = self._plan.settings.checkpoints * checkpoint_size(self._plan.variant.shape.blocks, context)
        return cache * (tokens or context.per_slot) // context.size + checkpoints


def continued(plan: Plan, saved: Sequence[SavedSlot], promised: Context | None, making_room: bool) -> Plan:
    """`promised` is the context that clients count on, where the user did not ask for this load."""
    fresh = plan.settings.context
    last = promised or (saved[0].context if saved else None)
    if not last or last.slots != fresh.slots:
        return plan
    tokens = max((each.tokens for each in saved), default=0)
    shrinks = fresh.size < last.size and (promised is not None or fresh.per_slot <= tokens)
    # On the processor a longer one fits, which clients would then count on when the card comes back.
    holds = shrinks or (making_room and promised is not None and fresh.size > last.size)
    if not holds and (not tokens or _layout(fresh) == _layout(last)):
        return plan
    wanted = {"ctx_size": last.size if holds else fresh.size, **(_layout(last) if tokens else {})}
    pins = {name: value for name, value in wanted.items() if getattr(plan.situation.goal.pins, name) is None}
    try:
        kept = plan_variant(plan.model, plan.variant, plan.situation.with_pins(**pins))
    except Problem:  # they clash with the user's own
        return plan
    pays = _TURNS_AHEAD * (kept.turn_seconds - plan.turn_seconds) <= plan.prompt_time_at(max(tokens, 1), 0).total
    return kept if kept.fits and (pays or making_room or (shrinks and promised)) else plan


def _layout(context: Context) -> dict[str, object]:
    return {"cache_type_k": context.type_k, "cache_type_v": context.type_v, "flash_attn": context.flash_attn}
