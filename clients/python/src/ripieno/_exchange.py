"""Talk with the server, written once for blocking and async callers. No I/O.

An `Exchange` yields requests, is sent each one's response, and returns its result.
"""

import functools
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.message import Message as Proto

from ripieno._errors import Unavailable
from ripieno.v1 import provenance_pb2, task_pb2

T = TypeVar("T")

Exchange = Generator[Proto, Any, T]

PAGE_SIZE = 1000


def run(exchange: Exchange[T], send: Callable[[Proto], Any]) -> T:
    response = None
    while True:
        try:
            request = exchange.send(response)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            response = send(request)
        except Unavailable as error:
            raise _naming_task(error, request) from None


async def run_async(
    exchange: Exchange[T], send: Callable[[Proto], Awaitable[Any]], response: Any = None
) -> T:
    """`response` is for an exchange whose first request has been made."""
    while True:
        try:
            request = exchange.send(response)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            response = await send(request)
        except Unavailable as error:
            raise _naming_task(error, request) from None


def _naming_task(error: Unavailable, request: Proto) -> Unavailable:
    """The caller may not know the id of a task that was started, as the client chose it."""
    if isinstance(request, (task_pb2.SubmitTaskRequest, task_pb2.RunTaskRequest, task_pb2.GetTaskRequest)):
        error.task_id = request.task_id
    elif isinstance(request, (provenance_pb2.ForkTaskRequest, provenance_pb2.ReplayStepRequest)):
        error.task_id = request.new_task_id
    return error


def pages(request: Any, read: Callable[[Any], Iterable[T]]) -> Exchange[list[T]]:
    request.page_size = PAGE_SIZE
    items: list[T] = []
    while True:
        page = yield request
        items += read(page)
        if not page.next_page_token:
            return items
        request.page_token = page.next_page_token


@dataclass(frozen=True)
class Listing(Generic[T]):
    """A list that may be too long to hold, so each page is asked for when it is needed."""

    request: Any
    read: Callable[[Any], Iterable[T]]

    def items(self, send: Callable[[Proto], Any]) -> Iterator[T]:
        while True:
            page = send(self.request)
            yield from self.read(page)
            if not page.next_page_token:
                return
            self.request.page_token = page.next_page_token

    async def items_async(self, send: Callable[[Proto], Awaitable[Any]]) -> AsyncIterator[T]:
        while True:
            page = await send(self.request)
            for item in self.read(page):
                yield item
            if not page.next_page_token:
                return
            self.request.page_token = page.next_page_token


def request_id() -> str:
    """Lets the server tell a request that is sent again from a second one like it."""
    return os.urandom(12).hex()


class Route(NamedTuple):
    path: str
    serialize: Callable[[Any], bytes]
    parse: Callable[[bytes], Proto]
    # Whether it answers with a stream.
    streams: bool


def method(channel: Any, request: Proto) -> Any:
    """The method that takes `request`, on a blocking or an async channel."""
    path, serialize, parse, streams = route(request.DESCRIPTOR)
    return (channel.unary_stream if streams else channel.unary_unary)(path, serialize, parse)


@functools.cache
def route(request: Any) -> Route:
    """Takes a request's descriptor. `buf lint` holds every request type to one method."""
    services = request.file.services_by_name.values()
    (found,) = (m for service in services for m in service.methods if m.input_type is request)
    # In older releases of protobuf, only this says whether it streams.
    described = descriptor_pb2.MethodDescriptorProto()
    found.CopyToProto(described)
    return Route(
        f"/{found.containing_service.full_name}/{found.name}",
        message_factory.GetMessageClass(request).SerializeToString,
        message_factory.GetMessageClass(found.output_type).FromString,
        described.server_streaming,
    )
