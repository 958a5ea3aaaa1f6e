"""Too much at once is refused with a delay, which clients honour, and a slow reader costs little."""

import asyncio
import contextlib
import http.client
import itertools
import socket
import time

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness.api import Refusal, pb, refusal
from harness.waiting import PATIENCE, until

import ripieno
from security import web
from security.caps import MIB, capped_server, memory, unharmed
from security.cast import INSTANT, WITH_KEYS, begin_attempt, create_key, one_step
from security.relay import Relay

on_sqlite = pytest.mark.stores("sqlite")


def assert_overloaded(refused, limit):
    assert (refused.code, refused.reason) == ("RESOURCE_EXHAUSTED", "OVERLOADED")
    assert f"limits.{limit}" in refused.message
    assert 0 < refused.retry_delay <= 5


def assert_too_many_requests(reply, limit):
    assert (reply.status, reply.code) == (429, "overloaded")
    assert f"limits.{limit}".encode() in reply.body
    assert 1 <= int(reply.headers["retry-after"]) <= 5


def attempt(call, *arguments, **fields):
    """The call's `Refusal`, or None if it succeeds."""
    try:
        call(*arguments, **fields)
    except grpc.RpcError as error:
        return Refusal.of(error)
    return None


def healthy(server):
    return lambda: web.fetch(server, "GET", "/healthz").status == 200


@on_sqlite
def test_open_streams_bounds_one_keys_calls_over_all_its_connections(rig):
    server = capped_server(rig, {"open_streams": 5}, env=WITH_KEYS)
    key = create_key(server, "greedy", "client")
    with unharmed(server):
        streams = [server.connect(key).WatchEvents() for _ in range(5)]
        assert all(next(stream).cursor for stream in streams)

        assert_overloaded(refusal(server.api.WatchEvents, key=key), "open_streams")
        assert_overloaded(refusal(server.api.ListTasks, key=key), "open_streams")
        assert_too_many_requests(
            web.fetch(server, "GET", "/v1/models", None, web.bearer(key)), "open_streams"
        )

        streams.pop().cancel()
        until(lambda: not attempt(server.api.ListTasks, key=key))


@on_sqlite
def test_a_call_gives_its_place_back_however_it_ends(rig):
    server = capped_server(rig, {"open_streams": 3}, env=WITH_KEYS)
    key = create_key(server, "busy", "client")
    watch = web.frame(pb.WatchEventsRequest())
    endings = [
        lambda: server.run(INSTANT, key=key),
        lambda: server.api.GetTask(task_id="missing", key=key),
        lambda: server.api.ListKeys(key=key),
        lambda: list(server.api.WatchEvents(key=key, timeout=0.05)),
        lambda: web.grpc_web(
            server, "/ripieno.v1.EventService/WatchEvents", pb.WatchEventsRequest(), web.bearer(key)
        ),
        lambda: web.fetch(server, "POST", "/v1/chat/completions", watch, web.bearer(key)),
    ]
    for ending in endings * 4:
        attempt(ending)

    def all_places_are_free():
        streams = [server.api.WatchEvents(key=key) for _ in range(3)]
        refusals = [attempt(next, stream) for stream in streams]
        for stream in streams:
            stream.cancel()
        return not any(refusals)

    until(all_places_are_free)


@on_sqlite
def test_requests_per_second_bounds_one_key_and_no_other(rig):
    rate = 5
    server = capped_server(rig, {"requests_per_second": rate}, env=WITH_KEYS)
    key, other = create_key(server, "hasty", "client"), create_key(server, "calm", "client")
    with unharmed(server, healthy(server)):
        began, served = time.monotonic(), 0
        while not (refused := attempt(server.api.ListTasks, key=key)):
            served += 1
            assert served <= rate * (1 + time.monotonic() - began)
        assert served >= rate
        assert_overloaded(refused, "requests_per_second")
        assert server.output(INSTANT, key=other) == {"a": 1}

        replies = (web.fetch(server, "GET", "/v1/models", None, web.bearer(key)) for _ in range(100))
        assert_too_many_requests(next(each for each in replies if each.status != 200), "requests_per_second")
        until(lambda: not attempt(server.api.ListTasks, key=key))


@pytest.mark.stores("postgres")
def test_queued_commands_bounds_what_waits_for_a_stalled_database(rig):
    places, surplus = 6, 4
    server = capped_server(rig, {"queued_commands": places}, '[server]\nlease = "10m"')
    earlier = server.run(INSTANT).task_id

    def submit(task_id):
        return server.api.SubmitTask(task_id=task_id, plan=INSTANT, future=True)

    with (
        unharmed(server, lambda: server.task(earlier)),
        rig.store.postgres.connect(rig.store.database) as sql,
    ):
        sql.execute("SELECT pg_advisory_lock('head'::regclass::oid::bigint)")
        calls = {"in-the-loop": submit("in-the-loop")}
        until(lambda: sql.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        calls |= {f"queued-{n}": submit(f"queued-{n}") for n in range(places - 1 + surplus)}
        until(lambda: sum(call.done() for call in calls.values()) >= surplus)

    refusals = {task_id: attempt(call.result) for task_id, call in calls.items()}
    accepted = {task_id for task_id, refused in refusals.items() if not refused}
    assert len(accepted) == places
    for refused in filter(None, refusals.values()):
        assert_overloaded(refused, "queued_commands")
    assert {task.task_id for task in server.api.ListTasks().tasks} == {earlier, *accepted}


@on_sqlite
def test_connections_bounds_those_open_and_spares_them(rig):
    server = capped_server(rig, {"connections": 8})

    def connect():
        connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=PATIENCE)
        return rig.enter_context(contextlib.closing(connection))

    def is_served(connection):
        try:
            connection.request("GET", "/healthz")
            return bool(connection.getresponse().read())
        except ConnectionError:
            return False

    # The bystander's connection is the eighth.
    assert server.output(INSTANT)
    with unharmed(server, lambda: server.output(INSTANT)):
        connections = [connect() for _ in range(7)]
        assert all(map(is_served, connections))
        assert not is_served(connect())
        assert all(map(is_served, connections))
        connections.pop().close()
        until(lambda: is_served(connect()))
    assert "limits.connections" in server.logs


@on_sqlite
def test_a_connection_that_stalls_is_closed_and_one_with_a_quiet_stream_is_not(rig):
    server = rig.server(env=WITH_KEYS)
    certificate = trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    pem = rig.write("server.pem", certificate.bytes().decode())
    with_tls = rig.server(f'[server]\ntls = {{ cert = "{pem}", key = "{pem}" }}', db="tls.db")
    events = server.watch()
    preface, head = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"GET /healthz HTTP/1.1\r\nhost: localhost\r\n"
    openings = {
        "nothing": (server, b""),
        "half a head": (server, head),
        "half a second head": (server, head + b"\r\n" + head),
        "no body": (server, head + b"content-length: 5\r\n\r\n"),
        "half the preface": (server, preface[:10]),
        "the preface": (server, preface),
        "the preface and settings": (server, preface + b"\0\0\0\4\0\0\0\0\0"),
        "no handshake": (with_tls, b""),
        "half a handshake": (with_tls, b"\x16\x03\x01\x02\x00"),
    }
    stalled = {}
    for name, (node, opening) in openings.items():
        stalled[name] = rig.enter_context(socket.create_connection(("127.0.0.1", node.port), 25))
        stalled[name].sendall(opening)
    for name, connection in stalled.items():
        try:
            while connection.recv(4096):
                pass
        except ConnectionError:
            pass
        except TimeoutError:
            pytest.fail(f"a connection that sent {name} is still open")
    task_id = server.submit(INSTANT)
    assert next(events).task_id == task_id


@on_sqlite
def test_health_checks_need_no_key_and_are_bounded_all_the_same(rig):
    server = capped_server(rig, {"open_streams": 5}, env=WITH_KEYS)
    health = health_pb2_grpc.HealthStub(server.connect().channel)
    request = health_pb2.HealthCheckRequest()
    with unharmed(server):
        watches = [health.Watch(request, timeout=PATIENCE) for _ in range(5)]
        assert all(next(watch).status == health_pb2.HealthCheckResponse.SERVING for watch in watches)
        assert_overloaded(refusal(health.Watch, request, timeout=PATIENCE), "open_streams")
        assert health.Check(request).status == health_pb2.HealthCheckResponse.SERVING
        assert web.fetch(server, "GET", "/healthz", b"x" * 1024).status == 200
        assert web.fetch(server, "GET", "/healthz", b"x" * 1025).status == 400


def with_client(relay, rig):
    with ripieno.Client(relay.address) as client:
        return [client.run(one_step(value=number))["a"] for number in range(3)]


def with_async_client(relay, rig):
    async def run():
        async with ripieno.AsyncClient(relay.address) as client:
            return [(await client.run(one_step(value=number)))["a"] for number in range(3)]

    return asyncio.run(run())


def with_command_line(relay, rig):
    plan = rig.write("plan.yaml", "name: t\nsteps: {a: {value: [0, 1, 2]}}\noutput: ${{ steps.a.output }}")
    return relay.target.cli_json("run", plan, env={"RIPIENO_SERVER": relay.address})


@on_sqlite
@pytest.mark.parametrize("run_tasks", [with_client, with_async_client, with_command_line])
def test_a_client_waits_as_long_as_it_is_told_and_then_succeeds(rig, run_tasks):
    server = rig.server("[limits]\nrequests_per_second = 1")
    relay = rig.enter_context(Relay(server))
    assert run_tasks(relay, rig)

    # Beside a slow call, a client checks the server's health.
    calls = [call for call in relay.calls if call.method.startswith("/ripieno.")]
    waits = [(call, after) for call, after in itertools.pairwise(calls) if call.refusal]
    assert waits
    for call, after in waits:
        assert after.method == call.method
        assert after.began - call.ended >= call.refusal.retry_delay


@on_sqlite
def test_watchers_that_never_read_cost_bounded_memory_and_miss_nothing(rig):
    watchers, elements, deltas = 40, 2000, 400
    server = capped_server(rig)
    worker, assignment = begin_attempt(rig, server, "talker")
    # Without a fixed window the client library would read ahead for them.
    deaf = {"grpc.http2.bdp_probe": 0}
    streams = [server.connect(options=deaf).WatchEvents(timeout=None) for _ in range(watchers)]
    assert all(next(stream).cursor for stream in streams)
    before = memory(server)

    with unharmed(server):
        # 8 MB of the log and 25 MB of live output for each watcher.
        plan = {
            **one_step(for_each=f"${{{{ range({elements}) }}}}", value="${{ item ~ input }}"),
            "output": 1,
        }
        task_id = server.run(plan, "x" * 4000).task_id
        for _ in range(deltas):
            worker.send(progress=[{"attempt_id": assignment.attempt_id, "delta": "x" * 64_000}])
        worker.succeed(assignment)
    assert memory(server) - before < watchers * 5 * MIB

    events = (event for response in streams[0] for event in response.events if event.task_id == task_id)
    logged = server.events(task_id)
    assert len(logged) > elements
    assert list(itertools.islice(events, len(logged))) == logged
