"""Files, as handlers and clients reach them. They move a piece at a time, so memory stays flat."""

import asyncio
import hashlib
import io
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from google.protobuf.message import Message as Proto
from pydantic import BaseModel, ConfigDict, Field

from ripieno.v1 import file_pb2

PIECE_BYTES = 1 << 20


class File(BaseModel):
    """Stands for a file in an input or an output. `files.put` gives one."""

    model_config = ConfigDict(frozen=True, populate_by_name=True, serialize_by_alias=True)

    id: str = Field(validation_alias="$file", serialization_alias="$file")
    name: str
    size: int
    media_type: str


Place = str | os.PathLike[str]
Source = Place | bytes | bytearray | memoryview | IO[bytes]
Reference = File | Mapping[str, Any] | str


def _id(file: Reference) -> str:
    found = file.id if isinstance(file, File) else file.get("$file") if isinstance(file, Mapping) else file
    if not isinstance(found, str):
        raise TypeError(f'expected a `ripieno.File`, an object with "$file" or an id, not {file!r:.100}')
    return found


@contextmanager
def _opened(source: Source) -> Iterator[IO[bytes]]:
    if isinstance(source, (bytes, bytearray, memoryview)):
        yield io.BytesIO(source)
    elif isinstance(source, (str, os.PathLike)):
        with open(source, "rb") as stream:
            yield stream
    elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise TypeError(f"expected a path, bytes or a file opened with 'rb', not {type(source).__name__}")
    else:
        yield source


def _next_piece(stream: IO[bytes]) -> bytes:
    """Shorter than a whole piece only at the end, though a pipe may give less at a time."""
    piece = bytearray()
    while len(piece) < PIECE_BYTES and (more := stream.read(PIECE_BYTES - len(piece))):
        piece += more
    return bytes(piece)


class _Upload:
    """Makes the requests of one file. It reads the disk, and leaves the sending to its caller."""

    def __init__(self, stream: IO[bytes], source: Source, name: str | None, media_type: str | None) -> None:
        self._stream = stream
        self._name = name or (Path(source).name if isinstance(source, (str, os.PathLike)) else "")
        self._media_type = media_type or ""
        self._hash = hashlib.sha256()
        self._offset = 0

    def request(self, upload_id: str) -> file_pb2.WriteFileRequest:
        data = _next_piece(self._stream)
        request = file_pb2.WriteFileRequest(
            upload_id=upload_id,
            offset=self._offset,
            data=data,
            last=len(data) < PIECE_BYTES,
            name=self._name,
            media_type=self._media_type,
        )
        self._hash.update(data)
        self._offset += len(data)
        if request.last:
            request.sha256 = self._hash.hexdigest()
        elif not upload_id and getattr(self._stream, "seekable", bool)():
            # The server may have it already, as when a handler runs again, and then needs no more.
            request.sha256, request.size = self._look_ahead()
        return request

    def _look_ahead(self) -> tuple[str, int]:
        position, whole, size = self._stream.tell(), self._hash.copy(), self._offset
        while piece := self._stream.read(PIECE_BYTES):
            whole.update(piece)
            size += len(piece)
        self._stream.seek(position)
        return whole.hexdigest(), size


def _file(stored: file_pb2.File) -> File:
    return File(id=stored.id, name=stored.name, size=stored.size, media_type=stored.media_type)


@contextmanager
def _replacing(path: Place) -> Iterator[IO[bytes]]:
    """A download that fails leaves the path as it was."""
    partial = Path(path).with_name(f".ripieno-{os.urandom(8).hex()}.part")
    try:
        with open(partial, "xb") as stream:
            yield stream
        os.replace(partial, path)
    finally:
        with suppress(FileNotFoundError):
            partial.unlink()


class _RawReader(io.RawIOBase):
    def __init__(self, send: Callable[[Proto], Any], file_id: str) -> None:
        self._send = send
        self._id = file_id
        self._position = 0
        self._fetch()

    def _fetch(self) -> None:
        response = self._send(file_pb2.ReadFileRequest(file_id=self._id, offset=self._position))
        self._size: int = response.file.size
        self._start, self._piece = self._position, memoryview(response.data)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError(f"cannot seek to {position}, which is before the file's start")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._piece):
            self._fetch()
        data = self._piece[self._position - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Files:
    """A handler's files are its task's. A client reads those of the tasks that its key may read."""

    def __init__(self, send: Callable[[Proto], Any]) -> None:
        self._send = send

    def put(self, source: Source, *, name: str | None = None, media_type: str | None = None) -> File:
        """Stores a path's content, bytes, or the rest of a binary file object.

        `name` defaults to the path's last part, and `media_type` to what the name's extension says. The
        same content, name and media type again give the same `File`.
        """
        with _opened(source) as stream:
            upload, response = _Upload(stream, source, name, media_type), file_pb2.WriteFileResponse()
            while not response.HasField("file"):
                response = self._send(upload.request(response.upload_id))
            return _file(response.file)

    def open(self, file: Reference) -> IO[bytes]:
        """A binary file object that can seek, and fetches only what is read."""
        return io.BufferedReader(_RawReader(self._send, _id(file)))

    def read(self, file: Reference) -> bytes:
        """The whole content."""
        with self.open(file) as stream:
            return stream.read()

    def save(self, file: Reference, path: Place) -> None:
        """Writes the content to a path."""
        with self.open(file) as stream, _replacing(path) as target:
            while piece := stream.read(PIECE_BYTES):
                target.write(piece)


class AsyncFileReader:
    """A file's content: `async for piece in reader`, or `await reader.read(size)`."""

    def __init__(self, send: Callable[[Proto], Awaitable[Any]], file_id: str) -> None:
        self._send = send
        self._request = file_pb2.ReadFileRequest(file_id=file_id)
        self._has_fetched_all = False
        self._unread = bytearray()

    async def _fetch(self) -> None:
        response: file_pb2.ReadFileResponse = await self._send(self._request)
        self._unread += response.data
        self._request.offset += len(response.data)
        self._has_fetched_all = self._request.offset >= response.file.size

    async def read(self, size: int = -1) -> bytes:
        """The next `size` bytes, or fewer at the end. Without a size, all the rest."""
        while not self._has_fetched_all and not 0 <= size <= len(self._unread):
            await self._fetch()
        size = len(self._unread) if size < 0 else size
        data = bytes(memoryview(self._unread)[:size])
        del self._unread[:size]
        return data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while piece := await self.read(PIECE_BYTES):
            yield piece

    async def __aenter__(self) -> "AsyncFileReader":
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._unread.clear()


class AsyncFiles:
    """`Files` for asyncio. The disk is read and written in other threads."""

    def __init__(self, send: Callable[[Proto], Awaitable[Any]]) -> None:
        self._send = send

    async def put(self, source: Source, *, name: str | None = None, media_type: str | None = None) -> File:
        """Stores a path's content, bytes, or the rest of a binary file object.

        `name` defaults to the path's last part, and `media_type` to what the name's extension says. The
        same content, name and media type again give the same `File`.
        """
        with _opened(source) as stream:
            upload, response = _Upload(stream, source, name, media_type), file_pb2.WriteFileResponse()
            while not response.HasField("file"):
                response = await self._send(await asyncio.to_thread(upload.request, response.upload_id))
            return _file(response.file)

    def open(self, file: Reference) -> AsyncFileReader:
        """Streams the content. The server is not asked until it is read."""
        return AsyncFileReader(self._send, _id(file))

    async def read(self, file: Reference) -> bytes:
        """The whole content."""
        return await self.open(file).read()

    async def save(self, file: Reference, path: Place) -> None:
        """Writes the content to a path."""
        with _replacing(path) as target:
            async for piece in self.open(file):
                await asyncio.to_thread(target.write, piece)
