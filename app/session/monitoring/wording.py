"""Says what the monitor may claim of the current model: what holds now, and what is only past."""

from dataclasses import dataclass

from elbowroom.app.common.units import duration_text, rate_text
from elbowroom.app.diagnosis.speeds import Comparison
from elbowroom.app.session.status import State, Status

_NOT_LOADED = {
    State.ASLEEP: ("Asleep", "The next message or request wakes it."),
    State.PAUSED: ("Paused", "Other programs that ask it are told why."),
    State.STOPPED: ("Stopped", ""),
}
_A_MOMENT = 90  # seconds


@dataclass(frozen=True)
class SpeedText:
    value: str
    source: str
    is_rate: bool = True
    is_past: bool = False


def placement(status: Status) -> str:
    """Say where the model is. A plan outlives its engine, so it is quoted only while that runs."""
    if status.plan and status.state in (State.READY, State.LOADING):
        return status.plan.summary if status.state is State.READY else f"Loading: {status.plan.summary}"
    return {State.TUNING: "Being tuned", State.STOPPING: "Stopping"}.get(status.state, "Not loaded")


def resting(status: Status) -> tuple[str, str]:
    """Return a headline and a sentence on why the model does not run, or two empty strings."""
    if status.state not in _NOT_LOADED:
        return "", ""
    word, then = _NOT_LOADED[status.state]
    if status.holds:
        programs = [hold.program for hold in status.holds if hold.program]
        word = f"Paused while {programs[0]} runs" if len(programs) == len(status.holds) else "Paused"
    elif status.made_room and status.state is State.ASLEEP:
        word, then = f"Made room for {status.made_room.name}", "It can still answer, more slowly until that closes."
    return f"{word}.", f"The model has given its memory back. {then}".strip()


def speed_text(speed: Comparison, age: float | None, is_loaded: bool, is_cached: bool = False) -> SpeedText:
    """`age` is the seconds since the request ended, and None while it is at work or where there is none."""
    predicted = f" · predicted {rate_text(speed.predicted)}" if is_loaded else ""
    when = "now" if age is None else "a moment ago" if age < _A_MOMENT else f"{duration_text(age)} ago"
    is_past = age is not None or not is_loaded
    if is_cached:
        return SpeedText("Cached", "it had already read this prompt", is_rate=False, is_past=is_past)
    if speed.measured is None:
        return SpeedText("—", f"not measured yet{predicted}", is_past=True)
    source = f"measured {when}{predicted}" if is_loaded else "past: measured while it was loaded"
    return SpeedText(rate_text(speed.measured), source, is_past=is_past)
