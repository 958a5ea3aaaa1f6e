"""Plans with triggers, and what they have started."""

import json
from datetime import datetime

from harness.api import pb
from harness.waiting import until

ECHO = {"steps": {"a": {"value": "${{ input }}"}}, "output": "${{ steps.a.output }}"}
# Each task stays open until the test approves it.
GATED = {"steps": {"a": {"approval": "Go on?"}}}


def put(server, name, *triggers, body=ECHO, key=None, **keys):
    plan = {"name": name, **body, **keys} | ({"triggers": triggers} if triggers else {})
    server.api.PutPlan(plan=json.dumps(plan), key=key)


def tasks(server, plan):
    """Oldest first."""
    return list(reversed(server.api.ListTasks(plan_name=plan, page_size=1000).tasks))


def at_least(count, server, plan):
    return until(lambda: len(found := tasks(server, plan)) >= count and found)


def triggers(server, plan):
    return [trigger for trigger in server.api.ListTriggers().triggers if trigger.plan == plan]


def scheduled_time(task):
    """In seconds since 1970."""
    return int(datetime.fromisoformat(task.task_id.split(":", 1)[1][:20]).timestamp())


def approve(server, task_id):
    server.event(task_id, "approval.requested")
    server.api.DecideApproval(task_id=task_id, step="a", approved=True)
    assert server.wait(task_id).status == pb.TASK_STATUS_SUCCEEDED


def publish(server, topic, value, **fields):
    return server.api.Publish(topic=topic, value_json=json.dumps(value), **fields)


def started(response):
    """The tasks of a `PublishResponse`, by plan."""
    return {each.plan: each.task_id for each in response.deliveries if each.task_id}
