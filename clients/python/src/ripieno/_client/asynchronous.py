"""The client for asyncio."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

import grpc
import grpc.aio
from google.protobuf.message import Message as Proto

from ripieno import _exchange, _tracing, _triggers
from ripieno._client import admin, advice, conversations, requests, tasks
from ripieno._client.conversations import ConversationInfo, ConversationToken, Turn
from ripieno._client.isolation import Isolation
from ripieno._client.models import Model, list_models
from ripieno._client.nodes import ANSWER_S, WATCH_SILENCE_S, Nodes
from ripieno._client.watches import EventWatch, TextEvent, TextWatch, Watch
from ripieno._durations import Duration
from ripieno._endpoints import Address, Endpoints, File, Servers
from ripieno._files import AsyncFiles
from ripieno._memory import AsyncMemory, Place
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
        conversation: str | None = None,
        user: str | None = None,
        isolation: Isolation | None = None,
        version: int | None = None,
    ) -> Any:
        """Does `submit` and then `AsyncTask.result`, in one request if the task is short."""
        return await self._transport.run(
            tasks.run(plan, input, task_id, metadata, conversation, user, isolation, version, timeout)
        )

    async def submit(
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
    ) -> "AsyncTask":
        """Starts a task. `plan` is a path, a dict or a stored plan's name, and `input` defaults to `{}`.

        The same `task_id` again joins the same task. While a turn of the `conversation` waits on a question,
        `input` is the answer, and the handle is that turn's. `version` picks one of a stored plan's.
        """
        return self.task(
            await self._transport.run(
                tasks.submit(plan, input, task_id, metadata, conversation, user, isolation, version)
            )
        )

    def task(self, task_id: str) -> "AsyncTask":
        """Reopens a task. The server is not asked until the handle is used."""
        return AsyncTask(self._transport, task_id)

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
    ) -> AsyncIterator[TaskInfo]:
        """Yields the tasks that match all that is given, newest first and without their outputs.

        `search` is a part of the task's id or its plan's name. `since` and `until` bound when it was
        submitted, and `until` is not included. A time without a zone is local.
        """
        found = tasks.listing(conversation, user, metadata, plan, status, search, since, until, awaits_signal)
        return found.items_async(self._transport.call)

    def conversations(self) -> AsyncIterator[ConversationInfo]:
        """Yields the conversations that the key may read, the one with the latest message first."""
        return conversations.conversations().items_async(self._transport.call)

    async def conversation(self, conversation: str, *, owner: str = "") -> ConversationInfo:
        """`owner` names its key, which is needed only if the caller sees several of this id."""
        return await self._transport.run(conversations.info(conversation, owner))

    def turns(self, conversation: str, *, owner: str = "") -> AsyncIterator[Turn]:
        """Yields a conversation's messages with their replies, newest first."""
        return conversations.turns(conversation, owner).items_async(self._transport.call)

    async def conversation_token(
        self, conversation: str, plan: str, *, user: str | None = None, expires_in: Duration | None = None
    ) -> ConversationToken:
        """Lets a browser talk to one stored plan in one conversation, by default for an hour."""
        return await self._transport.run(conversations.token(conversation, plan, user, expires_in))

    async def approvals(self) -> list[Approval]:
        """What waits for a person in every task that the key may read, oldest first."""
        return await self._transport.run(tasks.approvals(""))

    async def models(self) -> list[Model]:
        """The server's models with their prices, in order of name."""
        return await self._transport.run(list_models())

    @property
    def files(self) -> AsyncFiles:
        """Puts files for tasks' inputs, and fetches those of their outputs."""
        return AsyncFiles(self._transport.call)

    async def publish(self, topic: str, value: object = ..., *, id: str | None = None) -> _triggers.Published:
        """Starts a task of each stored plan that subscribes. The same `id` again starts nothing."""
        return await self._transport.run(_triggers.publish(topic, value, id))

    async def triggers(self) -> list[_triggers.Trigger]:
        """The schedules and topics of the stored plans, with their next and last runs."""
        return await self._transport.run(_triggers.list_triggers())

    async def pause_triggers(self, plan: str) -> None:
        """Stops a stored plan's triggers from starting tasks."""
        await self._transport.run(_triggers.pause(plan))

    async def resume_triggers(self, plan: str) -> None:
        """Lets them start tasks again, from now on."""
        await self._transport.run(_triggers.resume(plan))

    def knowledge(self, space: str) -> AsyncMemory:
        """A space of the memory that tasks share."""
        return AsyncMemory(self._transport.call, Place(space=space))

    async def caller(self) -> admin.Caller:
        """The name and the role of this client's API key, and the calls that it may make."""
        return await self._transport.run(admin.caller())

    async def create_key(
        self, name: str, role: admin.Role, *, agents: Sequence[str] = (), expires_in: Duration | None = None
    ) -> str:
        """Returns the new key's secret, which the server cannot tell again. A name is never used twice."""
        return await self._transport.run(admin.create_key(name, role, agents, expires_in))

    async def list_keys(self) -> list[admin.Key]:
        """Every key by name, revoked ones too."""
        return await self._transport.run(admin.keys())

    async def revoke_key(self, name: str) -> None:
        """Refuses the key and its conversations' tokens from now on, on every node."""
        await self._transport.run(admin.revoke_key(name))

    async def set_budget(
        self,
        scope: str,
        *,
        tokens: int | None = None,
        usd: float | None = None,
        calls: int | None = None,
        per: admin.Period | None = None,
    ) -> admin.BudgetInfo:
        """Replaces the budget of `agent:NAME`, `key:NAME`, `user:NAME` or `user:*`. Spending still counts."""
        return await self._transport.run(admin.set_budget(scope, tokens, usd, calls, per))

    async def reset_budget(self, scope: str) -> admin.BudgetInfo:
        """Undoes `set_budget`, so that the config's budget holds again, or for a user that of `user:*`."""
        return await self._transport.run(admin.reset_budget(scope))

    def budgets(self) -> AsyncIterator[admin.BudgetInfo]:
        """Yields each scope that has a budget or has spent."""
        return admin.budgets().items_async(self._transport.call)

    async def put_plan(
        self, plan: requests.Plan, *, share: float | None = None, expected_version: int | None = None
    ) -> admin.StoredPlan:
        """Stores a path's or a dict's plan under its `name`. The same text again makes no new version.

        With `share`, such as 0.1, it goes on trial with that part of new tasks. It raises `Conflict` if a
        version later than `expected_version` is in use, which for 0 means that the name is taken.
        """
        return await self._transport.run(admin.put_plan(plan, share, expected_version))

    async def promote_plan(self, name: str, version: int | None = None) -> admin.StoredPlan:
        """Makes the version on trial the current one, and returns it. `version` must be that one."""
        return await self._transport.run(admin.promote_plan(name, version))

    async def roll_back_plan(self, name: str, version: int | None = None) -> admin.StoredPlan:
        """Withdraws the version on trial, and returns the current one. `version` is as in `promote_plan`."""
        return await self._transport.run(admin.roll_back_plan(name, version))

    async def plan(self, name: str, version: int | None = None) -> admin.StoredPlan:
        """A stored plan, by default its current version."""
        return await self._transport.run(admin.plan(name, version))

    async def plans(self) -> list[admin.StoredPlan]:
        """The current version of each stored plan by name, without its text."""
        return await self._transport.run(admin.plans())

    async def plan_versions(self, name: str) -> list[admin.StoredPlan]:
        """Every version of a stored plan, newest first and without its text."""
        return await self._transport.run(admin.plan_versions(name))

    async def advise(
        self,
        plan: requests.Plan,
        *,
        version: int | None = None,
        window: Duration | None = None,
        max_tasks: int | None = None,
    ) -> advice.Advice:
        """Finds waste in a plan's ended tasks, by default the newest 1,000 of the last 7 days."""
        return await self._transport.run(advice.advise(plan, version, window, max_tasks))

    async def check_plan(self, plan: requests.Plan) -> admin.PlanCheck:
        """Finds every mistake in a path's or a dict's plan, and stores nothing."""
        return await self._transport.run(admin.check_plan(plan))

    async def plan_schema(self) -> dict[str, Any]:
        """The JSON Schema of the plans that the server accepts."""
        return await self._transport.run(admin.plan_schema())

    async def erase_task(
        self, task_id: str, *, dry_run: bool = False, max_copies: int | None = None
    ) -> admin.Erasure:
        """Deletes an ended task's content for good, with every copy of it. `dry_run` only lists those."""
        return await self._transport.run(admin.erase(dry_run, max_copies, task_id=task_id))

    async def erase_conversation(
        self, conversation: str, *, owner: str = "", dry_run: bool = False, max_copies: int | None = None
    ) -> admin.Erasure:
        """Cancels and erases every turn, and forgets the id."""
        return await self._transport.run(
            admin.erase(dry_run, max_copies, conversation=conversation, owner=owner)
        )

    async def erase_user(
        self, user: str, *, owner: str = "", dry_run: bool = False, max_copies: int | None = None
    ) -> admin.Erasure:
        """Cancels and erases the user's tasks, and forgets their name, conversations and spending."""
        return await self._transport.run(admin.erase(dry_run, max_copies, user=user, owner=owner))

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

    @property
    def memory(self) -> AsyncMemory:
        """The task's memory, in every layer but `knowledge`."""
        return AsyncMemory(self._transport.call, Place(task_id=self.id))

    async def result(self, timeout: float | None = None) -> Any:
        """Waits for the output. Raises `TaskFailed`, or `TimeoutError`, which leaves the task running."""
        return await self._transport.run(tasks.result(self.id, requests.Wait(timeout)))

    def events(self, *, cursor: str = "", types: Sequence[str] = (), agent: str = "") -> AsyncIterator[Event]:
        """Yields each logged event once, from the first or after `cursor`, and live ones, until the end."""
        return self._transport.watch(EventWatch(self.id, cursor, types, agent))

    def text(self) -> AsyncIterator[TextEvent]:
        """Yields each change to the reply while it is written, until `done`, or raises `TaskFailed`."""
        return self._transport.watch(TextWatch(self.id))

    async def cancel(self, reason: str = "") -> None:
        """Ends the task and stops its handlers. A task that has ended is left as it is."""
        await self._transport.run(tasks.cancel(self.id, reason))

    async def info(self) -> TaskInfo:
        return await self._transport.run(tasks.info(self.id))

    async def status(self) -> str:
        return (await self.info()).status

    async def spent(self) -> Amount:
        return (await self.info()).spent

    async def steps(self) -> list[Step]:
        """The steps that have started or been skipped, in that order."""
        return await self._transport.run(tasks.steps(self.id))

    async def attempts(self, step: str) -> list[Attempt]:
        """A step's attempts, oldest first, each with its worker, traceback and log lines."""
        return await self._transport.run(tasks.attempts(self.id, step))

    async def calls(self, step: str = "") -> list[Call]:
        """The model calls and tool calls of the task or of one step, in the order of their starts."""
        return await self._transport.run(tasks.calls(self.id, step))

    async def load(self, payload: Payload) -> Any:
        """The value of one of this task's payloads, fetched if it was too large to be shown."""
        return await self._transport.run(tasks.load(self.id, payload))

    async def approvals(self) -> list[Approval]:
        """What waits for a person in this task, oldest first."""
        return await self._transport.run(tasks.approvals(self.id))

    async def approve(self, step: str | Approval, value: object = ..., *, comment: str = "") -> None:
        """Lets a waiting step go on, with `value` in place of what it showed.

        Given an `Approval`, the answer cannot fall on a later wait of the same step.
        """
        await self._transport.run(tasks.decide(self.id, step, True, value, comment))

    async def reject(self, step: str | Approval, *, comment: str = "") -> None:
        """Says no to a waiting step."""
        await self._transport.run(tasks.decide(self.id, step, False, ..., comment))

    async def signal(self, name: str, value: object = None, *, id: str | None = None) -> None:
        """Gives `value` to a wait for `name`, now or when one begins. The same `id` again changes nothing."""
        await self._transport.run(tasks.signal(self.id, name, value, id))

    async def answer(self, value: object, *, step: str | Approval = "") -> None:
        """Answers a question. `step` is needed only if several are open.

        Given an `Approval`, the answer cannot fall on a later question.
        """
        await self._transport.run(tasks.answer(self.id, value, step))

    async def resume(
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
        await self._transport.run(tasks.resume(self.id, tokens, usd, calls, fresh))

    async def rate(self, score: int, *, comment: str = "") -> None:
        """Scores a task that has ended, from 1, bad, to 5, good."""
        await self._transport.run(tasks.rate(self.id, score, comment))

    async def trace(self, step: str = "", *, find: str = "") -> Trace:
        """Walks back from the task's output, or a step's, to what it came from: with `find`, that text."""
        return await self._transport.run(tasks.trace(self.id, step, find))

    async def grounding(self, step: str = "", *, input: bool = False) -> Grounding:
        """The marks and claims of the task's output, or a step's. With `input`, those of its input."""
        return await self._transport.run(tasks.grounding(self.id, step, input))

    async def report(self, step: str = "", *, format: str = "markdown") -> str:
        """The task's output, or a step's, with footnotes to its sources. `format` is `markdown` or `html`."""
        return await self._transport.run(tasks.report(self.id, step, format))

    async def fork(
        self,
        step: str,
        *,
        plan: requests.Plan | None = None,
        output: object = ...,
        task_id: str | None = None,
        isolation: Isolation | None = None,
    ) -> "AsyncTask":
        """Starts a task in which `step` runs again, or has `output`, and all that does not follow is kept."""
        return AsyncTask(
            self._transport,
            await self._transport.run(tasks.fork(self.id, step, plan, output, task_id, isolation)),
        )

    async def replay(self, step: str, *, task_id: str | None = None) -> Replay:
        """Runs a step's agent again on its recorded input, in a task of its own, and compares the outputs."""
        return await self._transport.run(tasks.replay(self.id, step, task_id))


class _Transport:
    def __init__(self, endpoints: Endpoints, retry_for_s: float) -> None:
        self._nodes = Nodes(endpoints.addresses, endpoints.async_channel)
        self._version = VersionCheck()
        self._metadata = endpoints.metadata
        self._retry_for_s = retry_for_s
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closed = False

    async def run(self, exchange: _exchange.Exchange[T]) -> T:
        return await _exchange.run_async(exchange, self.call)

    async def call(self, request: Proto) -> Any:
        retries = Retries(len(self._nodes), self._retry_for_s, remembered=requests.is_remembered(request))
        while True:
            address, channel = self._node()
            method = _exchange.method(channel, request)
            try:
                await self._version.require_async(channel, address, ANSWER_S * retries.patience)
                timeout = requests.time_limit_s(request, ANSWER_S * retries.patience)
                return await method(request, timeout=timeout, metadata=(*self._metadata, *_tracing.headers()))
            except grpc.RpcError as error:
                ending = Ending.of(error, address)
            self._nodes.report(address, channel, ending)
            await asyncio.sleep(retries.delay_after(ending))

    async def watch(self, watch: Watch[T]) -> AsyncGenerator[T, None]:
        retries = Retries(len(self._nodes), self._retry_for_s)
        while True:
            address, channel = self._node()
            call = _exchange.method(channel, watch.request)(watch.request, metadata=self._metadata)
            limit_s = WATCH_SILENCE_S * retries.patience
            try:
                for number in itertools.count():
                    response = await asyncio.wait_for(call.read(), limit_s)
                    if not isinstance(response, Proto):
                        return
                    retries.succeeded()
                    for item in watch.read(response, is_first=number == 0):
                        yield item
            except grpc.RpcError as error:
                ending = Ending.of(error, address)
            except asyncio.TimeoutError:
                ending = Ending.silence(address, limit_s)
            finally:
                call.cancel()
            self._nodes.report(address, channel, ending)
            await asyncio.sleep(retries.delay_after(ending))

    async def close(self) -> None:
        self._closed = True
        for channel in self._nodes.take_all():
            await channel.close(None)

    def _node(self) -> tuple[Address, grpc.aio.Channel]:
        if self._closed:
            raise RuntimeError("the client is closed")
        loop = asyncio.get_running_loop()
        if loop is not self._loop:
            # A channel works only on the loop that made it, and each `asyncio.run` makes a new loop.
            self._nodes.take_all()
            self._loop = loop
        return self._nodes.current()
