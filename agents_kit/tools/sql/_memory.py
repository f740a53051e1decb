"""A bound on the memory of the process that runs a query, since DuckDB's own limit leaves much uncounted."""

import os
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_OVERHEAD_MB = 192
"""Address space that thread stacks and the allocator reserve."""
_WATCH_SECONDS = 0.005


def limit_memory(memory_mb: int) -> None:
    """Let this process take that much more than it has now."""
    allowance = (memory_mb + _OVERHEAD_MB) * 2**20
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        limit = allowance + int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        with suppress(ValueError):  # A lower limit is in force already.
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    else:
        _watch_memory(allowance)


def _watch_memory(allowance: int) -> None:
    """Windows has no such limit and macOS does not enforce it, so a thread watches, a moment late."""
    import psutil

    process = psutil.Process()

    def watch(limit: int) -> None:
        while process.memory_info().rss <= limit:
            time.sleep(_WATCH_SECONDS)
        os.write(sys.stdout.fileno(), b"\nit took too much memory\n")
        os._exit(1)

    threading.Thread(target=watch, args=(process.memory_info().rss + allowance,), daemon=True).start()
