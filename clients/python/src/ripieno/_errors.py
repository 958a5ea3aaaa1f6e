"""The exceptions that the SDK raises, and those that handlers raise."""


class RipienoError(Exception):
    """A call was refused or a task failed. `code` is one of those in docs/errors.md."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class InvalidArgument(RipienoError):
    """The request, the plan or the input is wrong, or over a limit."""


class Unauthenticated(RipienoError):
    """The key is missing, unknown, expired or revoked, or its attempt has ended."""


class PermissionDenied(RipienoError):
    """The key's role, or the agent's list of models, tools, delegates or writers, forbids the call."""


class NotFound(RipienoError):
    """There is no such task, plan, payload or model."""


class AlreadyExists(RipienoError):
    """The task id is taken by another plan or input."""


class Conflict(RipienoError):
    """A key of memory is not at `if_version`."""


class FailedPrecondition(RipienoError):
    """The task or the step is not in a state that allows it, such as one that waits for nobody."""


class Diverged(FailedPrecondition):
    """This attempt asks for something else than an earlier one recorded. `resume(fresh=True)` starts over."""


class BudgetExhausted(RipienoError):
    """A budget cannot cover the model call."""


class ProviderError(RipienoError):
    """The model's provider failed, after the server's retries and fallbacks."""


class Unavailable(RipienoError):
    """No node could be reached, or all stayed overloaded, for as long as the SDK tried."""

    task_id = ""
    """The task that the call was starting or waiting for, which may be running. Empty for other calls."""

    def __str__(self) -> str:
        return super().__str__() + (f"; task {self.task_id} may be running" if self.task_id else "")


class TaskFailed(RipienoError):
    """The task failed or, with the code `cancelled`, was cancelled."""

    def __init__(self, code: str, message: str, task_id: str) -> None:
        super().__init__(code, message)
        self.args = (code, message, task_id)
        self.task_id = task_id

    def __str__(self) -> str:
        return f"task {self.task_id}: {super().__str__()}"


class CallFailed(RipienoError):
    """The child step of `ctx.call`, `ctx.send` or `ctx.tool` failed, with this code."""

    def __init__(self, code: str, message: str, step: str) -> None:
        super().__init__(code, message)
        self.args = (code, message, step)
        self.step = step


class Rejected(CallFailed):
    """A person said no: to `ctx.approval`, or to a tool call."""


class WaitTimeout(CallFailed, TimeoutError):
    """The `timeout` of `ctx.wait`, `ctx.ask` or `ctx.approval` has passed."""

    def __init__(self, code: str, message: str, step: str) -> None:
        super().__init__(code, message, step)
        # OSError takes two arguments for these.
        self.errno = self.strerror = None


class Fatal(Exception):
    """Raise this in a handler to fail the step without further attempts."""


class Cancelled(BaseException):
    """Raised by a plain handler's `ctx` once its attempt is cancelled, suspended or handed back.

    Like `asyncio.CancelledError`, it passes through `except Exception`.
    """


_CLASSES: dict[str, type[RipienoError]] = {
    "already_exists": AlreadyExists,
    "budget_exhausted": BudgetExhausted,
    "conflict": Conflict,
    "diverged": Diverged,
    "failed_precondition": FailedPrecondition,
    "invalid_argument": InvalidArgument,
    "invalid_input": InvalidArgument,
    "invalid_plan": InvalidArgument,
    "limit_exceeded": InvalidArgument,
    "not_found": NotFound,
    "overloaded": Unavailable,
    "permission_denied": PermissionDenied,
    "provider_error": ProviderError,
    "stale_attempt": Unauthenticated,
    "unauthenticated": Unauthenticated,
    "unavailable": Unavailable,
}


def child_failure(code: str, message: str, step: str) -> CallFailed:
    return (Rejected if code == "rejected" else CallFailed)(code, message, step)


def error_for(code: str, message: str) -> RipienoError:
    return _CLASSES.get(code, RipienoError)(code, message)
