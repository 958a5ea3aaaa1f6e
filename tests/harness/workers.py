"""Worker processes on the Python and Go SDKs, whose agents do what their input says.

An agent returns its input. If that is an object, these keys make it do more first, in this order:

| Key             | The agent                                                                          |
|-----------------|------------------------------------------------------------------------------------|
| `progress`      | reports this text, with the fraction 0.5                                           |
| `stream`        | streams each of these strings                                                      |
| `chat`          | calls `{model, text, max_tokens, stream}`, and will return the reply's text        |
| `loop`          | runs the loop below, and will return the model's replies                           |
| `run`           | in Go only: runs this plan as a task of its own, and will return its output        |
| `sleep`         | sleeps this many seconds                                                           |
| `gate`          | waits until the test calls `open_gate` with this name                              |
| `block`         | the same, but deaf to cancellation, and in Python without yielding its event loop  |
| `fail`          | fails with this message: for good under `fatal`, or only up to attempt `fail_until` |
| `output`        | returns this                                                                       |
| `outputs`       | returns the one for its attempt, or the last                                       |
| `output_bytes`  | returns a string whose JSON has this size                                          |

In each of its `turns` a `loop` calls the model with the last reply, calls the agent `effect` with the new
one, and runs a step that records `stepped`. `via` is "chat" or "stream". Before turn `fail_at` the first
attempt fails. Before each turn in `wait_at` it waits for the signal "go", and in `sleep_at` it sleeps. Python
needs an async handler for it. Go has more: `via: "http"`; `named`, for keys; `lanes`, for that many loops at
once; `hang_at`, where the first attempt records `hung` and stays; `gate_at`, whose step waits for the gate
"step"; and `wording`, beside `loop`, for a word of the prompt.

Each execution appends lines to a file that all workers of a rig share, as they do gates.
"""

import functools
import json
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

from harness.environment import LOCAL
from harness.process import Process
from harness.server import json_lines

LANGUAGES = ["python", "go"]

_AGENTS = Path(__file__).parent / "agents"


class Worker(Process):
    """A running worker.

    `agents` is a list of names, or a dict from a name to its options: `slots` (8), `retries`, `timeout`
    (seconds), `version`, `script` (keys of the table above, for inputs that lack them) and, for a
    Python handler that is not async, `plain`.
    """

    def __init__(self, directory, agents, *, language="python", env=None):
        self.agents = agents if isinstance(agents, dict) else {name: {} for name in agents}
        self._journal = directory / "executions.jsonl"
        self._journal.touch()
        self._gates = directory / "gates"
        self._gates.mkdir(exist_ok=True)
        program = [sys.executable, _AGENTS / "worker.py"] if language == "python" else [_go_worker()]
        specs = {name: {"slots": 8, **options} for name, options in self.agents.items()}
        super().__init__(
            [*program, json.dumps(specs), self._journal, self._gates],
            directory,
            env=env,
            name=f"{language}-worker",
        )

    def open_gate(self, name):
        (self._gates / name).touch()

    def records(self, event=None, task_id=None, **fields):
        """What the workers of this rig have done, oldest first, and with the given values.

        A record has `event` ("started", then "finished", "failed" or "cancelled"), `time` (Unix seconds),
        `pid`, `agent`, `task_id`, `step`, `attempt`, `idempotency_key`, `key_digest` (of the attempt's key),
        `attempt_id` (in Python only), `feedback`, `metadata` and `input` (null if over 4 KiB).
        """
        wanted = {
            name: value
            for name, value in dict(fields, event=event, task_id=task_id).items()
            if value is not None
        }
        whole_lines = self._journal.read_bytes().rpartition(b"\n")[0].decode()
        return [record for record in json_lines(whole_lines) if wanted.items() <= record.items()]

    def started(self, task_id=None, **fields):
        """The executions that began in any worker of this rig; `pid=worker.pid` narrows it to one."""
        return self.records("started", task_id, **fields)


@functools.cache
def _go_worker():
    binary = LOCAL / "bin" / "test-worker"
    binary.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(binary.with_suffix(".lock")):
        subprocess.run(["go", "build", "-buildvcs=false", "-o", binary, "."], cwd=_AGENTS / "go", check=True)
    return binary
