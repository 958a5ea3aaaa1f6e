"""How long the loss of one node in three holds up its own tasks, and everyone else's."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from harness.server import output_of
from harness.waiting import until

from tests.cluster.cases import NO_AGENT, ONE_STEP, THREE_STEPS, addresses, assert_log_verifies, executions

pytestmark = pytest.mark.stores("postgres")

LEASE = 3
A_FEW_SECONDS = 5
BYSTANDERS_WAIT = 10

LOCK_HOLDER = """
    SELECT pid, client_port, state, wait_event_type FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND application_name = 'ripieno' AND datname = current_database()
"""


class Trio:
    """Three nodes. Each has a worker that knows the others, with a task in mid-step that is named after it.

    They connect as the database's owner and no more, as the rights to end a session depend on the role.
    """

    def __init__(self, rig):
        self.store = store = rig.store
        store.sql(f"CREATE ROLE {store.database} LOGIN PASSWORD 'secret'")
        store.sql(f"ALTER DATABASE {store.database} OWNER TO {store.database}")
        url = f"postgres://{store.database}:secret@{store.postgres.address}/{store.database}"
        self.nodes = [rig.server(f'[server]\nlease = "{LEASE}s"', db=url) for _ in range(3)]
        self.names = {node: f"n{index}" for index, node in enumerate(self.nodes)}
        self.workers = {}
        for node, name in self.names.items():
            address = addresses(node, *self.others(node))
            self.workers[node] = rig.worker(node, [name], language="go", address=address)
            node.submit(THREE_STEPS.replace("echo", name), task_id=name)
        until(lambda: len(self.workers[node].started(step="held")) == 3)

    def others(self, node):
        return [each for each in self.nodes if each is not node]

    def freeze_inside_a_transaction(self):
        """Freezes whichever node next takes the log's lock, while it has it, and returns that node."""

        def holder(column, value):
            return next((row for row in self.store.sql(LOCK_HOLDER) if row[column] == value), None)

        with self.store.postgres.connect(self.store.database) as connection, connection.transaction():
            # A writer reads this table as soon as it has the lock, and before it sends its COMMIT.
            connection.execute("LOCK TABLE head")
            pid, port, _, _ = until(lambda: holder(3, "Lock"), "a node to wait with the log's lock")
            (victim,) = (node for node in self.nodes if port in _ports(node))
            victim.freeze()
        assert until(lambda: holder(2, "idle in transaction"), "the transaction to stand open")[0] == pid
        return victim

    def assert_bounded_delay(self, victim, bound):
        """To be called as soon as the fault has struck."""
        start = time.monotonic()
        self.workers[victim].open_gate("g")
        survivors = self.others(victim)
        recovered = threading.Event()

        def longest_wait(node):
            assert output_of(node.wait(self.names[node])) == 3
            waits = [time.monotonic() - start]
            while not recovered.wait(0.1):
                began = time.monotonic()
                assert node.output(ONE_STEP.replace("echo", self.names[node]), 1) == 1
                waits.append(time.monotonic() - began)
            return max(waits)

        with ThreadPoolExecutor() as pool:
            bystanders = pool.map(longest_wait, survivors)
            try:
                assert output_of(survivors[0].wait(self.names[victim])) == 3
                delay = time.monotonic() - start
            finally:
                recovered.set()
        waits = list(bystanders)
        print(f"its task took {delay:.1f} s, and the others at most {max(waits):.1f} s")
        assert delay <= bound
        assert max(waits) <= BYSTANDERS_WAIT
        for node in survivors:
            assert node.events(self.names[node], "attempt.failed") == []

    def assert_serves_again(self, victim):
        def answer():
            try:
                return victim.output(NO_AGENT, "back", task_id="back")
            except grpc.RpcError as error:
                assert error.code() == grpc.StatusCode.UNAVAILABLE
                return None

        assert until(answer) == "back"
        assert output_of(victim.task(self.names[victim])) == 3
        assert len(victim.events(self.names[victim], "step.succeeded")) == 3
        assert_log_verifies(victim)


def _ports(node):
    return {connection.laddr.port for connection in psutil.Process(node.process.pid).net_connections("tcp")}


@pytest.fixture
def trio(rig):
    return Trio(rig)


@pytest.mark.parametrize(("fault", "cure"), [("kill", "start"), ("freeze", "thaw")])
def test_a_lost_node_delays_its_tasks_by_about_a_lease_at_most(trio, fault, cure):
    victim = trio.nodes[0]
    getattr(victim, fault)()
    trio.assert_bounded_delay(victim, LEASE + A_FEW_SECONDS)
    getattr(victim, cure)()
    trio.assert_serves_again(victim)


def test_a_node_that_freezes_inside_a_transaction_is_evicted_in_time(trio):
    victim = trio.freeze_inside_a_transaction()
    trio.assert_bounded_delay(victim, LEASE + A_FEW_SECONDS)
    victim.thaw()
    trio.assert_serves_again(victim)


def test_when_its_worker_is_lost_with_the_node_a_step_goes_to_another_worker(rig, trio):
    victim, survivor, _ = trio.nodes
    name = trio.names[victim]
    spare = rig.worker(survivor, [name], language="go")

    victim.kill()
    trio.workers[victim].kill()

    trio.assert_bounded_delay(victim, LEASE + A_FEW_SECONDS)
    assert executions(spare, name) == [("first", 1), ("held", 1), ("held", 2), ("last", 1)]
