"""Answers the routes by which the command line controls an Elbowroom that serves. They accept only this computer."""

from dataclasses import dataclass
from ipaddress import ip_address

from starlette.requests import Request
from starlette.responses import Response

from elbowroom.app.common.errors import Problem
from elbowroom.app.engine.http_client import parse_event
from elbowroom.app.planning.inputs.goal import Purpose
from elbowroom.app.serving.client_reply import (
    error_body,
    error_response,
    json_response,
    off_thread,
)
from elbowroom.app.session.tickets import GatewayControls
from elbowroom.app.store.schema import BadValue, load

CONTROL = "/control/"


@dataclass(frozen=True)
class _Order:
    model: str = ""
    goal: Purpose | None = None
    remember: bool = False
    runner: int | None = None  # `load` follows its own model, whichever is the current one.


class ControlRoutes:
    def __init__(self, controls: GatewayControls) -> None:
        self._controls = controls

    async def answer(self, request: Request, body: bytes) -> Response:
        # `load` opens any path, so no other computer may ask.
        if not request.client or not ip_address(request.client.host).is_loopback:
            return error_response(403, "Only programs on the same computer may control Elbowroom.", "permission_error")
        controls = self._controls
        try:
            order = load(_Order, parse_event(body) or {})
            match request.method, request.scope["path"].removeprefix(CONTROL):
                case "GET", "status":
                    pass
                case "POST", "follow":
                    return json_response(await off_thread(lambda: controls.describe(order.runner)))
                case "POST", "load":
                    runner = await off_thread(lambda: controls.load(order.model, order.goal, order.remember))
                    return json_response(await off_thread(lambda: controls.describe(runner) | {"runner": runner}))
                case "POST", "unload":
                    await off_thread(controls.unload)
                case "POST", "pause":
                    controls.pause()
                    await off_thread(controls.wait_until_off_card)
                case "POST", "resume":
                    controls.resume()
                case "POST", "yield":  # the command has made its pause, and asks only whether the card is free
                    await off_thread(controls.wait_until_off_card)
                case _:
                    return error_response(404, "There is no such route.", "not_found_error")
        except BadValue as bad:
            return error_response(400, f"In the request, {bad}.", "invalid_request_error")
        except Problem as problem:
            error = error_body(409, str(problem), "invalid_request_error")
            return json_response({"error": error | {"what": problem.what, "next_step": problem.next_step}}, 409)
        return json_response(await off_thread(controls.describe))
