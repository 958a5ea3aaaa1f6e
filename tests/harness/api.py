"""The gRPC API with no SDK in between, built on the generated `ripieno.v1.*_pb2`."""

import functools
import importlib
from dataclasses import dataclass
from types import SimpleNamespace

import grpc
from google.protobuf import message_factory
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from harness.environment import ROOT
from harness.waiting import PATIENCE

_MODULES = [
    importlib.import_module(f"ripieno.v1.{path.stem}_pb2")
    for path in sorted((ROOT / "proto/ripieno/v1").glob("*.proto"))
]

# Every message, enum and enum value of the package: `pb.Hello`, `pb.TASK_STATUS_FAILED`.
pb = SimpleNamespace(
    **{name: value for module in _MODULES for name, value in vars(module).items() if name[0].isupper()}
)

# The descriptor of every RPC, by its name.
METHODS = {
    method.name: method
    for module in _MODULES
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}

_OPTIONS = {
    "grpc.max_receive_message_length": -1,
    "grpc.enable_http_proxy": 0,
    "grpc.use_local_subchannel_pool": 1,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 200,
}


class Api:
    """One connection, with each RPC as a method that takes the request or its fields:

        api.GetTask(task_id="t", wait={"seconds": 5}).task
        for response in api.WatchEvents(task_id="t"): ...
        api.Chat(conversation={...}, key=assignment.api_key, timeout=5)
        api.Chat(..., future=True).result()

    `channel` serves any other stub. `credentials` are gRPC's, for TLS, and `options` a dict of its
    channel options.
    """

    def __init__(self, address, key=None, *, credentials=None, options=None):
        self.key = key
        settings = list({**_OPTIONS, **(options or {})}.items())
        if credentials:
            self.channel = grpc.secure_channel(address, credentials, settings)
        else:
            self.channel = grpc.insecure_channel(address, settings)

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(name)
        return functools.partial(self._call, METHODS[name])

    def _call(self, method, request=None, *, key=None, timeout=PATIENCE, future=False, **fields):
        request_type = message_factory.GetMessageClass(method.input_type)
        shape = "_".join(
            "stream" if side else "unary" for side in (method.client_streaming, method.server_streaming)
        )
        stub = getattr(self.channel, shape)(
            f"/{method.containing_service.full_name}/{method.name}",
            request_serializer=request_type.SerializeToString,
            response_deserializer=message_factory.GetMessageClass(method.output_type).FromString,
        )
        key = key or self.key
        return (stub.future if future else stub)(
            request_type(**fields) if request is None else request,
            timeout=timeout,
            metadata=[("authorization", f"Bearer {key}")] if key else None,
        )

    def close(self):
        self.channel.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


@dataclass
class Refusal:
    """A failed RPC: gRPC's code by name, the `ErrorInfo`'s reason, and the `RetryInfo`'s seconds."""

    code: str
    reason: str | None
    message: str
    retry_delay: float | None

    @classmethod
    def of(cls, error):
        info, retry = error_details_pb2.ErrorInfo(), error_details_pb2.RetryInfo()
        status = rpc_status.from_call(error)
        details = status.details if status else []
        reason = info.reason if any(detail.Unpack(info) for detail in details) else None
        retries = any(detail.Unpack(retry) for detail in details)
        delay = retry.retry_delay.ToTimedelta().total_seconds() if retries else None
        return cls(error.code().name, reason, error.details(), delay)


def refusal(call, *arguments, **fields):
    """Asserts that `call(...)` fails, reading on if it is a stream, and returns the `Refusal`."""
    try:
        reply = call(*arguments, **fields)
        if hasattr(reply, "__next__"):
            reply = list(reply)
    except grpc.RpcError as error:
        return Refusal.of(error)
    raise AssertionError(f"the call was not refused: {str(reply)[:1000]}")
