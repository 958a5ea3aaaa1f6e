"""The lines that are kept with an attempt."""

import logging

from ripieno._worker import places
from ripieno._worker.journal import Journal
from ripieno.v1.agent_pb2 import LogLines

# At six bytes a character, this still fits a frame.
_LINE_CHARACTERS = 64 * 1024


def write(journal: Journal, text: str) -> None:
    attempt = journal.attempt
    # The line that crosses the limit is sent, so that the server knows that the log was cut.
    if attempt.has_ended or attempt.log_bytes_left < 0:
        return
    # Protobuf refuses lone surrogates, which Python makes of undecodable file names.
    line = str(text)[:_LINE_CHARACTERS].encode(errors="backslashreplace")
    attempt.log_bytes_left -= max(len(line), 1)
    journal.live(LogLines(attempt_id=attempt.id, lines=[line.decode()]))


class LogHandler(logging.Handler):
    """Gives `ctx.log` each record that is logged inside a handler, and ignores all others."""

    def emit(self, record: logging.LogRecord) -> None:
        if scope := places.current.get():
            try:
                write(scope.journal, self.format(record))
            except Exception:
                self.handleError(record)
