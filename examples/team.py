"""The one worker that serves the Python agents of every example."""

from ripieno import Worker

worker = Worker()
