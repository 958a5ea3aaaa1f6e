"""The faults, and the order in which they strike. Faults on different targets overlap."""

import resource
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness.waiting import until

from tests.chaos.plans import LEASE

# A restore is the sixth fault, so that a short run has one, and then every fortieth.
_FIRST_RESTORE, _BETWEEN_RESTORES = 6, 40
# The SDKs hand everything back after 30 s, and give up on an absent server after 30 s.
_DRAINING = 60


class Node:
    def __init__(self, server):
        self.server = server

    @property
    def process(self):
        return self.server.process

    def start(self):
        """Starts it again for as long as it exits, as a supervisor would: its database may be down."""

        def listens():
            if not self.process.running:
                self.server.launch()
            return "listening on" in self.process.stdout

        until(listens, "a node to start again")
        self.server.ready()


class Worker:
    def __init__(self, launch):
        self.version = 1
        self._launch = launch
        self.start()

    def start(self):
        self.process = self._launch(str(self.version))


def kill(target, strength):
    """From an instant restart to one after the lease."""
    target.process.kill()
    time.sleep(strength * 1.3 * LEASE)
    target.start()


def freeze(target, strength):
    """Mostly for longer than the lease, so that the process wakes up with work that is no longer its own."""
    target.process.freeze()
    time.sleep((0.7 + 1.3 * strength) * LEASE)
    target.process.thaw()


def redeploy(worker, strength):
    """Starts a new version, and drains the old one before or after it connects. Returns any surprise."""
    old = worker.process
    worker.version += 1
    worker.start()
    time.sleep(strength * LEASE)
    try:
        code = old.terminate(_DRAINING)
    except subprocess.TimeoutExpired:
        old.kill()
        return f"{old.name} was still draining after {_DRAINING} s"
    # One that has only just started has no handler for the signal yet.
    if code not in (0, -signal.SIGTERM):
        return f"{old.name} drained and exited with {code}: {old.stderr[-500:]}"
    return None


def shut_down(postgres, strength, crash=False):
    postgres.stop(crash=crash)
    time.sleep(strength * LEASE)
    postgres.start()


def crash(postgres, strength):
    shut_down(postgres, strength, crash=True)


def fill_disk(node, strength):
    """Limits the size of the node's files: first so that a write stops half way, then so that none starts."""
    pid = node.process.pid
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    for size in (Path(f"{node.server.db}-wal").stat().st_size + 6000, 0):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, before[1]))
        time.sleep((0.2 + 0.5 * strength) * LEASE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


class Faults:
    """Deals faults from a shuffled deck, so that even one deck has every kind."""

    def __init__(self, nodes, workers, postgres, restorer, dice):
        self.dealt = Counter()
        self.surprises = []
        self._dice = dice
        self._restorer = restorer
        self._nodes, self._postgres = nodes, postgres
        self._programs = [*nodes, *workers]
        self.deck = [
            ("kill -9 of a node", kill, nodes),
            ("SIGSTOP of a node", freeze, nodes),
            ("kill -9 of a worker", kill, workers),
            *[("SIGSTOP of a worker", freeze, workers)] * 2,
            ("redeploy of a worker", redeploy, workers),
        ]
        if postgres:
            self.deck += self.deck[:2]
            self.deck += [("restart of PostgreSQL", shut_down, [postgres])]
            self.deck += [("crash of PostgreSQL", crash, [postgres])]
        else:
            self.deck += [("full disk", fill_disk, nodes)]

    def deal(self, count, announce):
        """Returns once the last fault is healed."""
        latest, cards = {}, []
        with ThreadPoolExecutor(len(self._programs) + 1) as pool:
            for number in range(1, count + 1):
                if number % _BETWEEN_RESTORES == _FIRST_RESTORE:
                    announce(f"fault {number}: restore of a backup")
                    self._restore(latest)
                    continue
                cards = cards or self._dice.sample(self.deck, len(self.deck))
                name, fault, targets = cards.pop()
                target = self._dice.choice(targets)
                time.sleep(self._dice.uniform(0.1, 0.7))
                if target in latest:
                    latest[target].result()
                announce(f"fault {number}: {name}")
                latest[target] = pool.submit(self._strike, fault, target, self._dice.random())
                self.dealt[name] += 1
        for strike in latest.values():
            strike.result()
        for program in self._programs:
            self._revive(program)

    def _restore(self, latest):
        """It needs the nodes and the database to itself. Faults on workers go on meanwhile."""
        for target in (*self._nodes, self._postgres):
            if target in latest:
                latest[target].result()
        for node in self._nodes:
            self._revive(node)
        self._restorer.strike(self._dice.random())
        self.dealt["restore of a backup"] += 1

    def _strike(self, fault, target, strength):
        if target in self._programs:
            self._revive(target)
        if surprise := fault(target, strength):
            self.surprises.append(surprise)
        # Time to take on work again, without which the next fault would have nothing to break.
        time.sleep(0.6 * LEASE)

    def _revive(self, program):
        if not (process := program.process).running:
            self.surprises.append(f"{process.name} exited with {process.wait()}: {process.stderr[-500:]}")
            program.start()
