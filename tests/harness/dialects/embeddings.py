"""Replies of `/embeddings`."""

import base64
import itertools
import struct

from harness.dialects.common import usage_field, version

# Repeated to fill the request's `dimensions`.
EMBEDDING = [0.5, -0.25, 0.125]


def reply(call):
    texts = call.body["input"]
    count = len(texts) if isinstance(texts, list) and not isinstance(texts[0], int) else 1
    vector = list(itertools.islice(itertools.cycle(EMBEDDING), call.body.get("dimensions") or 3))
    if call.body.get("encoding_format") == "base64":
        vector = base64.b64encode(struct.pack(f"<{len(vector)}f", *vector)).decode()
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(count)]
    usage = dict.fromkeys(["prompt_tokens", "total_tokens"], call.answer.input_tokens)
    return {"object": "list", "model": version(call), "data": data, **usage_field(call, usage)}, []
