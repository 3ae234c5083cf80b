"""Chooses the model that answers a request, by its route and the name in it, and notes what came of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from elbowroom.app.common.text import one_line
from elbowroom.app.history.request_log import ServedRequest, client_name
from elbowroom.app.models.catalog import recommended
from elbowroom.app.models.shape import ModelRole
from elbowroom.app.planning.inputs.extra_flags import extra_flags
from elbowroom.app.serving.client_reply import ClientReply, bad_request, off_thread
from elbowroom.app.serving.client_request import ClientRequest, RequestOptions
from elbowroom.app.serving.model_names import means_any_model, nearest_names
from elbowroom.app.serving.relay import Relay
from elbowroom.app.session.tickets import (
    Dispatcher,
    GatewayControls,
    ModelState,
    ServedModel,
    Ticket,
    UnknownModel,
    WrongModel,
)

# With one of these after `--`, the user has made a model's engine answer the other role's routes.
_FLAGS_FOR = {ModelRole.EMBEDDING: {"--embedding", "--embeddings"}, ModelRole.RERANKING: {"--rerank", "--reranking"}}
_OWN_PROJECTOR = {"-mm", "--mmproj", "-mmu", "--mmproj-url"}
_MOST_NAMED = 3
_BYTES_A_TOKEN = 3  # English has about four, and code or Chinese about three.


class Routing:
    def __init__(self, dispatcher: Dispatcher, controls: GatewayControls) -> None:
        self._dispatcher, self._controls = dispatcher, controls

    async def answer(
        self, request: Request, asked: ClientRequest, reply: ClientReply, options: RequestOptions
    ) -> Response | None:
        """Have a model answer a request. Return a refusal that needed no model, or None once the reply is sent."""
        name, relay, failure = one_line(asked.model[:200], 80), None, ""
        try:
            if asked.mistake:
                failure = "The request was not valid."
                return bad_request(asked.mistake, asked.api)
            model, named = await self._model_for(asked)
            name = model.id if model else name
            ticket = Ticket(model=model, named=named, is_chat=asked.is_chat, keep_seconds=options.keep_seconds)
            if model and asked.has_media and (projector := await self._projector_for(model)):
                ticket = replace(ticket, projector=projector, named=True)
            await (relay := Relay(request, _fitted(asked, model, options), reply, self._dispatcher)).run(ticket)
        except WrongModel as wrong:
            failure = str(wrong)
            return bad_request(failure, asked.api)
        except UnknownModel as unknown:
            failure = str(unknown)
            raise
        finally:
            if asked.role:  # Counting tokens and the like would crowd the real requests out.
                self._note(request, name, relay, failure)
        return None

    async def _model_for(self, asked: ClientRequest) -> tuple[ServedModel | None, bool]:
        # A thread for each request would cost a quick embedding a good part of its time.
        for model in self._controls.resident():
            if model.id == asked.model and model.state is ModelState.LOADED and can_answer(model, asked.role):
                return model, True
        return await off_thread(lambda: model_for(self._controls, asked.model, asked.role))

    async def _projector_for(self, model: ServedModel) -> Path | None:
        """Return the projector to load for an image, or None if the engine has the user's own."""
        if not _OWN_PROJECTOR.isdisjoint(extra_flags(model.request.goal.pins)):
            return None
        if projector := await off_thread(lambda: self._controls.projector_of(model)):
            return projector
        raise WrongModel(
            f"{one_line(model.id, 80)} cannot take images or sound, since no projector lies beside its file.",
            "If the model has one (a file with mmproj in its name), put it into the same folder. "
            "Otherwise name a model that can see.",
        )

    def _note(self, request: Request, model: str, relay: Relay | None, failure: str) -> None:
        reading, current = relay.reading if relay else None, self._controls.current()
        if relay and not (failure := relay.failure) and reading and reading.error:
            failure = f"{reading.error[0].upper()}{reading.error[1:]}."
        client, route = client_name(request.headers.get("user-agent", "")), request.scope["path"]
        is_current = current is not None and current.id == model
        self._controls.requests.add(ServedRequest(client, model, route, reading, failure, is_current))


def _fitted(asked: ClientRequest, model: ServedModel | None, options: RequestOptions) -> ClientRequest:
    """Fit what the client asks for to what this model can do."""
    if not model:
        return asked
    if asked.only_reads:
        truncates = asked.truncates or options.truncates
        longest = min(model.context, (truncates and options.longest_context) or model.context)
        return replace(asked, longest_context=longest, truncates=truncates)
    longest = min(options.longest_context, model.trained_context or 0)
    if not longest or model.request.unextended().goal.pins.ctx_size is not None:  # Only the user may change that.
        return asked
    # The engine refuses only a prompt that does not fit. An answer that does not would just stop short.
    likely = 0 if asked.has_media else len(asked.body) // _BYTES_A_TOKEN + asked.answer_tokens
    return replace(asked, longest_context=longest, likely_tokens=likely if min(likely, longest) > model.context else 0)


def can_answer(model: ServedModel, role: ModelRole | None) -> bool:
    """Tell whether a model answers the routes of this role. None stands for those that any model answers."""
    if role is None or model.role is role or (role.writes and model.role.writes):
        return True
    return not _FLAGS_FOR.get(role, set()).isdisjoint(extra_flags(model.request.goal.pins))


def model_for(controls: GatewayControls, name: str, role: ModelRole | None) -> tuple[ServedModel | None, bool]:
    """Return the model for a request, and whether no other will do. This may scan the disk."""
    if role and not role.writes:
        return _reader_for(controls, name, role), True
    if named := controls.named_by(name):
        return _checked(controls, named, role), True
    if not controls.routes_by_name():  # `run` answers with its one model
        current = controls.current()
        return current and _checked(controls, current, role), False
    # Editors that fill in the middle often name no model.
    if role is ModelRole.AUTOCOMPLETE and (completers := _with_role(controls, role)):
        return completers[0], True
    if not (usual := controls.usual_model()) and (current := controls.current()) and current.request.is_trial:
        what = "Elbowroom is comparing models, and none has been chosen for requests that name no model."
        raise WrongModel(what, _what_to_use(_with_role(controls, ModelRole.CHAT), ModelRole.CHAT, name))
    return usual, False


def _reader_for(controls: GatewayControls, name: str, role: ModelRole) -> ServedModel:
    """Return an embedding or reranking model. No other stands in for it, since two models' vectors must not mix."""
    if found := controls.find(name, anywhere=True) if name.strip() else None:
        return _checked(controls, found, role)
    current, is_open = controls.current(), means_any_model(name)
    if current and not controls.routes_by_name() and can_answer(current, role) and (is_open or current.role.writes):
        return current  # The user has started it for this.
    candidates = _with_role(controls, role)
    if role is ModelRole.RERANKING and candidates and is_open:  # Scores are not kept, so they cannot mix.
        return candidates[0]
    if not name.strip():
        raise WrongModel(f"The request must name {role.noun}.", _what_to_use(candidates, role, name))
    raise UnknownModel(name, _what_to_use(candidates, role, name))


def _checked(controls: GatewayControls, model: ServedModel, role: ModelRole | None) -> ServedModel:
    if not role or can_answer(model, role):
        return model
    what = f"{one_line(model.id, 80)} is {model.role.noun}, and this request needs {role.noun}."
    raise WrongModel(what, _what_to_use(_with_role(controls, role), role, model.id))


def _with_role(controls: GatewayControls, role: ModelRole) -> list[ServedModel]:
    return [each for each in controls.models(anywhere=True) if each.role is role]


def _what_to_use(candidates: Sequence[ServedModel], role: ModelRole, name: str) -> str:
    if candidates:
        names = nearest_names(name, (each.id for each in candidates))
        return f"Name one that is here: {', '.join(repr(one_line(each, 80)) for each in names[:_MOST_NAMED])}."
    if role is ModelRole.CHAT:
        return "Get one in Elbowroom first."
    return f"Get one on Elbowroom's Models page, or with `elbowroom pull {recommended(role).repo}`."
