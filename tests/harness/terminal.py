"""A terminal for a program to draw on and read from."""

import contextlib
import os
import pty
import termios
import threading

import pyte


class Terminal:
    """A pty, and the screen that a terminal would show for what is written to it."""

    def __init__(self):
        self._reader, self.device = pty.openpty()
        termios.tcsetwinsize(self.device, (24, 120))
        self._screen = pyte.Screen(120, 24)
        self._lock = threading.Lock()
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def rows(self, *words):
        with self._lock:
            return [row for row in self._screen.display if all(word in row for word in words)]

    def type(self, line):
        os.write(self._reader, f"{line}\n".encode())

    def close(self):
        os.close(self.device)
        self._thread.join()
        os.close(self._reader)

    def _read(self):
        stream = pyte.ByteStream(self._screen)
        # Linux reports the close of the other end as an error.
        with contextlib.suppress(OSError):
            while data := os.read(self._reader, 65536):
                with self._lock:
                    stream.feed(data)
