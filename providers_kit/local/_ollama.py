"""The life of a local Ollama, from first use to close."""

import asyncio

from _kit_core.errors import ClosedError, IntegrationError
from _kit_core.loops import PerLoop
from _kit_core.progress import say
from _kit_core.tasks import cancel_and_wait, finish
from providers_kit.local._config import LocalConfig
from providers_kit.local._models import obtain_model
from providers_kit.local._server import Server, obtain_server


class LocalOllama:
    """An Ollama with a model that can call tools, set up on first use. Constructing it does no I/O."""

    def __init__(self, config: LocalConfig | None = None) -> None:
        self._config = config or LocalConfig()
        self._turn = PerLoop(asyncio.Lock)
        self._setting_up: asyncio.Task[None] | None = None
        self._ready: tuple[Server, str] | None = None
        self._closed = False

    async def start(self) -> tuple[str, str]:
        """Return the server's address and the model's name, after whatever set-up they need.

        A repeat gives the same answer at once, unless our server has died and is started anew.
        Cancelling stops the set-up, and a later call keeps the steps that had finished.
        """
        async with self._turn.get():
            if self._ready and (child := self._ready[0].child) and child.exit_code is not None:
                await self._stop_server()
            if not self._ready and not self._closed:
                self._setting_up = task = asyncio.create_task(self._set_up())
                try:
                    await asyncio.wait([task])
                finally:
                    await finish(cancel_and_wait(task))
                if not self._closed:
                    task.result()
            if self._closed or not self._ready:
                raise ClosedError("This local Ollama was closed.", "Open a new agent or LocalOllama.")
            return self._ready[0].url, self._ready[1]

    async def close(self) -> None:
        """End a set-up in progress and a server that we started. Safe to repeat and to cancel."""
        self._closed = True
        if self._setting_up:
            self._setting_up.cancel()
        await finish(self._settle())

    async def _settle(self) -> None:
        async with self._turn.get():
            await self._stop_server()

    async def _set_up(self) -> None:
        server = None
        try:
            server = await obtain_server(self._config)
            model = await obtain_model(server, self._config)
            say(f"Using the local model {model}.")
            self._ready = server, model
        except OSError as error:
            raise IntegrationError(
                f"Could not set up a local model: {error}.",
                "Make room there, or set AGENTS_KIT_CACHE to a folder that can be written.",
            ) from error
        finally:
            if server and server.child and not self._ready:
                await server.child.stop()

    async def _stop_server(self) -> None:
        ready, self._ready = self._ready, None
        if ready and ready[0].child:
            await ready[0].child.stop()
