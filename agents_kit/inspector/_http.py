"""What the routes share: reading a request, and wording an answer or an error as JSON."""

import json
import math
import re
import unicodedata
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from aiohttp import web
from pydantic_core import from_json, to_json, to_jsonable_python

from _kit_core.errors import InvalidInputError, UnsupportedError
from _kit_core.values import Value
from agents_kit._api.conversation import Conversation
from agents_kit._api.workspace import Workspace
from agents_kit._reports.directory import Query
from agents_kit.inspector._subjects import Inspector, Subject

T = TypeVar("T")
V = TypeVar("V", bound=Value)
Row = dict[str, Any]

INSPECTOR = web.AppKey("inspector", Inspector)
PAGE_SIZE = 50
_MAX_SEARCH_CHARACTERS = 1000
_BEYOND_ASCII = re.compile(r"[^\x20-\x7e\n]")


class Call:
    """A request to the API, with the agent that it is about."""

    def __init__(self, request: web.Request, subject: Subject) -> None:
        self.request, self.subject, self.inspector = request, subject, request.app[INSPECTOR]
        self.agent, self.runs, self.path = subject.agent, subject.runs, request.match_info

    def option(self, name: str) -> str | None:
        return self.request.query.get(name) or None

    def number(self, name: str, default: float) -> float:
        try:
            number = float(text) if (text := self.option(name)) else default
        except ValueError:
            number = math.nan
        if text and not 0 <= number < math.inf:
            raise InvalidInputError(f"`{name}` is {text!r:.80}.", "Give a number that is not negative.")
        return number

    def choice(self, name: str, choices: Sequence[T]) -> T:
        """One of the choices, by default the first."""
        text = self.option(name)
        for choice in choices:
            if text in (None, str(choice)):
                return choice
        raise InvalidInputError(f"`{name}` is {text!r:.80}.", f"Give one of: {', '.join(map(str, choices))}.")

    def query(self, limit: int = PAGE_SIZE) -> Query:
        if len(text := self.option("q") or "") > _MAX_SEARCH_CHARACTERS:
            raise InvalidInputError(
                f"A search may have {_MAX_SEARCH_CHARACTERS:,} characters.", "Shorten it."
            )
        return Query(
            text=text,
            workspace_id=self.option("workspace"),
            status=self.option("status"),
            user=self.option("user"),
            since=self.number("since", -math.inf),
            until=self.number("until", math.inf),
            offset=int(self.number("offset", 0)),
            limit=limit,
        )

    async def body(self, kind: type[V]) -> V:
        fields = parsed(await self.request.read(), "The request")
        if not isinstance(fields, dict):
            raise InvalidInputError("The request is not a JSON object.")
        return kind(**fields)

    async def workspace(self) -> Workspace:
        return await self.agent.get_workspace(self.path["workspace"])

    async def conversation(self) -> Conversation:
        return await (await self.workspace()).get_conversation(self.path["conversation"])

    def require_program(self) -> None:
        if not self.inspector.can_run:
            raise UnsupportedError(
                "This inspector has no model or tools.", "Start it as: agents-kit inspect app:make_agent"
            )


Route = Callable[[Call], Awaitable[object]]


def handler_of(route: Route) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    async def handle(request: web.Request) -> web.StreamResponse:
        subject = await request.app[INSPECTOR].subject(request.query.get("agent") or None)
        result = await route(Call(request, subject))
        return result if isinstance(result, web.StreamResponse) else json_response(result)

    return handle


def json_response(content: object, status: int = 200) -> web.Response:
    body = to_json(content, inf_nan_mode="null")
    return web.Response(body=body, status=status, content_type="application/json")


def parsed(text: str | bytes, what: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise InvalidInputError(
            f"{what} is not JSON ({error}).", 'Text needs its quotes, as in "text".'
        ) from None


def exact(value: object) -> str:
    """JSON for people to read. A browser would round large numbers, and hide or obey invisible characters."""
    text = json.dumps(to_jsonable_python(value), indent=2, ensure_ascii=False)
    return _BEYOND_ASCII.sub(lambda found: _visible(found[0]), text)


def _visible(letter: str) -> str:
    is_hidden = not letter.isprintable() or unicodedata.name(letter, "").startswith("VARIATION")
    return json.dumps(letter)[1:-1] if is_hidden else letter
