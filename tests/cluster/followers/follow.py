"""Usage: follow.py PLAN TASK_ID. Submits the plan, and prints each event's number and then the output."""

import json
import sys

from ripieno import Client

with Client() as client:
    task = client.submit(sys.argv[1], task_id=sys.argv[2])
    for event in task.events():
        print(event.sequence)
    print(json.dumps({"output": task.result()}))
