"""Times plans on the real engine, with made-up prompts."""

import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.text import one_line
from elbowroom.app.diagnosis.expert_cache import WARMING_TOKENS
from elbowroom.app.engine.http_client import EngineGone, ask_json, error_message
from elbowroom.app.engine.reading import Reading
from elbowroom.app.engine.server import Server
from elbowroom.app.engine.setting_values import servers_of
from elbowroom.app.measuring.agreement import agree, predictions
from elbowroom.app.measuring.clock import Clock
from elbowroom.app.measuring.contest import TrialFailed
from elbowroom.app.measuring.judging import Timing
from elbowroom.app.planning.inputs.goal import TURNS, Purpose
from elbowroom.app.planning.inputs.tuning import Tuning, supposing
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.variant_plan import plan_variant, with_lean_part
from elbowroom.app.session.loading.confirmation import confirm
from elbowroom.app.session.loading.planner import Planner

_CHARACTERS_PER_TOKEN = 4
_PROSE = """\
The town library moved into the old grain store last spring, after the river flooded its basement for a third time.
Volunteers carried eleven thousand books up the hill in a single weekend.
Nobody had expected the building to be so cold, and heating now takes a fifth of the budget.
Visits have doubled all the same, mostly because the school bus stops outside.
A retired surveyor has begun to catalogue the maps, some of which show streets that were never built.
The council would like to open on Sundays, but cannot pay for another member of staff.
One proposal is to rent the loft to a bakery; another is to charge for the meeting room.
Older readers complain about the stairs, since the lift was ordered late and has yet to arrive.
Children, on the other hand, have claimed the loading bay as a theatre.
Loans of audio books overtook those of large print in October.
The roof will need new slates within five years, according to an engineer who inspected it after a storm.
A survey found that half of all visitors come for the desks and the quiet, and borrow nothing.
Two neighbouring villages have asked whether a van could call on them every fortnight.
The head librarian believes that fines drive away the very families who need the place most.
An anonymous donor has offered to match whatever is raised before midsummer.
Whether the old site should be sold, or turned into a garden, still divides the committee."""
_CODE = """\
def total(order):\n    return sum(line.price * line.count for line in order.lines) - order.discount
def overdue(loans, today):\n    return sorted(loan for loan in loans if loan.due < today)
def load(path):\n    with open(path) as file:\n        return [row.strip().split(",") for row in file if row]
def median(values):\n    ordered = sorted(values)\n    return ordered[len(ordered) // 2]
def retry(call, times):\n    for attempt in range(times):\n        if result := call():\n            return result
def initials(name):\n    return "".join(word[0].upper() for word in name.split())
def chunks(items, size):\n    for start in range(0, len(items), size):\n        yield items[start : start + size]
def restock(shelf, title, copies):\n    shelf[title] = shelf.get(title, 0) + copies"""
_WHO = ("the treasurer", "a neighbour", "the caretaker", "one teacher", "the mayor", "an architect", "a student")
_SAID = ("asked about", "objected to", "praised", "offered to look into", "had doubts about", "wrote in about")
_WHAT = ("the boiler", "late opening", "the poetry shelf", "parking", "the summer fair", "new chairs", "the website")
_WHEN = ("In March", "Later", "After the vote", "On Tuesday", "That winter", "Once again", "Before lunch", "Meanwhile")
_TASKS = {
    Purpose.CHAT: "What would you advise the committee to do next year, and why? Answer at length.",
    Purpose.CODING: "Rewrite these functions with type hints and docstrings, and then write tests for them.",
    Purpose.AGENT: "Find the faults in these functions, and write each one out again with its fault mended.",
    Purpose.DOCUMENTS: "Write a long report on these notes, with their main points and what is still undecided.",
}

_SAMPLES = 110  # A sample may take the time budget divided by this number.
_SHORTEST_SAMPLE, _LONGEST_SAMPLE = 0.3, 8.0  # seconds
_FEWEST_READ, _MOST_READ = 32, 4096
_FEWEST_WRITTEN, _MOST_WRITTEN = 4, 256
_WARMING_SECONDS = 0.3
_WARMING_TEXT = 1 << 20  # The expert cache is warmed on the prompt with this number.
_CHECKED_PROMPT, _CHECKED_TEXT = 96, 1 << 21
_SHALLOWEST = 1 / 10  # A sample stands for the goal's turn if it reaches this share of that turn's depth.
_PATIENCE, _LEAST_PATIENCE = 3, 4.0  # A candidate may take this many times the usual time, plus this many seconds.


def prompt_of(tokens: int, purpose: Purpose, number: int) -> str:
    """Make up a prompt of about this many tokens. The same number always gives the same prompt."""
    chance, task = random.Random(number), _TASKS[purpose]
    pieces = [f"def {each}" for each in _CODE.split("def ")[1:]] if TURNS[purpose].rewrites else _PROSE.splitlines()
    chance.shuffle(pieces)
    characters_left, chosen = tokens * _CHARACTERS_PER_TOKEN - len(task), []
    while characters_left > 0:
        chosen.append(pieces.pop() if pieces else _minute(chance, purpose))
        characters_left -= len(chosen[-1]) + 1
    return "\n".join((*reversed(chosen), "", task))


def _minute(chance: random.Random, purpose: Purpose) -> str:
    words = " ".join(chance.choice(each) for each in (_WHEN, _WHO, _SAID, _WHAT))
    return f"# {words}." if TURNS[purpose].rewrites else f"{words}."


@dataclass(frozen=True)
class SampleSize:
    """Says how many tokens a timed request reads and writes."""

    prompt: int
    answer: int


def sample_size(plan: Plan, speeds: Timing, seconds: float) -> SampleSize:
    """Choose as much of the goal's typical turn as takes about this long."""
    turn, context_size = plan.situation.goal.turn, plan.context_per_request
    answer = min(max(int(speeds.decode * seconds / 2), _FEWEST_WRITTEN), _MOST_WRITTEN, context_size // 4)
    prompt = min(max(int(speeds.prefill * seconds / 2), _FEWEST_READ), turn.history + turn.prompt, _MOST_READ)
    return SampleSize(min(prompt, context_size // 4), answer)  # a prompt's length in tokens is only estimated


class EngineBenchmark:
    """Times plans on the real engine.

    Two engines stay loaded where both fit, and otherwise each change of turn is a restart.
    """

    def __init__(self, planner: Planner, start: Plan, clock: Clock) -> None:
        self.log = planner.home.logs / "tuning.log"
        self.readings: list[Reading] = []  # These are the starting plan's readings.
        self.size = sample_size(start, Timing(start.speed.prefill.value, start.speed.decode.value), _WARMING_SECONDS)
        self._planner, self._start, self._clock = planner, start, clock
        self._engine = planner.engine_of(start)
        self._plans = {_memory_part(start.tuning): start}
        self._running: dict[int, tuple[Plan, Server]] = {}
        self._warming = self.size
        self._load_patience = math.inf
        self._slowest = 0.0  # This is the time of the slowest sample, in seconds.

    @property
    def seconds_left(self) -> float:
        return self._clock.left

    @property
    def reaches_depth(self) -> bool:
        turn = self._start.situation.goal.turn
        return self.size.prompt >= _SHALLOWEST * min(turn.history + turn.prompt, self._start.context_per_request)

    def announce(self, stage: str) -> None:
        self._clock.stage = stage

    def begin(self) -> Timing:
        """Load the starting plan, and fit the samples' size to its real speed."""
        self._server(self._start, self._start)
        self._load_patience = 2 * self._clock.spent + _LEAST_PATIENCE  # the first load was from a cold disk
        self.announce("Measuring your settings")
        seconds = min(max(self._clock.seconds / _SAMPLES, _SHORTEST_SAMPLE), _LONGEST_SAMPLE)
        speeds = self.time(self._start, self._start, 0)
        self.size, self._warming = (sample_size(self._start, speeds, each) for each in (seconds, _WARMING_SECONDS))
        self._slowest = 0.0
        return self.time(self._start, self._start, 0)

    def plan_for(self, tuning: Tuning, to_run: bool) -> Plan | None:
        start, key = self._start, _memory_part(tuning)
        if not (plan := self._plans.get(key)):
            situation = supposing(replace(tuning, gpu_weights=None), start.variant.shape, start.situation)
            plan = plan_variant(start.model, start.variant, situation)
            if to_run:
                plan = self._plans[key] = self._confirmed(plan)
        lacks_memory = plan is not start and (plan.tuning_held_back or not plan.fits)
        return None if lacks_memory else with_lean_part(plan, tuning)

    def time(self, plan: Plan, rival: Plan, text: int) -> Timing:
        with self._trying(plan, rival) as server:
            began = self._clock.spent
            reading = self._ask(plan, server, self.size, text)
        assert reading.prefill_tps and reading.decode_tps
        if plan is self._start:
            self.readings.append(reading)
            self._slowest = max(self._slowest, self._clock.spent - began)
        return Timing(reading.prefill_tps, reading.decode_tps)

    def check_answers(self, plan: Plan, proven: Plan) -> None:
        prompt = prompt_of(_CHECKED_PROMPT, plan.situation.goal.purpose, _CHECKED_TEXT)
        with self._trying(proven, plan) as server:
            expected = self._clock.run(predictions(server, prompt))
        with self._trying(plan, proven) as server:
            if not agree(expected, self._clock.run(predictions(server, prompt))):
                raise TrialFailed("It predicted other words than your settings do, so its answers cannot be trusted.")

    @contextmanager
    def _trying(self, plan: Plan, rival: Plan) -> Iterator[Server]:
        """Yield the plan's engine for one sample's time. An engine that fails is not kept for the next trial."""
        try:
            server = self._server(plan, rival)
            with self._clock.patience(math.inf if plan is self._start else _PATIENCE * self._slowest + _LEAST_PATIENCE):
                yield server
        except TrialFailed:
            if running := self._running.pop(id(plan), None):
                running[1].close(gently=False)
            raise

    def close(self, but: Plan | None = None) -> None:
        for key in [key for key in self._running if key != id(but)]:
            self._running.pop(key)[1].close(gently=False)

    def _confirmed(self, plan: Plan) -> Plan:
        if not plan.settings.placement.gpus or plan.tuning_held_back:
            return plan
        try:
            return confirm(plan, self._engine, self._planner.home, self._clock)
        except Problem as problem:
            raise TrialFailed(problem.what) from None

    def _server(self, plan: Plan, rival: Plan) -> Server:
        if id(plan) in self._running:
            return self._running[id(plan)][1]
        self.close(but=rival if fits_both(plan, rival) else None)
        self._clock.check()
        try:
            server = Server(self._engine, plan, self.log)
        except Problem as problem:
            raise TrialFailed(problem.what) from None
        self._running[id(plan)] = (plan, server)
        with self._clock.patience(math.inf if plan is self._start else self._load_patience):
            if not server.wait_until_ready(self._clock):
                raise TrialFailed(_last_words("It did not load", server))
            self._ask(plan, server, self._warming, 0)  # the first request pages the weights in
        if plan.settings.context.expert_cache:
            self._warm_expert_cache(plan, server)
        return server

    def _warm_expert_cache(self, plan: Plan, server: Server) -> None:
        """Fill the expert cache, which starts empty and would lose every short sample. The text used is never timed."""
        tokens = min(WARMING_TOKENS, plan.context_per_request // 2)
        usual = self._slowest * tokens / self.size.answer
        with self._clock.patience(math.inf if plan is self._start else _PATIENCE * usual + _LEAST_PATIENCE):
            self._ask(plan, server, SampleSize(self._warming.prompt, tokens), _WARMING_TEXT)

    def _ask(self, plan: Plan, server: Server, size: SampleSize, text: int) -> Reading:
        return self._clock.run(ask(server, prompt_of(size.prompt, plan.situation.goal.purpose, text), size, text))


async def ask(server: Server, prompt: str, size: SampleSize, seed: int) -> Reading:
    """Time one chat request.

    Only a model that will not answer a chat is forced to write on, since forced text goes in circles.
    """
    common = {"max_tokens": size.answer, "seed": seed, "cache_prompt": False}
    requests: dict[str, dict[str, Any]] = {
        "/v1/chat/completions": {"messages": [{"role": "user", "content": prompt}]},
        "/completion": {"prompt": prompt, "ignore_eos": True},
    }
    for path, body in requests.items():
        try:
            _, reply = await ask_json(server.endpoint, path, common | body)
        except EngineGone:
            raise TrialFailed(_last_words("It crashed", server)) from None
        reading = Reading(0, 0.0).after(reply, 0.0)
        if reading.prefill_tps and reading.decode_tps and reading.written_tokens >= min(size.answer, _FEWEST_WRITTEN):
            return reading
    raise TrialFailed(f"It gave no answer: {one_line(error_message(reply) or 'no timings came back', 160)}")


def fits_both(one: Plan, other: Plan) -> bool:
    """Tell whether both plans fit in memory at once, with their reserves. An idle engine costs the other no time."""
    if servers_of(one) or servers_of(other):  # an RPC server takes one client at a time
        return False
    machine = one.situation.machine
    cards = zip(machine.gpus, one.memory.gpus, other.memory.gpus, strict=True)
    cap = one.situation.goal.vram_cap
    for gpu, first, second in cards:
        taken = first.taken + second.taken
        if taken and (gpu.unified or taken + first.reserve > gpu.free or (cap is not None and taken > cap)):
            return False
    return one.memory.host.taken + other.memory.host.taken + one.memory.host.reserve <= machine.ram.available


def _memory_part(tuning: Tuning) -> Tuning:
    return replace(tuning.unmeasured, threads=None, batch_threads=None, ngram=False)


def _last_words(what: str, server: Server) -> str:
    lines = server.close(gently=False).output.splitlines()
    errors = [line for line in lines if any(word in line.lower() for word in ("error", "failed", "assert"))]
    return f"{what}: {one_line(errors[0], 160)}" if errors else f"{what}."
