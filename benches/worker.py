"""The worker that serves ripieno's steps in the benchmarks."""

from typing import Any

from ripieno import Context, Worker

worker = Worker()


@worker.agent(slots=1000)
async def echo(ctx: Context, input: Any) -> Any:
    return input


@worker.agent
async def count(ctx: Context, input: Any) -> Any:
    return len(input)


if __name__ == "__main__":
    worker.run()
