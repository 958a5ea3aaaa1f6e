"""A worker's stream driven by hand, for what no SDK would do."""

import json
import queue
import threading
import uuid

import grpc

from harness.api import Api, Refusal, pb
from harness.waiting import PATIENCE, until


class RawWorker:
    """One `Connect` stream, which says hello and then only what the test tells it to.

    `agents` is a list of names, or a dict from a name to the other fields of its `AgentSpec`. `hello`
    has further fields of the `Hello`, such as `worker_id` and `attempt_ids`. It sends heartbeats while
    `heartbeats` is true, and reports assignments as received while `receipts` is.

    `assignments`, `cancellations`, `acknowledgements` and `offers` list all that has come. `ended` is None
    while the stream is open, and then a `Refusal`, whose code may be "OK".
    """

    def __init__(
        self, address, agents, *, key=None, heartbeats=True, receipts=True, credentials=None, **hello
    ):
        specs = agents if isinstance(agents, dict) else {name: {} for name in agents}
        self.worker_id = hello.setdefault("worker_id", str(uuid.uuid4()))
        self.heartbeats = heartbeats
        self.receipts = receipts
        self.welcome = None
        self.assignments, self.cancellations, self.acknowledgements, self.offers = [], [], [], []
        self.drained = False
        self.ended = None
        self._taken = 0
        # Not a SimpleQueue, whose timed `get` can wait for ever in some releases of Python.
        self._outbox = queue.Queue()
        self.send(hello=pb.Hello(agents=[{"name": name, **spec} for name, spec in specs.items()], **hello))
        self.api = Api(address, key, credentials=credentials)
        self._stream = self.api.Connect(self._frames(), timeout=None)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        until(lambda: self.welcome or self.ended, "the server to answer the hello")

    def send(self, **fields):
        """Sends one `ConnectRequest`."""
        self._outbox.put(pb.ConnectRequest(**fields))

    def take(self, timeout=PATIENCE):
        """Waits for the next `Assignment` that has not been taken."""
        until(lambda: len(self.assignments) > self._taken or self.ended, "an assignment", timeout=timeout)
        assert len(self.assignments) > self._taken, f"the stream ended: {self.ended}"
        self._taken += 1
        return self.assignments[self._taken - 1]

    def succeed(self, assignment, output=None):
        """Sends an output, and returns its `Acknowledgement`."""
        return self.answer(assignment, output_json=json.dumps(output, ensure_ascii=False))

    def fail(self, assignment, message="it failed", **failure):
        """Sends a failure, perhaps with `fatal` or `code`, and returns its `Acknowledgement`."""
        return self.answer(assignment, failure={"message": message, **failure})

    def answer(self, assignment, **outcome):
        """Sends an `AttemptResult` with these fields, and returns its `Acknowledgement`."""
        seen = len(self.acknowledgements)
        self.send(results=[{"attempt_id": assignment.attempt_id, **outcome}])

        def acknowledgement():
            ended = self.ended
            found = [
                each for each in self.acknowledgements[seen:] if each.attempt_id == assignment.attempt_id
            ]
            assert found or not ended, f"the stream ended: {ended}"
            return found

        return until(acknowledgement, "an acknowledgement")[0]

    def close(self):
        """Drops the connection."""
        self._outbox.put(None)
        self._stream.cancel()
        self._reader.join()
        self.api.close()

    def _frames(self):
        while True:
            try:
                frame = self._outbox.get(timeout=0.1)
            except queue.Empty:
                if self.heartbeats and self.welcome:
                    yield pb.ConnectRequest()
                continue
            if frame is None:
                return
            yield frame

    def _read(self):
        try:
            for frame in self._stream:
                if frame.HasField("welcome"):
                    self.welcome = frame.welcome
                if frame.assignments and self.receipts:
                    self.send(received_attempt_ids=[each.attempt_id for each in frame.assignments])
                self.assignments.extend(frame.assignments)
                self.cancellations.extend(frame.cancellations)
                self.acknowledgements.extend(frame.acknowledgements)
                self.offers.extend(frame.suspension_offers)
                self.drained |= frame.drained
            self.ended = Refusal("OK", None, "", None)
        except grpc.RpcError as error:
            self.ended = Refusal.of(error)
