import pytest

from elbowroom.app.session import commands
from elbowroom.app.session.address import Serving
from tests.session.world import REQUEST, World


@pytest.fixture
def world():
    made = World(Serving(idle_seconds=5))
    made.send(commands.Load(REQUEST))
    made.ready()
    return made
