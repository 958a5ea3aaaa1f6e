"""A gRPC hop between a worker and the server, which can end the worker's stream with any status."""

import contextlib
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

_SERVICE = "ripieno.v1.AgentService"


class Relay:
    """A context manager that forwards `Connect` from `address` to `target`."""

    def __init__(self, target):
        self.streams = []
        self._channel = grpc.insecure_channel(target)
        handlers = {"Connect": grpc.stream_stream_rpc_method_handler(self._connect)}
        self._server = grpc.server(
            ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler(_SERVICE, handlers)]
        )
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(0).wait()
        self._channel.close()

    def end_stream(self, status):
        self.streams[-1].put(status)

    def _connect(self, requests, context):
        def forwarded():
            with contextlib.suppress(grpc.RpcError):
                yield from requests

        upstream = self._channel.stream_stream(f"/{_SERVICE}/Connect")(forwarded())
        context.add_callback(upstream.cancel)
        frames = queue.SimpleQueue()
        self.streams.append(frames)

        def read():
            with contextlib.suppress(grpc.RpcError):
                for frame in upstream:
                    frames.put(frame)
            frames.put(grpc.StatusCode.UNAVAILABLE)

        threading.Thread(target=read, daemon=True).start()
        while isinstance(frame := frames.get(), bytes):
            yield frame
        context.set_code(frame)
