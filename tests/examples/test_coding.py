"""The coding agent comes to its end although its worker is killed, and then replaced, on the way."""

import contextlib
import json
import queue
import random
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen

from harness.environment import ROOT
from harness.provider import Answer
from harness.server import output_of
from harness.waiting import PATIENCE, until

ASSET = random.Random(1).randbytes(30_000_000)
DRAFTS = [
    "package main\nfunc main( {",
    "package main\nfunc main() { greet() }",
    "package main\nfunc main() {}",
]


@contextlib.contextmanager
def ci_service():
    """Its address, and a queue of the jobs that it is sent."""
    jobs = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            jobs.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as service:
        threading.Thread(target=service.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{service.server_port}", jobs
        finally:
            service.shutdown()


def finish(job, **result):
    urlopen(
        Request(job["callback"], json.dumps(result).encode(), {"Content-Type": "application/json"})
    ).close()


def write_project(rig):
    (rig.directory / "asset.bin").write_bytes(ASSET)
    rig.write("main.go", "package main\n")
    with tarfile.open(rig.directory / "project.tar", "w") as archive:
        for name in ("asset.bin", "main.go"):
            archive.add(rig.directory / name, name)
    return rig.directory / "project.tar"


def test_the_coder_is_killed_and_redeployed_and_repeats_nothing(rig, provider):
    provider.script(*(Answer(json.dumps({"path": "main.go", "content": draft})) for draft in DRAFTS))
    server = rig.server(provider.config())
    ci_url, jobs = rig.enter_context(ci_service())
    rig.process("go", "run", "-C", ROOT / "examples", ".", env=server.client_env)
    until(lambda: "syntax-checker" in server.agents(), timeout=240)

    def deploy():
        return rig.process(sys.executable, "-m", "examples", cwd=ROOT, env=server.client_env)

    worker = deploy()
    given = json.dumps({"change": "Add a main function.", "ci_url": ci_url})
    plan, project = ROOT / "examples/coding/coding.yaml", f"project={write_project(rig)}"
    server.cli("run", plan, "--id", "job", "--detach", "--input", given, "--file", project)

    first = jobs.get(timeout=4 * PATIENCE)
    until(lambda: any(":wait" in name for name in server.steps("job")))
    worker.kill()
    finish(first, green=False, log="undefined: greet")

    worker = deploy()
    assert "undefined: greet" in server.event("job", "question.asked").approval.question
    assert worker.terminate() == 0
    server.cli("task", "answer", "job", "--value", '"Leave it empty."')

    deploy()
    finish(jobs.get(timeout=4 * PATIENCE), green=True, log="")
    server.cli("file", "get", output_of(server.wait("job"))["$file"], "--output", rig.directory / "done.tar")

    with tarfile.open(rig.directory / "done.tar") as done:
        assert done.extractfile("main.go").read().decode() == DRAFTS[-1]
        assert done.extractfile("asset.bin").read() == ASSET
    feedback = [call.body["messages"][-1]["content"] for call in provider.calls]
    assert len(feedback) == 3
    assert "main.go:2" in feedback[1]
    assert "Leave it empty." in feedback[2]
    assert jobs.empty()
    checks = [step.attempts for step in server.steps("job").values() if step.agent == "syntax-checker"]
    assert checks == [1, 1, 1]
    attempts = server.api.ListAttempts(task_id="job", step="code").attempts
    assert [each.status for each in attempts] == ["failed", "released", "succeeded"]
