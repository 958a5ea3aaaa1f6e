"""An attempt that makes the journal's requests by hand."""

import json
import uuid

from harness.api import pb
from harness.waiting import PATIENCE


class Attempt:
    """The next assignment of a `RawWorker`. Requests that can wait give futures."""

    def __init__(self, server, worker):
        self.api, self.worker, self.assignment = server.api, worker, worker.take()
        self.key = self.assignment.api_key

    def call(self, agent, input=None, wait=True, **place):
        request = {"agent": agent, "input_json": json.dumps(input), "wait": wait, "place": place}
        return self.api.SendMessage(**request, request_id=uuid.uuid4().hex, key=self.key, future=True)

    def send(self, agent, input=None, **place):
        return self.call(agent, input, wait=False, **place).result(PATIENCE).step

    def wait(self, request_id=None, **fields):
        return self.api.Wait(**fields, request_id=request_id or uuid.uuid4().hex, key=self.key, future=True)

    def chat(self, text="hello", **place):
        messages = json.dumps([{"role": "user", "content": text}])
        conversation = {"model": "small", "messages_json": messages, "max_tokens": 8, "place": place}
        return self.api.Chat(conversation=conversation, key=self.key).reply.text

    def result(self, name, **place):
        return self.api.GetResult(place={"key": name, "occurrence": 0, **place}, key=self.key).value_json

    def record(self, name, value, **place):
        place = {"key": name, "occurrence": 0, **place}
        self.api.RecordResult(place=place, value_json=json.dumps(value), key=self.key)

    def get(self, name, update=False):
        found = self.api.GetMemory(pb.GetMemoryRequest(key=name, update=update), key=self.key)
        return json.loads(found.value_json or "null"), found.version

    def put(self, name, value, **fields):
        request = pb.PutMemoryRequest(key=name, value_json=json.dumps(value), **fields)
        return self.api.PutMemory(request, key=self.key).version

    def fail(self, message="it failed", **failure):
        self.worker.fail(self.assignment, message, **failure)

    def release(self, offer_id=0):
        self.worker.answer(self.assignment, release={"offer_id": offer_id})

    def succeed(self, output=None):
        self.worker.succeed(self.assignment, output)
