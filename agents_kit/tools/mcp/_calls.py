"""One call of an MCP tool, through every round of questions to its result."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, UrlElicitationRequiredError

from _kit_core.errors import InvalidInputError, KitError
from agents_kit._calling.context import ToolContext
from agents_kit._values.tool_results import ToolError, ToolResult, error_result, unknown_outcome
from agents_kit.tools.mcp import _faults
from agents_kit.tools.mcp._connection import Connection, list_all
from agents_kit.tools.mcp._http import Exchange
from agents_kit.tools.mcp._questions import Asker, Round
from agents_kit.tools.mcp._server import Server
from providers_kit import Content, Image, Text

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_ROUNDS = 20
_POLL_SECONDS = 0.25
"""The pause after a round in which the server asked nothing, and only said to come back."""
_PART_WAY = "The call stopped part of the way, and whatever it did before that stands."
_Connect = Callable[[], Awaitable[tuple[Connection, Client]]]
_Answer = types.CallToolResult | types.InputRequiredResult | UrlElicitationRequiredError


class _RequestError(Exception):
    def __init__(self, result: ToolResult, *, is_own: bool = False) -> None:
        self.result = result
        self.is_own = is_own
        """Whether the error is the server's own answer."""


@dataclass(repr=False)
class Call:
    """A request is sent again only if the server did not handle it, or if the tool is read-only."""

    server: Server
    name: str
    arguments: dict[str, Any]
    ctx: ToolContext
    asker: Asker
    read_only: bool

    def __post_init__(self) -> None:
        self._round, self._answers = self.asker.resumed()

    async def run(self, connect: _Connect) -> ToolResult:
        try:
            result = await self._run_or_start_over(connect)
        except _RequestError as error:
            result = error.result
        notes = [Text(text=note) for note in dict.fromkeys(self.asker.unasked)]
        return result.model_copy(update={"content": (*result.content, *notes)})

    async def _run_or_start_over(self, connect: _Connect) -> ToolResult:
        resumed = self._round
        try:
            return await self._run_rounds(connect)
        except _RequestError as error:
            # While the user thought, the state may have expired, or ended with the server's process.
            if not (error.is_own and self.read_only and resumed.state and self._round is resumed):
                raise
        self.asker.start_over()
        self._round, self._answers = Round(number=resumed.number), {}
        return await self._run_rounds(connect)

    async def _run_rounds(self, connect: _Connect) -> ToolResult:
        while True:
            if self._round.was_refused:
                self._check_may_repeat()
            answer = await self._request(connect)
            if isinstance(answer, types.CallToolResult):
                return _tool_result(answer, self.server.redact)
            if self._round.number >= _MAX_ROUNDS:
                return unknown_outcome(f"{self.server.label} had not finished after {_MAX_ROUNDS} rounds")
            self._round, questions = self._next_round(answer)
            self._answers = await self.asker.between_requests(self._round, questions)
            if not questions:
                await asyncio.sleep(_POLL_SECONDS)

    def _next_round(
        self, answer: types.InputRequiredResult | UrlElicitationRequiredError
    ) -> tuple[Round, dict[str, types.ElicitRequestParams]]:
        number = self._round.number + 1
        if isinstance(answer, UrlElicitationRequiredError):
            links = enumerate(answer.elicitations)
            return Round(number=number, was_refused=True), {str(index): link for index, link in links}
        questions = {}
        for name, request in (answer.input_requests or {}).items():
            if not isinstance(request, types.ElicitRequest):
                raise ToolError(f"{self.server.label} needs {request.method}, which is not supported.")
            questions[name] = request.params
        return Round(number=number, state=answer.request_state), questions

    def _check_may_repeat(self) -> None:
        """The call ended in an error that sent the user to a link. It may have had an effect before that."""
        if any(answer.action != "accept" for answer in self._answers.values()):
            raise ToolError("The call failed: it needs a step in the browser, which the user declined.")
        if not self.read_only:
            raise ToolError(
                "The call failed for lack of a step in the browser, which the user has now taken. "
                "It was not sent again. Call the tool again to go on."
            )
        self._answers = {}

    async def _request(self, connect: _Connect, *, may_reconnect: bool = True) -> _Answer:
        try:
            connection, client = await connect()
        except KitError as error:
            raise _RequestError(error_result(f"{error} {self._not_run('was not sent')}")) from None
        exchange = Exchange()
        try:
            return await connection.questions.serve(self.asker, partial(self._send, client, exchange))
        except Exception as error:
            if may_reconnect and _faults.is_session_lost(error, exchange):
                await connection.close()
                return await self._request(connect, may_reconnect=False)
            if isinstance(error, ConnectionClosedError) and not self.server.url:
                await connection.close()
            raise self._classify(error, exchange, connection) from None

    async def _send(self, client: Client, exchange: Exchange, *, may_relist: bool = True) -> _Answer:
        try:
            with exchange.watched():
                return await client.session.call_tool(
                    self.name,
                    self.arguments,
                    progress_callback=self._report,
                    input_responses={**self._answers} or None,
                    request_state=self._round.state,
                    allow_input_required=True,
                )
        except MCPError as error:
            if error.code == types.URL_ELICITATION_REQUIRED and (links := _links(error)):
                return links
            if not (may_relist and error.code == types.HEADER_MISMATCH and exchange.status == 400):
                raise
        with Exchange().watched():
            await list_all(client)  # From the list, the SDK learns which arguments go in headers too.
        return await self._send(client, exchange, may_relist=False)

    async def _report(self, progress: float, total: float | None, message: str | None) -> None:
        text = message or f"{progress:g}" + (f" of {total:g}" if total else "")
        self.ctx.progress(self.ctx.redact(self.server.redact(text)))

    def _classify(self, error: Exception, exchange: Exchange, connection: Connection) -> _RequestError:
        cause = _faults.describe(error, exchange)
        if _faults.was_turned_away(exchange):
            sentences = [connection.explain("refused the call", cause), self._not_run("did not run")]
        elif _faults.was_never_sent(error, exchange):
            sentences = [connection.explain("is unreachable", cause), self._not_run("was not sent")]
        elif _faults.is_own_error(error, exchange):
            earlier = f" {_PART_WAY}" if self._round.number else ""
            return _RequestError(error_result(self.server.redact(str(error)) + earlier), is_own=True)
        else:
            explained = connection.explain("gave no usable answer", cause)
            return _RequestError(unknown_outcome(explained.removesuffix(".")))
        text = " ".join([*sentences, _faults.remedy(error, exchange)]).strip()
        return _RequestError(error_result(text), is_own=exchange.status == 400)

    def _not_run(self, fate: str) -> str:
        return _PART_WAY if self._round.number else f"The call {fate}."


def _links(error: MCPError) -> UrlElicitationRequiredError | None:
    try:
        links = UrlElicitationRequiredError.from_error(error.error)
    except (ValueError, TypeError, AttributeError):
        return None
    return links if links.elicitations else None


def _tool_result(answer: types.CallToolResult, redact: Callable[[str], str]) -> ToolResult:
    parts = [_content(block) for block in answer.content]
    if answer.structured_content is not None and not _is_repeated(answer.structured_content, parts):
        parts.append(Text(text=json.dumps(answer.structured_content, ensure_ascii=False)))
    content = [Text(text=redact(part.text)) if isinstance(part, Text) else part for part in parts]
    return ToolResult(content=tuple(content) or (Text(text="[No output.]"),), is_error=answer.is_error)


def _content(block: types.ContentBlock) -> Content:
    match block:
        case types.TextContent():
            return Text(text=block.text)
        case types.ImageContent():
            return _binary(block.data, block.mime_type)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return Text(text=resource.text)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _binary(blob.blob, blob.mime_type)
        case types.ResourceLink():
            return Text(text=f"[Resource {block.name}: {block.uri}]")
        case _:
            return Text(text=f"[Content of type {block.type} cannot be shown.]")


def _binary(data: str, media_type: str | None) -> Content:
    if media_type in _IMAGE_TYPES:
        with suppress(InvalidInputError):  # A broken image should not cost the rest of the result.
            return Image(data=data, media_type=media_type)
    return Text(text=f"[Data of type {media_type or 'unknown'} cannot be shown.]")


def _is_repeated(structured: Any, parts: list[Content]) -> bool:
    """Servers are told to give a structured result as text too, and the model needs it only once."""
    texts = [part.text for part in parts if isinstance(part, Text)]
    values = [_parsed(text) for text in texts]
    forms = [*texts, *values, texts, values]
    return any(structured in (form, {"result": form}) for form in forms) and bool(texts)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
