"""The blocking API is the async one."""

import dataclasses
import inspect
import pydoc
import sys
import typing
from collections.abc import Generator

import pytest
from pydantic import BaseModel

import agents_kit
from agents_kit import routines, sync, workflows
from tests.sync.stub import STUB, meaning, stub

CLASSES = [name for name in sync.__all__ if name[0].isupper()]


def public(kind):
    return {name: member for name, member in inspect.getmembers(kind) if not name.startswith("_")}


def is_async(function):
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def test_the_stub_is_up_to_date():
    assert meaning(STUB.read_text("utf-8")) == meaning(stub()), "Run: python -m tests.sync.stub"


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_has_the_same_members_parameters_and_docstrings(name):
    blocking, original = public(getattr(sync, name)), public(getattr(agents_kit, name))
    assert blocking.keys() == original.keys() | {"aio"}
    assert not any(map(is_async, blocking.values()))
    for key, member in original.items():
        assert blocking[key].__doc__ == member.__doc__
        if callable(member):
            assert [*inspect.signature(blocking[key]).parameters] == [*inspect.signature(member).parameters]


def classes_in(annotation):
    if (kind := typing.get_origin(annotation) or annotation) is typing.Literal:
        return []
    own = [kind] if inspect.isclass(kind) and kind.__module__.startswith("agents_kit") else []
    return [*own, *(each for argument in typing.get_args(annotation) for each in classes_in(argument))]


def returned_by(kind):
    for member in public(kind).values():
        function = inspect.unwrap(getattr(member, "fget", member))
        if inspect.isfunction(function):
            yield from classes_in(typing.get_type_hints(function).get("return"))


def held_by(kind):
    if issubclass(kind, BaseModel):
        return [each for field in kind.model_fields.values() for each in classes_in(field.annotation)]
    hints = typing.get_type_hints(kind) if dataclasses.is_dataclass(kind) else {}
    return [each for hint in hints.values() for each in classes_in(hint)]


def test_nothing_that_an_agent_leads_to_must_be_awaited():
    handles = {getattr(agents_kit, name) for name in CLASSES}
    values, waiting = set(), {kind for handle in handles for kind in returned_by(handle)} - handles
    while waiting:
        values.add(kind := waiting.pop())
        waiting |= set(held_by(kind)) - values
    assert {agents_kit.Interaction, routines.RoutineRun, workflows.JobEvent} <= values
    awaited = [kind for kind in values if any(map(is_async, list(vars(kind).values())))]
    assert awaited == [], "List a handle in agents_kit/sync/__init__.py, and put none inside a value."


def test_help_shows_blocking_signatures():
    assert inspect.signature(sync.open_agent).return_annotation is sync.Agent
    assert inspect.signature(sync.Agent.workspace).return_annotation is sync.Workspace
    assert typing.get_origin(inspect.signature(sync.Conversation.events).return_annotation) is Generator
    assert typing.get_origin(sync.Run[int]) is sync.Run
    text = pydoc.render_doc(sys.modules["agents_kit.sync"], renderer=pydoc.plaintext)
    assert "Run a prompt until it completes" in text
    assert "async prompt" not in text and "AsyncGenerator" not in text
