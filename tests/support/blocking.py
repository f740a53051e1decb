"""Fails a test during which one of our packages makes a blocking call on a running event loop.

blockbuster intercepts the calls, so no clock is involved. They are noted here and then go through, because an
error raised in their place could be caught by the code under test.
"""

import inspect
import traceback
from fnmatch import fnmatchcase

import pytest
from blockbuster import BlockBuster

OURS = ("agents_kit", "providers_kit", "storage_kit", "_kit_core")
TESTS = ("tests.", "agents_kit.testing.")  # The conformance suites are tests too.

# Patterns of `module:function`. Whatever these call may block.
EXEMPT = (
    # Python reads a module, a time zone or a traceback's source once, on first use.
    "importlib._bootstrap:*",
    "zoneinfo.*",
    "linecache:*",
    # Likewise pydantic looks for plugins once, and FastAPI reads each endpoint's source once.
    "pydantic.plugin._loader:get_plugins",
    "fastapi.routing:_extract_endpoint_context",
    # Where log records go is the application's choice.
    "logging:*",
    # The collector runs finalizers on top of whichever code is running.
    "*.__del__",
    "weakref:finalize.__call__",
    # This joins a thread that has no work left.
    "_kit_core.*:in_thread",
    # This runs on a worker thread, in a private loop that serves nothing else.
    "storage_kit.state.*:Lance*._open_table",
    # This starts a process, which asyncio too does on the loop.
    "_kit_core.*:Child.__init__",
    # The blocking API holds up its caller's loop, as its caller has asked. Its own is on another thread.
    "agents_kit.sync._loop:wait",
)
# A command looks up the paths that it was given before its loop has anyone else to serve.
# Newer Pythons list a folder with `os.scandir` in `Path.iterdir`, where 3.11 uses `os.listdir`.
PATH_LOOKUPS = ("os.stat", "os.listdir", "ScandirIterator.__next__", "os.path.abspath")


def is_our_fault(function, frame):
    """Whether the nearest caller that is no library is ours. It may be a test's tool, which we called."""
    callers = [(f.f_globals.get("__name__", ""), f.f_code) for f, _ in traceback.walk_stack(frame)]
    nearest = next((module for module, _ in callers if module.startswith(OURS + TESTS)), None)
    if nearest is None or nearest.startswith(TESTS):
        return False
    if nearest.startswith("agents_kit.cli") and function.full_name in PATH_LOOKUPS:
        return False
    return not any(is_exempt(function, module, code) for module, code in callers)


def is_exempt(function, module, code):
    by_blockbuster = any(
        code.co_filename.replace("\\", "/").endswith(file) and code.co_name in names
        for file, names in function.can_block_functions
    )
    return by_blockbuster or any(fnmatchcase(f"{module}:{code.co_qualname}", each) for each in EXEMPT)


def note_calls(function, noted):
    cannot_block = function.can_block_predicate  # As with a socket in non-blocking mode.

    def note(*args, **kwargs):
        caller = inspect.currentframe().f_back.f_back  # Beyond blockbuster's wrapper.
        if not cannot_block(*args, **kwargs) and is_our_fault(function, caller):
            noted.append(f"{function.full_name} at\n{''.join(traceback.format_stack(caller, limit=15))}")
        return True

    function.can_block_predicate = note


def does_not_wait(lock, blocking=True, timeout=-1):
    return not blocking or timeout == 0


@pytest.fixture(scope="session")
def blocking_calls():
    noted, blockbuster = [], BlockBuster()
    del blockbuster.functions["os.getcwd"]  # The kernel answers from memory.
    for name in ("threading.Lock.acquire", "threading.Lock.acquire_lock"):
        # blockbuster lets a lock pass if it happens to be free, which would make the verdict a race.
        blockbuster.functions[name].can_block_predicate = does_not_wait
    for function in blockbuster.functions.values():
        note_calls(function, noted)
    blockbuster.activate()
    yield noted
    blockbuster.deactivate()


@pytest.fixture(autouse=True)
def no_blocked_loop(blocking_calls):
    yield
    calls = list(dict.fromkeys(blocking_calls))
    blocking_calls.clear()
    if calls:
        pytest.fail("\n".join(f"The event loop was blocked by {call}" for call in calls), pytrace=False)
