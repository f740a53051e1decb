"""The library in a real ipykernel, driven as a browser drives it."""

import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
SETUP = '''
import asyncio, threading
from agents_kit import Allow, display_stream, open_agent, tool
from providers_kit import TextDelta
from providers_kit.testing import HashEmbedder, ScriptedModel, call

@tool(approval=True)
def refund(order_id: str, cents: int) -> str:
    """Refund an order."""
    return "Money sent."

async def hang() -> None:
    """Never return."""
    print("INTERRUPT ME", flush=True)
    await asyncio.Event().wait()

release = threading.Event()

def block() -> None:
    """Hold a thread."""
    print("INTERRUPT ME", flush=True)
    release.wait()

async def stall(request):
    yield TextDelta("Half a reply")
    await hang()

async def open_chat(store, *steps):
    tools = [refund, hang, block]
    agent = await open_agent(store, provider=ScriptedModel(*steps), tools=tools, embedder=None)
    workspace = await agent.workspace("desk")
    return agent, workspace, await workspace.conversation("ticket-42")
'''
JOBS = """
from agents_kit.workflows import workflow

async def nap(number: int) -> int:
    await asyncio.sleep(0.3)  # The bar appears after 0.2 s.
    return 1 // number

@workflow
async def batch(flow):
    await flow.map(nap, [0, 1, 2], return_exceptions=True)

@workflow
async def patient(flow):
    await flow.wait_for("sign_off")
    await flow.step(nap, 0)
"""
FIRST_PROGRAM = """
from pathlib import Path
Path("handbook").mkdir(exist_ok=True)
Path("handbook/refunds.md").write_text("An order can be refunded for 30 days.")

model = ScriptedModel("It can.")
async with open_agent("./support", provider=model, tools=[refund], embedder=HashEmbedder()) as agent:
    handbook = await agent.workspace("handbook", root="./handbook")
    await handbook.ingest_knowledge("./handbook")
    chat = await handbook.conversation("ticket-42")
    reply = await chat.prompt("Can order 1009 still be refunded?")
    print(reply.output, len(await chat.history()))
reply.citations
"""


class Kernel:
    def __init__(self, folder):
        self.manager, self.client = start_new_kernel(cwd=str(folder), startup_timeout=100)
        self.run(SETUP)

    def run(self, code, *, error=None, until=""):
        """A cell's text and HTML, with that of updates until one holds `until`."""
        id, shown, errors, idle = self.client.execute(code, stop_on_error=False), [], [], False
        while not (idle and until in "".join(shown)):
            message = self.client.get_iopub_msg(timeout=100)
            content = message["content"]
            shown.append(content.get("text") or content.get("data", {}).get("text/html", ""))
            if "INTERRUPT ME" in shown[-1]:
                self.manager.interrupt_kernel()
            errors += [content] if message["msg_type"] == "error" else []
            idle |= content.get("execution_state") == "idle" and message["parent_header"].get("msg_id") == id
        assert [item["ename"] for item in errors] == ([error] if error else []), errors
        return "".join(shown)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    kernel = Kernel(tmp_path_factory.mktemp("kernel"))
    yield kernel
    kernel.close()


@pytest.mark.live
def test_the_first_program_runs_twice_with_top_level_await(kernel):
    assert "It can. 2" in kernel.run(FIRST_PROGRAM)
    shown = kernel.run(FIRST_PROGRAM)
    assert "It can. 4" in shown and shown.count("<table") == 1 and "refunds.md" in shown
    assert "It can." in kernel.run("chat"), "a closed handle still shows what it knew"


@pytest.mark.live
def test_the_blocking_api_is_interrupted_and_shown_in_a_kernel(kernel, tmp_path):
    kernel.run(
        "from agents_kit import sync\n"
        f"agent = sync.open_agent({str(tmp_path)!r}, provider=ScriptedModel(stall, 'Still here.', 'Live.'))\n"
        "chat = agent.workspace('desk').conversation('ticket-42')"
    )
    kernel.run("chat.prompt('Go.')", error="KeyboardInterrupt")
    assert "aborted" in kernel.run("print(chat.list_runs()[0].status)")
    assert "Still here." in kernel.run("chat.prompt('Again.')")
    assert "Half a reply" in kernel.run("chat")
    assert "Live." in kernel.run("sync.block_on(display_stream(chat.aio.prompt_stream('Go.')));")
    kernel.run("agent.shutdown()")


@pytest.mark.live
@pytest.mark.parametrize(
    "cell", ["await chat.prompt('Go.')", "await display_stream(chat.prompt_stream('Go.'))"]
)
@pytest.mark.parametrize(
    ("step", "kept"), [("stall", "Half a reply"), ("call('hang')", "unknown"), ("call('block')", "unknown")]
)
def test_an_interrupt_aborts_the_run_and_the_agent_goes_on(kernel, tmp_path, cell, step, kept):
    kernel.run(f"release.clear(); agent, _, chat = await open_chat({str(tmp_path)!r}, {step}, 'Still here.')")
    shown = kernel.run(cell, error="CancelledError")
    assert "display_stream" not in cell or kept in shown.rpartition("aborted")[2]
    assert "Still here." in kernel.run("release.set(); await chat.prompt('And now?')")
    assert kept in kernel.run("chat")
    assert re.search("aborted.*completed", kernel.run("await agent.sql('SELECT status FROM runs')"))
    kernel.run("await agent.shutdown()")


@pytest.mark.live
def test_handles_show_a_reopened_store_at_once_and_others_changes_soon(kernel):
    kernel.run("""
agent, _, chat = await open_chat("reopened", call("refund", order_id="1009", cents=5), "Done.", "Undone.")
[approval] = (await chat.prompt("Refund it.")).pending
await chat.resolve_notification(approval.id, Allow(), by="grace")
await chat.resume()
await chat.prompt("Forget this.")
await chat.undo()
""")
    shown = kernel.run("chat")
    assert "allowed by grace" in shown and "Undone." not in shown
    kernel.run("await agent.shutdown()")
    assert "desk" in kernel.run("agent = await open_agent('reopened'); agent")
    assert "ticket-42" in kernel.run("desk = await agent.workspace('desk'); desk")
    shown = kernel.run("chat = await desk.conversation('ticket-42'); chat")
    assert all(text in shown for text in ("Refund it.", "Money sent.", "allowed by grace", "tokens in"))
    kernel.run("other, _, same = await open_chat('reopened', 'From elsewhere.'); await same.prompt('Hi.'); 0")
    assert "From elsewhere." in kernel.run("chat", until="From elsewhere.")
    kernel.run("await other.shutdown(); await agent.shutdown()")


@pytest.mark.live
def test_a_conversation_shown_before_a_change_stays_as_it_was(kernel):
    kernel.run("agent, _, chat = await open_chat('before', 'The answer.'); await chat.prompt('Hi.')")
    shown = kernel.run("""
display(chat)
await chat.undo()
await asyncio.gather(*(task for task in asyncio.all_tasks() if task.get_name() == "display"))
await agent.shutdown()
""")
    assert "The answer." in shown and "No messages yet." not in shown


@pytest.mark.live
def test_a_map_shows_its_progress_and_a_finished_job_its_timeline(kernel):
    kernel.run(JOBS + "agent, desk, _ = await open_chat('batch')")
    shown = kernel.run("job = await desk.start_workflow(batch, name='week-52'); await job.wait()")
    assert re.search(r"map\(nap\): 100%.*3 of 3, 1 failed", shown)
    kernel.run("desk", until="week-52")
    assert "1 job" in kernel.run("await desk.list_jobs()")
    kernel.run("await agent.shutdown()")
    assert "2 completed, 1 failed" in kernel.run("job"), "a closed handle still shows what it knew"


@pytest.mark.live
def test_a_job_is_shown_from_the_store(kernel):
    kernel.run(JOBS + "agent, desk, _ = await open_chat('patient')")
    kernel.run("""
from tests.workflows.jobs import reaches
await reaches(await desk.start_workflow(patient, name="p"), "waiting")
""")
    kernel.run("job = await desk.get_job('p'); job", until="sign_off")
    kernel.run("await job.signal('sign_off'); await job.wait()", error="ZeroDivisionError")
    assert "ZeroDivisionError" in kernel.run("from IPython.display import HTML; HTML(job._repr_html_())")
    kernel.run("await desk.delete_job('p')")
    kernel.run("job", until="may have been deleted")
    kernel.run("await agent.shutdown()")


@pytest.mark.live
def test_a_blocking_job_is_shown_too(kernel):
    kernel.run(JOBS + "from agents_kit import sync")
    kernel.run("agent = sync.open_agent('blocking', provider=ScriptedModel()); desk = agent.workspace('d')")
    kernel.run("job = desk.start_workflow(batch, name='b'); job.wait()", until="3 of 3")
    assert "2 completed, 1 failed" in kernel.run("job")
    kernel.run("desk.get_job('b')", until="2 completed, 1 failed")
    kernel.run("agent.shutdown()")


@pytest.mark.live
def test_opening_again_and_again_leaves_no_threads_behind(kernel):
    cell = """
agent = await open_agent("again", provider=shared, embedder=None)
chat = await (await agent.workspace("desk")).conversation("chat")
assert (await chat.prompt("Hi.")).output == "Hello."
"""
    kernel.run("shared = ScriptedModel.from_function(lambda _: 'Hello.')")
    for _ in range(8):
        kernel.run(cell)
    # An agent is not dropped before its watcher, which outlasts a run by a moment, has ended.
    kernel.run("await asyncio.gather(*(t for t in asyncio.all_tasks() if 'watcher' in t.get_name()))")
    kernel.run(cell)
    kernel.run("""
from tests.support.waiting import until
await until(lambda: sum(thread.name == "state-writer" for thread in threading.enumerate()) <= 2)
""")


@pytest.mark.live
@pytest.mark.timeout(300)
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_leaves_no_file(path, tmp_path, monkeypatch):
    monkeypatch.delenv("AGENTS_KIT_MODEL", raising=False)
    notebook = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}}).execute()
    text = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert "Using the scripted model" in text
    assert not list(tmp_path.iterdir())
    if "crashes" in path.stem:
        assert "exit status: -9" in text and text.count("['Paid 4900 cents for order 1009']") == 2
    if "workflows" in path.stem:
        assert "exit status: -9" in text and "Finished before the kill: 20" in text
        assert "Of those, sent again: 0" in text and "Sent twice: [20, 21, 22, 23]" in text
        assert "map(classify): 100%" in text and "Sent by the retry: [42]" in text
    if "backtests" in path.stem:
        assert "Changed: ['Refund order 1002.', 'Refund order 1004.']" in text
        assert "Tools run by the backtest: 0" in text and "Changed after the fix: 0" in text


def test_the_notebooks_are_committed_with_clean_outputs():
    assert len(NOTEBOOKS) == 7
    for path in NOTEBOOKS:
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
        outputs = [output for cell in cells for output in cell.outputs]
        assert not [item for item in outputs if item.output_type == "error"]
        complaints = [item.text for item in outputs if item.get("name") == "stderr"]
        assert not [text for text in complaints if not re.fullmatch(r"map\(\w+\): 100%.*\n", text)]
        assert not re.search(r"(?<![\w+/])/(tmp|home|root|work|Users|var)/", path.read_text("utf-8"))
