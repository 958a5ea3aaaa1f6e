"""The worker's calls use grpcio's inner layer, so these run on each version of it that is tested."""

import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import grpc
import pytest

from ripieno._endpoints import Endpoints, bearer
from ripieno._worker.connection import Call, Connection
from ripieno.v1 import agent_pb2, agent_pb2_grpc, model_pb2, model_pb2_grpc

PATIENCE = 30


class Node(model_pb2_grpc.ModelServiceServicer, agent_pb2_grpc.AgentServiceServicer):
    def Chat(self, request, context):
        if request.conversation.model == "missing":
            context.abort(grpc.StatusCode.NOT_FOUND, "no such model")
        key = dict(context.invocation_metadata())["authorization"]
        return model_pb2.ChatResponse(reply=model_pb2.Reply(text=key))

    def StreamChat(self, request, context):
        hung_up = threading.Event()
        context.add_callback(hung_up.set)
        for number in range(request.conversation.max_tokens):
            yield model_pb2.StreamChatResponse(delta=str(number))
        if request.conversation.model == "endless":
            hung_up.wait(PATIENCE)

    def Connect(self, requests, context):
        for request in requests:
            yield agent_pb2.ConnectResponse(drained=request.drain)


class Watched(grpc.UnaryUnaryClientInterceptor):
    def intercept_unary_unary(self, continuation, details, request):
        return continuation(details, request)


@pytest.fixture
def endpoints():
    server = grpc.server(ThreadPoolExecutor(2))
    model_pb2_grpc.add_ModelServiceServicer_to_server(Node(), server)
    agent_pb2_grpc.add_AgentServiceServicer_to_server(Node(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield Endpoints(f"127.0.0.1:{port}", "")
    server.stop(None).wait()


@pytest.fixture
def connection(endpoints):
    made = Connection(endpoints, endpoints.addresses[0])
    yield made
    made.close()


def start(connection, kind, **conversation):
    """The call, and a function that waits for what it delivers next."""
    inbox = SimpleQueue()
    call = Call(connection, inbox.put)
    call.start(kind(conversation=model_pb2.Conversation(**conversation)), bearer("k"))
    return call, lambda: inbox.get(timeout=PATIENCE)


def test_a_unary_call_carries_its_key_and_gives_its_response(connection):
    _, take = start(connection, model_pb2.ChatRequest)
    assert take().reply.text == "Bearer k"


def test_a_refusal_keeps_its_code_and_message(connection):
    call, take = start(connection, model_pb2.ChatRequest, model="missing")
    assert take() is None
    assert str(call.ending().error) == "not_found: no such model"


@pytest.mark.parametrize("count", [0, 200])
def test_a_stream_gives_every_response_before_its_end(connection, count):
    call, take = start(connection, model_pb2.StreamChatRequest, max_tokens=count)
    assert [response.delta for response in iter(take, None)] == [str(number) for number in range(count)]
    assert call.ending() is None


@pytest.mark.parametrize("closes", [False, True])
def test_a_call_ends_when_it_is_cancelled_or_its_connection_is_closed(connection, closes):
    call, take = start(connection, model_pb2.StreamChatRequest, model="endless", max_tokens=1)
    assert take().delta == "0"
    connection.close() if closes else call.cancel()
    assert take() is None
    assert call.ending().node_failed


def test_a_duplex_call_sends_and_reads_in_turn(connection):
    inbox, sent = SimpleQueue(), SimpleQueue()
    call = Call(connection, inbox.put)
    call.start_duplex(agent_pb2.ConnectRequest(), (), sent.put)
    assert sent.get(timeout=PATIENCE)
    call.send(agent_pb2.ConnectRequest(drain=True), sent.put)
    assert [inbox.get(timeout=PATIENCE).drained for _ in range(2)] == [False, True]


def test_it_works_where_a_tracing_library_wraps_every_channel(endpoints, monkeypatch):
    plain = grpc.insecure_channel
    monkeypatch.setattr(grpc, "insecure_channel", lambda *a: grpc.intercept_channel(plain(*a), Watched()))
    connection = Connection(endpoints, endpoints.addresses[0])
    _, take = start(connection, model_pb2.ChatRequest)
    assert take().reply.text == "Bearer k"
    connection.close()
