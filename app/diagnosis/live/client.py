"""What a client asks for, and llama.cpp leaves out."""

from elbowroom.app.diagnosis.finding import Finding, warning
from elbowroom.app.diagnosis.live.observation import Observation


def tools_dropped(seen: Observation) -> Finding | None:
    if not (reading := next((each for each in reversed(seen.readings) if each.dropped_tools), None)):
        return None
    return warning(
        "tools_dropped",
        "The model cannot use OpenAI's built-in tools.",
        "A request offered a built-in tool, such as web search, which needs OpenAI's own servers or models. "
        "The model sees the tools that the client defines itself, including those of MCP servers.",
        (f"Built-in tools left out of request {reading.number}: {reading.dropped_tools}",),
        "Turn that tool off in the client, or give the client an MCP server that does the same job.",
    )
