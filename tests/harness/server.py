"""One `ripieno serve` process, and the ways in which a test talks to it."""

import json
import re

from harness.api import Api, pb
from harness.environment import BINARY
from harness.process import Process, cli
from harness.waiting import PATIENCE


class Server:
    """A node on `db`, with `config` as its ripieno.toml and `directory` as its working directory.

    `env` changes its environment; `RIPIENO_ADMIN_KEY` there becomes `key`, which `api` and `cli`
    present. `flags` are added to the command, and `wrapper` goes before it. `credentials` are gRPC's,
    for a server with TLS. `options` go to `subprocess.Popen`. Change `config`, `env`, `flags` or `db`
    between a stop and a start to restart it differently.

    Once started it has `address` (`host:port`), `port`, `url`, `process` and `api`.
    """

    def __init__(
        self,
        directory,
        db,
        config="",
        *,
        env=None,
        flags=(),
        listen="127.0.0.1:0",
        wrapper=(),
        credentials=None,
        **options,
    ):
        self.directory = directory
        self.db = db
        self.config = config
        self.env = dict(env or {})
        self.flags = list(flags)
        self.listen = listen
        self.key = self.env.get("RIPIENO_ADMIN_KEY")
        self.runs = []
        self._wrapper = wrapper
        self._credentials = credentials
        self._options = options
        self._apis = []

    def launch(self):
        """Starts the process and returns it without waiting, as for a start that should fail."""
        assert BINARY.exists(), f"{BINARY} is missing: run `cargo build`, or set RIPIENO_BIN"
        (self.directory / "ripieno.toml").write_text(self.config, "utf-8")
        command = [*self._wrapper, BINARY, "serve", "--listen", self.listen]
        command += ["--db", self.db] if self.db else []
        self.process = Process(
            [*command, *self.flags], self.directory, env=self.env, name="server", **self._options
        )
        self.runs.append(self.process)
        return self.process

    def ready(self):
        """Waits until the launched process takes calls."""
        line = self.process.until(
            lambda: re.search(r"listening on (https?)://(\S+):(\d+)\n", self.process.stdout),
            "the server to listen",
        )
        self.port = int(line[3])
        self.listen = f"{line[2]}:{self.port}"
        self.address = self.listen.replace("0.0.0.0", "127.0.0.1")
        self.url = f"{line[1]}://{self.address}"
        self.api = self.connect(self.key)
        return self

    def start(self):
        """Starts it and waits until it takes calls. Every start after the first uses the same port."""
        self.launch()
        return self.ready()

    def kill(self):
        """`kill -9`."""
        self.process.kill()

    def terminate(self, timeout=PATIENCE):
        """Sends SIGTERM and returns the exit code."""
        return self.process.terminate(timeout)

    def freeze(self):
        """SIGSTOP."""
        self.process.freeze()

    def thaw(self):
        """SIGCONT."""
        self.process.thaw()

    def close(self):
        for api in self._apis:
            api.close()
        for run in self.runs:
            run.kill()

    @property
    def logs(self):
        """The stderr of all its runs."""
        return "".join(run.stderr for run in self.runs)

    def connect(self, key=None, **options):
        """A new `Api` on a connection of its own, which presents `key`, or none."""
        api = Api(self.address, key, **{"credentials": self._credentials, **options})
        self._apis.append(api)
        return api

    @property
    def client_env(self):
        """The variables that point the command line or an SDK at this server."""
        return {
            "RIPIENO_SERVER": self.url if self.url.startswith("https") else self.address,
            "RIPIENO_KEY": self.key,
        }

    def cli(self, *arguments, env=None, **options):
        """`process.cli` against this server. Asserts that the exit code is 0, or `code`."""
        return cli(*arguments, env={**self.client_env, **(env or {})}, **{"cwd": self.directory, **options})

    def cli_json(self, *arguments, **options):
        """The lines that a command prints under `--json`, parsed."""
        return json_lines(self.cli("--json", *arguments, **options).stdout)

    def submit(self, plan, input=None, **fields):
        """Starts a task and returns its id. `plan` is text or a dict, and `fields` are the request's."""
        return self.api.SubmitTask(**_submission(plan, input), **fields).task.task_id

    def run(self, plan, input=None, **fields):
        """Runs a task to its end, whatever that is, and returns the `Task`."""
        return self.api.RunTask(**_submission(plan, input), **fields).task

    def output(self, plan, input=None, **fields):
        """Runs a task that has to succeed, and returns its output, parsed."""
        return output_of(self.run(plan, input, **fields))

    def task(self, task_id):
        return self.api.GetTask(task_id=task_id).task

    def wait(self, task_id, timeout=PATIENCE):
        """Returns the `Task` once it has ended."""
        task = self.api.GetTask(task_id=task_id, wait={"seconds": int(timeout)}, timeout=timeout + 10).task
        assert task.HasField("end_time"), f"the task has not ended after {timeout:g} s:\n{task}"
        return task

    def steps(self, task_id):
        """The task's `Step`s by name, in the order in which they started."""
        steps, token = {}, ""
        while True:
            page = self.api.ListSteps(task_id=task_id, page_size=1000, page_token=token)
            steps.update((step.step, step) for step in page.steps)
            if not (token := page.next_page_token):
                return steps

    def agents(self):
        """The listed `Agent`s by name."""
        return {agent.spec.name: agent for agent in self.api.ListAgents(page_size=1000).agents}

    def watch(self, task_id="", **fields):
        """Subscribes before it returns, and gives an iterator of events, live ones included."""
        stream = self.api.WatchEvents(task_id=task_id, **fields)
        first = next(stream)

        def events():
            try:
                yield from first.events
                for response in stream:
                    yield from response.events
            finally:
                stream.cancel()

        return events()

    def events(self, task_id, *types, **fields):
        """Waits for a task to end and returns its logged events, or those of the given types."""
        return [event for event in self.watch(task_id, types=types, **fields) if event.sequence]

    def event(self, task_id, type, **attributes):
        """Waits for the task's first event of a type with the given attributes, such as `step="a"`."""
        for event in self.watch(task_id, types=[type]):
            if all(getattr(event, name) == value for name, value in attributes.items()):
                return event
        raise AssertionError(f"the task ended with no {type} {attributes}:\n{self.task(task_id)}")

    def audit(self, task_id=None):
        """The lines of `audit export`, parsed. Unlike `events` it does not wait for anything to end."""
        pieces = self.api.ExportAudit(task_id=task_id)
        return json_lines(b"".join(piece.data for piece in pieces).decode())


def output_of(task):
    """The parsed output of a `Task` that has to have succeeded."""
    assert task.status == pb.TASK_STATUS_SUCCEEDED, f"the task did not succeed:\n{task}"
    return json.loads(task.output_json)


def json_lines(text):
    # Not `splitlines`, which also splits at characters that JSON allows inside a string.
    return [json.loads(line) for line in text.split("\n") if line]


def _submission(plan, input):
    fields = {} if input is None else {"input_json": json.dumps(input, ensure_ascii=False)}
    if plan is not None:
        fields["plan"] = plan if isinstance(plan, str) else json.dumps(plan, ensure_ascii=False)
    return fields
