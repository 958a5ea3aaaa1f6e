"""LangGraph's checkpoints, as a series of recorded results in the step's journal."""

import asyncio
import base64
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

from langgraph.checkpoint.base import WRITES_IDX_MAP, BaseCheckpointSaver, CheckpointTuple

from ripieno import _json
from ripieno._worker.activity import Kind
from ripieno._worker.journal import Journal
from ripieno._worker.places import Scope
from ripieno.v1.journal_pb2 import GetResultRequest, RecordResultRequest
from ripieno.v1.types_pb2 import JournalPlace

# The open questions, by their interrupts' ids.
Pause = dict[str, str]
Record = dict[str, Any]

_KEY = "langgraph:checkpoint"
_ERROR, _INTERRUPT = "__error__", "__interrupt__"


class _Log:
    """The records, and what they add up to. It is apart from the saver, which LangGraph copies."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.loop = asyncio.get_running_loop()
        self.checkpoints: dict[str, dict[str, Record]] = defaultdict(dict)
        self.values: dict[tuple[str, str, Any], list[str] | None] = {}
        self.writes: dict[tuple[str, str], dict[tuple[str, str, int], Any]] = defaultdict(dict)
        # The writes of nodes that are interrupted. They are recorded with the pause or not at all, since
        # otherwise the answer to a node's first question could be taken for that to its second.
        self.held_back: list[Record] = []
        self._length = 0
        self._turn = asyncio.Lock()

    async def load(self) -> list[Pause]:
        attempt, pauses = self.journal.attempt, []
        async with self.journal.working_async():
            while attempt.assignment.has_results:
                found = await self.journal.link.call_async(
                    attempt, GetResultRequest(place=self._next_place())
                )
                if not found.value_json:
                    break
                self._length += 1
                record = _json.decode(found.value_json)
                if record["type"] == "pause":
                    pauses.append(record["questions"])
                for each in record.get("records", [record]):
                    self.apply(each)
        return pauses

    async def append(self, record: Record) -> None:
        """One at a time, as a gap would hide all that follows it. A drain lets it through."""
        text = _json.encode(record, "checkpoint").decode()
        async with self.journal.working_async(Kind.STEP, Scope(self.journal, shielded=True)), self._turn:
            request = RecordResultRequest(place=self._next_place(), value_json=text)
            await self.journal.link.call_async(self.journal.attempt, request)
            self._length += 1

    def apply(self, record: Record) -> None:
        if record["type"] == "checkpoint":
            for channel, version, value in record["values"]:
                self.values[record["ns"], channel, version] = value
            self.checkpoints[record["ns"]][record["id"]] = record
            return
        writes = self.writes[record["ns"], record["id"]]
        for index, (channel, value) in enumerate(record["writes"]):
            # As in LangGraph's own savers: a special write replaces the last, and any other is made once.
            key = (record["path"], record["task"], WRITES_IDX_MAP.get(channel, index))
            if channel in WRITES_IDX_MAP or key not in writes:
                writes[key] = (channel, value)

    def _next_place(self) -> JournalPlace:
        return JournalPlace(key=_KEY, occurrence=self._length)


class Saver(BaseCheckpointSaver[int]):  # type: ignore[misc]
    """Keeps the one thread that a step runs."""

    def __init__(self, journal: Journal, serde: Any) -> None:
        super().__init__(serde=serde)
        self._log = _Log(journal)

    @property
    def has_checkpoint(self) -> bool:
        return bool(self._log.checkpoints[""])

    async def load(self) -> Sequence[Pause]:
        """Reads what earlier attempts recorded, and returns the pauses among that."""
        return await self._log.load()

    async def record_pause(self, questions: Pause) -> None:
        records, self._log.held_back = self._log.held_back, []
        await self._log.append({"type": "pause", "questions": questions, "records": records})

    async def aput(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        rest = dict(checkpoint)
        values, place = rest.pop("channel_values"), config["configurable"]
        record = {
            "type": "checkpoint",
            "ns": place.get("checkpoint_ns", ""),
            "id": checkpoint["id"],
            "parent": place.get("checkpoint_id"),
            "checkpoint": self._dump(rest),
            "metadata": self._dump(metadata),
            "values": [
                (channel, version, self._dump(values[channel]) if channel in values else None)
                for channel, version in new_versions.items()
            ],
        }
        await self._log.append(record)
        self._log.apply(record)
        # A draining worker hands the attempt back here, between two of the graph's steps.
        async with self._log.journal.working_async(scope=self._log.journal.root):
            return _config(config, record["id"])

    async def aput_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        channels, place = {channel for channel, _ in writes}, config["configurable"]
        # A failure is not recorded, or the reply that caused it would be replayed to the next attempt.
        if _ERROR in channels:
            return
        record = {
            "type": "writes",
            "ns": place.get("checkpoint_ns", ""),
            "id": place["checkpoint_id"],
            "task": task_id,
            "path": task_path,
            "writes": [(channel, self._dump(value)) for channel, value in writes],
        }
        self._log.apply(record)
        if _INTERRUPT in channels:
            self._log.held_back.append(record)
        else:
            await self._log.append(record)

    def get_tuple(self, config: Any) -> Any:
        log, ns = self._log, config["configurable"].get("checkpoint_ns", "")
        id = config["configurable"].get("checkpoint_id") or max(log.checkpoints[ns], default="")
        if (record := log.checkpoints[ns].get(id)) is None:
            return None
        checkpoint = self._load(record["checkpoint"])
        checkpoint["channel_values"] = {
            channel: self._load(value)
            for channel, version in checkpoint["channel_versions"].items()
            if (value := log.values.get((ns, channel, version)))
        }
        writes = sorted(log.writes[ns, id].items())
        return CheckpointTuple(
            config=_config(config, id),
            checkpoint=checkpoint,
            metadata=self._load(record["metadata"]),
            parent_config=_config(config, record["parent"]) if record["parent"] else None,
            pending_writes=[(task, channel, self._load(value)) for (_, task, _), (channel, value) in writes],
        )

    def list(
        self, config: Any, *, filter: Any = None, before: Any = None, limit: Any = None
    ) -> Iterator[Any]:
        place = config["configurable"]
        ids = sorted(self._log.checkpoints[place.get("checkpoint_ns", "")], reverse=True)
        ids = [id for id in ids if place.get("checkpoint_id") in (None, id)]
        ids = [id for id in ids if not before or id < before["configurable"]["checkpoint_id"]]
        found = (self.get_tuple(_config(config, id)) for id in ids)
        return iter([each for each in found if (filter or {}).items() <= each.metadata.items()][:limit])

    async def aget_tuple(self, config: Any) -> Any:
        return self.get_tuple(config)

    async def alist(self, config: Any, **options: Any) -> AsyncIterator[Any]:
        for each in self.list(config, **options):
            yield each

    # These two are for a subgraph that a plain node invokes, on a thread.
    def put(self, config: Any, checkpoint: Any, metadata: Any, new_versions: Any) -> Any:
        saving = self.aput(config, checkpoint, metadata, new_versions)
        return asyncio.run_coroutine_threadsafe(saving, self._log.loop).result()

    def put_writes(self, config: Any, writes: Any, task_id: str, task_path: str = "") -> None:
        saving = self.aput_writes(config, writes, task_id, task_path)
        asyncio.run_coroutine_threadsafe(saving, self._log.loop).result()

    def _dump(self, value: object) -> Any:
        format, data = self.serde.dumps_typed(value)
        return [format, base64.b64encode(data).decode()]

    def _load(self, dumped: Any) -> Any:
        return self.serde.loads_typed((dumped[0], base64.b64decode(dumped[1])))


def _config(config: Any, checkpoint_id: str) -> Any:
    place = config["configurable"]
    ns = place.get("checkpoint_ns", "")
    return {
        "configurable": {"thread_id": place["thread_id"], "checkpoint_ns": ns, "checkpoint_id": checkpoint_id}
    }
