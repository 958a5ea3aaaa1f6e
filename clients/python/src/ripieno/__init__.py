"""Serve agents to a ripieno server, and run plans on it."""

from ripieno._client.asynchronous import AsyncClient, AsyncTask
from ripieno._client.blocking import Client, Task
from ripieno._errors import (
    AlreadyExists,
    BudgetExhausted,
    Cancelled,
    Fatal,
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ProviderError,
    RipienoError,
    TaskFailed,
    Unauthenticated,
    Unavailable,
)
from ripieno._records import (
    Amount,
    Event,
    Failure,
    Feedback,
    Issue,
    Message,
    ModelCall,
    Payload,
    Reply,
    Step,
    TaskInfo,
)
from ripieno._worker.context import ChatStream, Context, SyncChatStream, SyncContext
from ripieno._worker.worker import Worker

__all__ = [
    "AlreadyExists",
    "Amount",
    "AsyncClient",
    "AsyncTask",
    "BudgetExhausted",
    "Cancelled",
    "ChatStream",
    "Client",
    "Context",
    "Event",
    "Failure",
    "Fatal",
    "Feedback",
    "InvalidArgument",
    "Issue",
    "Message",
    "ModelCall",
    "NotFound",
    "Payload",
    "PermissionDenied",
    "ProviderError",
    "Reply",
    "RipienoError",
    "Step",
    "SyncChatStream",
    "SyncContext",
    "Task",
    "TaskFailed",
    "TaskInfo",
    "Unauthenticated",
    "Unavailable",
    "Worker",
]
