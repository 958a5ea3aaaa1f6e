"""The client for code that may block."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any, TypeVar

import grpc

from ripieno import _convert, _json
from ripieno._client import requests
from ripieno._client.nodes import ANSWER_S, WATCH_SILENCE_S, Nodes
from ripieno._endpoints import Address, Endpoints, File, Servers
from ripieno._records import Amount, Event, Payload, Step, TaskInfo
from ripieno._retry import RETRY_FOR_S, Ending, Retries
from ripieno.v1 import event_pb2, event_pb2_grpc, task_pb2, task_pb2_grpc

Request = TypeVar("Request")
Response = TypeVar("Response")


class Client:
    """Runs plans and follows tasks. Safe to share between threads.

    `server`, `key` and the TLS files default to RIPIENO_SERVER, RIPIENO_KEY and RIPIENO_TLS_*. A call that
    finds no node is tried again, on each address in turn, for `retry_for` seconds.
    """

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

    def run(
        self,
        plan: requests.Plan,
        input: object = ...,
        *,
        task_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Does `submit` and then `Task.result`, in one request if the task is short."""
        request = requests.submission(task_pb2.RunTaskRequest(), plan, input, task_id, metadata)
        wait = requests.Wait(timeout)
        task = self._transport.call(lambda tasks: tasks.RunTask, request, wait.limit(request)).task
        return requests.output(task) if requests.has_ended(task) else self.task(task.task_id)._result(wait)

    def submit(
        self,
        plan: requests.Plan,
        input: object = ...,
        *,
        task_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> "Task":
        """Starts a task. `plan` is a path, a dict or a stored plan's name, and `input` defaults to `{}`.

        The same `task_id` again joins the same task.
        """
        request = requests.submission(task_pb2.SubmitTaskRequest(), plan, input, task_id, metadata)
        return self.task(self._transport.call(lambda tasks: tasks.SubmitTask, request).task.task_id)

    def task(self, task_id: str) -> "Task":
        """Reopens a task. The server is not asked until the handle is used."""
        return Task(self._transport, task_id)

    def close(self) -> None:
        """Closes the connections. Tasks go on."""
        self._transport.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Task:
    """A handle on one task, from `Client.submit` or `Client.task`."""

    def __init__(self, transport: "_Transport", task_id: str) -> None:
        if not task_id:
            raise ValueError("the task's id is empty")
        self._transport = transport
        self.id = task_id

    def __repr__(self) -> str:
        return f"Task({self.id!r})"

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the output. Raises `TaskFailed`, or `TimeoutError`, which leaves the task running."""
        return self._result(requests.Wait(timeout))

    def events(self, *, cursor: str = "", types: Sequence[str] = (), agent: str = "") -> Iterator[Event]:
        """Yields each logged event once, from the first or after `cursor`, and live ones, until the end."""
        with closing(self._transport.watch(requests.watch(self.id, cursor, types, agent))) as responses:
            for response in responses:
                yield from map(_convert.event, response.events)

    def cancel(self, reason: str = "") -> None:
        """Ends the task and stops its handlers. A task that has ended is left as it is."""
        request = task_pb2.CancelTaskRequest(task_id=self.id, reason=reason)
        self._transport.call(lambda tasks: tasks.CancelTask, request)

    def info(self) -> TaskInfo:
        request = task_pb2.GetTaskRequest(task_id=self.id)
        return _convert.task_info(self._transport.call(lambda tasks: tasks.GetTask, request).task)

    def status(self) -> str:
        return self.info().status

    def spent(self) -> Amount:
        return self.info().spent

    def steps(self) -> list[Step]:
        """The steps that have started or been skipped, in that order."""
        request = task_pb2.ListStepsRequest(task_id=self.id, page_size=1000)
        steps: list[Step] = []
        while True:
            page = self._transport.call(lambda tasks: tasks.ListSteps, request)
            steps += map(_convert.step, page.steps)
            if not page.next_page_token:
                return steps
            request.page_token = page.next_page_token

    def load(self, payload: Payload) -> Any:
        """The value of one of this task's payloads, fetched if it was too large to be shown."""
        if payload.json:
            return _json.decode(payload.json)
        request = task_pb2.GetPayloadRequest(task_id=self.id, digest=payload.digest)
        return _json.decode(self._transport.call(lambda tasks: tasks.GetPayload, request).json)

    def _result(self, wait: requests.Wait) -> Any:
        request = task_pb2.GetTaskRequest(task_id=self.id)
        while True:
            task = self._transport.call(lambda tasks: tasks.GetTask, request, wait.limit(request)).task
            if requests.has_ended(task):
                return requests.output(task)
            wait.check(task)


class _Connection:
    def __init__(self, channel: grpc.Channel) -> None:
        self.channel = channel
        self.tasks = task_pb2_grpc.TaskServiceStub(channel)
        self.events = event_pb2_grpc.EventServiceStub(channel)


class _Transport:
    def __init__(self, endpoints: Endpoints, retry_for_s: float) -> None:
        self._nodes = Nodes(endpoints.addresses, lambda address: _Connection(endpoints.channel(address)))
        self._metadata = endpoints.metadata
        self._retry_for_s = retry_for_s
        self._closed = False

    def call(
        self,
        method: "Callable[[task_pb2_grpc.TaskServiceStub], grpc.UnaryUnaryMultiCallable[Request, Response]]",
        request: Request,
        wait_s: float = 0.0,
    ) -> Response:
        retries = Retries(len(self._nodes), self._retry_for_s)
        while True:
            address, connection = self._node()
            try:
                timeout = wait_s + ANSWER_S * retries.patience
                return method(connection.tasks)(request, timeout=timeout, metadata=self._metadata)
            except grpc.RpcError as error:
                ending = Ending.of(error, address)
            self._nodes.report(address, connection, ending)
            time.sleep(retries.delay_after(ending))

    def watch(
        self, request: event_pb2.WatchEventsRequest
    ) -> Generator[event_pb2.WatchEventsResponse, None, None]:
        retries = Retries(len(self._nodes), self._retry_for_s)
        while True:
            address, connection = self._node()
            call = connection.events.WatchEvents(request, metadata=self._metadata)
            watchdog = _Watchdog(call.cancel, WATCH_SILENCE_S * retries.patience)
            try:
                for response in call:
                    # The time that the caller takes over a response is not the node's silence.
                    watchdog.since = None
                    retries.succeeded()
                    request.cursor = response.cursor or request.cursor
                    yield response
                    watchdog.since = time.monotonic()
                return
            except grpc.RpcError as error:
                ending = Ending.of(error, address)
                if watchdog.fired:
                    ending = Ending.silence(address, watchdog.limit_s)
            finally:
                watchdog.stop()
                call.cancel()
            self._nodes.report(address, connection, ending)
            time.sleep(retries.delay_after(ending))

    def close(self) -> None:
        self._closed = True
        for connection in self._nodes.take_all():
            connection.channel.close()

    def _node(self) -> tuple[Address, _Connection]:
        if self._closed:
            raise RuntimeError("the client is closed")
        return self._nodes.current()


class _Watchdog:
    """Cancels a stream that stays silent, as a blocking read takes no time limit."""

    def __init__(self, cancel: Callable[[], object], limit_s: float) -> None:
        self.limit_s = limit_s
        self.since: float | None = time.monotonic()
        self.fired = False
        self._stopped = threading.Event()
        threading.Thread(target=self._run, args=(cancel,), name="ripieno-watchdog", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def _run(self, cancel: Callable[[], object]) -> None:
        while not self._stopped.wait(self.limit_s / 10):
            since = self.since
            if since is not None and time.monotonic() - since > self.limit_s:
                self.fired = True
                cancel()
                return
