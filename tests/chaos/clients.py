"""Clients that use any node for any call, and note what they hear."""

import itertools
import json
import re
import time
from collections import Counter

import grpc
from harness.api import pb

from tests.chaos.checker import ENDED
from tests.chaos.evidence import Entry, Reply, amount, brief

# Short, so that calls are given up while a node is frozen and their commits are in doubt.
_DEADLINE = 1.5
# CANCELLED is what a node makes of a deadline that it notices before the client does.
_SETBACKS = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")
_CURSOR_REFUSALS = ("INVALID_ARGUMENT", "FAILED_PRECONDITION")


def amount_of(message):
    return amount(message.tokens, message.nano_usd, message.calls)


def reply_of(task, created=False):
    return Reply(
        task.task_id,
        pb.TaskStatus.Name(task.status).removeprefix("TASK_STATUS_").lower(),
        task.error.code,
        brief(json.loads(task.output_json or "null")),
        amount_of(task.spent),
        amount_of(task.held),
        created,
    )


def entry_of(event, api):
    output = event.output.json
    if event.output.digest and not output:
        output = api.GetPayload(task_id=event.task_id, digest=event.output.digest).json
    named = {"call.started": event.message.payload.json, "result.recorded": event.text}.get(event.type, "")
    turn = re.search(r"turn \d+", named)
    return Entry(
        event.task_id,
        event.sequence,
        event.type,
        event.hash,
        event.time.ToMilliseconds() / 1000,
        event.step,
        event.agent,
        event.attempt,
        brief(json.loads(output or "null")),
        event.error.code,
        event.call.call_id,
        amount_of(event.call.hold),
        amount_of(event.call.charge),
        event.call.estimated,
        turn[0] if turn else "",
    )


def signal_of(value):
    """The fields of a `SignalTaskRequest`."""
    return {"name": "go", "value_json": json.dumps(value), "signal_id": value}


class Caller:
    """`apis` has a connection to each node. It stops trying once the event `done` is set."""

    def __init__(self, name, apis, dice, done):
        self.name = name
        self.setbacks = Counter()
        self.surprises = []
        self._apis = apis
        self._dice = dice
        self._done = done

    def _note(self, error):
        if error.code().name in _SETBACKS:
            self.setbacks[error.code().name] += 1
        else:
            self.surprises.append(f"{self.name} got {error.code().name}: {error.details()}")
        self._done.wait(0.1)


class Client(Caller):
    """Sees one task after another to its end."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.orders = []
        self.replies = []

    def work(self, kinds, dice, closing, pause=0.5):
        """Takes the `kinds` of task in turn, until the event `closing` is set."""
        for number, kind in enumerate(itertools.cycle(kinds)):
            order = kind(f"{self.name}-{number}", dice)
            self.orders.append(order)
            self._see_through(order)
            # It may be large, and the checker has no use for it.
            order.input = None
            if closing.wait(dice.uniform(0.2, 1) * pause):
                return

    def _see_through(self, order):
        fields = {"plan": json.dumps(order.plan), "input_json": json.dumps(order.input)}
        status = self._ask("SubmitTask", order.task, **fields)
        if order.cancel_after is not None:
            time.sleep(order.cancel_after)
            self._ask("CancelTask", order.task)
        for value, pause in order.signals.items():
            time.sleep(pause)
            self._ask("SignalTask", order.task, **signal_of(value))
        while status not in (*ENDED, "not_found", None):
            # A restore may have lost them, and otherwise they must not count again.
            for value in order.signals:
                self._ask("SignalTask", order.task, **signal_of(value))
            status = self._ask("GetTask", order.task, wait={"seconds": 1})
        # Whichever node is asked next has to agree.
        self._ask("GetTask", order.task)

    def _ask(self, method, task, **fields):
        while not self._done.is_set():
            ask_time = time.time()
            try:
                call = getattr(self._dice.choice(self._apis), method)
                response = call(task_id=task, timeout=_DEADLINE, **fields)
                reply = reply_of(response.task, getattr(response, "created", False))
            except grpc.RpcError as error:
                if method == "SignalTask" and error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                    # The task has ended.
                    return None
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    self._note(error)
                    continue
                reply = Reply(task, "not_found")
            reply.ask_time, reply.time = ask_time, time.time()
            self.replies.append(reply)
            return reply.status
        return None


class Watcher(Caller):
    """Follows the whole log, and hangs up within `stay` seconds of each connection.

    When its cursor is refused it gives up its last event, and tries the cursor of the one before. So after
    a restore it tries every cursor that it has from the lost part, and the last one that is kept.
    """

    def __init__(self, *arguments, stay):
        super().__init__(*arguments)
        self.marks = []
        self.refused = []
        self._cursors = []
        self._stay = stay
        self._cursor = ""

    def watch(self):
        while not self._done.is_set():
            stay = self._dice.uniform(0.2, 1) * self._stay
            stream = self._dice.choice(self._apis).WatchEvents(
                cursor=self._cursor, from_start=not self._cursor, timeout=stay
            )
            try:
                for response in stream:
                    logged = [event for event in response.events if event.sequence]
                    self.marks += [(event.task_id, event.sequence, event.hash) for event in logged]
                    self._cursors += [event.cursor for event in logged]
                    self._cursor = response.cursor
                self.surprises.append(f"the stream of {self.name} ended with OK")
            except grpc.RpcError as error:
                if error.code().name in _CURSOR_REFUSALS and self.marks:
                    self.refused.append(self.marks.pop())
                    self._cursors.pop()
                    self._cursor = self._cursors[-1] if self._cursors else ""
                elif error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                    self._note(error)
