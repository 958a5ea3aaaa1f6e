"""Cases whose CPU time should grow no faster than their size."""

from urllib.request import urlopen

import grpc

from benches.loads.case import CPU, Bench, Case, Plan, expect, single
from ripieno.v1 import task_pb2, task_pb2_grpc

_EACH = {"for_each": "${{ input }}"}


def _read_after(bench: Bench, first: Plan, expression: str, size: int) -> None:
    """An approval between the two steps keeps the first out of the measurement."""
    steps = {
        "a": first,
        "go": {"approval": "Go on?", "after": "a"},
        "read": {**_EACH, "after": "go", "value": "${{ " + expression + " }}"},
    }
    task = bench.client.submit({"steps": steps, "output": "${{ steps.read.output }}"}, [*range(size)])
    bench.await_approval(task)
    with bench.measured():
        task.approve("go")
        expect(task.result(), [*range(size)])


def memory_reads(bench: Bench, size: int) -> None:
    bench.worker()
    _read_after(bench, {"agent": "filler", "input": size}, "memory.working['k' ~ item]", size)


def loop_reads(bench: Bench, size: int) -> None:
    _read_after(bench, {**_EACH, "value": "${{ item }}"}, "steps.a.output[index]", size)


def answers(bench: Bench, size: int) -> None:
    task = bench.client.submit(single({**_EACH, "approval": "Right?"}), [*range(size)])
    bench.server.settle()
    with bench.measured():
        for index in range(size):
            task.approve(f"a[{index}]")
        expect(len(task.result()), size)


def paging(bench: Bench, size: int) -> None:
    """Two readers take turns, each in a task of its own."""
    plan = single({**_EACH, "value": "${{ item }}"})
    tasks = [bench.client.submit(plan, [*range(size)]) for _ in range(2)]
    expect([len(task.result()) for task in tasks], [size, size])
    tokens, listed = {task.id: "" for task in tasks}, 0
    with grpc.insecure_channel(bench.server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        service = task_pb2_grpc.TaskServiceStub(channel)
        with bench.measured():
            while tokens:
                for task_id, token in list(tokens.items()):
                    page = service.ListSteps(task_pb2.ListStepsRequest(task_id=task_id, page_token=token))
                    listed += len(page.steps)
                    tokens[task_id] = page.next_page_token
                tokens = {task_id: token for task_id, token in tokens.items() if token}
    expect(listed, 2 * (size + 1))


def metrics(bench: Bench, size: int) -> None:
    """Each wait is a task, and has a timeout."""
    for _ in range(size):
        bench.client.submit(single({"approval": "Right?", "timeout": "1h"}))
    bench.server.settle()
    with bench.measured():
        for _ in range(50):
            with urlopen(f"{bench.server.url}/metrics") as reply:
                expect(b"ripieno_" in reply.read(), True)


CASES = [
    Case("memory-reads", memory_reads, 3000, "elements", linear=CPU),
    Case("loop-reads", loop_reads, 30_000, "elements", linear=CPU),
    Case("answers", answers, 3000, "waits", linear=CPU),
    Case("paging", paging, 30_000, "steps", linear=CPU),
    Case("metrics", metrics, 5000, "waits", linear=CPU),
]
