"""A client that keeps a schedule running, and publishes each message until a node acknowledges it."""

import itertools
import json

import grpc

from tests.chaos.clients import Caller
from tests.chaos.triggers import SCHEDULED, SUBSCRIBERS

_TOPIC = "news"


class Publisher(Caller):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.published = {}

    def store_plans(self):
        triggers = {SCHEDULED: {"every": "1s"}} | {plan: {"topic": _TOPIC} for plan in SUBSCRIBERS}
        for name, trigger in triggers.items():
            plan = {"name": name, "triggers": trigger, "steps": {"a": {"value": 1}}, "output": "${{ input }}"}
            self._apis[0].PutPlan(plan=json.dumps(plan))

    def work(self, closing):
        """Until the event `closing` is set. Then it pauses the schedule, so that the log comes to an end."""
        for number in itertools.count():
            # Some are sent again although they were acknowledged.
            for _ in range(self._dice.choice([1, 1, 2])):
                if response := self._ask("Publish", topic=_TOPIC, value_json=str(number), id=str(number)):
                    self.published[number] = [each.task_id for each in response.deliveries]
            if closing.wait(self._dice.uniform(0.1, 0.5)):
                break
        self._ask("PauseTriggers", plan=SCHEDULED)

    def _ask(self, method, **fields):
        while not self._done.is_set():
            try:
                return getattr(self._dice.choice(self._apis), method)(timeout=1.5, **fields)
            except grpc.RpcError as error:
                self._note(error)
        return None
