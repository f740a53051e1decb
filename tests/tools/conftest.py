from contextlib import AsyncExitStack

import pytest

import agents_kit
from agents_kit.tools import coding_tools
from tests.tools.harness import Driver


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
async def drive(root):
    """Opens an agent whose store lies inside its workspace, at `root/state/store`."""
    async with AsyncExitStack() as stack:

        async def open_driver(tools=None, *, roots=None, options=None, **context):
            driver = Driver()
            options = {"approver": lambda _: agents_kit.Allow(), **(options or {})}
            driver.agent = await stack.enter_async_context(
                agents_kit.open_agent(
                    root / "state" / "store",
                    model="scripted",
                    provider=driver.model,
                    tools=coding_tools() if tools is None else tools,
                    embedder=None,
                    **options,
                )
            )
            context["roots"] = [root] if roots is None else roots
            driver.workspace = await driver.agent.new_workspace(name="work", context=context)
            driver.chat = await driver.workspace.conversation("chat")
            return driver

        yield open_driver


@pytest.fixture
async def coder(drive):
    return await drive()


@pytest.fixture
async def shops(tmp_path):
    """Real MCP servers. Name it before `drive`, so that they outlive the agents."""
    from tests.tools.mcp_hosting import open_shops

    async with open_shops(tmp_path / "effects") as shops:
        yield shops
