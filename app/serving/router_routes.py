"""Answers the routes of llama.cpp's router, and those that a model need not be woken for."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from starlette.requests import Request
from starlette.responses import Response

from elbowroom.app.common.units import mib
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import extra_flags, saves_own_slots
from elbowroom.app.serving.client_reply import (
    CORS,
    PING,
    ClientReply,
    data_event,
    error_response,
    json_response,
    off_thread,
    refusal,
)
from elbowroom.app.serving.client_request import read_client_request
from elbowroom.app.session.tickets import (
    Dispatcher,
    Ending,
    GatewayControls,
    Json,
    ModelState,
    ServedModel,
    Ticket,
    Unavailable,
)

_MODELS = re.compile(r"(?:/v1)?/models(?:/(.+))?")
# Only a loaded model can answer these routes of llama-server.
_NEEDS_MODEL = re.compile(
    r"(/v1)?/((chat/)?completions?(/input_tokens)?|responses(/input_tokens)?|messages(/count_tokens)?|infill"
    r"|embeddings?|rerank(ing)?|(de)?tokenize|apply-template|lora-adapters|audio/\w+|tts|systemone|slots/\d+)"
)


def needs_model(request: Request) -> bool:
    return request.method == "POST" and _NEEDS_MODEL.fullmatch(request.scope["path"]) is not None


class RouterRoutes:
    def __init__(self, dispatcher: Dispatcher, controls: GatewayControls) -> None:
        self._dispatcher, self._controls = dispatcher, controls
        self._loads: set[asyncio.Future[None]] = set()

    async def answer(
        self, request: Request, body: bytes, reply: ClientReply, named: ServedModel | None
    ) -> Response | None:
        """Answer a request here, or return None if it is the engine's to answer. The query may have `named` a model."""
        path, current, posts = request.scope["path"], named or self._controls.current(), request.method == "POST"
        if found := _MODELS.fullmatch(path):
            return await self._about_models(request.method, found[1], body, reply)
        if path == "/props":
            return await self._properties(current, posts)
        if path.startswith("/slots/") and not (current and saves_own_slots(current.request.goal.pins)):
            what = "Elbowroom saves the slots itself. To do it yourself, start the model with -- --slot-save-path DIR."
            return error_response(501, what, "not_supported_error")
        if (current and current.state is ModelState.LOADED) or needs_model(request):
            return None
        if path == "/slots":
            slots = range(current.info.props.get("total_slots", 0)) if current else ()
            return json_response(
                [
                    {"id": each, "n_ctx": current and current.context, "speculative": False, "is_processing": False}
                    for each in slots
                ]
            )
        if path == "/lora-adapters":
            return json_response([])
        if path == "/metrics":
            return Response("", headers=CORS, media_type="text/plain")
        return error_response(404, "There is no such route.", "not_found_error")

    async def _about_models(self, method: str, rest: str | None, body: bytes, reply: ClientReply) -> Response:
        match method, rest:
            case "GET" | "HEAD", None:
                return json_response(_listing(await off_thread(self._controls.models)))
            case "GET", "sse":
                await self._follow(reply)
            case "GET", str(name):
                return json_response(_entry(await off_thread(lambda: self._controls.require(name))))
            case "POST", "load" | "unload":
                wanted = read_client_request("", body).model
                model = await off_thread(lambda: self._controls.require(wanted))
                return self._load(model) if rest == "load" else await self._unload(model)
        return error_response(501, "Download and delete models in Elbowroom itself.", "not_supported_error")

    async def _properties(self, current: ServedModel | None, posts: bool) -> Response | None:
        if posts and current and "--props" in extra_flags(current.request.goal.pins):
            return None
        if posts:
            what = "The engine's properties cannot be changed here. Send the settings with each request."
            return error_response(501, what, "not_supported_error")
        model = current or await off_thread(self._controls.usual_model)
        # A projector is loaded at the first image, which a client would never send to an engine that says it is blind.
        is_loaded = model is not None and model.state is ModelState.LOADED
        if model and is_loaded and (model.request.goal.vision or not model.projector):
            return None
        props: Json = {"default_generation_settings": {"params": {}, "n_ctx": model.context if model else 0}}
        if not model:
            return json_response(props | {"role": "router", "max_instances": 1, "models_autoload": True})
        props |= {
            "model_alias": model.id,
            "modalities": {"vision": model.projector is not None, "audio": False},
            "chat_template_caps": dict.fromkeys(("supports_tools", "supports_tool_calls"), model.calls_tools),
        }
        known = props | model.info.props
        known["modalities"] = known["modalities"] | {"vision": model.projector is not None}
        return json_response(known | {"is_sleeping": not is_loaded})

    def _load(self, model: ServedModel) -> Response:
        """Start a load without waiting for it, as the router does.

        It takes its turn like a request, so that it cuts no answer short.
        """
        if model.state in (ModelState.LOADING, ModelState.LOADED):
            return error_response(400, "model is already running", "invalid_request_error")
        if cause := self._dispatcher.unavailable():
            return refusal(cause)

        async def load() -> None:
            try:
                with suppress(Unavailable):
                    await asyncio.wrap_future(admission)
            finally:
                self._dispatcher.release(ticket, Ending.DROPPED)

        ticket = Ticket(model=model, named=True, is_chat=model.role is ModelRole.CHAT)
        admission = self._dispatcher.admit(ticket)
        self._loads.add(task := asyncio.ensure_future(load()))
        task.add_done_callback(self._loads.discard)
        return json_response({"success": True})

    async def _unload(self, model: ServedModel) -> Response:
        if model.state is ModelState.UNLOADED:
            return error_response(400, "model is not running", "invalid_request_error")
        await off_thread(lambda: self._controls.unload(model))
        return json_response({"success": True})

    async def _follow(self, reply: ClientReply) -> NoReturn:
        """Stream the models' changes of state until the client hangs up."""
        loop, changes = asyncio.get_running_loop(), asyncio.Queue[list[ServedModel]]()
        last = {each.id: each for each in self._controls.resident()}
        stop = self._controls.watch(lambda models: loop.call_soon_threadsafe(changes.put_nowait, models))
        pings = asyncio.ensure_future(reply.keep_alive())
        try:
            await reply.send_event(PING)
            while True:
                now = {each.id: each for each in reversed(await changes.get())}
                gone = [replace(each, state=ModelState.UNLOADED) for name, each in last.items() if name not in now]
                for model in (*gone, *now.values()):
                    if model.state is not (last[model.id].state if model.id in last else ModelState.UNLOADED):
                        await reply.send_event(_change(model))
                last = now
        finally:
            pings.cancel()
            stop()


def _listing(models: list[ServedModel]) -> Json:
    """List the models. Beside OpenAI's `data`, llama-server gives a `models` list for clients of Ollama."""
    for_ollama = [
        {**next(iter(model.info.models.get("models", ())), {}), "name": model.id, "model": model.id} for model in models
    ]
    return {"object": "list", "data": list(map(_entry, models)), "models": for_ollama}


def _entry(model: ServedModel) -> Json:
    own: Json = next(iter(model.info.models.get("data", ())), {})
    said = own.get("architecture", {}).get("input_modalities", ["text"])
    inputs = list(dict.fromkeys([*said, *(["image"] if model.projector else [])]))
    memory = model.plan and model.plan.memory
    return {
        "object": "model",
        "created": 0,
        "owned_by": "llamacpp",
        **own,
        "architecture": {"output_modalities": ["text"], **own.get("architecture", {}), "input_modalities": inputs},
        "id": model.id,
        "role": model.role,
        "memory": memory and {"vram_mib": mib(memory.vram), "ram_mib": mib(memory.host.taken)},
        "calls_tools": model.calls_tools,
        "status": {"value": model.state, **({"failed": True, "exit_code": 1} if model.failed else {})},
        "meta": {"n_ctx_train": model.trained_context, **own.get("meta", {}), "n_ctx": model.context},
    }


def _change(model: ServedModel) -> bytes:
    ending = {"exit_code": int(model.failed)} if model.state is ModelState.UNLOADED else {}
    return data_event({"model": model.id, "event": "status_change", "data": {"status": model.state, **ending}})
