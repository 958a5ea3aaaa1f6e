"""What a client can ask about tasks."""

from collections.abc import Mapping
from datetime import datetime, timezone
from typing import Any

from ripieno import _convert, _json
from ripieno._client import requests
from ripieno._client.isolation import Isolation, to_wire
from ripieno._exchange import Exchange, Listing, pages, request_id
from ripieno._records import Approval, Attempt, Call, Grounding, Payload, Replay, Step, TaskInfo, Trace
from ripieno.v1 import plan_pb2, provenance_pb2, stats_pb2, task_pb2


def run(
    plan: requests.Plan,
    input: object,
    task_id: str | None,
    metadata: Mapping[str, str] | None,
    conversation: str | None,
    user: str | None,
    isolation: Isolation | None,
    version: int | None,
    timeout_s: float | None,
) -> Exchange[Any]:
    request = requests.submission(
        task_pb2.RunTaskRequest(isolation=to_wire(isolation), plan_version=version or 0),
        plan,
        input,
        task_id,
        metadata,
        conversation,
        user,
    )
    wait = requests.Wait(timeout_s)
    wait.limit(request)
    response: task_pb2.RunTaskResponse = yield request
    if requests.has_ended(response.task):
        return requests.output(response.task)
    return (yield from result(response.task.task_id, wait))


def submit(
    plan: requests.Plan,
    input: object,
    task_id: str | None,
    metadata: Mapping[str, str] | None,
    conversation: str | None,
    user: str | None,
    isolation: Isolation | None,
    version: int | None,
) -> Exchange[str]:
    request = requests.submission(
        task_pb2.SubmitTaskRequest(isolation=to_wire(isolation), plan_version=version or 0),
        plan,
        input,
        task_id,
        metadata,
        conversation,
        user,
    )
    response: task_pb2.SubmitTaskResponse = yield request
    return response.task.task_id


def listing(
    conversation: str | None,
    user: str | None,
    metadata: Mapping[str, str] | None,
    plan: str | None,
    status: str | None,
    search: str | None,
    since: datetime | None,
    until: datetime | None,
    awaits_signal: bool,
) -> Listing[TaskInfo]:
    request = task_pb2.ListTasksRequest(
        conversation=requests.named("conversation", conversation),
        user=requests.named("user", user),
        plan_name=requests.named("plan", plan),
        metadata=metadata,
        search=search or "",
        awaits_signal=awaits_signal,
    )
    if since is not None:
        request.start_time.FromDatetime(since.astimezone(timezone.utc))
    if until is not None:
        request.end_time.FromDatetime(until.astimezone(timezone.utc))
    if status is not None:
        request.status = _convert.number(task_pb2.TaskStatus, "status", status)
    return Listing(request, lambda page: map(_convert.task_info, page.tasks))


def result(task_id: str, wait: requests.Wait) -> Exchange[Any]:
    request = task_pb2.GetTaskRequest(task_id=task_id)
    while True:
        wait.limit(request)
        response: task_pb2.GetTaskResponse = yield request
        if requests.has_ended(response.task):
            return requests.output(response.task)
        wait.check(response.task)


def cancel(task_id: str, reason: str) -> Exchange[None]:
    yield task_pb2.CancelTaskRequest(task_id=task_id, reason=reason)


def info(task_id: str) -> Exchange[TaskInfo]:
    response: task_pb2.GetTaskResponse = yield task_pb2.GetTaskRequest(task_id=task_id)
    return _convert.task_info(response.task)


def steps(task_id: str) -> Exchange[list[Step]]:
    return pages(task_pb2.ListStepsRequest(task_id=task_id), lambda page: map(_convert.step, page.steps))


def attempts(task_id: str, step: str) -> Exchange[list[Attempt]]:
    request = task_pb2.ListAttemptsRequest(task_id=task_id, step=step)
    return pages(request, lambda page: map(_convert.attempt, page.attempts))


def calls(task_id: str, step: str) -> Exchange[list[Call]]:
    request = task_pb2.ListCallsRequest(task_id=task_id, step=step)
    return pages(request, lambda page: map(_convert.call, page.calls))


def load(task_id: str, payload: Payload) -> Exchange[Any]:
    if payload.json:
        return _json.decode(payload.json)
    request = task_pb2.GetPayloadRequest(task_id=task_id, digest=payload.digest)
    response: task_pb2.GetPayloadResponse = yield request
    return _json.decode(response.json)


def approvals(task_id: str) -> Exchange[list[Approval]]:
    request = task_pb2.ListApprovalsRequest(task_id=task_id)
    return pages(request, lambda page: map(_convert.approval, page.approvals))


def decide(task_id: str, step: str | Approval, approved: bool, value: object, comment: str) -> Exchange[None]:
    request = task_pb2.DecideApprovalRequest(
        task_id=task_id, approved=approved, comment=comment, request_id=request_id()
    )
    if isinstance(step, Approval):
        request.step, request.approval_id = step.step, step.approval_id
    else:
        request.step = step
    if value is not ...:
        request.value_json = _json.encode(value).decode()
    yield request


def signal(task_id: str, name: str, value: object, signal_id: str | None) -> Exchange[None]:
    # It always has an id, which makes it safe to send twice.
    yield task_pb2.SignalTaskRequest(
        task_id=task_id,
        name=name,
        value_json=_json.encode(value).decode(),
        signal_id=signal_id or request_id(),
    )


def answer(task_id: str, value: object, step: str | Approval) -> Exchange[None]:
    request = task_pb2.AnswerQuestionRequest(
        task_id=task_id, value_json=_json.encode(value).decode(), request_id=request_id()
    )
    if isinstance(step, Approval):
        request.step, request.approval_id = step.step, step.approval_id
    else:
        request.step = step
    yield request


def resume(
    task_id: str, tokens: int | None, usd: float | None, calls: int | None, fresh: bool
) -> Exchange[None]:
    yield task_pb2.ResumeTaskRequest(task_id=task_id, budget=requests.limit(tokens, usd, calls), fresh=fresh)


def rate(task_id: str, score: int, comment: str) -> Exchange[None]:
    yield stats_pb2.RateTaskRequest(task_id=task_id, score=score, comment=comment)


def trace(task_id: str, step: str, find: str) -> Exchange[Trace]:
    return _convert.trace((yield provenance_pb2.TraceTaskRequest(task_id=task_id, step=step, find=find)))


def grounding(task_id: str, step: str, input: bool) -> Exchange[Grounding]:
    return _convert.grounding(
        (yield provenance_pb2.ListClaimsRequest(task_id=task_id, step=step, input=input))
    )


def report(task_id: str, step: str, format: str) -> Exchange[str]:
    formats = {"markdown": provenance_pb2.REPORT_FORMAT_MARKDOWN, "html": provenance_pb2.REPORT_FORMAT_HTML}
    if format not in formats:
        raise ValueError(f"the format must be markdown or html, not {format!r}")
    response: provenance_pb2.GetReportResponse = yield provenance_pb2.GetReportRequest(
        task_id=task_id, step=step, format=formats[format]
    )
    return response.text


def fork(
    task_id: str,
    step: str,
    plan: requests.Plan | None,
    output: object,
    new_task_id: str | None,
    isolation: Isolation | None,
) -> Exchange[str]:
    response: provenance_pb2.ForkTaskResponse = yield provenance_pb2.ForkTaskRequest(
        task_id=task_id,
        step=step,
        new_task_id=new_task_id or requests.new_task_id(),
        plan="" if plan is None else (yield from _plan_text(plan)),
        output_json="" if output is ... else _json.encode(output).decode(),
        isolation=to_wire(isolation),
    )
    return response.task.task_id


def replay(task_id: str, step: str, new_task_id: str | None) -> Exchange[Replay]:
    new_task_id = new_task_id or requests.new_task_id()
    request = provenance_pb2.ReplayStepRequest(task_id=task_id, step=step, new_task_id=new_task_id)
    return _convert.replay((yield request))


def _plan_text(plan: requests.Plan) -> Exchange[str]:
    if not (isinstance(plan, str) and requests.is_name(plan)):
        return requests.plan_text(plan)
    response: plan_pb2.GetPlanResponse = yield plan_pb2.GetPlanRequest(name=plan)
    return response.plan.text
