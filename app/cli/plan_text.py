"""Plans for people to read."""

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from elbowroom.app.cli.terminal import console
from elbowroom.app.common.text import printable
from elbowroom.app.common.units import duration_text, mib, rate_text, size_text
from elbowroom.app.engine.export import OWN_SHELL, export
from elbowroom.app.planning.plan import Estimate, Plan, Recommendation
from elbowroom.app.planning.speed.times import PART_NAMES
from elbowroom.app.planning.wording.feel import reading_feel
from elbowroom.app.planning.wording.verdict import Verdict, verdict_on


def plan_headline(plan: Plan) -> str:
    return f"{plan.model.name}: {plan.summary}"


def verdict_text(verdict: Verdict) -> Text:
    more = (verdict.fix and f"Best change: {verdict.fix.summary}", verdict.why and f"Why: {verdict.why}")
    rest = "".join((f" {verdict.ceiling}".rstrip(), *(f"\n{line}" for line in more if line)))
    return Text.assemble((printable(verdict.feel), "bold"), printable(rest))


def print_recommendation(recommendation: Recommendation) -> None:
    out, plan = console(), recommendation.best
    out.print(verdict_text(verdict_on(plan)), soft_wrap=not out.is_terminal)
    out.print(Text(printable(f"\n{plan_headline(plan)}"), style="bold"))
    for warning in plan.warnings:
        out.print(Text(printable(f"Warning: {warning}"), style="yellow"))
    tables = [
        _speeds(plan),
        *([_token_time(plan)] if plan.role.writes else []),
        _memory(plan),
        *([_quants(recommendation)] if recommendation.plans[1:] else []),
    ]
    for table in tables:
        out.print(Padding(table, (1, 0, 0, 0), expand=False))
    _print_list(out, "Other files, which are not quants of it", plan.model.side_files)
    _print_list(out, "Why", plan.reasons)
    _print_list(out, "What would help", [alternative.summary for alternative in plan.alternatives])
    out.print(Text("\nThe same by hand", style="bold"))
    out.print(export(plan, OWN_SHELL), soft_wrap=True)


def _table(first: str, *figures: str) -> Table:
    table = Table(first, box=None, pad_edge=False)
    for heading in figures:
        table.add_column(heading, justify="right")
    return table


def _speeds(plan: Plan) -> Table:
    def cell(speed: Estimate) -> str:
        return f"{rate_text(speed.value)} ({rate_text(speed.low)} to {rate_text(speed.high)})"

    source = f"Speeds are predicted from {plan.speed.source.words}."
    if not plan.role.writes:
        table = _table("Predicted tokens/s", "Short input", "Longest input")
        longest = plan.context_per_request / plan.prompt_time_at(plan.context_per_request, 0).total
        table.add_row("Reading", cell(plan.speed.prefill), rate_text(longest))
        table.caption, table.caption_justify = source, "left"
        return table
    table = _table("Predicted tokens/s", "Empty context", "Full context")
    table.add_row("Reading the prompt (prefill)", cell(plan.speed.prefill), cell(plan.speed.prefill_full))
    table.add_row("Writing (decode)", cell(plan.speed.decode), cell(plan.speed.decode_full))
    table.caption, table.caption_justify = f"At that pace, {reading_feel(plan)} to read. {source}", "left"
    return table


def _token_time(plan: Plan) -> Table:
    time, table = plan.speed.token_time, _table("Where a token's time goes", "Predicted", "Share")
    for part, seconds in time.parts().items():
        if seconds >= 0.005 * time.total:
            table.add_row(PART_NAMES[part], duration_text(seconds), f"{seconds / time.total:.0%}")
    return table


def _memory(plan: Plan) -> Table:
    machine = plan.situation.machine
    head = ["Head"] if plan.settings.context.guesses else []
    cache = ["Cache"] if plan.held_by_cards > plan.gpu_weights else []
    columns = ("Weights", *cache, "Context", "Scratch", *head, "Overhead", "Reserve", "Free now")
    table = _table(f"MiB, {plan.memory.source}", *columns)
    rows = [(gpu.name, use, gpu.free) for gpu, use in zip(machine.gpus, plan.memory.gpus, strict=True)]
    for name, use, free in (*rows, ("System memory", plan.memory.host, machine.ram.available)):
        sizes: tuple[int, ...] = (use.buffers.weights, *([use.expert_cache] if cache else []))
        sizes += (use.buffers.context - use.expert_cache, use.buffers.compute)
        sizes += (*([use.buffers.head] if head else []), use.overhead, use.reserve, free)
        table.add_row(name, *(str(mib(size)) for size in sizes))
    return table


def _quants(recommendation: Recommendation) -> Table:
    rates = ("Reads/s", "Writes/s") if recommendation.best.role.writes else ("Reads/s",)
    table = _table("Quant", "Size", "Quality", "GPU layers", *rates, "")
    for plan in recommendation.plans:
        chosen = plan.variant is recommendation.best.variant
        plan = recommendation.best if chosen else plan
        speeds = (rate_text(plan.speed.prefill.value), rate_text(plan.speed.decode.value))[: len(rates)]
        mark = "does not fit" if not plan.fits else "recommended" if chosen else ""
        cells = (plan.variant.quant, size_text(plan.variant.size), plan.quality.label, str(plan.gpu_layers))
        table.add_row(*cells, *speeds, mark, style="bold" if chosen else None)
    return table


def _print_list(out: Console, title: str, items: list[str] | tuple[str, ...]) -> None:
    if items:
        grid = Table.grid(padding=(0, 1))
        for item in items:
            grid.add_row("-", printable(item))
        out.print(Text(f"\n{title}", style="bold"), grid, sep="\n")
