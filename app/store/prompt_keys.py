"""The keys that a prompt may have, and what a key means that is spelled another way."""

import re
from difflib import get_close_matches
from functools import lru_cache

WHOLE_NUMBERS = ("max_tokens", "max_completion_tokens", "n_predict", "seed", "top_k")
# llama-server would quietly use its default for one of these that is not a number.
NUMBERS = (*WHOLE_NUMBERS, "temperature", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")
OURS = ("id", "custom_id", "prompt", "system", "stream", "method", "url")
# These are the other fields of OpenAI's requests and of llama-server's.
_FIELDS = """
body messages model n stop logit_bias logprobs top_logprobs response_format tools tool_choice parallel_tool_calls user
metadata store stream_options reasoning_effort echo suffix grammar grammar_lazy grammar_triggers json_schema samplers
typical_p top_n_sigma dynatemp_range dynatemp_exponent repeat_last_n dry_multiplier dry_base dry_allowed_length
dry_penalty_last_n dry_sequence_breakers xtc_probability xtc_threshold mirostat mirostat_tau mirostat_eta ignore_eos
adaptive_target adaptive_decay n_probs min_keep n_keep n_discard n_indent n_cmpl n_cache_reuse t_max_predict_ms id_slot
cache_prompt return_tokens return_progress timings_per_token post_sampling_probs response_fields lora preserved_tokens
chat_template_kwargs reasoning_format add_generation_prompt parse_tool_calls backend_sampling thinking_budget_tokens
"""
_KNOWN = frozenset((*NUMBERS, *OURS, *_FIELDS.split()))
# Other programs have these names for the same things.
_SYNONYMS = {
    "prompt": ("prompts", "user_prompt"),
    "system": ("system_prompt", "system_message", "system_instruction", "system_instructions", "sys_prompt"),
    "max_tokens": ("max_token", "max_new_tokens", "max_output_tokens", "num_predict"),
    "repeat_penalty": ("repetition_penalty",),
    "seed": ("random_seed",),
    "stop": ("stop_sequences", "stop_sequence"),
}
_SLIP = 0.82  # A key that is at least this similar to a setting's name is taken for a slip of the finger.
_SETTINGS = (*NUMBERS, "system", "stop", "grammar", "json_schema", "response_format", "logit_bias")


def _letters(key: str) -> str:
    return re.sub(r"[\s_-]+", "", key).lower()


_MEANINGS = {_letters(key): key for key in (*_SETTINGS, "id", "custom_id", "prompt", "messages")} | {
    _letters(other): key for key, others in _SYNONYMS.items() for other in others
}
# Among the shortest names, one other letter makes another word.
_EASILY_MISTYPED = [spelling for spelling, key in _MEANINGS.items() if key in _SETTINGS and len(spelling) > 4]


def is_remark(key: str) -> bool:
    """A user marks a key or column as their own by beginning it with an underscore."""
    return key.startswith("_")


@lru_cache(1024)
def meaning_of(key: str) -> str | None:
    """Return the known key that this one spells, in any case, with any separators, or as another program does."""
    return key if key in _KNOWN else None if is_remark(key) else _MEANINGS.get(_letters(key))


@lru_cache(1024)
def mistyped_setting(key: str) -> str | None:
    """Return the setting that an unknown key nearly spells."""
    if is_remark(key) or meaning_of(key) or meaning_of(re.sub(r"([\s_-][a-z]|\d)$", "", key)):
        return None  # "temperature_c" and "system2" are names of their own
    if (letters := _letters(key)) == "temp":  # it may as well be the weather's
        return "temperature"
    alike = [each for each in _EASILY_MISTYPED if abs(len(each) - len(letters)) < 2]
    return next((_MEANINGS[each] for each in get_close_matches(letters, alike, 1, _SLIP)), None)
