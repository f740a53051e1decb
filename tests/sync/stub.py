"""`python -m tests.sync.stub` writes the types of `agents_kit.sync` anew, from the async API's source."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import agents_kit
from agents_kit import sync
from agents_kit.sync._mirror import SPECIAL_METHODS, Blocking, _mirrors

STUB = Path(sync.__file__).with_suffix(".pyi")
HEADER = "# Generated from the async API by `python -m tests.sync.stub`. Do not edit.\n"
HANDLES = {kind.__name__ for kind in _mirrors}
STREAMS = {"AsyncGenerator": "Generator", "AsyncIterator": "Iterator"}


def parsed(annotation):
    is_quoted = isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)
    return ast.parse(annotation.value, mode="eval").body if is_quoted else annotation


class Source(ast.NodeTransformer):
    """One module of the async API. Visiting a type makes it blocking, and notes the imports that it needs."""

    def __init__(self, thing, imports):
        self.name, self.imports = thing.__module__, imports
        self.tree = ast.parse(inspect.getsource(sys.modules[self.name]))
        self.node = next(it for it in self.tree.body if getattr(it, "name", None) == thing.__name__)

    def visit_Name(self, node):
        if node.id in HANDLES or node.id == "Opening":
            return ast.Name("Agent" if node.id == "Opening" else node.id)
        if node.id in STREAMS:
            return self.imported(STREAMS[node.id], f"from collections.abc import {STREAMS[node.id]}")
        if alias := self.alias_with_handles(node.id):
            return self.visit(alias)
        return self.imported(node.id, line) if (line := self.import_of(node.id)) else node

    def visit_Constant(self, node):
        return self.visit(parsed(node)) if isinstance(node.value, str) else node

    def visit_Subscript(self, node):
        name = ast.unparse(node.value)
        if name == "Literal":  # Its strings are no types.
            return ast.Subscript(self.visit(node.value), node.slice)
        if name == "AsyncGenerator":
            node.slice = node.slice.elts[0]
        return self.generic_visit(node)

    def alias_with_handles(self, name):
        for node in self.tree.body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
                value = ast.parse(ast.unparse(parsed(node.value)), mode="eval").body  # A copy.
                return value if HANDLES & {getattr(it, "id", None) for it in ast.walk(value)} else None
        return None

    def import_of(self, name):
        for node in ast.walk(self.tree):
            for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
                if name == (alias.asname or alias.name):
                    origin = f"from {node.module} " if isinstance(node, ast.ImportFrom) else ""
                    return f"{origin}import {ast.unparse(alias)}"
        return f"from {self.name} import {name}" if name in vars(sys.modules[self.name]) else None

    def imported(self, name, line):
        """Two modules may mean different things by one name."""
        if self.imports.setdefault(name, line) == line:
            return ast.Name(name)
        return self.imported(f"{name}_", f"{line.partition(' as ')[0]} as {name}_")

    def functions(self, nodes):
        """The public ones. Of an overloaded one, the overloads, each with the implementation's docstring."""
        nodes = [it for it in nodes if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef)]
        last = {node.name: node for node in nodes}
        overloaded = {node.name for node in nodes if "overload" in map(ast.unparse, node.decorator_list)}
        return [
            self.function(node, last[node.name])
            for node in nodes
            if not node.name.startswith("_") or node.name in SPECIAL_METHODS
            if node.name not in overloaded or node is not last[node.name]
        ]

    def function(self, node, documented):
        arguments = node.args
        for item in ast.walk(arguments):
            if isinstance(item, ast.arg) and item.annotation:
                item.annotation = self.visit(item.annotation)
        for defaults in (arguments.defaults, arguments.kw_defaults):
            defaults[:] = [
                it if isinstance(it, ast.Constant | None) else ast.Constant(...) for it in defaults
            ]
        kept = ("overload", "property", "classmethod", "staticmethod")
        return ast.FunctionDef(
            name=SPECIAL_METHODS.get(node.name, node.name),
            args=arguments,
            body=docstring(documented) or [ast.Expr(ast.Constant(...))],
            decorator_list=[self.visit(it) for it in node.decorator_list if ast.unparse(it) in kept],
            returns=self.visit(node.returns),
            lineno=0,
        )


def docstring(node):
    return node.body[:1] if ast.get_docstring(node) else []


def class_of(kind, imports):
    source = Source(kind, imports)
    node, bases = source.node, {base.__name__ for base in ancestors(kind)}
    node.bases = [it if ast.unparse(it) in bases else source.visit(it) for it in node.bases]
    node.body = [*docstring(node), *aio_of(kind, imports), *source.functions(node.body)]
    node.decorator_list = []
    return node


def aio_of(kind, imports):
    if kind not in _mirrors:
        return []
    name = f"Async{kind.__name__}"
    imports[name] = f"from {kind.__module__} import {kind.__name__} as {name}"
    parameters = [it.__name__ for it in getattr(kind, "__parameters__", ())]
    returns = f"{name}[{', '.join(parameters)}]" if parameters else name
    return ast.parse(f'@property\ndef aio(self) -> {returns}:\n    """{Blocking.aio.__doc__}"""').body


def ancestors(kind):
    return [base for base in kind.__mro__[:0:-1] if base.__module__.startswith("agents_kit")]


def stub():
    imports = {"block_on": "from agents_kit.sync._loop import block_on"}
    kinds = dict.fromkeys(each for kind in _mirrors for each in (*ancestors(kind), kind))
    nodes = [class_of(kind, imports) for kind in kinds]
    opening = Source(agents_kit.open_agent, imports)
    nodes += opening.functions([opening.node])
    body = ast.unparse(ast.Module(nodes, type_ignores=[]))
    return "\n".join([HEADER, *imports.values(), f"__all__ = {sync.__all__}", body])


def meaning(text):
    """The lines of a stub, whichever way it is formatted and its imports are arranged."""
    imports, rest = set(), []
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            imports |= {f"{getattr(node, 'module', '')}: {ast.unparse(alias)}" for alias in node.names}
        else:
            rest += ast.unparse(node).splitlines()
    return [*sorted(imports), *rest]


if __name__ == "__main__":
    STUB.write_text(stub())
    for command in (["check", "--select", "I", "--fix"], ["format"]):
        subprocess.run([sys.executable, "-m", "ruff", *command, "--quiet", STUB], check=True)
