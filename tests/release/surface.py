"""The public API as lines of text. `python -m tests.release.surface` adds the new ones to the record."""

import asyncio
import dataclasses
import enum
import importlib
import inspect
import typing
from pathlib import Path

import click
from pydantic import BaseModel

RECORD = Path(__file__).with_name("public_api.txt")
KITS = ("agents_kit", "providers_kit", "storage_kit", "_kit_core")
MODULES = [
    "agents_kit",
    *(f"agents_kit.{name}" for name in ("config", "events", "routines", "service", "testing", "tools")),
    "agents_kit.evals",
    "agents_kit.mxp",
    "agents_kit.sync",
    "agents_kit.workflows",
    "agents_kit.testing.fixtures",
    "providers_kit",
    "providers_kit.local",
    "providers_kit.testing",
    "storage_kit",
    "storage_kit.testing",
]
PROTOCOLS = ("vercel", "ag-ui", "openai", "mcp", "a2a")
NOT_OURS_TO_PROMISE = ("_", "model_config", "model_post_init", "test_")


def surface():
    """One line for each name, member, field, parameter, flag and route, so that growth only adds lines."""
    lines, described = {*_command_line(), *_routes()}, set()
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            lines.add(path)
            if id(thing) not in described:
                described.add(id(thing))
                lines.update(_members(path, thing) if inspect.isclass(thing) else _parameters(path, thing))
    return lines


def _members(path, kind):
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{name}" for name in kind.__members__)
        return
    if issubclass(kind, BaseModel):
        yield from (f"{path}.{name}" for name in kind.model_fields)
    elif dataclasses.is_dataclass(kind):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(kind) if field.name[0] != "_")
    for base in (base for base in kind.__mro__ if base.__module__.startswith(KITS)):
        for name in (name for name in vars(base) if not name.startswith(NOT_OURS_TO_PROMISE)):
            yield f"{path}.{name}"
            yield from _parameters(f"{path}.{name}", getattr(kind, name, None))


def _parameters(path, function):
    if not (inspect.isroutine(function) and callable(function)):  # A cached property counts as a routine.
        return
    for variant in typing.get_overloads(function) or [function]:
        parameters = [item for item in inspect.signature(variant).parameters.values() if item.name != "self"]
        for index, item in enumerate(parameters):
            if item.kind is item.VAR_KEYWORD and typing.get_origin(item.annotation) is typing.Unpack:
                yield from (
                    f"{path}({name}=)" for name in typing.get_args(item.annotation)[0].__annotations__
                )
            elif item.kind is item.KEYWORD_ONLY:
                yield f"{path}({item.name}=)"
            else:
                yield f"{path}({index}: {item.replace(annotation=item.empty, default=item.empty)})"


def _command_line():
    from agents_kit.cli import main

    return _commands_of(main, "$ agents-kit")


def _commands_of(group, path):
    for name, command in group.commands.items():
        yield f"{path} {name}"
        for parameter in command.params:
            yield from (f"{path} {name} {flag}" for flag in parameter.opts + parameter.secondary_opts)
        if isinstance(command, click.Group):
            yield from _commands_of(command, f"{path} {name}")


def _routes():
    from agents_kit import open_agent
    from agents_kit.service import create_app

    async def described():
        async with open_agent(":memory:", embedder=None) as agent:
            return create_app(agent, token="t" * 32, protocols=PROTOCOLS).openapi()["paths"]

    paths = asyncio.run(described())
    return [f"{method.upper()} {path}" for path, methods in paths.items() for method in methods]


def recorded():
    return set(RECORD.read_text().splitlines())


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in sorted(recorded() | surface())))
