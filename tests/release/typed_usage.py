"""Spellings that type checkers must accept, and, where a line is marked, refuse. It is checked, not run."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from functools import partial
from pathlib import Path
from typing import assert_type

from agents_kit import (
    Block,
    Conversation,
    Deny,
    Hooks,
    KnowledgeSource,
    NewWorkspace,
    PromptRequest,
    Replace,
    RunContext,
    Submit,
    ToolContext,
    Workspace,
    WorkspaceContext,
    WorkspaceRoot,
    open_agent,
    tool,
)
from agents_kit._values.workspaces import ToolSelection
from agents_kit.config import AgentConfig, CodexConfig
from agents_kit.testing import ScriptedToolContext
from agents_kit.tools import Rule, ToolResult
from agents_kit.workflows import Flow, step, workflow
from providers_kit import AssistantMessage, File, Image, RequestOptions, Text, ToolMessage, UserMessage
from providers_kit.local import LocalConfig


def values(answers: dict[str, str]) -> None:
    assert_type(Deny("reason").reason, str | None)
    assert_type(Deny(reason="reason"), Deny)
    assert_type(Submit(answers), Submit)
    assert_type(WorkspaceContext(roots=["a", Path("b"), WorkspaceRoot(path="c")]).cwd, Path | None)
    assert_type(WorkspaceContext(roots=["a"], cwd="a").roots, tuple[WorkspaceRoot, ...])
    assert_type(NewWorkspace(name="a", root="a").root, Path | None)
    assert_type(KnowledgeSource(source_id="a", path="a").path, Path | None)
    assert_type(Image(data=b"").data, str)
    parts = [Text(text="a")]
    assert_type(UserMessage(content=parts).content, tuple[Text | Image | File, ...])
    assert_type(ToolResult(content=parts).content, tuple[Text | Image, ...])
    assert_type(AssistantMessage(content=parts).text, str)
    assert_type(ToolMessage(call_id="a", name="b", content=parts).text, str)
    assert_type(PromptRequest(text="a", images=[], context=answers).images, tuple[Image, ...])
    assert_type(ToolSelection(names=["a"]).names, tuple[str, ...] | None)
    assert_type(AgentConfig(policy=[Rule(effect="deny")]).policy, tuple[Rule, ...])
    assert_type(CodexConfig(command=["codex"]).command, tuple[str, ...])
    assert_type(RequestOptions(fallback_models=["a"]).fallback_models, tuple[str, ...])
    assert_type(LocalConfig(cache="a").cache, Path)


def mistakes() -> None:
    Deny(1)  # type: ignore[arg-type]
    WorkspaceContext(roots=[1])  # type: ignore[list-item]
    UserMessage()  # type: ignore[call-arg]
    UserMessage(content=["a"])  # type: ignore[list-item]


async def decide(chat: Conversation) -> str:
    reply = await chat.prompt("Go.")
    while reply.pending:
        await chat.resolve_notification(reply.pending[0].id, Deny("No."))
        reply = await chat.resume()
    print((await chat.resume()).outptu)  # type: ignore[union-attr]
    return reply.output


@tool
def add(a: int, b: int) -> int:
    return a + b


class Shop:
    shared = add

    @tool(approval=True)
    def refund(self, order: str, context: ToolContext) -> int:
        return 1

    @tool
    @classmethod
    def find(cls, name: str) -> str:
        return name

    @tool
    @staticmethod
    def double(n: int) -> int:
        return 2 * n


async def methods(shop: Shop) -> None:
    assert_type(shop.refund("a", ScriptedToolContext()), int)
    assert_type(Shop.refund(shop, "a", ScriptedToolContext()), int)
    assert_type((shop.find("a"), Shop.find("a")), tuple[str, str])
    assert_type((shop.double(1), Shop.double(1), shop.shared(1, 2)), tuple[int, int, int])
    shop.refund(1, ScriptedToolContext())  # type: ignore[arg-type]
    await open_agent(":memory:", tools=[shop.refund, tool(shop.refund, name="b"), partial(add, b=1)])


async def dependencies(context: ToolContext[Shop], run: RunContext[Shop]) -> None:
    def check(run: RunContext[Shop], text: str) -> Block | Replace | None:
        return Block("No.") if run.user else Replace(text)

    assert_type((context.deps, run.deps, context.user), tuple[Shop, Shop, str | None])
    hooks = Hooks(check_input=check)
    await open_agent(":memory:", deps=lambda run: Shop(), hooks=hooks, instructions=lambda run: run.user)


@step(idempotent=True, retries=3)
def load(ticket: int) -> str:
    return str(ticket)


async def fetch(ticket: int) -> bytes:
    return bytes(ticket)


@workflow
async def classify(flow: Flow, ticket: int) -> float:
    assert_type(await flow.step(load, ticket), str)
    assert_type(await flow.step(fetch, ticket=ticket), bytes)
    assert_type(await flow.step(classify, ticket), float)
    assert_type((await flow.prompt("a", output_type=Deny)).structured, Deny)
    assert_type(await flow.map(load, [1]), list[str])
    assert_type(await flow.map(fetch, [1], concurrency=2), list[bytes])
    assert_type(await flow.map(classify, range(2), return_exceptions=True), list[float | Exception])
    await flow.step(load, "one")  # type: ignore[call-overload]
    return await flow.random()


async def jobs(workspace: Workspace) -> None:
    assert_type(await (await workspace.start_workflow(classify, 1, name="a")).wait(), float)
    await workspace.start_workflow(classify, "one")  # type: ignore[arg-type]
