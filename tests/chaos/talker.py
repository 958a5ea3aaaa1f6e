"""A client that holds one conversation, and sends messages faster than they are answered."""

import itertools
import json

from tests.chaos import plans
from tests.chaos.checker import ENDED
from tests.chaos.clients import Client
from tests.chaos.turns import REMEMBERED

_SAID = "${{ conversation.messages | selectattr('role', 'eq', 'user') | map(attribute='content') | list }}"


def _turn(task, dice):
    """A chain that also records what it saw, and may fail or be cancelled. Its message is its name."""
    order = plans.chain(task, dice)
    if dice.random() < 0.15:
        order.plan["steps"][order.steps[-1]]["input"] |= {"fail": "never", "fatal": True}
        order.endings = (("failed", "agent_error"),)
    outputs = ["${{ steps." + step + ".output }}" for step in order.steps]
    order.plan["steps"]["seen"] = {"value": _SAID}
    order.plan |= {"conversation": {"history": 2 * REMEMBERED - 1}, "output": outputs}
    order.input = task
    if dice.random() < 0.15:
        order.endings += (("cancelled", "cancelled"),)
        order.cancel_after = dice.uniform(0, 0.5)
    return order


class Talker(Client):
    def talk(self, dice, closing):
        """Until the event `closing` is set. Each message is acknowledged before the next is sent."""
        numbers = itertools.count()
        while not closing.is_set():
            burst = [_turn(f"{self.name}-{next(numbers)}", dice) for _ in range(dice.randint(1, 4))]
            for order in burst:
                self.orders.append(order)
                fields = {"plan": json.dumps(order.plan), "input_json": json.dumps(order.input)}
                self._ask("SubmitTask", order.task, conversation=self.name, user=self.name, **fields)
            for order in burst:
                if order.cancel_after is not None:
                    closing.wait(order.cancel_after)
                    self._ask("CancelTask", order.task)
            for order in burst:
                while self._ask("GetTask", order.task, wait={"seconds": 1}) not in (
                    *ENDED,
                    "not_found",
                    None,
                ):
                    pass
