"""Runs one request whose only purpose is to show both speeds. It belongs to no chat, and its text is dropped."""

from collections.abc import Mapping

from elbowroom.app.common.errors import Problem
from elbowroom.app.common.jobs import Job
from elbowroom.app.common.tables import resource_path
from elbowroom.app.engine.reading import Reading
from elbowroom.app.planning.plan import Plan
from elbowroom.app.serving.own_request import OwnRequest
from elbowroom.app.session.supervisor import Supervisor
from elbowroom.app.session.tickets import Ticket

CLIENT = "Test prompt"
_SECONDS = 12  # Each phase should take about this long on a slow computer, and a quick one ends sooner.
_CHARACTERS_PER_TOKEN = 4.5
_FEWEST_READ = 300  # tokens. A card reads far fewer in less time than it takes to start.
_FEWEST_WRITTEN, _MOST_WRITTEN = 24, 192


def run_test_prompt(supervisor: Supervisor, job: Job) -> Reading:
    """Load or wake the current model if need be, and return what the engine measured."""
    if not supervisor.catch_up().active:
        supervisor.load_again()
        supervisor.catch_up()
    request = _Request(supervisor, "/completion", CLIENT)
    job.run(request.send(Ticket(own=True)))
    if error := request.reading.error:
        raise Problem(f"The test prompt failed: {error}.", "Try again, or start the model again.")
    return request.reading


def request_for(plan: Plan) -> dict[str, object]:
    """Size the request to the model's speed and context. It fits even at one token for each character."""
    text, context = resource_path("test_prompt.txt").read_text(encoding="utf-8"), plan.context_per_request
    read = max(_SECONDS * plan.speed.prefill.value, _FEWEST_READ)
    written = min(max(_SECONDS * plan.speed.decode.value, _FEWEST_WRITTEN), _MOST_WRITTEN, context // 5)
    prompt = " ".join(text.split())[: int(min(read * _CHARACTERS_PER_TOKEN, context / 2))]
    return {
        "prompt": prompt.rpartition(" ")[0],
        "n_predict": int(written),
        "ignore_eos": True,
        "cache_prompt": False,
        "stream": True,
    }


class _Request(OwnRequest):
    def content(self) -> Mapping[str, object]:
        return request_for(plan) if (plan := self.supervisor.status.plan) else {}

    def take(self, status: int, chunk: bytes) -> None:
        """The meter has taken all that matters."""
