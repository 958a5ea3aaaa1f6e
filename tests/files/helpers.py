"""What several of these tests need."""

import random

from harness.api import refusal
from harness.waiting import until

MIB = 1 << 20
PASS_ON = "name: pass\nsteps: {a: {value: '${{ input }}'}}\noutput: ${{ steps.a.output }}"


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def put(server, content, name="data.bin", **options):
    """Uploads with no SDK, and returns the reference. `options` are further fields, or the `key`."""
    upload_id = ""
    for offset in range(0, len(content) + 1, MIB):
        piece = content[offset : offset + MIB]
        fields = {"upload_id": upload_id, "offset": offset, "data": piece, "last": len(piece) < MIB}
        response = server.api.WriteFile(**fields, name=name, **options)
        upload_id = response.upload_id
        if response.HasField("file"):
            break
    file = response.file
    return {"$file": file.id, "name": file.name, "size": file.size, "media_type": file.media_type}


def get(server, reference, **options):
    content = bytearray()
    while data := server.api.ReadFile(file_id=reference["$file"], offset=len(content), **options).data:
        content += data
    return bytes(content)


def is_missing(server, reference, **options):
    return refusal(get, server, reference, **options).code == "NOT_FOUND"


def stored(store):
    """About how many MiB of files' content the store has."""
    [(size,)] = store.sql("SELECT sum(length(body)) FROM chunks WHERE chain LIKE '@file-%'")
    return round((size or 0) / MIB)


def file_rows(store):
    tables = ["files", "file_uploads", "chunks WHERE chain LIKE '@file-%'"]
    return sum(store.sql(f"SELECT count(*) FROM {table}")[0][0] for table in tables)


def let_an_hour_pass(server, store):
    """Returns once the server has cleared out what expired."""
    server.kill()
    for table in ("files", "file_uploads"):
        store.sql(f"UPDATE {table} SET expires = expires - 3600000 WHERE expires > 0")
    server.start()
    expiring = "SELECT content FROM files WHERE expires > 0 UNION ALL SELECT content FROM file_uploads"
    until(lambda: not store.sql(expiring))
