"""The protocol's methods for one request of one caller, and the service's refusals as its errors."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    Role,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
)
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import apply_history_length, validate_history_length

from _kit_core.tasks import finish
from agents_kit._api.handle import runs_of
from agents_kit._values.runs import failure_of
from agents_kit.service._a2a._following import until_rest, updates_of
from agents_kit.service._a2a._listing import page_of
from agents_kit.service._a2a._tasks import RunTask
from agents_kit.service._access import Access
from agents_kit.service._refusals import for_client, refusal_of

_LONGEST_ID = 1000
_ERRORS: dict[int, type[errors.A2AError]] = {
    403: errors.UnsupportedOperationError,
    404: errors.TaskNotFoundError,
    409: errors.UnsupportedOperationError,
    415: errors.ContentTypeNotSupportedError,
    422: errors.InvalidParamsError,
    501: errors.UnsupportedOperationError,
}
"""By the status that the service's own routes would give. The rest are internal errors."""
_NO_PUSH = "This agent sends no push notifications. Subscribe to the task, or poll it."


class Handler(RequestHandler):
    def __init__(self, access: Access) -> None:
        self._access = access
        self.overload_status: int | None = None
        """The HTTP status of a refusal that may pass. A2A has no error that says to try again."""

    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Task:
        with self._refusing():
            waits = not params.configuration.return_immediately
            task, remark = await self._take(params, waits=waits)
            view = await task.show()
            if waits and not view.rests:
                view, remark = await until_rest(task, view), ""
            return apply_history_length(view.task(remark), params.configuration)

    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with self._refusing():
            task, remark = await self._take(params, waits=True)
            view = await task.show()
            yield apply_history_length(view.task(remark), params.configuration)
            if not view.rests:
                async with aclosing(updates_of(task, view)) as updates:
                    async for update in updates:
                        yield update

    async def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        with self._refusing():
            task = await RunTask.find(self._access, params.id)
            if (view := await task.show()).has_ended:
                raise errors.UnsupportedOperationError("The task has ended. Get it instead.")
            yield view.task()
            if not view.rests:
                async with aclosing(updates_of(task, view)) as updates:
                    async for update in updates:
                        yield update

    async def on_get_task(self, params: GetTaskRequest, context: ServerCallContext) -> Task:
        with self._refusing():
            validate_history_length(params)
            task = await RunTask.find(self._access, params.id)
            await finish(task.keep_moving())
            return apply_history_length((await task.show()).task(), params)

    async def on_list_tasks(self, params: ListTasksRequest, context: ServerCallContext) -> ListTasksResponse:
        with self._refusing():
            validate_history_length(params)
            return await page_of(self._access, params)

    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task:
        with self._refusing():
            task = await RunTask.find(self._access, params.id)
            return (await finish(task.cancel())).task()

    async def on_get_extended_agent_card(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has only its public card.")

    async def _refuse_push(self, params: object, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError(_NO_PUSH)

    on_create_task_push_notification_config = on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _refuse_push

    async def _take(self, params: SendMessageRequest, *, waits: bool) -> tuple[RunTask, str]:
        """The task that a message starts or replies to, and any remark on that reply."""
        _check(params)
        if not params.message.task_id:
            return await finish(RunTask.start(self._access, params.message, waits=waits)), ""
        task = await RunTask.find(self._access, params.message.task_id)
        return task, await finish(task.reply(params.message))

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        """The SDK would send the text of any other exception to the client."""
        try:
            yield
        except errors.A2AError:
            raise
        except Exception as error:
            runs = runs_of(self._access.agent)
            refusal = refusal_of(error, takes_work=runs.lifecycle.accepting)
            failure = for_client(runs, failure_of(refusal.error))
            if refusal.status in (429, 503):
                self.overload_status = refusal.status
            kind = _ERRORS.get(refusal.status, errors.InternalError)
            raise kind(failure.message, data={"kind": failure.kind}) from None


def _check(params: SendMessageRequest) -> None:
    if params.configuration.HasField("task_push_notification_config"):
        raise errors.PushNotificationNotSupportedError(_NO_PUSH)
    validate_proto_required_fields(params)
    validate_history_length(params.configuration)
    if params.message.role != Role.ROLE_USER:
        raise errors.InvalidParamsError("A client's message must have the role ROLE_USER.")
    if len(params.message.message_id) > _LONGEST_ID:
        raise errors.InvalidParamsError(f"A messageId may have {_LONGEST_ID:,} characters.")
