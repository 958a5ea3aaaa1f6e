"""Takes a backup, and later restores it while workers, clients and watchers stay up."""

import time

from harness.backups import back_up, restore

from tests.chaos.clients import entry_of
from tests.chaos.evidence import Restore

_MARKER = "end-of-the-lost-log"


class Restorer:
    """`inspector` is a server that is not started, and whose address nobody else knows."""

    def __init__(self, rig, nodes, inspector):
        self.restores = []
        self._store = rig.store
        self._backup = rig.directory / "backup"
        self._nodes = nodes
        self._inspector = inspector

    def strike(self, strength):
        stream = self._nodes[0].server.api.WatchEvents()
        before_backup = next(stream).cursor
        stream.cancel()
        back_up(self._store, self._backup)
        time.sleep(0.5 + 1.5 * strength)
        for node in self._nodes:
            node.process.kill()
        tail = self._read_from(before_backup)
        restore(self._store, self._backup)
        self._backup.unlink()
        self.restores.append(Restore(time.time(), tail))
        for node in self._nodes:
            node.start()

    def _read_from(self, cursor):
        """The rest of the log that is about to be replaced, so that the checker excuses no more."""
        server = self._inspector.start()
        try:
            server.submit({"steps": {"a": {"value": 1}}}, task_id=_MARKER)
            tail = []
            for event in server.watch(cursor=cursor, timeout=300):
                if event.task_id == _MARKER:
                    return tail
                if event.sequence:
                    tail.append(entry_of(event, server.api))
        finally:
            server.kill()
