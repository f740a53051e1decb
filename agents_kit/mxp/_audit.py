"""Sending denials and escalations to a remote agent."""

import json

from _kit_core.errors import InvalidConfigError
from agents_kit._calling.tool import BY_DEFAULT
from agents_kit._mxp.addresses import parse_address
from agents_kit._mxp.client import exchange_with
from agents_kit._mxp.frames import OVERHEAD, FrameType
from agents_kit._mxp.payloads import AuditEvent
from agents_kit._values.credentials import redact
from agents_kit.events import Audit, Delegated, Event, Observer

_ROOM = 2048 - OVERHEAD
"""The MXP kernel reads datagrams of 2,048 bytes."""
_LONGEST_REASON = 300


def audit_observer(address: str, *, agent_id: str, arguments: bool = False) -> Observer:
    """An observer that sends each denial and escalation as an MXP event. A lost one is not sent again.

    Args:
        address: `HOST:PORT` of the agent that collects them.
        agent_id: What that agent knows this one as.
        arguments: Whether to send a call's arguments too, and the reasons that may quote them.
    """
    collector = parse_address(address)
    if not isinstance(agent_id, str) or not agent_id.strip():
        raise InvalidConfigError(f"agent_id is {agent_id!r:.80}.", "Give this agent's name.")

    async def send_audit(event: Event) -> None:
        while isinstance(event, Delegated):
            event = event.event
        if isinstance(event, Audit) and event.entry.decision in ("deny", "dismiss", "escalate"):
            payload = _payload_of(event, agent_id, arguments)
            if arguments and len(payload) > _ROOM:
                payload = _payload_of(event, agent_id, with_arguments=False)
            async with exchange_with(collector) as exchange:
                exchange.send(FrameType.EVENT, payload)

    return send_audit


def _payload_of(event: Audit, agent_id: str, with_arguments: bool) -> bytes:
    entry = event.entry
    metadata = {"by": entry.by, "conversation_id": event.conversation_id, "run_id": entry.run_id}
    if with_arguments:
        metadata["arguments"] = redact(json.dumps(entry.arguments, ensure_ascii=False), ())
    # A rule's reason is fixed text. That of a hook, a tool or a person may quote the call.
    is_fixed = entry.by == BY_DEFAULT or entry.by.startswith("rule ")
    reason = entry.reason if is_fixed or with_arguments else None
    return AuditEvent(
        agent_id=agent_id,
        subject=entry.subject,
        decision="Escalate" if entry.decision == "escalate" else "Deny",
        reason=redact(reason or "", ())[:_LONGEST_REASON],
        approvers=list(entry.approvers),
        metadata=metadata,
    ).to_bytes()
