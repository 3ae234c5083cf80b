"""A supervisor on the real engine, and all that it has said."""

from elbowroom.app.client import Client
from elbowroom.app.common.jobs import Job
from elbowroom.app.models.opening import open_model
from elbowroom.app.planning.inputs.goal import Goal, Pins
from elbowroom.app.planning.recommendation import recommend
from elbowroom.app.planning.request import LoadRequest


class Bench:
    def __init__(self, home):
        self.client, self.events = Client(home), []
        self.supervisor = self.client.supervisor
        self._mailbox = self.supervisor.subscribe(self.events.append)

    def plan(self, path, **pins):
        self.client.engines.require(Job())
        model = open_model(str(path), self.client.home, Job())
        return recommend(model, self.client.planner.situation(Goal(pins=Pins(**pins)))).best

    def start(self, path, **pins):
        self.supervisor.load(LoadRequest(str(path), Goal(pins=Pins(**pins))))

    def of_kind(self, kind):
        self._mailbox.flush()
        return [event for event in self.events if isinstance(event, kind)]
