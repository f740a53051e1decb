"""A Celery task that answers a customer's message. After `pip install celery`, run these from the `examples`
folder, in two terminals:

celery -A celery_task worker
python celery_task.py 42 "Where is order 1009?"

`SUPPORT_MODEL` names the model, which by default is a local one.
"""

import os
import sys
from functools import cache
from pathlib import Path

from celery import Celery
from celery.signals import worker_process_shutdown

from agents_kit import BusyError
from agents_kit.sync import Agent, open_agent

# A folder stands in for the broker, so that this runs with no server.
QUEUE = Path("queue").absolute()
MESSAGES, RESULTS = QUEUE / "messages", QUEUE / "results"
for folder in (MESSAGES, RESULTS):
    folder.mkdir(parents=True, exist_ok=True)
app = Celery("support", broker="filesystem://", backend=f"file://{RESULTS}")
app.conf.broker_transport_options = {
    "data_folder_in": MESSAGES,
    "data_folder_out": MESSAGES,
    "control_folder": QUEUE / "control",
}


def order_status(order_id: int) -> str:
    """Look up where an order is."""
    return {1009: "It has shipped."}.get(order_id, "There is no such order.")


@cache
def support_agent() -> Agent:
    """It is opened by the first task, and so after the worker has forked."""
    return open_agent("./celery-store", model=os.environ.get("SUPPORT_MODEL", "local"), tools=[order_status])


@worker_process_shutdown.connect
def shut_down(**_: object) -> None:
    """Celery ends its processes without Python's usual exit."""
    if support_agent.cache_info().currsize:
        support_agent().shutdown()


@app.task(name="answer", acks_late=True, autoretry_for=(BusyError,), retry_backoff=True, max_retries=10)
def answer(ticket: int, message: str) -> str:
    chat = support_agent().workspace("shop").conversation(f"ticket-{ticket}")
    # With the task's id as its key, a second delivery goes on with the first one's run.
    return chat.prompt(message, idempotency_key=answer.request.id).output


if __name__ == "__main__":
    print(answer.delay(int(sys.argv[1]), sys.argv[2]).get())
