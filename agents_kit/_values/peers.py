"""An MXP agent in the registry: one of our own endpoints, or a guest that registered with one."""

from typing import Literal

from pydantic import Field

from _kit_core.values import Value
from agents_kit._values.workspaces import Name


class Peer(Value, extra="ignore"):
    id: str
    name: str
    capabilities: tuple[Name, ...] = Field(max_length=256)
    address: str
    version: str = ""
    description: str | None = None
    tags: tuple[str, ...] = ()
    status: Literal["online", "degraded", "offline"] = "online"
    registered_at: float
    last_seen: float
    owner: str | None = None
    """The lease of one of our own endpoints."""
    sender: str | None = None
    """The IP address from which a guest registered."""

    @property
    def is_guest(self) -> bool:
        return self.sender is not None
