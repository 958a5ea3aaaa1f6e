"""The first release could leave copies of rows in the unused space of SQLite's pages."""

import gzip
from pathlib import Path

import pytest

from tests.formats.cast import ENV

PAGE_BYTES = 4096
LEAF = 13
STRAY = b"a copy of something erased"


def gap(page):
    cells, content = int.from_bytes(page[3:5], "big"), int.from_bytes(page[5:7], "big")
    return range(8 + 2 * cells, content) if page[0] == LEAF else range(0)


@pytest.mark.stores("sqlite")
def test_the_upgrade_clears_the_unused_space_of_every_page(rig):
    content = bytearray(gzip.decompress((Path(__file__).parent / "1/sqlite.gz").read_bytes()))
    for start in range(PAGE_BYTES, len(content), PAGE_BYTES):
        if len(unused := gap(content[start : start + PAGE_BYTES])) > len(STRAY):
            content[start + unused.start : start + unused.start + len(STRAY)] = STRAY
    assert content.count(STRAY) > 10
    rig.store.path.write_bytes(content)

    rig.server(env=ENV).kill()

    assert not any(
        STRAY in path.read_bytes() for path in rig.store.path.parent.glob(f"{rig.store.path.name}*")
    )
