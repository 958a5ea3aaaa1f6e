"""What a store holds in compressed form, where a search of its files would miss it."""

import zstandard

from harness.environment import ROOT

_EVENTS = zstandard.ZstdCompressionDict((ROOT / "src/store/encoding/events.zdict").read_bytes())


def text_of(body, dictionary=None):
    frame = bytes(body).removeprefix(b"\x01")
    if not frame.startswith(zstandard.FRAME_HEADER):
        return bytes(body)
    return zstandard.ZstdDecompressor(dict_data=dictionary).decompress(frame)


def event_text(body):
    return text_of(body, None if body[0] == 1 else _EVENTS)


def decompressed(store):
    """The text of every event, payload and chunk."""
    events = [event_text(body) for (body,) in store.sql("SELECT body FROM events")]
    content = store.sql("SELECT body FROM payloads UNION ALL SELECT body FROM chunks")
    return b"\n".join(events + [text_of(body) for (body,) in content])
