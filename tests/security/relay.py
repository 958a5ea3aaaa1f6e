"""A gRPC proxy that forwards every call unchanged, records how each ended, and polices pings."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import grpc
from harness.api import Api, Refusal


@dataclass
class Relayed:
    method: str
    # Both by `time.monotonic`.
    began: float
    ended: float | None = None
    refusal: Refusal | None = None


class Relay(grpc.GenericRpcHandler):
    """Serves `address`, and lists `calls` in the order in which they began.

    It hangs up on the second needless ping in five minutes, which is stricter than gRPC's default.
    """

    def __init__(self, target):
        self.target = target
        self.calls = []
        self._upstream = Api(target.address)
        options = [("grpc.http2.max_ping_strikes", 1), ("grpc.keepalive_permit_without_calls", 0)]
        self._server = grpc.server(ThreadPoolExecutor(16), [self], options=options)
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def service(self, details):
        def forward(requests, context):
            call = Relayed(details.method, time.monotonic())
            self.calls.append(call)
            key = [pair for pair in details.invocation_metadata if pair[0] == "authorization"]
            responses = self._upstream.channel.stream_stream(details.method)(requests, metadata=key)
            context.add_callback(responses.cancel)
            try:
                yield from responses
            except grpc.RpcError as error:
                call.refusal = Refusal.of(error)
                context.set_trailing_metadata(error.trailing_metadata() or ())
                context.set_code(error.code())
                context.set_details(error.details())
            finally:
                call.ended = time.monotonic()

        return grpc.stream_stream_rpc_method_handler(forward)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._upstream.close()
