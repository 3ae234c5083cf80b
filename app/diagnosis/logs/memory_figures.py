"""Reads the figures of an out-of-memory message: how much was wanted, on which card, and who holds the rest.

The holders come from the message itself, or from nvidia-smi's table beside it.
"""

import re
from collections import Counter
from collections.abc import Iterator

from elbowroom.app.common.text import one_line
from elbowroom.app.common.units import GIB, MIB, size_text
from elbowroom.app.diagnosis.finding import Finding, Severity, warning
from elbowroom.app.diagnosis.logs.log import NUMBER, SIZE, Hit, Log, evidence_of
from elbowroom.app.diagnosis.logs.privacy import redacted
from elbowroom.app.diagnosis.logs.programs import Frontend
from elbowroom.app.diagnosis.logs.shortage import Buffer, Shortage
from elbowroom.app.hardware.machine import Machine

# These read nvidia-smi's table.
_PROGRAM = r"\| \d{1,2} (?:(?:n/a|\d+) ){0,2}\d+ (?:c|g|c\+g|m\+c) ([^|\n]{1,200}?) (\d{1,7}) ?mib ?\|"
_PROGRAM_AS_CSV = r"^\d{1,9}, ([^,\n]{1,200}), (\d{1,7}) mib$"
_CARD = r"\| ?(\d{1,7})mib / (\d{1,7})mib ?\|"
_ENGINE = re.compile(r"llama|kobold|lm.studio|vllm", re.IGNORECASE)
_MOST_NAMED = 5

_PURPOSES = {
    Buffer.WEIGHTS: "the model's weights",
    Buffer.CONTEXT: "the context (KV cache)",
    Buffer.SCRATCH: "scratch space (compute buffers)",
}
# PyTorch has worded this message in two ways, and once misspelt "capacity".
_PYTORCH_FULL = (rf"gpu (\d{{1,3}}) has a total capaci?ty of {SIZE}", rf"\(gpu (\d{{1,3}}); {SIZE} total capacity")
_CARD_COUNTS = (
    r"computetype\(\W{0,3}(\d{1,2})-",
    r"found (\d{1,2}) cuda devices",
    r"\b(\d{1,2}) ?x ?(?:nvidia |tesla |rtx ?)?(?:[tlahv]\d{1,3}|[345]0[6-9]0)",
)
_SHARDED = (
    r"sharding model on",
    r"num_shard: some\((?:[2-9]|1\d)",
    r"tensor_parallel_size'?[=:] ?(?:[2-9]|1\d)",
    r"rank[=: ]?[1-9]",
)
_SHARDING = {
    Frontend.TGI: "Start it with `--sharded true --num-shard {cards}`.",
    Frontend.VLLM: "Start it with `--tensor-parallel-size {cards}`.",
}
_NOTABLE_SHARE = 0.1  # A holder is worth naming above this share of the card.
_FRAGMENTED_SHARE = 0.05


def vram_holders(log: Log) -> Finding | None:
    # People paste one table from before and one from after, so the last counts.
    since = table.place if (table := log.last(r"\| nvidia-smi \d")) else 0
    rows, cards = log.find(_PROGRAM, _PROGRAM_AS_CSV, since=since), log.find(_CARD, since=since)[-8:]
    if not rows and not cards:
        return None
    held: Counter[str] = Counter()
    for row in rows:
        at = row.line.lower().find(row.groups[0])
        path = redacted(row.line[at : at + len(row.groups[0])])
        held[one_line(re.split(r"[/\\]", path)[-1], 40)] += int(row.groups[1]) * MIB
    used, total = (sum(int(card.groups[part]) for card in cards) * MIB for part in (0, 1))
    in_use = f"{size_text(used)} of {size_text(total)} of VRAM is in use." if cards else ""
    named = ", ".join(f"{name} holds {size_text(size)}" for name, size in held.most_common(_MOST_NAMED))
    summary = f"Of the GPU's memory, {named}." if held else in_use
    detail = in_use if held else "The table does not say how much each program holds."
    others = sum(size for name, size in held.items() if not _ENGINE.search(name))
    largest = sorted(rows, key=lambda row: -int(row.groups[1]))[:_MOST_NAMED]
    fix = "Close those that you do not need: a model can only use what they leave."
    if not held:
        fix = "If no model is loaded, close the programs that use the GPU."
    severity = Severity.WARNING if others > 2 * GIB else Severity.NOTE
    return Finding("vram_holders", summary, detail, evidence_of(*cards, *largest), fix, severity)


def shortage_detail(log: Log, shortage: Shortage, since: int) -> str:
    if hit := log.last(rf"system memory \({SIZE}\) than is available \({SIZE}\)", since=since):
        needed, free = hit.size(), hit.size(2)
        return f"The model needs {size_text(needed)} and {size_text(free)} is free: {size_text(needed - free)} short."
    if hit := log.last(rf"\({NUMBER}/{NUMBER} gib\) on startup", since=since):
        free_gib, total_gib = hit.number(), hit.number(1)
        held, share = size_text((total_gib - free_gib) * GIB), int(100 * free_gib / max(total_gib, 0.01)) / 100
        return f"Something else holds {held} of the card, so a utilization of {share:.2f} is the most that fits."
    lengths = (r"estimated maximum model length is (\d{1,9})", r"can be stored in kv cache \((\d{1,9})\)")
    if hit := log.last(*lengths, since=since):
        return f"A length of {int(hit.groups[0]):,} tokens is the most that fits."
    purpose, where = _PURPOSES.get(shortage.buffer), f" on {shortage.device}" if shortage.device else ""
    if shortage.size:
        return f"A request for {size_text(shortage.size)}{where}{f', for {purpose},' if purpose else ''} was refused."
    return f"It was wanted for {purpose}{where}." if purpose else ""


def pytorch_findings(log: Log, since: int, program: Frontend | None, machine: Machine | None) -> Iterator[Finding]:
    """Explain PyTorch's figures: who holds the card, whether it is fragmented, and whether other cards are idle."""
    if not (message := log.last(*_PYTORCH_FULL, since=since)):
        return
    card, total = int(message.groups[0]), message.size(1)

    def sizes(*patterns: str) -> list[Hit]:
        near = (hit for hit in log.find(*patterns) if -400 < hit.place - message.place < 1200)
        hits = sorted(near, key=lambda hit: abs(hit.place - message.place))
        return [hit for hit in hits if hit.place == hits[0].place]

    def size(*patterns: str) -> int | None:
        return next((hit.size() for hit in sizes(*patterns)), None)

    wanted, free = size(rf"tried to allocate {SIZE}"), size(rf"of which {SIZE} is free", rf"allocated; {SIZE} free")
    allocated = size(rf"allocated memory {SIZE} is allocated by pytorch", rf"capacity; {SIZE} already allocated")
    idle = size(rf"and {SIZE} is reserved by pytorch but unallocated", rf"free; {SIZE} cached")
    if allocated is not None and (reserved := size(rf"free; {SIZE} reserved in total")) is not None:
        idle = max(reserved - allocated, 0)
    holders = {hit.groups[0]: hit.size(1) for hit in sizes(rf"process (\d{{1,9}}) has {SIZE} memory in use")}
    own = size(rf"this process has {SIZE} memory in use")
    evidence = evidence_of(message)
    if free is not None and allocated is not None:
        yield _holders(card, total, free, own or allocated + (idle or 0), holders, evidence)
    if idle is not None and wanted is not None:
        yield _fragmentation(idle, wanted, free or 0, total, evidence)
    count = log.last(*_CARD_COUNTS)
    cards = max(int(count.groups[0]) if count else 0, len(machine.gpus) if machine else 0)
    full_cards = {hit.groups[0] for hit in log.find(*_PYTORCH_FULL)}
    if cards > 1 and len(full_cards) == 1 and not log.last(*_SHARDED, since=since):
        fix = _SHARDING.get(program or Frontend.PYTORCH, 'Load it with `device_map="auto"`.').format(cards=cards)
        detail = f"The host has {cards} cards, and the log shows only GPU {card} as full."
        yield warning("not_sharded", "The model may not be sharded.", detail, evidence_of(count, message), fix)


def _holders(card: int, total: int, free: int, own: int, holders: dict[str, int], evidence: tuple[str, ...]) -> Finding:
    state = f"GPU {card} has {size_text(total)}, of which {size_text(free)} is free."
    listed = " ".join(f"Process {pid} holds {size_text(size)}." for pid, size in list(holders.items())[:6])
    others = total - free - own
    # A CUDA context takes up to a GiB that PyTorch does not count as its own.
    if others > max(_NOTABLE_SHARE * total, 1.2 * GIB):
        detail = f"{state} This program has {size_text(own)}, and others about {size_text(others)}. {listed}"
        fix = "Find them with `nvidia-smi` and stop them, or choose another card with `CUDA_VISIBLE_DEVICES`."
        return warning("gpu_holders", f"Other programs hold much of GPU {card}.", detail.strip(), evidence, fix)
    detail = f"{state} {listed or f'PyTorch holds {size_text(own)}.'}"
    fix = "Closing other programs will not help: this one must take less."
    return Finding("gpu_holders", f"GPU {card} is held by this program itself.", detail, evidence, fix)


def _fragmentation(idle: int, wanted: int, free: int, total: int, evidence: tuple[str, ...]) -> Finding:
    figures = f"{size_text(idle)} is reserved by PyTorch but unallocated"
    if idle + free >= wanted and idle >= _FRAGMENTED_SHARE * total:
        detail = f"{figures}, yet no piece of it could hold {size_text(wanted)}."
        fix = "Set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`."
        return warning("fragmentation", "Fragmentation is plausible.", detail, evidence, fix)
    why = "less than was asked for" if idle + free < wanted else f"{idle / max(total, 1):.0%} of the card"
    fix = "The message's own advice, to set `PYTORCH_CUDA_ALLOC_CONF`, would gain little."
    return Finding("no_fragmentation", "Fragmentation is not the cause.", f"Only {figures}: {why}.", evidence, fix)
