"""Keeps files in memory in the server's place, for `ripieno.testing`."""

import hashlib
import mimetypes
from pathlib import PurePath

from ripieno._errors import InvalidArgument, NotFound
from ripieno._files import PIECE_BYTES
from ripieno.v1 import file_pb2


class StandInFiles:
    def __init__(self) -> None:
        self._uploads: list[bytearray] = []
        self._files: dict[str, tuple[file_pb2.File, bytes]] = {}

    def write(self, request: file_pb2.WriteFileRequest) -> file_pb2.WriteFileResponse:
        name = request.name or "file"
        if "/" in name or "\\" in name or name in (".", ".."):
            raise InvalidArgument("invalid_argument", f"{name!r} cannot name a file")
        upload_id = request.upload_id or str(len(self._uploads))
        if not request.upload_id:
            self._uploads.append(bytearray())
        content = self._uploads[int(upload_id)]
        content += request.data
        if not request.last:
            return file_pb2.WriteFileResponse(upload_id=upload_id)
        guess = mimetypes.types_map.get(PurePath(name).suffix.lower(), "application/octet-stream")
        media_type, sha256 = request.media_type or guess, hashlib.sha256(content).hexdigest()
        digits = hashlib.sha256(repr((name, media_type, sha256)).encode()).hexdigest()[:32]
        file = file_pb2.File(
            id=f"file_{digits}", name=name, size=len(content), media_type=media_type, sha256=sha256
        )
        self._files[file.id] = file, bytes(content)
        content.clear()
        return file_pb2.WriteFileResponse(file=file)

    def read(self, request: file_pb2.ReadFileRequest) -> file_pb2.ReadFileResponse:
        if request.file_id not in self._files:
            raise NotFound("not_found", f"there is no file {request.file_id}; make one with `ctx.files.put`")
        file, content = self._files[request.file_id]
        return file_pb2.ReadFileResponse(
            file=file, data=content[request.offset : request.offset + PIECE_BYTES]
        )
