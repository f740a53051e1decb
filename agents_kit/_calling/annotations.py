"""Resolving a parameter's annotation, also when it names what is imported for type checkers only."""

import ast
import linecache
import re
import sys
from collections.abc import Iterator
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from agents_kit._calling.context import ToolContext

_NAMES_CONTEXT = re.compile(r"\bToolContext\b")


class Scope:
    """The names that a function's annotations may use."""

    def __init__(self, function: Any, names: dict[str, Any] | None = None) -> None:
        module = sys.modules.get(getattr(function, "__module__", None) or "")
        self._globals: dict[str, Any] = getattr(function, "__globals__", getattr(module, "__dict__", {}))
        code = getattr(function, "__code__", None)
        self._file: str = code.co_filename if code else self._globals.get("__file__", "")
        self._deferred: dict[str, Any] = names or {}
        self._tried: set[str | None] = set()

    def resolve(self, annotation: Any) -> Any:
        """The type that an annotation means. It raises whatever evaluating it raises."""
        holder = SimpleNamespace(__annotations__={"it": annotation})
        try:
            return get_type_hints(holder, self._globals, self._deferred, include_extras=True)["it"]
        except NameError as error:
            if _NAMES_CONTEXT.search(str(annotation)):  # It, or the type of its deps, may be local.
                return ToolContext
            if self._define(error.name):
                return self.resolve(annotation)
            raise

    def _define(self, name: str | None) -> bool:
        """Run the one statement under `if TYPE_CHECKING:` that gives this name, if there is one."""
        if name in self._tried:
            return False
        self._tried.add(name)
        source = "".join(linecache.getlines(self._file, self._globals))
        statement = dict(_deferred_statements(source)).get(name or "")
        if statement is None:
            return False
        code = compile(ast.Module([statement], []), self._file, "exec")
        while True:
            try:
                exec(code, self._globals, self._deferred)
                return True
            except NameError as error:  # An alias may stand on another deferred name.
                if not self._define(error.name):
                    raise


def _deferred_statements(source: str) -> Iterator[tuple[str, ast.stmt]]:
    """Each name that is imported or assigned under `if TYPE_CHECKING:`, with a statement that gives it."""
    try:
        nodes = ast.walk(ast.parse(source))
    except SyntaxError:  # The file has changed since it was imported, or is not plain Python.
        return
    for node in nodes:
        if isinstance(node, ast.If) and re.fullmatch(r"(\w+\.)?TYPE_CHECKING", ast.unparse(node.test)):
            for statement in node.body:
                yield from ((name, statement) for name in _names_given(statement))


def _names_given(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name.partition(".")[0] for alias in aliases]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
    return []


def is_context(annotation: Any) -> bool:
    """Whether it is `ToolContext`: plain, generic, optional, annotated or behind a `type` alias."""
    annotation = _unaliased(annotation)
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return any(map(is_context, get_args(annotation)))
    return (get_origin(annotation) or annotation) is ToolContext


def _unaliased(annotation: Any) -> Any:
    try:
        return getattr(annotation, "__value__", annotation)
    except NameError as error:  # A `type` statement is evaluated only now.
        return ToolContext if error.name == "ToolContext" else annotation


def note_of(annotation: Any) -> str:
    """The plain text in `Annotated[int, "In cents"]`, also where that is one side of a union."""
    annotation = _unaliased(annotation)
    if get_origin(annotation) is Annotated:
        inner, *metadata = get_args(annotation)
        return " ".join(item for item in metadata if isinstance(item, str)) or note_of(inner)
    if get_origin(annotation) in (Union, UnionType):
        return " ".join(filter(None, map(note_of, get_args(annotation))))
    return ""
