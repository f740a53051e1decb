"""The life of a link to a program: starting or attaching, failing, and ending."""

import asyncio
import os
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, ClassVar

from _kit_core.errors import (
    ClosedError,
    DeadlineError,
    IntegrationError,
    InvalidConfigError,
    KitError,
    ProtocolError,
)
from _kit_core.process import Process, running, tail, which
from _kit_core.tasks import finish
from agents_kit.config import CodexConfig, OpenCodeConfig


@contextmanager
def as_protocol_error(program: str) -> Iterator[None]:
    """Turn whatever reading a message of an unexpected shape raises into a `ProtocolError`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ProtocolError(
            f"{program} sent a message that is not understood ({type(error).__name__}: {error!s:.200}).",
            "Install the version that docs/runtimes.md names, then call resume().",
        ) from None


def _new_log() -> IO[bytes]:
    return tempfile.TemporaryFile("ab+", buffering=0)


class Link(ABC):
    """One task owns the process and the connection. A link that has failed is replaced, never mended."""

    program: ClassVar[str]
    package: ClassVar[str]

    def __init__(self, config: CodexConfig | OpenCodeConfig) -> None:
        self.timeout, self.stall_timeout = config.request_timeout, config.stall_timeout
        self.failure: asyncio.Future[KitError] = asyncio.get_running_loop().create_future()
        """Done once the link is of no more use."""
        self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._task = asyncio.create_task(self._run(), name=f"agents-kit {self.program}")

    @abstractmethod
    async def _serve(self) -> None:
        """Connect, resolve `_ready`, and return when the other side has gone."""

    async def _run(self) -> None:
        try:
            with as_protocol_error(self.program):
                await self._serve()
            raise IntegrationError(
                f"{self.program} closed the connection.", "Call resume() to connect again."
            )
        except KitError as error:
            self._set_failure(error)
        except Exception as error:
            self._set_failure(self.unreachable(error))
        finally:
            self._set_failure(self._closed_error())

    async def ready(self) -> None:
        await self.answer(self._ready, "start")

    async def answer(self, future: asyncio.Future[Any], what: str) -> None:
        """Wait for a future. A program that lets the timeout pass is given up."""
        await asyncio.wait([future, self.failure], timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED)
        if not future.done():
            self.fail(self.too_slow(what))
            raise self.failure.result()

    def _closed_error(self) -> ClosedError:
        return ClosedError(f"{self.program} was shut down.", "Open the agent again and call resume().")

    def too_slow(self, what: str) -> DeadlineError:
        return DeadlineError(
            f"{self.program} did not {what} within {self.timeout:g} s.",
            "Call resume() to try again, or raise request_timeout.",
        )

    def unreachable(self, error: Exception) -> IntegrationError:
        return IntegrationError(
            f"The connection to {self.program} failed ({type(error).__name__}: {error!s:.200}).",
            "Check its address and credentials, then call resume().",
        )

    def fail(self, error: KitError) -> None:
        """Give the link up, which ends a program that we started. The first cause counts."""
        if not self.failure.done():
            self._set_failure(error)
            self._task.cancel()

    def _set_failure(self, error: KitError) -> None:
        if not self.failure.done():
            self.failure.set_result(error)

    async def close(self) -> None:
        self.fail(self._closed_error())
        await finish(asyncio.wait([self._task]))

    @asynccontextmanager
    async def _launched(self, command: Sequence[str], env: Mapping[str, str]) -> AsyncIterator[Process]:
        """The running program. Leave the block when its output ends, and its last words are raised."""
        if not (path := await asyncio.to_thread(which, command[0], env.get("PATH"))):
            raise InvalidConfigError(
                f"The program {command[0]!r} was not found.",
                f"Install it with: npm install -g {self.package}",
            )
        # It starts outside any project, whose settings would otherwise apply to every workspace.
        line, cwd = [str(Path.cwd() / path), *command[1:]], Path(os.sep)
        with ExitStack() as stack:
            log = await finish(asyncio.to_thread(lambda: stack.enter_context(_new_log())))
            async with running(line, env=env, cwd=cwd, stdin=True, stderr=log.fileno()) as process:
                yield process
                with suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), 1)
            words = " ".join(tail(log).split())
        raise IntegrationError(
            f"{self.program} exited with code {process.returncode}.",
            f"Call resume() to start it again. Its last words: {words or 'none'}",
        )
