"""Answers the routes of llama.cpp's router, and those that a model need not be woken for."""

import asyncio
import re
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

from starlette.requests import Request
from starlette.responses import Response

from elbowroom.app.planning.inputs.extra_flags import saves_own_slots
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

    async def answer(self, request: Request, body: bytes, reply: ClientReply) -> Response | None:
        """Answer a request here, or return None if it is the engine's to answer."""
        path, current, posts = request.scope["path"], self._controls.current(), request.method == "POST"
        if found := _MODELS.fullmatch(path):
            return await self._about_models(request.method, found[1], body, reply)
        if path == "/props" and not posts:
            return await self._properties(request.query_params.get("model"), current)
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

    async def _properties(self, name: str | None, current: ServedModel | None) -> Response | None:
        named = await off_thread(lambda: self._controls.named_by(name)) if name else None
        model = named or current or await off_thread(self._controls.usual_model)
        if model and model.state is ModelState.LOADED:
            return None
        props: Json = {"default_generation_settings": {"params": {}, "n_ctx": model.context if model else 0}}
        if not model:
            return json_response(props | {"role": "router", "max_instances": 1, "models_autoload": True})
        props |= {
            "model_alias": model.id,
            "modalities": {"vision": model.request.goal.vision, "audio": False},
            "chat_template_caps": dict.fromkeys(("supports_tools", "supports_tool_calls"), model.calls_tools),
        }
        return json_response(props | model.info.props | {"is_sleeping": True})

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

        admission = self._dispatcher.admit(ticket := Ticket(model=model, named=self._controls.routes_by_name()))
        self._loads.add(task := asyncio.ensure_future(load()))
        task.add_done_callback(self._loads.discard)
        return json_response({"success": True})

    async def _unload(self, model: ServedModel) -> Response:
        if model.state is ModelState.UNLOADED:
            return error_response(400, "model is not running", "invalid_request_error")
        await off_thread(self._controls.unload)
        return json_response({"success": True})

    async def _follow(self, reply: ClientReply) -> NoReturn:
        """Stream the models' changes of state until the client hangs up."""
        loop, changes = asyncio.get_running_loop(), asyncio.Queue[ServedModel | None]()
        last = self._controls.current()
        stop = self._controls.watch(lambda model: loop.call_soon_threadsafe(changes.put_nowait, model))
        pings = asyncio.ensure_future(reply.keep_alive())
        try:
            await reply.send_event(PING)
            while True:
                now = await changes.get()
                if last and not (now and now.id == last.id) and last.state is not ModelState.UNLOADED:
                    await reply.send_event(_change(replace(last, state=ModelState.UNLOADED)))
                if now and not (last and (now.id, now.state) == (last.id, last.state)):
                    await reply.send_event(_change(now))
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
    inputs = ["text", *(["image"] if model.request.goal.vision else [])]
    return {
        "object": "model",
        "created": 0,
        "owned_by": "llamacpp",
        "architecture": {"input_modalities": inputs, "output_modalities": ["text"]},
        **own,
        "id": model.id,
        "calls_tools": model.calls_tools,
        "status": {"value": model.state, **({"failed": True, "exit_code": 1} if model.failed else {})},
        "meta": {"n_ctx_train": model.trained_context, **own.get("meta", {}), "n_ctx": model.context},
    }


def _change(model: ServedModel) -> bytes:
    ending = {"exit_code": int(model.failed)} if model.state is ModelState.UNLOADED else {}
    return data_event({"model": model.id, "event": "status_change", "data": {"status": model.state, **ending}})
