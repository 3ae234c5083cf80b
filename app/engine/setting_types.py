"""The kinds of value that a user may pin a setting to: how each is typed, shown and handed to llama-cpp-python."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from elbowroom.app.common.units import MIB
from elbowroom.app.planning.inputs.goal import ALL_LAYERS

# By ggml's number for each.
CACHE_TYPES = {"f32": 0, "f16": 1, "bf16": 30, "q8_0": 8, "q5_1": 7, "q5_0": 6, "q4_1": 3, "q4_0": 2, "iq4_nl": 20}
_SWITCH = {"on": True, "1": True, "true": True, "off": False, "0": False, "false": False, "auto": None}


class ValueType(ABC):
    metavar = "N"

    @abstractmethod
    def parse(self, text: str) -> Any:
        """Return None for "leave it to the planner". Raises ValueError, which says what is allowed."""

    def show(self, value: Any) -> str:
        """Return the text that `parse` turns into this value."""
        return str(value)

    def for_python(self, argument: Any) -> Any:
        return argument


@dataclass(frozen=True)
class Whole(ValueType):
    least: int
    most: int

    def parse(self, text: str) -> int | None:
        if not re.fullmatch(r"-?[0-9]{1,18}", text.strip()) or not self.least <= int(text) <= self.most:
            raise ValueError(f"must be a whole number from {self.least} to {self.most}")
        return int(text)


class Tokens(Whole):
    """32k is 32,768, as in every model's description."""

    def parse(self, text: str) -> int | None:
        count = _amount(text, r"(?:([km])\s*)?(?:tokens?)?", 1)
        if count is None or not self.least <= count <= self.most:
            raise ValueError(f"must be a whole number from {self.least} to {self.most}, such as 4096 or 4k")
        return count


class MemorySize(Whole):
    """The value is in MiB. Every unit counts in 1,024s, as cards are sold."""

    metavar = "SIZE"

    def parse(self, text: str) -> int | None:
        size = _amount(text, r"(?:([kmgt])(?:i?b|i)?)?", MIB)
        if size is None or not self.least <= size <= self.most:
            span = f"from {self.least} to {self.most} MiB"
            raise ValueError(f"must be a size {span}: a whole number of MiB, or one with a unit, such as 1.5G or 512MB")
        return size


def _amount(text: str, unit: str, base: int) -> int | None:
    """`unit` matches what may follow the number, and captures its prefix. Without one, the number counts `base`s."""
    grouped = r"[1-9][0-9]{0,2}(?:[,_\s][0-9]{3}){1,5}"
    decimal = r"[0-9]{0,9}\.[0-9]{1,9}|[0-9]{1,9},[0-9]{1,2}"
    if not (found := re.fullmatch(rf"(?:({grouped}|[0-9]{{1,18}})|({decimal}))\s*{unit}", text.strip().lower())):
        return None
    whole, fraction, prefix = found.groups()
    number = float(fraction.replace(",", ".")) if fraction else int(re.sub(r"\D", "", whole))
    if not prefix:
        return None if fraction else int(number)  # 1.5 was not meant as MiB, nor 8.192 as eight tokens
    amount = number * (1 << 10 * ("kmgt".index(prefix) + 1)) / base
    return None if 0 < amount < 1 else round(amount)


class LayerCount(Whole):
    def parse(self, text: str) -> int | None:
        return None if text == "auto" else ALL_LAYERS if text in ("all", "-1") else super().parse(text)

    def show(self, value: int) -> str:
        return "all" if value == ALL_LAYERS else str(value)


class Switch(ValueType):
    metavar = "on|off"

    def parse(self, text: str) -> bool | None:
        if text.lower() not in _SWITCH:
            raise ValueError("must be on, off or auto")
        return _SWITCH[text.lower()]

    def show(self, value: bool) -> str:
        return "on" if value else "off"

    def for_python(self, argument: str) -> bool | None:
        return self.parse(argument)


class CacheType(ValueType):
    metavar = "|".join(CACHE_TYPES)

    def parse(self, text: str) -> str:
        if text.lower() not in CACHE_TYPES:
            raise ValueError(f"must be one of {', '.join(CACHE_TYPES)}")
        return text.lower()

    def for_python(self, argument: str) -> int:
        return CACHE_TYPES[argument]


class LoadMode(ValueType):
    metavar = "mmap|none"

    def parse(self, text: str) -> str | None:
        if text.lower() not in ("auto", "mmap", "none", "mlock", "mmap+mlock", "dio"):
            raise ValueError("must be mmap or none, or llama.cpp's mlock, mmap+mlock or dio")
        return None if text.lower() == "auto" else text.lower()


class SpeculationTypes(ValueType):
    metavar = "none|TYPE[,TYPE]"

    def parse(self, text: str) -> str | None:
        """The engine says which types there are, so only their form is checked here."""
        kinds = list(dict.fromkeys(kind.strip().lower() for kind in text.split(",")))
        if kinds not in (["none"], ["auto"]) and not all(
            re.fullmatch(r"(draft|ngram)-[a-z0-9-]{1,30}", k) for k in kinds
        ):
            raise ValueError("must be none, or types with commas between, such as draft-mtp,ngram-mod")
        return None if kinds == ["auto"] else ",".join(kinds)


class Shares(ValueType):
    metavar = "A,B"

    def parse(self, text: str) -> tuple[float, ...]:
        shares = [share.strip() for share in re.split("[,/]", text)]
        if not all(re.fullmatch(r"[0-9]*\.?[0-9]+", share) for share in shares):
            raise ValueError("must be numbers from 0 up with commas between, such as 3,1")
        return tuple(map(float, shares))

    def show(self, value: tuple[float, ...]) -> str:
        return ",".join(f"{share:f}".rstrip("0").removesuffix(".") for share in value)
