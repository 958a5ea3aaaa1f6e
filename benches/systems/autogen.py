"""AutoGen's gRPC runtime, which stores nothing. A step is a message through its host to a worker and back.

Run as a program, this is the host or the worker.
"""

import asyncio
import importlib.metadata
import sys
from dataclasses import dataclass
from pathlib import Path

from autogen_core import AgentId, MessageContext, RoutedAgent, message_handler
from autogen_core import try_get_known_serializers_for_type as serializers
from autogen_ext.runtimes.grpc import GrpcWorkerAgentRuntime, GrpcWorkerAgentRuntimeHost

from benches import workloads
from benches.programs import announced, free_port, process
from benches.workloads import PAYLOAD, Sizes


@dataclass
class Step:
    payload: str


class Echo(RoutedAgent):
    @message_handler
    async def echo(self, message: Step, ctx: MessageContext) -> Step:
        return message


@dataclass
class _Sender:
    runtime: GrpcWorkerAgentRuntime

    async def chain(self, steps: int) -> str:
        step = Step(PAYLOAD)
        for _ in range(steps):
            step = await self.runtime.send_message(step, AgentId("echo", "one"))
        return step.payload

    async def fan_out(self, steps: int) -> int:
        return len(await asyncio.gather(*(self.chain(1) for _ in range(steps))))


async def _joined(address: str) -> GrpcWorkerAgentRuntime:
    runtime = GrpcWorkerAgentRuntime(address)
    runtime.add_message_serializer(serializers(Step))
    await runtime.start()
    return runtime


def version() -> str:
    return importlib.metadata.version("autogen-core")


async def trial(folder: Path, variant: str, sizes: Sizes) -> dict[str, float]:
    program = [sys.executable, "-m", __name__]
    with process([*program, "host", f"127.0.0.1:{free_port()}"]) as host:
        address = announced(host)
        with process([*program, "worker", address]) as worker:
            announced(worker)
            runtime = await _joined(address)
            figures = await workloads.steps(_Sender(runtime), sizes)
            await runtime.stop()
            return figures


async def _serve(role: str, address: str) -> None:
    if role == "host":
        host = GrpcWorkerAgentRuntimeHost(address)
        host.start()
    else:
        await Echo.register(await _joined(address), "echo", lambda: Echo("Returns its message."))
    print("listening on", address, flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(*sys.argv[1:]))
