"""The client for asyncio."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, TypeVar, cast

import grpc
import grpc.aio

from ripieno import _convert, _json
from ripieno._client import requests
from ripieno._client.nodes import ANSWER_S, WATCH_SILENCE_S, Nodes
from ripieno._endpoints import Address, Endpoints, File, Servers
from ripieno._records import Amount, Event, Payload, Step, TaskInfo
from ripieno._retry import RETRY_FOR_S, Ending, Retries
from ripieno.v1 import event_pb2, event_pb2_grpc, task_pb2, task_pb2_grpc

Request = TypeVar("Request")
Response = TypeVar("Response")


class AsyncClient:
    """`Client` for asyncio, with the same arguments and calls. It serves one event loop at a time."""

    def __init__(
        self,
        server: Servers | None = None,
        key: str | None = None,
        *,
        tls_ca: File | None = None,
        tls_cert: File | None = None,
        tls_key: File | None = None,
        retry_for: float = RETRY_FOR_S,
    ) -> None:
        self._transport = _Transport(Endpoints(server, key, tls_ca, tls_cert, tls_key), retry_for)

    async def run(
        self,
        plan: requests.Plan,
        input: object = ...,
        *,
        task_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Does `submit` and then `AsyncTask.result`, in one request if the task is short."""
        request = requests.submission(task_pb2.RunTaskRequest(), plan, input, task_id, metadata)
        wait = requests.Wait(timeout)
        task = (await self._transport.call(lambda tasks: tasks.RunTask, request, wait.limit(request))).task
        if requests.has_ended(task):
            return requests.output(task)
        return await self.task(task.task_id)._result(wait)

    async def submit(
        self,
        plan: requests.Plan,
        input: object = ...,
        *,
        task_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> "AsyncTask":
        """Starts a task. `plan` is a path, a dict or a stored plan's name, and `input` defaults to `{}`.

        The same `task_id` again joins the same task.
        """
        request = requests.submission(task_pb2.SubmitTaskRequest(), plan, input, task_id, metadata)
        response = await self._transport.call(lambda tasks: tasks.SubmitTask, request)
        return self.task(response.task.task_id)

    def task(self, task_id: str) -> "AsyncTask":
        """Reopens a task. The server is not asked until the handle is used."""
        return AsyncTask(self._transport, task_id)

    async def close(self) -> None:
        """Closes the connections. Tasks go on."""
        await self._transport.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class AsyncTask:
    """A handle on one task, from `AsyncClient.submit` or `AsyncClient.task`."""

    def __init__(self, transport: "_Transport", task_id: str) -> None:
        if not task_id:
            raise ValueError("the task's id is empty")
        self._transport = transport
        self.id = task_id

    def __repr__(self) -> str:
        return f"AsyncTask({self.id!r})"

    async def result(self, timeout: float | None = None) -> Any:
        """Waits for the output. Raises `TaskFailed`, or `TimeoutError`, which leaves the task running."""
        return await self._result(requests.Wait(timeout))

    async def events(
        self, *, cursor: str = "", types: Sequence[str] = (), agent: str = ""
    ) -> AsyncIterator[Event]:
        """Yields each logged event once, from the first or after `cursor`, and live ones, until the end."""
        request = requests.watch(self.id, cursor, types, agent)
        async with aclosing(self._transport.watch(request)) as responses:
            async for response in responses:
                for event in response.events:
                    yield _convert.event(event)

    async def cancel(self, reason: str = "") -> None:
        """Ends the task and stops its handlers. A task that has ended is left as it is."""
        request = task_pb2.CancelTaskRequest(task_id=self.id, reason=reason)
        await self._transport.call(lambda tasks: tasks.CancelTask, request)

    async def info(self) -> TaskInfo:
        request = task_pb2.GetTaskRequest(task_id=self.id)
        return _convert.task_info((await self._transport.call(lambda tasks: tasks.GetTask, request)).task)

    async def status(self) -> str:
        return (await self.info()).status

    async def spent(self) -> Amount:
        return (await self.info()).spent

    async def steps(self) -> list[Step]:
        """The steps that have started or been skipped, in that order."""
        request = task_pb2.ListStepsRequest(task_id=self.id, page_size=1000)
        steps: list[Step] = []
        while True:
            page = await self._transport.call(lambda tasks: tasks.ListSteps, request)
            steps += map(_convert.step, page.steps)
            if not page.next_page_token:
                return steps
            request.page_token = page.next_page_token

    async def load(self, payload: Payload) -> Any:
        """The value of one of this task's payloads, fetched if it was too large to be shown."""
        if payload.json:
            return _json.decode(payload.json)
        request = task_pb2.GetPayloadRequest(task_id=self.id, digest=payload.digest)
        return _json.decode((await self._transport.call(lambda tasks: tasks.GetPayload, request)).json)

    async def _result(self, wait: requests.Wait) -> Any:
        request = task_pb2.GetTaskRequest(task_id=self.id)
        while True:
            response = await self._transport.call(lambda tasks: tasks.GetTask, request, wait.limit(request))
            if requests.has_ended(response.task):
                return requests.output(response.task)
            wait.check(response.task)


class _Connection:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.channel = channel
        self.tasks = cast("task_pb2_grpc.TaskServiceAsyncStub", task_pb2_grpc.TaskServiceStub(channel))
        self.events = cast("event_pb2_grpc.EventServiceAsyncStub", event_pb2_grpc.EventServiceStub(channel))


_Method = Callable[
    ["task_pb2_grpc.TaskServiceAsyncStub"], "grpc.aio.UnaryUnaryMultiCallable[Request, Response]"
]


class _Transport:
    def __init__(self, endpoints: Endpoints, retry_for_s: float) -> None:
        self._nodes = Nodes(
            endpoints.addresses, lambda address: _Connection(endpoints.async_channel(address))
        )
        self._metadata = endpoints.metadata
        self._retry_for_s = retry_for_s
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    async def call(
        self, method: "_Method[Request, Response]", request: Request, wait_s: float = 0.0
    ) -> Response:
        retries = Retries(len(self._nodes), self._retry_for_s)
        while True:
            address, connection = self._node()
            try:
                timeout = wait_s + ANSWER_S * retries.patience
                return await method(connection.tasks)(request, timeout=timeout, metadata=self._metadata)
            except grpc.RpcError as error:
                ending = Ending.of(error, address)
            self._nodes.report(address, connection, ending)
            await asyncio.sleep(retries.delay_after(ending))

    async def watch(
        self, request: event_pb2.WatchEventsRequest
    ) -> AsyncGenerator[event_pb2.WatchEventsResponse, None]:
        retries = Retries(len(self._nodes), self._retry_for_s)
        while True:
            address, connection = self._node()
            call = connection.events.WatchEvents(request, metadata=self._metadata)
            limit_s = WATCH_SILENCE_S * retries.patience
            try:
                while True:
                    response = await asyncio.wait_for(call.read(), limit_s)
                    if not isinstance(response, event_pb2.WatchEventsResponse):
                        return
                    retries.succeeded()
                    request.cursor = response.cursor or request.cursor
                    yield response
            except grpc.RpcError as error:
                ending = Ending.of(error, address)
            except asyncio.TimeoutError:
                ending = Ending.silence(address, limit_s)
            finally:
                call.cancel()
            self._nodes.report(address, connection, ending)
            await asyncio.sleep(retries.delay_after(ending))

    async def close(self) -> None:
        self._closed = True
        for connection in self._nodes.take_all():
            await connection.channel.close(None)

    def _node(self) -> tuple[Address, _Connection]:
        if self._closed:
            raise RuntimeError("the client is closed")
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            # A channel works only on the loop that made it, and each `asyncio.run` makes a new loop.
            self._nodes.take_all()
            self._loop = loop
        return self._nodes.current()
