"""The client for code that may block."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message as Proto

from ripieno import _exchange, _loops, _tracing, _triggers
from ripieno._client import admin, advice, conversations, requests, tasks
from ripieno._client.conversations import ConversationInfo, ConversationToken, Turn
from ripieno._client.isolation import Isolation
from ripieno._client.models import Model, list_models
from ripieno._client.nodes import ANSWER_S, WATCH_SILENCE_S, Nodes
from ripieno._client.watches import EventWatch, TextEvent, TextWatch, Watch
from ripieno._durations import Duration
from ripieno._endpoints import Address, Endpoints, File, Servers
from ripieno._files import Files
from ripieno._memory import Memory, Place
from ripieno._records import (
    Amount,
    Approval,
    Attempt,
    Call,
    Event,
    Grounding,
    Payload,
    Replay,
    Step,
    TaskInfo,
    Trace,
)
from ripieno._retry import RETRY_FOR_S, Ending, Retries
from ripieno._versions import VersionCheck

T = TypeVar("T")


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
        conversation: str | None = None,
        user: str | None = None,
        isolation: Isolation | None = None,
        version: int | None = None,
    ) -> Any:
        """Does `submit` and then `Task.result`, in one request if the task is short."""
        return self._transport.run(
            tasks.run(plan, input, task_id, metadata, conversation, user, isolation, version, timeout)
        )

    def submit(
        self,
        plan: requests.Plan,
        input: object = ...,
        *,
        task_id: str | None = None,
        metadata: Mapping[str, str] | None = None,
        conversation: str | None = None,
        user: str | None = None,
        isolation: Isolation | None = None,
        version: int | None = None,
    ) -> "Task":
        """Starts a task. `plan` is a path, a dict or a stored plan's name, and `input` defaults to `{}`.

        The same `task_id` again joins the same task. While a turn of the `conversation` waits on a question,
        `input` is the answer, and the handle is that turn's. `version` picks one of a stored plan's.
        """
        return self.task(
            self._transport.run(
                tasks.submit(plan, input, task_id, metadata, conversation, user, isolation, version)
            )
        )

    def task(self, task_id: str) -> "Task":
        """Reopens a task. The server is not asked until the handle is used."""
        return Task(self._transport, task_id)

    def tasks(
        self,
        *,
        conversation: str | None = None,
        user: str | None = None,
        metadata: Mapping[str, str] | None = None,
        plan: str | None = None,
        status: str | None = None,
        search: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        awaits_signal: bool = False,
    ) -> Iterator[TaskInfo]:
        """Yields the tasks that match all that is given, newest first and without their outputs.

        `search` is a part of the task's id or its plan's name. `since` and `until` bound when it was
        submitted, and `until` is not included. A time without a zone is local.
        """
        found = tasks.listing(conversation, user, metadata, plan, status, search, since, until, awaits_signal)
        return found.items(self._transport.call)

    def conversations(self) -> Iterator[ConversationInfo]:
        """Yields the conversations that the key may read, the one with the latest message first."""
        return conversations.conversations().items(self._transport.call)

    def conversation(self, conversation: str, *, owner: str = "") -> ConversationInfo:
        """`owner` names its key, which is needed only if the caller sees several of this id."""
        return self._transport.run(conversations.info(conversation, owner))

    def turns(self, conversation: str, *, owner: str = "") -> Iterator[Turn]:
        """Yields a conversation's messages with their replies, newest first."""
        return conversations.turns(conversation, owner).items(self._transport.call)

    def conversation_token(
        self, conversation: str, plan: str, *, user: str | None = None, expires_in: Duration | None = None
    ) -> ConversationToken:
        """Lets a browser talk to one stored plan in one conversation, by default for an hour."""
        return self._transport.run(conversations.token(conversation, plan, user, expires_in))

    def approvals(self) -> list[Approval]:
        """What waits for a person in every task that the key may read, oldest first."""
        return self._transport.run(tasks.approvals(""))

    def models(self) -> list[Model]:
        """The server's models with their prices, in order of name."""
        return self._transport.run(list_models())

    @property
    def files(self) -> Files:
        """Puts files for tasks' inputs, and fetches those of their outputs."""
        return Files(self._transport.call)

    def publish(self, topic: str, value: object = ..., *, id: str | None = None) -> _triggers.Published:
        """Starts a task of each stored plan that subscribes. The same `id` again starts nothing."""
        return self._transport.run(_triggers.publish(topic, value, id))

    def triggers(self) -> list[_triggers.Trigger]:
        """The schedules and topics of the stored plans, with their next and last runs."""
        return self._transport.run(_triggers.list_triggers())

    def pause_triggers(self, plan: str) -> None:
        """Stops a stored plan's triggers from starting tasks."""
        self._transport.run(_triggers.pause(plan))

    def resume_triggers(self, plan: str) -> None:
        """Lets them start tasks again, from now on."""
        self._transport.run(_triggers.resume(plan))

    def knowledge(self, space: str) -> Memory:
        """A space of the memory that tasks share."""
        return Memory(self._transport.call, Place(space=space))

    def caller(self) -> admin.Caller:
        """The name and the role of this client's API key, and the calls that it may make."""
        return self._transport.run(admin.caller())

    def create_key(
        self, name: str, role: admin.Role, *, agents: Sequence[str] = (), expires_in: Duration | None = None
    ) -> str:
        """Returns the new key's secret, which the server cannot tell again. A name is never used twice."""
        return self._transport.run(admin.create_key(name, role, agents, expires_in))

    def list_keys(self) -> list[admin.Key]:
        """Every key by name, revoked ones too."""
        return self._transport.run(admin.keys())

    def revoke_key(self, name: str) -> None:
        """Refuses the key and its conversations' tokens from now on, on every node."""
        self._transport.run(admin.revoke_key(name))

    def set_budget(
        self,
        scope: str,
        *,
        tokens: int | None = None,
        usd: float | None = None,
        calls: int | None = None,
        per: admin.Period | None = None,
    ) -> admin.BudgetInfo:
        """Replaces the budget of `agent:NAME`, `key:NAME`, `user:NAME` or `user:*`. Spending still counts."""
        return self._transport.run(admin.set_budget(scope, tokens, usd, calls, per))

    def reset_budget(self, scope: str) -> admin.BudgetInfo:
        """Undoes `set_budget`, so that the config's budget holds again, or for a user that of `user:*`."""
        return self._transport.run(admin.reset_budget(scope))

    def budgets(self) -> Iterator[admin.BudgetInfo]:
        """Yields each scope that has a budget or has spent."""
        return admin.budgets().items(self._transport.call)

    def put_plan(
        self, plan: requests.Plan, *, share: float | None = None, expected_version: int | None = None
    ) -> admin.StoredPlan:
        """Stores a path's or a dict's plan under its `name`. The same text again makes no new version.

        With `share`, such as 0.1, it goes on trial with that part of new tasks. It raises `Conflict` if a
        version later than `expected_version` is in use, which for 0 means that the name is taken.
        """
        return self._transport.run(admin.put_plan(plan, share, expected_version))

    def promote_plan(self, name: str, version: int | None = None) -> admin.StoredPlan:
        """Makes the version on trial the current one, and returns it. `version` must be that one."""
        return self._transport.run(admin.promote_plan(name, version))

    def roll_back_plan(self, name: str, version: int | None = None) -> admin.StoredPlan:
        """Withdraws the version on trial, and returns the current one. `version` is as in `promote_plan`."""
        return self._transport.run(admin.roll_back_plan(name, version))

    def plan(self, name: str, version: int | None = None) -> admin.StoredPlan:
        """A stored plan, by default its current version."""
        return self._transport.run(admin.plan(name, version))

    def plans(self) -> list[admin.StoredPlan]:
        """The current version of each stored plan by name, without its text."""
        return self._transport.run(admin.plans())

    def plan_versions(self, name: str) -> list[admin.StoredPlan]:
        """Every version of a stored plan, newest first and without its text."""
        return self._transport.run(admin.plan_versions(name))

    def advise(
        self,
        plan: requests.Plan,
        *,
        version: int | None = None,
        window: Duration | None = None,
        max_tasks: int | None = None,
    ) -> advice.Advice:
        """Finds waste in a plan's ended tasks, by default the newest 1,000 of the last 7 days."""
        return self._transport.run(advice.advise(plan, version, window, max_tasks))

    def check_plan(self, plan: requests.Plan) -> admin.PlanCheck:
        """Finds every mistake in a path's or a dict's plan, and stores nothing."""
        return self._transport.run(admin.check_plan(plan))

    def plan_schema(self) -> dict[str, Any]:
        """The JSON Schema of the plans that the server accepts."""
        return self._transport.run(admin.plan_schema())

    def erase_task(
        self, task_id: str, *, dry_run: bool = False, max_copies: int | None = None
    ) -> admin.Erasure:
        """Deletes an ended task's content for good, with every copy of it. `dry_run` only lists those."""
        return self._transport.run(admin.erase(dry_run, max_copies, task_id=task_id))

    def erase_conversation(
        self, conversation: str, *, owner: str = "", dry_run: bool = False, max_copies: int | None = None
    ) -> admin.Erasure:
        """Cancels and erases every turn, and forgets the id."""
        return self._transport.run(admin.erase(dry_run, max_copies, conversation=conversation, owner=owner))

    def erase_user(
        self, user: str, *, owner: str = "", dry_run: bool = False, max_copies: int | None = None
    ) -> admin.Erasure:
        """Cancels and erases the user's tasks, and forgets their name, conversations and spending."""
        return self._transport.run(admin.erase(dry_run, max_copies, user=user, owner=owner))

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

    @property
    def memory(self) -> Memory:
        """The task's memory, in every layer but `knowledge`."""
        return Memory(self._transport.call, Place(task_id=self.id))

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the output. Raises `TaskFailed`, or `TimeoutError`, which leaves the task running."""
        return self._transport.run(tasks.result(self.id, requests.Wait(timeout)))

    def events(self, *, cursor: str = "", types: Sequence[str] = (), agent: str = "") -> Iterator[Event]:
        """Yields each logged event once, from the first or after `cursor`, and live ones, until the end."""
        return self._transport.watch(EventWatch(self.id, cursor, types, agent))

    def text(self) -> Iterator[TextEvent]:
        """Yields each change to the reply while it is written, until `done`, or raises `TaskFailed`."""
        return self._transport.watch(TextWatch(self.id))

    def cancel(self, reason: str = "") -> None:
        """Ends the task and stops its handlers. A task that has ended is left as it is."""
        self._transport.run(tasks.cancel(self.id, reason))

    def info(self) -> TaskInfo:
        return self._transport.run(tasks.info(self.id))

    def status(self) -> str:
        return self.info().status

    def spent(self) -> Amount:
        return self.info().spent

    def steps(self) -> list[Step]:
        """The steps that have started or been skipped, in that order."""
        return self._transport.run(tasks.steps(self.id))

    def attempts(self, step: str) -> list[Attempt]:
        """A step's attempts, oldest first, each with its worker, traceback and log lines."""
        return self._transport.run(tasks.attempts(self.id, step))

    def calls(self, step: str = "") -> list[Call]:
        """The model calls and tool calls of the task or of one step, in the order of their starts."""
        return self._transport.run(tasks.calls(self.id, step))

    def load(self, payload: Payload) -> Any:
        """The value of one of this task's payloads, fetched if it was too large to be shown."""
        return self._transport.run(tasks.load(self.id, payload))

    def approvals(self) -> list[Approval]:
        """What waits for a person in this task, oldest first."""
        return self._transport.run(tasks.approvals(self.id))

    def approve(self, step: str | Approval, value: object = ..., *, comment: str = "") -> None:
        """Lets a waiting step go on, with `value` in place of what it showed.

        Given an `Approval`, the answer cannot fall on a later wait of the same step.
        """
        self._transport.run(tasks.decide(self.id, step, True, value, comment))

    def reject(self, step: str | Approval, *, comment: str = "") -> None:
        """Says no to a waiting step."""
        self._transport.run(tasks.decide(self.id, step, False, ..., comment))

    def signal(self, name: str, value: object = None, *, id: str | None = None) -> None:
        """Gives `value` to a wait for `name`, now or when one begins. The same `id` again changes nothing."""
        self._transport.run(tasks.signal(self.id, name, value, id))

    def answer(self, value: object, *, step: str | Approval = "") -> None:
        """Answers a question. `step` is needed only if several are open.

        Given an `Approval`, the answer cannot fall on a later question.
        """
        self._transport.run(tasks.answer(self.id, value, step))

    def resume(
        self,
        *,
        tokens: int | None = None,
        usd: float | None = None,
        calls: int | None = None,
        fresh: bool = False,
    ) -> None:
        """Runs again what failed, was cancelled or is parked by `ask`, under a new budget if one is given.

        With `fresh`, the steps that failed drop their journals, and so repeat all that they had done.
        """
        self._transport.run(tasks.resume(self.id, tokens, usd, calls, fresh))

    def rate(self, score: int, *, comment: str = "") -> None:
        """Scores a task that has ended, from 1, bad, to 5, good."""
        self._transport.run(tasks.rate(self.id, score, comment))

    def trace(self, step: str = "", *, find: str = "") -> Trace:
        """Walks back from the task's output, or a step's, to what it came from: with `find`, that text."""
        return self._transport.run(tasks.trace(self.id, step, find))

    def grounding(self, step: str = "", *, input: bool = False) -> Grounding:
        """The marks and claims of the task's output, or a step's. With `input`, those of its input."""
        return self._transport.run(tasks.grounding(self.id, step, input))

    def report(self, step: str = "", *, format: str = "markdown") -> str:
        """The task's output, or a step's, with footnotes to its sources. `format` is `markdown` or `html`."""
        return self._transport.run(tasks.report(self.id, step, format))

    def fork(
        self,
        step: str,
        *,
        plan: requests.Plan | None = None,
        output: object = ...,
        task_id: str | None = None,
        isolation: Isolation | None = None,
    ) -> "Task":
        """Starts a task in which `step` runs again, or has `output`, and all that does not follow is kept."""
        return Task(
            self._transport, self._transport.run(tasks.fork(self.id, step, plan, output, task_id, isolation))
        )

    def replay(self, step: str, *, task_id: str | None = None) -> Replay:
        """Runs a step's agent again on its recorded input, in a task of its own, and compares the outputs."""
        return self._transport.run(tasks.replay(self.id, step, task_id))


class _Transport:
    def __init__(self, endpoints: Endpoints, retry_for_s: float) -> None:
        self._nodes = Nodes(endpoints.addresses, endpoints.channel)
        self._version = VersionCheck()
        self._metadata = endpoints.metadata
        self._retry_for_s = retry_for_s
        self._closed = False

    def run(self, exchange: _exchange.Exchange[T]) -> T:
        return _exchange.run(exchange, self.call)

    def call(self, request: Proto) -> Any:
        retries = Retries(len(self._nodes), self._retry_for_s, remembered=requests.is_remembered(request))
        while True:
            address, channel = self._node()
            method = _exchange.method(channel, request)
            try:
                self._version.require(channel, address, ANSWER_S * retries.patience)
                timeout = requests.time_limit_s(request, ANSWER_S * retries.patience)
                response = method(request, timeout=timeout, metadata=(*self._metadata, *_tracing.headers()))
            except grpc.RpcError as error:
                ending = Ending.of(error, address)
            else:
                if requests.waited_in_vain(request, response):
                    _loops.refuse_deadlock(response.task.task_id)
                return response
            self._nodes.report(address, channel, ending)
            time.sleep(retries.delay_after(ending))

    def watch(self, watch: Watch[T]) -> Generator[T, None, None]:
        retries = Retries(len(self._nodes), self._retry_for_s)
        while True:
            address, channel = self._node()
            call = _exchange.method(channel, watch.request)(watch.request, metadata=self._metadata)
            watchdog = _Watchdog(call.cancel, WATCH_SILENCE_S * retries.patience)
            was_idle = False
            try:
                for number, response in enumerate(call):
                    # The time that the caller takes over a response is not the node's silence.
                    watchdog.since = None
                    retries.succeeded()
                    items = watch.read(response, is_first=number == 0)
                    # The first empty response may come without any wait.
                    if not items and was_idle:
                        _loops.refuse_deadlock(watch.request.task_id)
                    was_idle |= not items
                    yield from items
                    watchdog.since = time.monotonic()
                return
            except grpc.RpcError as error:
                ending = Ending.of(error, address)
                if watchdog.fired:
                    ending = Ending.silence(address, watchdog.limit_s)
            finally:
                watchdog.stop()
                call.cancel()
            self._nodes.report(address, channel, ending)
            time.sleep(retries.delay_after(ending))

    def close(self) -> None:
        self._closed = True
        for channel in self._nodes.take_all():
            channel.close()

    def _node(self) -> tuple[Address, grpc.Channel]:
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
