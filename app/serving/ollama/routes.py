"""Answers Ollama's routes. Those that need a model are translated, and handed to the ordinary routing."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Send

from elbowroom.app import VERSION
from elbowroom.app.common.text import one_line
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.serving.client_reply import CORS, error_response, json_response, off_thread, refusal, unexpected
from elbowroom.app.serving.client_request import RequestOptions
from elbowroom.app.serving.ollama.models import as_openai_model, has_raw_vectors, running, shown, tags
from elbowroom.app.serving.ollama.replies import InnerReply, TextReply, ollama_error, shortened
from elbowroom.app.serving.ollama.requests import (
    CHAT_ROUTE,
    ForChat,
    ForEmbeddings,
    ForGenerate,
    ForModel,
    ForText,
    Mistake,
    chat_request,
    generate_request,
    packed_context,
    read_request,
    without_oldest_turns,
)
from elbowroom.app.serving.routing import model_for
from elbowroom.app.session.tickets import (
    Dispatcher,
    Ending,
    GatewayControls,
    Json,
    ModelState,
    ServedModel,
    Ticket,
    Unavailable,
    UnknownModel,
    WrongModel,
)
from elbowroom.app.store.schema import BadValue

Route = Callable[[Request, bytes, Send, RequestOptions], Awaitable[Response | None]]

_OLLAMA_VERSION = "0.32.15"  # Clients choose features by it, so it is the release whose API this follows.
_READ = ("/", "/api/version", "/api/tags", "/api/ps")
_POSTED = ("/api/chat", "/api/generate", "/api/embed", "/api/embeddings", "/api/show", "/api/pull")
_IMPORT = (
    "Put its GGUF file in a folder, and add that on the Models page, or with `elbowroom models --add-folder FOLDER`."
)
_REFUSED = {
    "create": f"Elbowroom does not create models. {_IMPORT} Send a system prompt and options with each request.",
    "blobs": f"Elbowroom takes no uploads of a model. {_IMPORT}",
    "copy": "Elbowroom does not copy models. A model's name is that of its file, so rename or link the file.",
    "push": "Elbowroom does not publish models. Upload the GGUF file with the tools of the place that is to hold it.",
    "delete": "Programs may not delete models. Use the Models page, or `elbowroom models --delete MODEL`.",
}
_PULL = "Programs may not start a download. Add the model on the Models page, or with `elbowroom pull`."


def is_ollama_route(request: Request) -> bool:
    return bool(request.scope["path"] == "/" or request.scope["path"].startswith("/api/"))


def refused_at_once(request: Request) -> Response | None:
    """Refuse a route that we do not offer before its body is read, which may be a whole model."""
    path = request.scope["path"]
    if advice := _REFUSED.get(path.removeprefix("/api/").partition("/")[0]):
        return ollama_error(501, advice)
    if path not in (*_READ, *_POSTED):
        return ollama_error(404, "There is no such route.")
    if request.method not in (methods := ("GET", "HEAD") if path in _READ else ("POST",)):
        return ollama_error(405, f"{path} takes {methods[0]}.")
    return None


class OllamaRoutes:
    def __init__(self, dispatcher: Dispatcher, controls: GatewayControls, route: Route) -> None:
        self._dispatcher, self._controls, self._route = dispatcher, controls, route

    async def answer(self, request: Request, body: bytes, send: Send) -> Response | None:
        """Return the answer, or None once it has been sent. An error may still be in the form of our other routes."""
        try:
            return await self._answer(request, body, send)
        except (Mistake, WrongModel) as mistake:
            return ollama_error(400, str(mistake))
        except BadValue as bad:
            return ollama_error(400, f"In the request, {bad}.")
        except RecursionError:
            return ollama_error(400, "The request is nested too deeply.")
        except UnknownModel as unknown:  # Clients look for the first words.
            return ollama_error(404, f"model not found. {unknown}")
        except Unavailable as cause:
            return refusal(cause)

    async def answer_as_openai(self, request: Request) -> Response:
        """Answer the list of models at Ollama's port, without what llama.cpp's router adds to it."""
        path, controls = request.scope["path"], self._controls
        if request.method == "GET" and path == "/v1/models":
            listed = await off_thread(lambda: list(map(as_openai_model, controls.models())))
            return json_response({"object": "list", "data": listed})
        if request.method == "GET" and path.startswith("/v1/models/"):
            name = path.removeprefix("/v1/models/")
            return json_response(await off_thread(lambda: as_openai_model(controls.require(name))))
        return error_response(404, "There is no such route at Ollama's port.", "not_found_error")

    async def _answer(self, request: Request, body: bytes, send: Send) -> Response | None:
        match request.scope["path"].removeprefix("/api/"):
            case "version":
                return json_response({"version": _OLLAMA_VERSION, "elbowroom": VERSION})
            case "tags":
                return json_response(await off_thread(lambda: tags(self._controls.models())))
            case "ps":
                return json_response(await off_thread(lambda: running(self._controls.models())))
            case "show":
                model = await self._model(read_request(ForModel, body))
                return json_response(await off_thread(lambda: shown(model)))
            case "pull":
                return await self._pull(read_request(ForModel, body))
            case "chat":
                return await self._chat(request, read_request(ForChat, body), send)
            case "generate":
                return await self._generate(request, read_request(ForGenerate, body), send)
            case "embed":
                return await self._embed(request, read_request(ForEmbeddings, body))
            case "embeddings":
                return await self._embed_one(request, read_request(ForEmbeddings, body))
        return PlainTextResponse("Ollama is running", headers=CORS)  # Clients compare these very words.

    async def _pull(self, asked: ForModel) -> Response:
        """Succeed for a model that is here, since many programs pull theirs at every start."""
        try:
            await off_thread(lambda: self._controls.require(asked.model))
        except UnknownModel as unknown:
            return ollama_error(501, f"{unknown.what} {_PULL}")
        return json_response({"status": "success"})

    async def _chat(self, request: Request, asked: ForChat, send: Send) -> Response | None:
        if not asked.messages:
            return TextReply(asked, send).without_text(await self._load_or_unload(asked))
        # llama.cpp would leave the tools out in silence. Clients look for these words, and then ask without any.
        if asked.tools and not (await self._model(asked)).calls_tools:
            raise Mistake(f"{one_line(asked.model, 80)} does not support tools: its chat template has none.")
        return await self._write(request, asked, CHAT_ROUTE, chat_request(asked), send)

    async def _generate(self, request: Request, asked: ForGenerate, send: Send) -> Response | None:
        if not (asked.prompt or asked.suffix or asked.images):
            return TextReply(asked, send).without_text(await self._load_or_unload(asked))
        return await self._write(request, asked, *generate_request(asked), send)

    async def _write(self, request: Request, asked: ForText, path: str, content: Json, send: Send) -> Response | None:
        reply = TextReply(asked, send)
        try:
            await self._ask(request, path, content, reply.take, asked.wishes)
            while asked.truncate and (shorter := _cut_to_fit(content, reply.inner.error, asked.wishes)):
                content, reply.inner = shorter, InnerReply()
                await self._ask(request, path, content, reply.take, asked.wishes)
            continues = isinstance(asked, ForGenerate) and path == CHAT_ROUTE
            return await reply.end({"context": packed_context(content["messages"], reply.text)} if continues else {})
        except Exception as error:
            if not reply.has_begun:
                raise
            return await reply.fail(unexpected(error))

    async def _embed(self, request: Request, asked: ForEmbeddings) -> Response:
        if not asked.input:
            await self._load_or_unload(asked, ModelRole.EMBEDDING)
            return json_response({"model": asked.model, "embeddings": []})
        started, wishes = time.monotonic_ns(), replace(asked.wishes, truncates=asked.truncate)
        reply = await self._vectors(request, {"model": asked.model, "input": asked.input}, wishes)
        if isinstance(reply, Response):
            return reply
        rows = sorted(reply["data"], key=lambda row: row["index"])
        return json_response(
            {
                "model": asked.model,
                "embeddings": [shortened(row["embedding"], asked.dimensions) for row in rows],
                "total_duration": time.monotonic_ns() - started,
                "prompt_eval_count": reply["usage"]["prompt_tokens"],
            }
        )

    async def _embed_one(self, request: Request, asked: ForEmbeddings) -> Response:
        if not asked.prompt:
            await self._load_or_unload(asked, ModelRole.EMBEDDING)
            return json_response({"embedding": []})
        model = await self._model(asked, ModelRole.EMBEDDING)
        scaling = {"embd_normalize": -1} if await off_thread(lambda: has_raw_vectors(model)) else {}
        reply = await self._vectors(request, {"model": asked.model, "input": asked.prompt, **scaling}, asked.wishes)
        return reply if isinstance(reply, Response) else json_response({"embedding": reply["data"][0]["embedding"]})

    async def _vectors(self, request: Request, content: Json, wishes: RequestOptions) -> Json | Response:
        inner, replies = InnerReply(), []

        async def take(message: Message) -> None:
            replies.extend(inner.take(message))

        await self._ask(request, "/v1/embeddings", content, take, wishes)
        return replies[0] if replies else inner.failure()

    async def _ask(self, request: Request, path: str, content: Json, take: Send, wishes: RequestOptions) -> None:
        """Send a request to our own routing. It keeps the client's name, under which it is metered."""
        headers = [pair for pair in request.headers.raw if pair[0] == b"user-agent"]
        headers.append((b"content-type", b"application/json"))
        scope = {**request.scope, "path": path, "raw_path": path.encode(), "query_string": b"", "headers": headers}
        body = json.dumps(content, ensure_ascii=False).encode(errors="replace")
        if response := await self._route(Request(scope), body, take, wishes):
            await response(scope, request.receive, take)

    async def _model(self, asked: ForModel, role: ModelRole | None = None) -> ServedModel:
        controls, name = self._controls, asked.model
        return await off_thread(lambda: model_for(controls, name, role)[0] or controls.require(name))

    async def _load_or_unload(self, asked: ForModel, role: ModelRole | None = None) -> str:
        """Do what a request without any text means, and return Ollama's word for it."""
        model = await self._model(asked, role)
        if asked.keep_alive == 0:
            if model.state is not ModelState.UNLOADED:
                await off_thread(lambda: self._controls.unload(model))
            return "unload"
        ticket = Ticket(model=model, named=True, is_chat=model.role is ModelRole.CHAT, keep_seconds=asked.keep_alive)
        try:
            await asyncio.wrap_future(self._dispatcher.admit(ticket))
        finally:
            self._dispatcher.release(ticket, Ending.DROPPED)  # The engine was not asked, so it has shown no life.
        return "load"


def _cut_to_fit(content: Json, error: Json | None, wishes: RequestOptions) -> Json | None:
    """Return a shorter conversation if the engine has refused this one for its length."""
    match error:
        case {"n_prompt_tokens": int(tokens), "n_ctx": int(context)} if tokens >= context > 0:
            # The context grows for a prompt that fits the client's limit, so the first cut is only down to that.
            limit = wishes.longest_context
            return without_oldest_turns(content, tokens, limit if context < limit <= tokens else context)
    return None
