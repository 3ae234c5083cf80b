"""Token counts and memory sizes as people type them."""

import pytest

from elbowroom.app.cli.arguments import goal_of, parse_arguments
from elbowroom.app.common.units import MIB
from elbowroom.app.engine.setting_types import MemorySize, Tokens
from elbowroom.app.engine.typed_flags import typed_pins
from elbowroom.app.planning.inputs.traits import EngineTraits

TOKENS, MEMORY = Tokens(0, 1 << 24), MemorySize(0, 1 << 20)


@pytest.mark.parametrize("text", ["32768", "32k", "32K", " 32 k", "32,768", "32_768", "32 768", "32k tokens"])
def test_token_counts(text):
    assert TOKENS.parse(text) == 32768


@pytest.mark.parametrize("text", ["1536", "1.5G", "1.5 GiB", "1.5gb", "1,5 GB", "1536MB", "1,536 MiB", "1536m"])
def test_memory_sizes(text):
    assert MEMORY.parse(text) == 1536


@pytest.mark.parametrize(
    ("kind", "text"),
    [(TOKENS, text) for text in ("", "k", "8.192", "32kk", "4G", "-4k", "17M", "1e3", "nan")]
    + [(MEMORY, text) for text in ("1.5", "G", "2T", "1K", "50%", "-1G", "512B")],
)
def test_what_is_unclear_or_out_of_range_is_refused_with_an_example(kind, text):
    with pytest.raises(ValueError, match="such as"):
        kind.parse(text)


def test_the_command_line_takes_them_before_and_after_the_dashes():
    line = "plan m.gguf -c 1M --prompt-tokens 8k --reserve 1.5 GiB --max-vram=6G -- -ub 2K --cache-ram 2 GB -n 4k"
    goal = goal_of(options := parse_arguments(line.split()))
    assert (options.prompt_tokens, options.reserve * MIB, options.max_vram) == (8192, 1536 * MIB, 6144)
    assert (goal.pins.ctx_size, goal.pins.ubatch_size, goal.pins.cache_ram) == (1 << 20, 2048, 2048)
    assert goal.pins.flags == ("-n", "4096")


def test_amounts_reach_the_engine_in_digits():
    typed = typed_pins("--moe-cache-mib=.5G --reasoning-budget 2k --keep -1 -fitt 1G,512 --alias 4k", EngineTraits())
    assert typed["moe_cache_mib"] == 512
    assert " ".join(typed["flags"]) == "--reasoning-budget 2048 --keep -1 -fitt 1024,512 --alias 4k"
