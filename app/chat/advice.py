"""Says how each model would do in a chat, and finds another where one is too slow, blind or short of context."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median

from elbowroom.app.chat.forecast import plan_holding
from elbowroom.app.chat.models import ChatModelChoice, ChatModelList, ModelOffer, TooSlow, is_running, status_of
from elbowroom.app.common.errors import Missing, Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import duration_text, rate_text
from elbowroom.app.history.record import FEWEST_WRITTEN, RequestRecord, setup_of
from elbowroom.app.history.store import HistoryStore
from elbowroom.app.models.local import read_projector
from elbowroom.app.models.model import Model
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal, Pins, Purpose
from elbowroom.app.planning.inputs.situation import Situation
from elbowroom.app.planning.pace import Grade, Pace, grade_of
from elbowroom.app.planning.picks.picks import instead_of, picks
from elbowroom.app.planning.picks.shortlist import Entry
from elbowroom.app.planning.plan import Plan
from elbowroom.app.planning.search.alternatives import alternatives_for, is_same_model
from elbowroom.app.planning.search.catalog_filter import unpinned
from elbowroom.app.planning.search.variant_plan import plan_variant
from elbowroom.app.planning.wording.feel import with_download, writing_feel
from elbowroom.app.profiles.local_model import repository_of
from elbowroom.app.session.status import Status
from elbowroom.app.store.home import Home

_LATEST = 3  # The median of this many answers is the measured speed.
_SAME_PLACEMENT = 0.15  # Plans whose GPU memory differs by less than this share run alike.
_PICKS_ASKED = 5  # Only the Hub knows which models have a projector, and each question costs a few headers.


@dataclass(frozen=True)
class ChatSpeed:
    """Says how quick a plan is in a chat. What was measured outranks what is predicted."""

    plan: Plan
    records: tuple[RequestRecord, ...]  # These requests ran as `plan` would, and the oldest comes first.

    @cached_property
    def measured(self) -> float | None:
        """Return the writing speed of the latest answers. Stopped ones count, since slow answers are often stopped."""
        rates = [each.decode_tps for each in self.records if each.decode_tps and each.answer_tokens >= FEWEST_WRITTEN]
        return median(rates[-_LATEST:]) if rates else None

    @property
    def writing(self) -> float:
        return self.measured or self.plan.speed.decode.value

    @cached_property
    def pace(self) -> Pace:
        situation = self.plan.situation
        pace = Pace.of(
            replace(self.plan, situation=replace(situation, goal=replace(situation.goal, purpose=Purpose.CHAT)))
        )
        rates = [each.reading for each in self.records if each.reading][-_LATEST:]
        reading = pace.turn.prompt / median(rates) if rates else pace.reading
        return replace(pace, reading=reading, writing=self.measured or pace.writing)

    @property
    def grade(self) -> Grade:
        return self.pace.grade if self.plan.fits else Grade.DOES_NOT_FIT


@dataclass(frozen=True)
class Outlook(ChatSpeed):
    """Says how a model on this computer would run in a chat."""

    choice: ChatModelChoice

    @property
    def fit(self) -> tuple[str, str]:
        """Return the words and the tone of the model's badge."""
        return ("Too slow", "bad") if self.grade is Grade.TOO_SLOW else Entry("", self.plan).fit

    @property
    def speed(self) -> str:
        return f"{rate_text(self.writing)} tokens/s, {'measured' if self.measured else 'predicted'}"

    @property
    def facts(self) -> str:
        facts = {
            self.speed: self.plan.fits,
            "sees images": self.choice.projector or self.plan.projector,
            "calls tools": self.choice.calls_tools,
        }
        return " · ".join(fact for fact, holds in facts.items() if holds)


@dataclass
class Adviser:
    """Gives advice for one moment, so the machine is read at most once."""

    listed: ChatModelList
    status: Status
    home: Home
    read_situation: Callable[[], Situation]
    job: Job

    def outlooks(self) -> list[Outlook]:
        return list(filter(None, map(self._outlook, self.listed.choices)))

    def too_slow(self) -> TooSlow | None:
        """Return the warning for the chat's model, with the pick and the best model here that are quick enough."""
        ours = self.listed.chosen and self._outlook(self.listed.chosen)
        if not ours or ours.grade is not Grade.TOO_SLOW:
            return None
        how = f"it writes {writing_feel(ours.writing)} ({ours.speed})"
        if replace(ours.pace, reading=0).grade is not Grade.TOO_SLOW:
            how = f"it takes about {duration_text(ours.pace.reading)} to read a question"
        offers = list(self._with_other_settings(ours))[:1]
        quick = [each for each in self._others() if each.grade.is_good]
        pick = next((each for each in instead_of(self._situation) if not _is_same_quant(each, ours.plan)), None)
        if pick and not offers and not any(_is_same_quant(pick, each.plan) for each in quick):
            offers.append(_switch(pick))
        quick.sort(
            key=lambda each: (bool(pick and _is_same_quant(pick, each.plan)), each.plan.variant.shape.parameters)
        )
        offers += [_switch(each.plan, each) for each in quick[-1:]]
        return TooSlow(f"{one_line(ours.choice.label, 60)} is too slow to chat here: {how}.", offers)

    def for_images(self) -> Iterator[ModelOffer]:
        """Offer the model's own projector, and a model here that sees. Only without either, offer one to download."""
        ours = self.listed.chosen and self._outlook(self.listed.chosen)
        own = ours and self._seeing(ours, asks_hub=True)
        if ours and own and own.projector:
            about = f"With its vision projector it sees them, and {_writes(own)}."
            yield ModelOffer(with_download("Load the projector", own), about, own, ours.choice.model)
        others = sorted(self._others(), key=lambda each: not each.grade.is_good)
        for each in others:
            if each.grade is not Grade.TOO_SLOW and (plan := self._seeing(each)):
                yield _switch(plan, each, "sees images and ")
                return
        if not own and (plan := self._seeing_pick()):
            yield _switch(plan, None, "sees images and ")

    def for_length(self, tokens: int, seconds: float = math.inf) -> ModelOffer | None:
        """Offer a model that holds so many tokens and reads them within `seconds`: the quickest here, or a pick."""

        def holding(plan: Plan) -> Plan | None:
            # Another model counts tokens differently, so it gets some to spare.
            longer = plan_holding(plan, tokens, tokens * 5 // 4, lambda plan: self._for(plan.situation.goal))
            is_usable = longer and grade_of(longer) is not Grade.TOO_SLOW
            return longer if longer and is_usable and longer.prompt_time_at(tokens, 0).total <= seconds else None

        def offer(plan: Plan, local: Outlook | None) -> ModelOffer:
            wait = duration_text(max(plan.prompt_time_at(tokens, 0).total, 1))
            about = f"{one_line(plan.model.name, 60)} holds it, and reads it in about {wait} (predicted)."
            return replace(
                switch := _switch(plan, local), about=about, button=switch.button.replace("Switch", "Switch and send")
            )

        here = [(plan, each) for each in self._others() if (plan := holding(each.plan))]
        if here:
            return offer(*min(here, key=lambda pair: pair[0].prompt_time_at(tokens, 0).total))
        chosen = picks(self._for(replace(self._situation.goal, purpose=Purpose.DOCUMENTS)))
        plans = (holding(each.entry.plan) for each in sorted(chosen, key=lambda each: not each.preferred))
        return offer(plan, None) if (plan := next(filter(None, plans), None)) else None

    @cached_property
    def _situation(self) -> Situation:
        return unpinned(self.read_situation())

    def _for(self, goal: Goal) -> Situation:
        return replace(self._situation, goal=self.status.as_served(goal))

    def _others(self) -> list[Outlook]:
        return list(filter(None, (self._outlook(each) for each in self.listed.choices if each != self.listed.chosen)))

    def _outlook(self, choice: ChatModelChoice) -> Outlook | None:
        """Return None for a model that cannot be planned. Send then says why."""
        self.job.check()
        request = choice.request
        with suppress(Problem):
            if not (
                plan := status_of(choice.model, self.status).plan if is_running(choice.model, self.status) else None
            ):
                variant = choice.variant or open_model(request.model, self.home, self.job).variants[0]
                projector = read_projector(request.projector) if request.projector else None
                model = Model(choice.model.name, request.model, (variant,), projector=projector)
                plan = plan_variant(model, variant, self._for(request.goal))
            return Outlook(plan, _records(plan, self.home), choice)
        return None

    def _with_other_settings(self, ours: Outlook) -> Iterator[ModelOffer]:
        if ours.plan.situation.goal.pins != Pins():
            for each in alternatives_for(ours.plan, ()):
                if each.kind == "unpin" and grade_of(each.plan).is_good:
                    yield ModelOffer("Leave it to Elbowroom", each.summary, each.plan, ours.choice.model)

    def _seeing(self, local: Outlook, asks_hub: bool = False) -> Plan | None:
        plan, path = local.plan, local.choice.projector
        with suppress(Problem):
            projector = read_projector(path) if path else plan.model.projector
            if not projector and asks_hub and (repository := repository_of(Path(local.choice.request.model))):
                projector = open_model(f"{repository}:{plan.variant.quant}", self.home, self.job).projector
            situation = self._for(replace(plan.situation.goal, vision=True))
            if (
                projector
                and (plan := plan_variant(replace(plan.model, projector=projector), plan.variant, situation)).fits
            ):
                return plan
        return None

    def _seeing_pick(self) -> Plan | None:
        situation, blind = self._for(replace(self._situation.goal, vision=True)), set[str]()
        with suppress(Problem):  # The Hub is out of reach.
            while len(blind) < _PICKS_ASKED:
                if not (pick := next((each for each in picks(self._situation, blind) if each.preferred), None)):
                    break
                with suppress(Missing):
                    model = open_model(pick.entry.reference, self.home, self.job)
                    plan = plan_variant(replace(model, name=pick.listing.name), model.variants[0], situation)
                    if plan.projector and grade_of(plan).is_good:
                        return plan
                blind.add(pick.entry.plan.model.reference)
        return None


def is_too_slow(plan: Plan, home: Home) -> bool:
    return ChatSpeed(plan, _records(plan, home)).grade is Grade.TOO_SLOW


def _records(plan: Plan, home: Home) -> tuple[RequestRecord, ...]:
    setup = setup_of(plan, "")

    def ran_alike(each: RequestRecord) -> bool:
        is_placed_alike = math.isclose(each.setup.vram or 0, setup.vram or 0, rel_tol=_SAME_PLACEMENT)
        was_undisturbed = each.alone and not each.busy_program and each.outcome != "failed"
        return is_placed_alike and was_undisturbed and each.setup.engine_id == setup.engine_id

    with suppress(Problem):
        return tuple(filter(ran_alike, HistoryStore(home).recent(setup.model_key)))
    return ()


def _is_same_quant(one: Plan, other: Plan) -> bool:
    """Tell whether two plans are for one model at much the same quant, whoever published the files."""
    return is_same_model(one, other) and math.isclose(one.variant.size, other.variant.size, rel_tol=0.2)


def _writes(plan: Plan) -> str:
    rate = plan.speed.decode.value
    return f"writes {writing_feel(rate)} ({rate_text(rate)} tokens/s, predicted)"


def _switch(plan: Plan, local: Outlook | None = None, ability: str = "") -> ModelOffer:
    name = local.choice.label if local else plan.model.name
    button = with_download("Switch", plan)
    writes = f"writes {writing_feel(local.writing)} ({local.speed})" if local and not ability else _writes(plan)
    return ModelOffer(button, f"{one_line(name, 60)} {ability}{writes}.", plan, local.choice.model if local else None)
