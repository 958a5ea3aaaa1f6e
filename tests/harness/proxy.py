"""A TCP proxy on loopback that breaks connections on demand."""

import asyncio

from harness import background


class Proxy:
    """Forwards `address` to `target` (`host:port`), which may be changed for later connections.

    `accepted` counts the connections that have come, refused ones included.
    """

    def __init__(self, target):
        self.target = target
        self.accepted = 0
        self._links = set()
        self._refusing = False
        self._stalling = False
        self._listener = background.run(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self.port = self._listener.sockets[0].getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"

    def cut(self, *, refuse=False):
        """Closes every connection at both ends. With `refuse`, new ones too, until `restore`."""
        self._refusing = refuse
        self._each(_Link.cut)

    def stall(self, *, new=True):
        """Passes nothing on, not even a close, until `restore`. Without `new`, later connections work."""
        self._stalling = new
        self._each(lambda link: link.flowing.clear())

    def restore(self):
        """Passes on what was held up, and serves new connections again."""
        self._refusing = self._stalling = False
        self._each(lambda link: link.flowing.set())

    def close(self):
        background.loop().call_soon_threadsafe(self._listener.close)
        self.cut(refuse=True)

    def _each(self, action):
        async def apply():
            for link in list(self._links):
                action(link)

        background.run(apply())

    async def _serve(self, reader, writer):
        self.accepted += 1
        link = _Link(writer)
        self._links.add(link)
        try:
            if self._refusing:
                return
            if not self._stalling:
                link.flowing.set()
            await link.flowing.wait()
            host, port = self.target.rsplit(":", 1)
            far_reader, far_writer = await asyncio.open_connection(host, int(port))
            link.writers.append(far_writer)
            await asyncio.gather(link.pump(reader, far_writer), link.pump(far_reader, writer))
        except OSError:
            pass  # The target is down, which the client learns from the cut.
        finally:
            self._links.discard(link)
            link.cut()


class _Link:
    def __init__(self, writer):
        self.writers = [writer]
        self.flowing = asyncio.Event()

    async def pump(self, reader, writer):
        try:
            while data := await reader.read(65536):
                await self.flowing.wait()
                writer.write(data)
                await writer.drain()
        except OSError:
            pass  # A reset ends the link as a close does.
        await self.flowing.wait()
        writer.close()

    def cut(self):
        for writer in self.writers:
            writer.transport.abort()
        self.flowing.set()
