"""OpenAI's routes, for language and embedding models. An option that would be ignored is refused by name."""

from __future__ import annotations

import base64
import json
import time
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter
from fastapi.responses import Response, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from wherry_suites.generation import Ending, Sampling

from .guard import Answer
from .model import Model, Piece

Texts = str | Annotated[list[str], Field(min_length=1)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Request(_Strict):
    model: str | None = None  # there is one
    user: str | None = None


class EmbeddingRequest(_Request):
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"


class StreamOptions(_Strict):
    include_usage: bool = False


class _Generation(_Request):
    max_tokens: int | None = Field(None, ge=1)
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None
    seed: int | None = Field(None, ge=0)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    presence_penalty: float | None = Field(None, ge=0, le=0)
    frequency_penalty: float | None = Field(None, ge=0, le=0)

    def sampling(self, usual_tokens: int) -> Sampling:
        temperature = 1.0 if self.temperature is None else self.temperature
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())
        top_p = (self.top_p or 1.0) if temperature else 1.0
        return Sampling(self.max_tokens or usual_tokens, temperature, None, top_p, stop, self.seed)


class CompletionRequest(_Generation):
    prompt: Texts


class TextPart(_Strict):
    type: Literal["text"]
    text: str


class ChatMessage(BaseModel):  # clients send earlier answers back with more fields
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]

    def plain(self) -> dict[str, str]:
        content = self.content if isinstance(self.content, str) else "".join(part.text for part in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": content}


class ChatRequest(_Generation):
    messages: list[ChatMessage] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)


def _listed(texts: str | list[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else texts


class _Reply:
    """One request's pieces, as a whole or as a stream of events."""

    def __init__(self, name: str, is_chat: bool) -> None:
        self._is_chat, self._endings = is_chat, list[Ending]()
        self._head = {"id": f"cmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}

    def _body(self, pieces: list[Piece], chat_field: str, **more: Any) -> dict[str, Any]:
        self._endings += [piece.ending for piece in pieces if piece.ending]
        choices = [
            {"index": piece.prompt, "finish_reason": piece.ending and ("length" if piece.ending.cut else "stop")}
            | ({chat_field: {"role": "assistant", "content": piece.text}} if self._is_chat else {"text": piece.text})
            for piece in pieces
        ]
        kind = "chat.completion" + ".chunk" * (chat_field == "delta") if self._is_chat else "text_completion"
        return self._head | {"object": kind, "choices": choices} | more

    def _usage(self) -> dict[str, int]:
        given, new = sum(end.prompt_tokens for end in self._endings), sum(end.new_tokens for end in self._endings)
        return {"prompt_tokens": given, "completion_tokens": new, "total_tokens": given + new}

    async def whole(self, pieces: AsyncIterator[Piece]) -> Response:
        texts: dict[int, Piece] = {}
        async for piece in pieces:
            texts[piece.prompt] = (
                piece._replace(text=texts[piece.prompt].text + piece.text) if piece.prompt in texts else piece
            )
        return Answer(self._body(sorted(texts.values()), "message") | {"usage": self._usage()})

    async def streamed(self, pieces: AsyncIterator[Piece], with_usage: bool) -> Response:
        first = await anext(pieces)  # so that a bad prompt still gets a status of its own

        async def events() -> AsyncIterator[str]:
            piece: Piece | None = first
            while piece:
                yield f"data: {json.dumps(self._body([piece], 'delta'))}\n\n"
                piece = await anext(pieces, None)
            if with_usage:
                yield f"data: {json.dumps(self._body([], 'delta', usage=self._usage()))}\n\n"
            yield "data: [DONE]\n\n"

        return StreamingResponse(events(), media_type="text/event-stream")


def routes(model: Model, name: str) -> APIRouter:
    router, started = APIRouter(prefix="/v1"), int(time.time())

    @router.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": name, "object": "model", "created": started, "owned_by": "wherry"}]}

    async def embeddings(request: EmbeddingRequest) -> Response:
        vectors, tokens = await model.embed(_listed(request.input))
        packs = request.encoding_format == "base64"
        encoded = (base64.b64encode(np.array(x, "<f4").tobytes()).decode() if packs else x for x in vectors)
        data = [{"object": "embedding", "index": index, "embedding": x} for index, x in enumerate(encoded)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return Answer({"object": "list", "model": name, "data": data, "usage": usage})

    async def answer(request: _Generation, prompts: list[Any]) -> Response:
        pieces = model.generate(prompts, request.sampling(min(Sampling.max_new_tokens, model.limits.new_tokens)))
        reply = _Reply(name, isinstance(request, ChatRequest))
        if request.stream:
            return await reply.streamed(pieces, bool(request.stream_options and request.stream_options.include_usage))
        return await reply.whole(pieces)

    async def completions(request: CompletionRequest) -> Response:
        return await answer(request, _listed(request.prompt))

    async def chat_completions(request: ChatRequest) -> Response:
        request.max_tokens = request.max_completion_tokens or request.max_tokens
        return await answer(request, [[message.plain() for message in request.messages]])

    if model.task.name == "embedding":
        router.post("/embeddings")(embeddings)
    if model.task.name == "causal-lm":
        router.post("/completions")(completions)
        router.post("/chat/completions")(chat_completions)
    return router
