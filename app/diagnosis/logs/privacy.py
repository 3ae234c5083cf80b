"""Removes what should not be shared: prompts, tokens, keys and home folders."""

import re
from collections.abc import Iterable

_REMOVED = "[removed]"
_PROMPT_KEYS = ("prompt", "Prompt", "inputs", "input", "generated_text", "Generated text")
# These may hold what was said, but a wrapper may also keep the log's own line in one.
_TEXT_KEYS = ("content", "text", "system", "response", "memory", "query", "question", "suffix")
_QUOTED = r"""\\"(?:[^\\\n]|\\[^"\n])*+(?:\\")?|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
# Patterns stay text until they are used, since compiling them would slow every start.
# A possessive group would take the next key too, before Python 3.11.5: python/cpython#106052.
_VALUE_OF = rf"""\\?["']? {{0,4}}[:=] {{0,4}}\[?)(?:{_QUOTED})(?>(?:, ?(?:{_QUOTED})(?= ?[,\]]))*)"""
_PROMPT_FLAG = rf"(?m)((?<!\S)(?:-p|-sys|--prompt|--system-prompt)[ =])(?!\d+:\d)(?:{_QUOTED}|.+?(?= -|$))"
_BARE_PROMPT = (
    r"(?i)((?:\b(?:prompt|user|assistant):|^(?:input|output):|>>>|<\|im_start\|>|\[INST\]) ?+)(?!\[removed)\S.*"
)
_SECRET_NAME = (
    r"[\w-]{0,40}(?:api[-_ ]?key|access[-_]?key|secret|passw(?:or)?d|credential|signature|cookie)[\w-]{0,20}"
    r"|[\w-]{0,40}(?:hf|hub|auth|api|access|session|security|github|refresh)[-_]?token|--token|[\w-]{1,40}[-_]key(?==)"
)
_ONE = r"""(?!\[removed)(?:b?"[^"\n]*"|b?'[^'\n]*'|[^\s"',&)\]}]+)"""
# A secret may be one value, several with commas between, or a whole list, even one that was cut short.
_MORE = rf"""(?:,(?!["']){_ONE}|, (?=[\w-]*\d)[\w-]{{6,}}(?![\w-]* ?[=:]))*"""
_VALUE = rf"(?:Some\(|SecretStr\()?(?!\[removed)(?:[\[({{][^\])}}\n]*[\])}}]?|{_ONE}{_MORE})"
_SECRET_FLAG = r"(?:--[\w-]{0,20}(?:key|token|password|secret)s?|-hft)"
# A quoted reason after such words is the program's, and not what someone asked.
_FAILED_AT = re.compile(r"(?i)(?:(?:failed|unable) to|error(?: while)?) (?:process|evaluat|decod)(?:e|ing)? (?:the )?$")
_SECRETS = (
    (r"""(\bbearer |authorization["']?[:=] ?["']?(?:basic |token |bearer )?)[\w.~+/=-]+""", rf"\1{_REMOVED}"),
    (rf"""((?<![\w-])(?:{_SECRET_NAME})["']? ?[:=] ?){_VALUE}""", rf"\1{_REMOVED}"),
    # Python prints a command as a list, and a header as a pair. vLLM takes several keys after one option.
    (rf"""({_SECRET_FLAG}["'], ?){_ONE}(?:, ?(?!["']?-){_ONE})*""", rf"\1{_REMOVED}"),
    (rf"""(["'](?:{_SECRET_NAME}|authorization)["'](?:, ?|\] ?= ?)){_ONE}""", rf"\1{_REMOVED}"),
    (rf"({_SECRET_FLAG}(?:\s+[\\^`])?\s+){_VALUE}(?: (?!-)(?=[\w-]*\d)[\w-]{{6,}})*", rf"\1{_REMOVED}"),
    (rf"(\b(?:api[-_ ]?key|token)s? (?:provided|given|used|received): ?){_VALUE}", rf"\1{_REMOVED}"),
    (rf"""((?<![a-z])(?:keys|tokens)["']? ?[:=] ?(?=[\[({{]["'])){_VALUE}""", rf"\1{_REMOVED}"),
    (rf"""(\b(?:api[-_ ]?key |token=)(?=["'])){_ONE}""", rf"\1{_REMOVED}"),
    (r"""(\b(?:token|key|sig)["']?(?:=|: ?)["']?)(?=[\w.%~+/-]*\d)[\w.%~+/=-]{8,}""", rf"\1{_REMOVED}"),
    (r"\b(?:hf_(?!hub_|raise_|overrides)|gh[pousr]_|github_pat_|gsk_|api_org_)\w{12,}", _REMOVED),
    (r"\b(?:sk-|nvapi-|xox[bp]-|glpat-|AIza|A[KS]IA(?-i:(?=[A-Z0-9]{16})))[\w-]{12,}", _REMOVED),
    (r"\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*", _REMOVED),
    (r"(://)[^\s/@]+@", rf"\1{_REMOVED}@"),
    (r"\b[\w.+-]{1,64}@[a-z][\w-]*(?:\.[\w-]+)*(?:\.[a-z]{2,}\b|(?=:[~/]))", _REMOVED),
    # A Windows account's name may hold spaces.
    (r"""(?:\b[a-z]:|/mnt/[a-z])[\\/]+Users[\\/]+(?:[^\\/\n"':]{1,64}(?=[\\/])|[^\\/\s"']+)""", "~"),
    (r"""(?:/var)?/(?:home|Users|(?:run/)?media)/(?:[^/\n"':]{1,40}(?=/)|[^/\s"']+)|/root(?=/)""", "~"),
)


def without_prompts(text: str) -> str:
    """Remove the prompts. This also runs before a log is judged, since what someone asked a model is no evidence."""
    if '"' not in text and "'" not in text:
        return text
    return _without(text, (*_PROMPT_KEYS, "content") if "role" in text else _PROMPT_KEYS)


def _without(text: str, keys: Iterable[str]) -> str:
    for key in keys:
        # Each key has its own pattern, since one that begins with a literal is found many times faster.
        if key in text:
            text = re.sub(f"({key}(?<![A-Za-z]{key}){_VALUE_OF}", _removed, text)
    return text


def _removed(value: re.Match[str]) -> str:
    is_reason = _FAILED_AT.search(value.string[max(value.start() - 40, 0) : value.start()])
    return value[0] if is_reason else value[1] + _REMOVED


def redacted(text: str) -> str:
    text = _without(text, _PROMPT_KEYS + _TEXT_KEYS)
    for pattern in (_PROMPT_FLAG, _BARE_PROMPT):
        text = re.sub(pattern, _removed, text)
    for pattern, replacement in _SECRETS:
        text = re.sub(pattern, replacement, text, flags=re.IGNORECASE)
    return text
