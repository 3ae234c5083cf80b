"""Shares the computer among the runners, as a pure function of their states and one message.

It sends each message to the runners that it concerns, lets one task at a time take memory, and says which model is the
current one. Whether a model fits beside the others is worked out by its task, in `loading/neighbours.py`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from elbowroom.app.common.errors import Problem
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.request import LoadOrigin, LoadRequest
from elbowroom.app.session import commands, effects, facts, measuring, transitions
from elbowroom.app.session.commands import Command
from elbowroom.app.session.effects import Effect, Timer
from elbowroom.app.session.facts import Fact
from elbowroom.app.session.measuring import MEASURER, NOT_MEASURING, Measuring, Obstacle
from elbowroom.app.session.room.watch import Pressed
from elbowroom.app.session.state import RunnerState, Tenure
from elbowroom.app.session.status import State, Status
from elbowroom.app.session.tickets import Ticket
from elbowroom.app.session.turn_taking import wants_another


@dataclass(frozen=True)
class ForRunner:
    """Addresses a message to one runner, such as a fact from its task or its timer."""

    number: int
    message: Command | Fact


Message = Command | Fact | ForRunner


@dataclass
class SchedulerState:
    runners: Mapping[int, RunnerState] = field(default_factory=lambda: {0: RunnerState()})
    current: int = 0
    turn: int | None = None  # This runner's task may plan and take memory, and no other.
    line: Mapping[int, facts.TurnWanted] = field(default_factory=dict)  # These wait for the turn, in order.
    clock: int = 0  # It counts messages, and so orders the runners' uses and numbers new runners.
    engines: int = 0  # how many have been ready
    measuring: Measuring = NOT_MEASURING
    status: Status = field(default_factory=Status)  # what is published

    @property
    def by_use(self) -> list[int]:
        """Return the runners' numbers, from the one that is answering or was used last."""

        def recency(number: int) -> tuple[bool, int]:
            runner = self.runners[number]
            return runner.engine is not None and runner.engine.is_busy, runner.used

        return sorted(self.runners, key=recency, reverse=True)

    def runner_of(self, ticket: Ticket) -> int | None:
        return next((n for n, each in self.runners.items() if ticket in each.answering or ticket in each.waiting), None)


def schedule(state: SchedulerState, message: Message) -> tuple[SchedulerState, list[tuple[int, Effect]]]:
    """Return the next state, and what must be done for which runner. `state` is left as it is."""
    step = _Step(state)
    step.take(message)
    return step.settled(), step.to_do


def after_fault(state: SchedulerState, problem: Problem, ended: int | None) -> SchedulerState:
    """Return the state after an error in the supervisor itself, in which the task of the runner `ended` has ended."""
    runners = {n: transitions.after_fault(each, problem, n == ended) for n, each in state.runners.items()}
    state = replace(state, measuring=measuring.after_fault(state.measuring, problem, ended == MEASURER))
    return _published(replace(state, runners=runners, turn=None if state.turn == ended else state.turn, line={}))


class _Step:
    """Holds the next state while it is being worked out, and the effects that go with it."""

    def __init__(self, state: SchedulerState) -> None:
        self.runners, self.line = dict(state.runners), dict(state.line)
        self.state = replace(state, runners=self.runners, line=self.line, clock=state.clock + 1)
        self.to_do: list[tuple[int, Effect]] = []
        self._measuring_before = state.measuring

    @property
    def current(self) -> RunnerState:
        return self.runners[self.state.current]

    def take(self, message: Message) -> None:
        if not isinstance(message, ForRunner) and not self.current.closed:
            self.state.measuring = measuring.take(self.state.measuring, message)
        match message:
            case ForRunner(measuring.MEASURER, addressed):
                self.state.measuring = measuring.take(self.state.measuring, addressed)
            case commands.Measure(is_unasked=False):
                for number in list(self.runners):
                    self._send(number, commands.Displace())
            case ForRunner(number, addressed):
                if number in self.runners:
                    self._take_for(number, addressed)
            case commands.Load():
                self._start(self._runner_for_load(message), message)
            case commands.Tune():
                self._start(self.state.current, message)
            case commands.DryRun() if self.state.measuring.task or any(each.engine for each in self._others()):
                self.to_do.append((self.state.current, effects.Reply(message, None)))
            case commands.DryRun():
                self._send(self.state.current, message)
            case facts.RequestArrived(ticket):
                self._route(ticket)
            case facts.RequestEnded(ticket):
                if (holder := self.state.runner_of(ticket)) is not None:
                    self._mark_used(holder, ticket.uses_model)
                    self._send(holder, message)
            case Pressed() if not self.state.measuring.task and not any(
                each.status.active for each in self.runners.values()
            ):
                pass
            case _:
                for number in list(self.runners):
                    self._send(number, message)

    def _take_for(self, number: int, message: Command | Fact) -> None:
        is_ready = isinstance(message, facts.EngineReady) and self._is_wanted(number)
        if is_ready or isinstance(message, facts.TaskEnded):
            self.line.pop(number, None)
            self.state.turn = None if self.state.turn == number else self.state.turn
        if is_ready:
            self.state.engines += 1
            self._change(number, engines=self.state.engines)
        match message:
            case commands.Choose():
                self._mark_used(number, is_chosen=self.runners[number].status.role is ModelRole.CHAT)
            case facts.TurnWanted() if self.state.turn == number:  # It has found others in its way, and stays first.
                self.state.turn, behind = None, dict(self.line)
                self.line.clear()
                self.line.update({number: message} | behind)
            case facts.TurnWanted():
                self.line[number] = message
            case _:
                self._send(number, message)

    # Which runner

    def _runner_for_load(self, load: commands.Load) -> int:
        """The user's start in the window replaces the current model. Any other load may go beside it."""
        request, current = load.request, self.current
        opened = load.opened.variants if load.opened else ()
        files = frozenset({request.model, *(str(each.path) for each in opened if len(opened) == 1)})
        if current.status.is_tuning:
            return self.state.current
        if (number := self._with_files(files)) is not None:
            return number
        is_worth_keeping = current.endpoint and request.origin is not LoadOrigin.USER
        goes_beside = current.status.by_name and (is_worth_keeping or not _becomes_current(request))
        return self._add() if goes_beside else self.state.current

    def _start(self, number: int, task: commands.Load | commands.Tune) -> None:
        self._mark_used(number, is_chosen=_becomes_current(task.request))
        if _becomes_current(task.request):
            self._make_current(number)
        self._send(number, task)

    def _route(self, ticket: Ticket) -> None:
        status, model = self.current.status, ticket.model
        has_model = status.role.writes and (status.active or status.slept)
        if not model or status.is_tuning or (has_model and not ticket.named and not status.is_trial):
            number = self.state.current
        elif (found := self._with_files(model.files)) is not None:
            number = found
        else:
            # An engine may have dropped this request because the user has stopped it. Then nothing is loaded again.
            loads = ticket.uses_model and not status.holds and (not ticket.retry or status.wants_card)
            number = self._add(model.files)
            if loads and not self.current.closed:
                self.runners[number], to_do = transitions.begin_for(self.runners[number], ticket)
                self._carry(number, to_do)
        is_chat = ticket.is_chat and (ticket.own or self.runners[number].status.role is ModelRole.CHAT)
        self._mark_used(number, ticket.uses_model, is_chat)
        self._send(number, facts.RequestArrived(ticket))

    def _with_files(self, files: frozenset[str]) -> int | None:
        found = [number for number, each in self.runners.items() if not each.status.files.isdisjoint(files)]
        return max(found, key=lambda number: (self.runners[number].status.wants_card, number), default=None)

    def _add(self, files: frozenset[str] = frozenset()) -> int:
        shared, number = self.current.status, self.state.clock
        self.state.clock += 1
        status = Status(
            State.PAUSED if shared.holds else State.STOPPED,
            serving=shared.serving,
            address=shared.address,
            address_note=shared.address_note,
            by_name=shared.by_name,
            files=files,
            holds=shared.holds,
            made_room=shared.made_room,
            engines=self.state.engines,
            runner=number,
            is_current=False,
        )
        self.runners[number] = RunnerState(status, closed=self.current.closed)
        return number

    # What is due after any message

    def settled(self) -> SchedulerState:
        for number, runner in list(self.runners.items()):
            if strays := [ticket for ticket in runner.waiting if wants_another(runner, ticket)]:
                left = tuple(ticket for ticket in self.runners[number].waiting if ticket not in strays)
                self.runners[number] = replace(self.runners[number], waiting=left)
                for ticket in strays:
                    self._route(ticket)
        self._pass_turn()
        self._agree_on_room()
        self._choose_current()
        for number, runner in list(self.runners.items()):
            # A failure is kept to be shown. Any other model is planned afresh at its next request.
            if number != self.state.current and runner.is_at_rest:
                if runner.status.state is State.FAILED:
                    self.runners[number] = replace(runner, put_off=None)
                else:
                    del self.runners[number]
        self.state.measuring, to_do = measuring.settle(self._measuring_before, self.state.measuring, self._obstacle())
        self.to_do[:0] = [(MEASURER, effect) for effect in to_do]  # It begins to leave before anything else starts.
        return _published(self.state)

    def _obstacle(self) -> Obstacle | None:
        """Return what keeps the measuring off the card in this Elbowroom, if anything."""
        status = self.current.status
        tasks = [task for each in self.runners.values() for task in (each.task, each.queued) if task]
        if status.holds or status.made_room:
            return Obstacle.PAUSE if status.holds else Obstacle.PROGRAM
        if any(not isinstance(task, commands.DryRun) for task in tasks):
            return Obstacle.MODEL
        return Obstacle.DRY_RUN if tasks else None

    def _agree_on_room(self) -> None:
        """A model that stops forgets the program that it made room for, which the others must still leave it to."""
        rooms = {each.status.made_room for each in self.runners.values()}
        if len(rooms) > 1:
            is_needed = any(each.status.active for each in self.runners.values())
            for number in self.runners:
                self._change(number, made_room=next(filter(None, rooms)) if is_needed else None)

    def _pass_turn(self) -> None:
        """Let the first task in line go on, once the engines in its way have left.

        It stays first while they do, so that none of them can come straight back. Only a model that reads may pass it,
        and only during a writer's open answer, which can take minutes.
        """
        for number in list(self.line):
            if self._is_given_up(number):
                self._send(number, commands.Unload())
                for each in self._in_the_way(number):
                    self._send(each, commands.Stay())
            if not self._is_wanted(number):
                del self.line[number]
        for number in list(self.line):
            for each in self._in_the_way(number):
                if (engine := self.runners[each].engine) and engine.tenure is not Tenure.DISPLACED:
                    self._send(each, commands.Displace())
        if self.state.turn is not None or not self.line or any(map(self._is_passing, self.runners)):
            return
        first, *behind = self.line
        readers = [number for number in behind if not self.runners[number].status.role.writes]
        may_pass = any(self.runners[each].status.role.writes for each in self._in_the_way(first))
        for number in (first, *(readers if may_pass and self.line[first].without is not None else ())):
            if not self._in_the_way(number):
                self.state.turn = number
                del self.line[number]
                self.to_do.append((number, effects.Proceed()))
                return

    def _in_the_way(self, number: int) -> list[int]:
        """Return the loaded runners that a task in line waits for."""
        without = self.line[number].without
        return [n for n, each in self.runners.items() if each.is_loaded and (without is None or n in without)]

    def _is_given_up(self, number: int) -> bool:
        """Tell whether a load would displace a model for clients that have all hung up, as editors often do."""
        runner = self.runners[number]
        is_for_clients = isinstance(runner.task, commands.Load) and runner.task.is_unattended
        is_unwanted = is_for_clients and not runner.waiting and number != self.state.current
        return is_unwanted and self._is_wanted(number) and bool(self._in_the_way(number))

    def _is_wanted(self, number: int) -> bool:
        return (engine := self.runners[number].engine) is not None and engine.tenure.is_wanted

    def _is_passing(self, number: int) -> bool:
        """Tell whether a runner holds memory that it is about to give back."""
        runner = self.runners[number]
        is_leaving = runner.engine is not None and runner.engine.tenure in (Tenure.YIELDING, Tenure.ENDING)
        return (is_leaving and runner.is_loaded) or isinstance(runner.task, commands.DryRun)

    def _choose_current(self) -> None:
        """Make the chat model that was used last the current one, unless the user is waiting for the present one."""
        current, task = self.current, self.current.next_task or self.current.put_off
        is_starting = isinstance(task, commands.Load) and not task.is_unattended and not current.endpoint
        if is_starting or isinstance(task, commands.Tune) or any(ticket.own for ticket in current.answering):
            return
        is_empty = not current.status.active and not current.status.slept

        def may_follow(runner: RunnerState) -> bool:
            # A load that may yet fail does not take the place of a model that serves.
            is_due = runner.endpoint or (runner.status.wants_card and not current.status.wants_card)
            is_first = is_empty and runner.used > current.chosen and runner.status.role is ModelRole.CHAT
            return bool(is_due) and (runner.chosen > current.chosen or is_first)

        followers = [number for number, each in self.runners.items() if each is not current and may_follow(each)]
        if followers:
            self._make_current(max(followers, key=lambda number: self.runners[number].chosen))

    def _make_current(self, number: int) -> None:
        old, self.state.current = self.state.current, number
        for each in {old, number} if old != number else ():
            self._change(each, is_current=each == number)
            if self.runners[each].endpoint:
                self.to_do.append((each, effects.SetTimer(Timer.IDLE, self.runners[each].status.idle_seconds)))

    # Small changes

    def _send(self, number: int, message: Command | Fact) -> None:
        self.runners[number], to_do = transitions.transition(self.runners[number], message)
        self._carry(number, to_do)

    def _carry(self, number: int, to_do: list[Effect]) -> None:
        """Take a runner's effects over. All runners share one address, which is opened once."""
        binds = any(isinstance(effect, effects.Bind) for _, effect in self.to_do)
        for effect in to_do:
            if not (binds and isinstance(effect, effects.Bind)):
                self.to_do.append((number, effect))
                binds |= isinstance(effect, effects.Bind)

    def _mark_used(self, number: int, is_used: bool = True, is_chosen: bool = False) -> None:
        if is_used:
            runner, now = self.runners[number], self.state.clock
            self.runners[number] = replace(runner, used=now, chosen=now if is_chosen else runner.chosen)

    def _change(self, number: int, **changes: Any) -> None:
        self.runners[number] = replace(runner := self.runners[number], status=replace(runner.status, **changes))

    def _others(self) -> list[RunnerState]:
        return [runner for each, runner in self.runners.items() if each != self.state.current]


def _becomes_current(request: LoadRequest) -> bool:
    """An autocomplete model answers chats that name no model only if the user has started it in the window."""
    is_from_window = request.origin in (LoadOrigin.USER, LoadOrigin.CHAT)
    return request.role is ModelRole.CHAT or (request.role.writes and is_from_window)


def _published(state: SchedulerState) -> SchedulerState:
    """Bring the published status up to date. It stays the same object if no runner's status has changed."""
    own, old = state.runners[state.current].status, state.status
    others = tuple(runner.status for number, runner in state.runners.items() if number != state.current)
    is_same = len(others) == len(old.others) and all(new is then for new, then in zip(others, old.others, strict=True))
    fields = vars(own) | {"others": old.others, "measuring": state.measuring}
    if is_same and all(value is getattr(old, name) for name, value in fields.items()):
        return state
    return replace(state, status=replace(own, others=others, measuring=state.measuring))
