import sqlite3
from contextlib import closing

from agents_kit import ToolContext, tool
from agents_kit.workflows import Flow, step, workflow
from storage_kit.state._folder import SQLITE_FILE
from tests.support.waiting import until


class Api:
    def __init__(self, session, address):
        self.session, self.address = session, address
        self.origin, _, self.token = address.partition("/?token=")
        self.headers = {"Authorization": f"Bearer {self.token}"}

    async def ask(self, method, path, expect, **options):
        url = f"{self.origin}/api/{path}"
        async with self.session.request(method, url, headers=self.headers, **options) as response:
            assert response.status == expect, await response.text()
            return await response.json()

    async def get(self, path, expect=200, **params):
        return await self.ask("GET", path, expect, params=params)

    async def post(self, path, expect=200, **body):
        return await self.ask("POST", path, expect, json=body)

    async def lists(self, path, names, **params):
        """Waits, since a busy machine may refresh a list in the background."""

        async def is_listed():
            found = await self.get(path, **params)
            return found["complete"] and [row["name"] for row in found["rows"]] == names and found

        return await until(is_listed, timeout=20)


async def path_of(chat, run_id=None):
    path = f"conversations/{(await chat.info()).workspace_id}/{chat.id}"
    return f"{path}/runs/{run_id}" if run_id else path


def entries_of(folder):
    file = folder / SQLITE_FILE
    with closing(sqlite3.connect(file)) as database:
        return database.execute("SELECT key, revision FROM entries").fetchall()


@tool
def look_up(order: int) -> str:
    """Look up an order."""
    return {1: "Shipped."}[order]


@tool(approval=True)
def refund(cents: int, note: str = "") -> str:
    """Pay an order back."""
    return f"Refunded {cents}."


@tool(idempotent=True)
async def choose_row(context: ToolContext) -> str:
    """Let the user choose a row."""
    return f"Row {await context.ask('Which row?', int) + 1}."


@step(approval=True)
def pay(cents: int) -> int:
    return cents


@workflow
async def payout(flow: Flow) -> int:
    return await flow.step(pay, 5)


@workflow
async def sign_off(flow: Flow) -> object:
    return await flow.wait_for("signed")


async def rested(job):
    async for event in job.events():
        if event.type == "job_pause":
            break
    return job
