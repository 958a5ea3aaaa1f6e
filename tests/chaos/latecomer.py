"""A worker that ignores cancellations, which no SDK does, so that fencing is tried in every run."""

import contextlib
import hashlib
import json
import time

import grpc
from harness.raw_worker import RawWorker

from tests.chaos.evidence import Execution
from tests.chaos.plans import LATECOMER, MAX_TOKENS, output_of


class Latecomer:
    """Lets each first attempt time out. Given a later one, it connects anew and claims both, calls a model
    with the key of the first, and answers both.
    """

    def __init__(self, addresses, dice):
        self.executions = []
        self._addresses = addresses
        self._dice = dice
        self._withheld = []

    def serve(self, done):
        while not done.wait(0.1):
            # Always the same id, so that a stale result differs from a good one by its attempt alone.
            worker = RawWorker(
                self._dice.choice(self._addresses),
                {LATECOMER: {"slots": 16}},
                worker_id="latecomer",
                attempt_ids=[assignment.attempt_id for assignment, _ in self._withheld],
            )
            try:
                if worker.welcome:
                    self._answer(worker)
                while not (worker.ended or self._retried() or done.wait(0.02)):
                    while worker.assignments:
                        self._withhold(worker.assignments.pop(0))
            finally:
                worker.close()

    def _retried(self):
        return {execution.task for _, execution in self._withheld if execution.attempt > 1}

    def _withhold(self, assignment):
        task = assignment.message.task_id
        execution = Execution(task, assignment.step, assignment.attempt, assignment.idempotency_key)
        execution.tokens = (assignment.attempt_id, hashlib.sha256(assignment.api_key.encode()).hexdigest())
        self.executions.append(execution)
        self._withheld.append((assignment, execution))

    def _answer(self, worker):
        tasks = self._retried()
        for assignment, execution in self._withheld:
            if execution.task in tasks:
                if execution.attempt == 1:
                    _call_model(worker, assignment)
                execution.output = output_of(json.loads(assignment.input_json), assignment.attempt)
                execution.end_time = time.time()
                result = {"attempt_id": assignment.attempt_id, "output_json": json.dumps(execution.output)}
                worker.send(results=[result])
        self._withheld = [pair for pair in self._withheld if pair[1].task not in tasks]


def _call_model(worker, assignment):
    prompt = f"{assignment.message.task_id} {assignment.step} {LATECOMER}"
    messages = json.dumps([{"role": "user", "content": prompt}])
    conversation = {"model": "small", "messages_json": messages, "max_tokens": MAX_TOKENS}
    # It should be refused. If it is not, the checker finds the call in the log.
    with contextlib.suppress(grpc.RpcError):
        worker.api.Chat(conversation=conversation, key=assignment.api_key, timeout=0.5)
