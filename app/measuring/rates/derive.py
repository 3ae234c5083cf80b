"""Works out a device's rates from the times of the generated models."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import median
from typing import Any

from elbowroom.app.hardware.measured_rates import REFERENCE_TYPE
from elbowroom.app.measuring.rates.models import HEAD_LENGTH, MadeUpModel
from elbowroom.app.planning.speed.rates import Rates, read_in_prompt

SHORT_PROMPT = 32  # tokens, which is also the least for which weights are copied to a card
_MOST_FOR_A_PASS = 0.5  # of the long prompt's time
_NOTICEABLE = 0.03  # A smaller share of a model's time is lost in the noise.


class Probe(StrEnum):
    """Names the models that are timed beside the one for each tensor type."""

    MANY_LAYERS = "the cost of a layer"
    FEW_LAYERS = "the cost of a token"
    RECURRENT = "recurrent layers"
    ATTENTION = "attention"
    MAPPED_COPY = "the copy from RAM"
    PINNED_COPY = "the copy from pinned RAM"


@dataclass
class Samples:
    """Holds the seconds that one model took, each time."""

    model: MadeUpModel
    usual: Rates  # what the data sheet gives for this model, of which only the proportions are used
    long_prompt: int  # tokens
    written: int
    short: list[float] = field(default_factory=list)
    long: list[float] = field(default_factory=list)
    token: list[float] = field(default_factory=list)  # after the short prompt
    deep_token: list[float] = field(default_factory=list)  # after the long one

    def attention(self, depth: float) -> float:
        """Count the multiplications with which one token looks back over so many."""
        layers = sum(bool(block.attention) for block in self.model.shape.blocks)
        return depth * layers * self.model.heads * 2 * HEAD_LENGTH


class Derivation:
    """Takes each model's time apart. It needs the two thin models, and all but `writing` need the reference type."""

    def __init__(self, samples: Mapping[str, Samples]) -> None:
        self._samples = samples
        self._few, self._many = samples[Probe.FEW_LAYERS], samples[Probe.MANY_LAYERS]

    def writing(self, each: Samples) -> float:
        """Return the seconds for each weight. It is zero or less where the work cannot have been done."""
        shape, usual = each.model.shape, each.usual
        usual_weights = max(shape.size * usual.byte, shape.active_parameters * usual.weight)
        attention = each.attention(SHORT_PROMPT + each.written / 2) * usual.attention
        return self._beyond_layers(each) / (1 + attention / usual_weights) / shape.active_parameters

    def reading(self, each: Samples) -> tuple[float, float]:
        """Return the seconds for each weight: for each token of a prompt, and for each pass."""
        weights = read_in_prompt(each.model.shape)

        def per_weight(times: list[float], tokens: int) -> float:
            attention = each.attention(tokens / 2) * each.usual.prefill_attention / each.usual.prefill_weight
            return max(median(times) - median(self._few.short), median(times) / 2) / (weights + attention)

        short, long = per_weight(each.short, SHORT_PROMPT), per_weight(each.long, each.long_prompt)
        a_pass = short - SHORT_PROMPT * (long - short) / (each.long_prompt - SHORT_PROMPT)
        a_pass = min(max(a_pass, self.writing(each) / 2), _MOST_FOR_A_PASS * long)  # It reads the weights, at least.
        return (long - a_pass) / each.long_prompt, a_pass

    def figures(self) -> dict[str, Any]:
        """Return the fields of MeasuredRates that the samples give."""
        types = {name: each for name, each in self._samples.items() if not isinstance(name, Probe)}
        reading = {name: self.reading(each) for name, each in types.items()}
        thin_weights = self._many.model.shape.active_parameters * self.writing(types[REFERENCE_TYPE])
        layers = max(median(self._many.token) - thin_weights, median(self._many.token) / 4)
        return {
            "writing": {name: _billions(self.writing(each)) for name, each in types.items()},
            "reading": {name: _billions(seconds) for name, (seconds, _) in reading.items()},
            "reading_pass": {name: _billions(seconds) for name, (_, seconds) in reading.items()},
            "layer_microseconds": round(1e6 * layers / self._many.model.layers, 1),
            **self._recurrent(),
            **self._attention(),
            "mapped_copy_bytes": self.copying(Probe.MAPPED_COPY),
            "pinned_copy_bytes": self.copying(Probe.PINNED_COPY),
        }

    def copying(self, probe: Probe) -> float | None:
        """Return billions of bytes a second, from how much longer a prompt takes with weights left in RAM."""
        if not (each := self._samples.get(probe)):
            return None
        copied = sum(part.weights.size for block in each.model.shape.blocks[:-1] for part in block.parts)
        return _billions(_excess(each.long, median(self._samples[REFERENCE_TYPE].long)) / copied)

    def _beyond_layers(self, each: Samples) -> float:
        few, many = median(self._few.token), median(self._many.token)
        share = (each.model.layers - self._few.model.layers) / (self._many.model.layers - self._few.model.layers)
        return median(each.token) - few - share * max(many - few, 0)

    def _reading_weights(self, each: Samples) -> float:
        """Return what the long prompt would take if the model had only its weights."""
        a_token, a_pass = self.reading(self._samples[REFERENCE_TYPE])
        return read_in_prompt(each.model.shape) * (each.long_prompt * a_token + a_pass) + median(self._few.short)

    def _recurrent(self) -> dict[str, float]:
        if not (each := self._samples.get(Probe.RECURRENT)):
            return {}
        shape = each.model.shape
        state = sum(block.state for block in shape.blocks)
        layers = median(each.token) - self._beyond_layers(each)
        writing = _excess(each.token, layers + shape.active_parameters * self.writing(self._samples[REFERENCE_TYPE]))
        reading = _excess(each.long, self._reading_weights(each)) / each.long_prompt
        return {"writing_state_bytes": _billions(writing / state), "reading_state_bytes": _billions(reading / state)}

    def _attention(self) -> dict[str, float]:
        if not (each := self._samples.get(Probe.ATTENTION)):
            return {}
        tokens = each.long_prompt
        writing = _excess(each.deep_token, median(each.token)) / each.attention(tokens - SHORT_PROMPT)
        reading = _excess(each.long, median(each.short) * tokens / SHORT_PROMPT) / each.attention(
            (tokens - SHORT_PROMPT) / 2
        )
        return {"writing_attention": _billions(writing), "reading_attention": _billions(reading / tokens)}


def _excess(times: list[float], explained: float) -> float:
    return max(median(times) - explained, _NOTICEABLE * median(times))


def _billions(seconds: float) -> float:
    """Turn the seconds for one into billions a second, within what can be stored."""
    return float(f"{min(max(1e-9 / max(seconds, 1e-17), 0.001), 1e8):.4g}")
