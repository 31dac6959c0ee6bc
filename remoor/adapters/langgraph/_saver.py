"""`Saver`: a checkpointer in memory, which lists its changes so that they can be recorded."""

import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import Any

import msgspec
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from msgspec import Struct
from msgspec.structs import replace

from remoor.adapters.langgraph._packing import MessageTable, Packed, Packer
from remoor.adapters.langgraph._threads import SaverForThreads


class _Place(Struct, array_like=True, tag=True):
    """This and its subclasses are stored."""

    thread: str
    namespace: str
    checkpoint: str


class Put(_Place):
    """A checkpoint. It has its parent's values of the channels in `unchanged`."""

    parent: str | None
    versions: Packed
    metadata: Packed
    values: dict[str, Packed]
    unchanged: list[str]


class Write(_Place):
    """What a task that started from a checkpoint wrote to one channel."""

    path: str
    task: str
    number: int
    channel: str
    value: Packed


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Put | Write]).decode


class Saver(SaverForThreads):
    def __init__(self, packer: Packer, serde: SerializerProtocol) -> None:
        super().__init__(serde)
        self._packer = packer
        self._puts: defaultdict[tuple[str, str], dict[str, Put]] = defaultdict(dict)
        self._writes: defaultdict[tuple[str, str, str], dict[tuple[str, int], Write]]
        self._writes = defaultdict(dict)
        self._changes: list[Put | Write] = []
        self._rows_taken = len(packer.table.messages)

    # What the adapter calls.

    def take_changes(self) -> tuple[list[bytes], bytes]:
        """Return what was put since the last call: the new messages, and all else."""
        messages = self._packer.table.messages[self._rows_taken :]
        changes = _encode(self._changes)
        self._rows_taken += len(messages)
        self._changes.clear()
        return messages, changes

    def restore(self, messages: list[bytes], changes: bytes, thread: str | None = None) -> None:
        """Take up what `take_changes` gave. With `thread`, put it all in that thread."""
        self._packer.table.add(messages)
        self._rows_taken += len(messages)
        for change in _decode(changes):
            self._apply(replace(change, thread=thread) if thread else change)

    def newest_id(self, thread: str) -> str | None:
        return max(self._puts[thread, ""], default=None)

    def summary(self) -> tuple[list[bytes], bytes]:
        """Return only what the next turn needs, in the form of `take_changes`."""
        kept: list[Put | Write] = []
        for (_, namespace), puts in sorted(self._puts.items()):
            # A namespace with a task's id in it belongs to one call of a subgraph.
            if puts and ":" not in namespace:
                newest = puts[max(puts)]
                kept += [*self._delta_history(newest), *self._with_unfinished_work(newest)]

        # The conversation goes first, so that the table's start stays as it is from turn to turn.
        top = [each for each in kept if isinstance(each, Put) and not each.namespace]
        table, old = MessageTable(self._messages_of(top[-1]) if top else []), self._packer.table
        for place, change in enumerate(kept):
            if isinstance(change, Write):
                kept[place] = replace(change, value=table.take_from(old, change.value))
            else:
                values = {name: table.take_from(old, v) for name, v in change.values.items()}
                kept[place] = replace(change, values=values, unchanged=[])
        return table.messages, _encode(kept)

    def _with_unfinished_work(self, newest: Put) -> list[Put | Write]:
        """Return a checkpoint and its writes, with the messages of a subgraph that is under way.

        Otherwise the model would not know of the tools that it had called in a cancelled subgraph.
        """
        furthest, messages = newest, self._messages_of(newest)
        for puts in self._puts.values() if messages else ():
            if inner := puts.get(max(puts, default="")):
                parents = self._unpack(inner.metadata).get("parents", {})
                if parents.get(newest.namespace) == newest.checkpoint:
                    longer = self._messages_of(inner)
                    if longer[: len(messages)] == messages:
                        furthest, messages = inner, longer
        if furthest is newest:
            return [newest, *self._writes_from(newest)]
        place = {"namespace": newest.namespace, "checkpoint": newest.checkpoint}
        return [
            replace(newest, values=newest.values | {"messages": furthest.values["messages"]}),
            *(replace(w, **place) for w in self._writes_from(furthest) if w.channel == "messages"),
        ]

    def _messages_of(self, put: Put) -> list[bytes]:
        lists = put.values["messages"].message_lists if "messages" in put.values else []
        return self._packer.table.get(lists[0]) if len(lists) == 1 else []

    def _delta_history(self, newest: Put) -> list[Put | Write]:
        """A `DeltaChannel` is rebuilt from the writes since its last value. Gather them."""
        puts = self._puts[newest.thread, newest.namespace]
        counters = self._unpack(newest.metadata).get("counters_since_delta_snapshot", {})
        wanted = counters.keys() - newest.values.keys()
        if not wanted or newest.parent not in puts:
            return []
        values: dict[str, Packed] = {}
        writes: list[Write] = []
        ancestor = newest
        while wanted and ancestor.parent in puts:
            ancestor = puts[ancestor.parent]
            writes[:0] = [write for write in self._writes_from(ancestor) if write.channel in wanted]
            values |= {name: ancestor.values[name] for name in wanted & ancestor.values.keys()}
            wanted -= values.keys()
        parent = replace(puts[newest.parent], parent=None, values=values)
        return [
            parent,
            *(
                replace(write, checkpoint=parent.checkpoint, path="", task="", number=number)
                for number, write in enumerate(writes)
            ),
        ]

    # What LangGraph calls.

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        thread, namespace = _thread_and_namespace(config)
        parent_id = get_checkpoint_id(config)
        parent = self._puts[thread, namespace].get(parent_id or "")
        unchanged = [
            name
            for name in checkpoint["channel_versions"]
            if parent and name in parent.values and name not in new_versions
        ]
        values = checkpoint["channel_values"]
        put = Put(
            thread,
            namespace,
            checkpoint["id"],
            parent_id,
            self._pack({**checkpoint, "channel_values": {}}),
            # Other checkpointers add the values of the run's config, which may be access tokens.
            self._pack(metadata),
            {name: self._pack(value) for name, value in values.items() if name not in unchanged},
            unchanged,
        )
        self._changes.append(put)
        self._apply(put)
        return _config(put, put.checkpoint)

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        place = (*_thread_and_namespace(config), config["configurable"]["checkpoint_id"])
        for number, (channel, value) in enumerate(writes):
            number = WRITES_IDX_MAP.get(channel, number)
            write = Write(*place, task_path, task_id, number, channel, self._pack(value))
            self._changes.append(write)
            self._apply(write)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        puts = self._puts[_thread_and_namespace(config)]
        put = puts.get(get_checkpoint_id(config) or max(puts, default=""))
        return self._tuple(put) if put else None

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        def matches(put: Put) -> bool:
            place = _config(put, put.checkpoint)["configurable"]
            wanted = config["configurable"] if config else {}
            metadata = self._unpack(put.metadata)
            return (
                all(wanted.get(key) in (None, value) for key, value in place.items())
                and all(metadata.get(key) == value for key, value in (filter or {}).items())
                and not (before and (end := get_checkpoint_id(before)) and put.checkpoint >= end)
            )

        found = [put for puts in self._puts.values() for put in puts.values() if matches(put)]
        found.sort(key=lambda put: put.checkpoint, reverse=True)
        for put in itertools.islice(found, limit):
            yield self._tuple(put)

    async def adelete_thread(self, thread_id: str) -> None:
        """The interface requires this. No graph calls it, so it is not among the changes."""
        tables: list[dict[Any, Any]] = [self._puts, self._writes]
        for table in tables:
            for key in [key for key in table if key[0] == thread_id]:
                del table[key]

    def _apply(self, change: Put | Write) -> None:
        if isinstance(change, Put):
            puts = self._puts[change.thread, change.namespace]
            inherited = {name: puts[change.parent or ""].values[name] for name in change.unchanged}
            puts[change.checkpoint] = replace(change, values=inherited | change.values)
            return
        writes = self._writes[change.thread, change.namespace, change.checkpoint]
        # An error, an interrupt or an answer has a negative number, and replaces the last one.
        if change.number < 0 or (change.task, change.number) not in writes:
            writes[change.task, change.number] = change

    def _writes_from(self, put: Put) -> list[Write]:
        writes = self._writes.get((put.thread, put.namespace, put.checkpoint), {}).values()
        return sorted(writes, key=lambda write: (write.path, write.task, write.number))

    def _tuple(self, put: Put) -> CheckpointTuple:
        checkpoint = self._unpack(put.versions)
        checkpoint["channel_values"] = {name: self._unpack(v) for name, v in put.values.items()}
        return CheckpointTuple(
            _config(put, put.checkpoint),
            checkpoint,
            self._unpack(put.metadata),
            _config(put, put.parent) if put.parent else None,
            [(w.task, w.channel, self._unpack(w.value)) for w in self._writes_from(put)],
        )

    def _pack(self, value: Any) -> Packed:
        return self._packer.pack(value, self.serde)

    def _unpack(self, value: Packed) -> Any:
        return self._packer.unpack(value, self.serde)


def _thread_and_namespace(config: RunnableConfig) -> tuple[str, str]:
    return config["configurable"]["thread_id"], config["configurable"].get("checkpoint_ns", "")


def _config(put: Put, checkpoint_id: str) -> RunnableConfig:
    place = {"thread_id": put.thread, "checkpoint_ns": put.namespace}
    return {"configurable": place | {"checkpoint_id": checkpoint_id}}
