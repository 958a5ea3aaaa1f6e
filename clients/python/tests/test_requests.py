import json
from pathlib import Path

import pytest

from ripieno import TaskFailed
from ripieno._client import requests
from ripieno.v1 import task_pb2


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def submission(plan, input=..., task_id=None):
    return requests.submission(task_pb2.SubmitTaskRequest(), plan, input, task_id, None)


def test_a_plan_is_a_file_a_dict_or_a_name():
    assert submission("digest").plan_name == "digest"
    Path("digest").write_bytes("\ufeffname: 摘要\r\n".encode())
    assert submission("digest").plan == submission(Path("digest")).plan == "name: 摘要\r\n"
    assert json.loads(submission({"name": "摘要"}).plan) == {"name": "摘要"}


@pytest.mark.parametrize("plan", ["digest.yaml", "plans/digest", Path("digest")])
def test_a_missing_file_is_not_taken_for_a_name(plan):
    with pytest.raises(FileNotFoundError):
        submission(plan)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_gives_the_encoding(encoding):
    Path("plan.yaml").write_bytes("\ufeffname: 摘要🙂\r\n".encode(encoding))
    assert submission("plan.yaml").plan == "name: 摘要🙂\r\n"


@pytest.mark.parametrize("content", ["name: 你好".encode("gbk"), "name: 摘要".encode("utf-16")[:-1]])
def test_a_file_in_another_encoding_or_cut_short_is_refused(content):
    Path("plan.yaml").write_bytes(content)
    with pytest.raises(ValueError, match=r"plan\.yaml is not UTF-8"):
        submission("plan.yaml")


def test_a_plans_text_is_not_taken_for_a_name():
    with pytest.raises(ValueError, match="not the text of a plan"):
        submission("name: digest\nsteps: {}")


def test_a_null_input_differs_from_none_given():
    assert submission("p", None).input_json == "null"
    assert submission("p").WhichOneof("argument") is None


def test_every_request_names_its_task():
    assert submission("p", task_id="mine").task_id == "mine"
    assert len({submission("p").task_id for _ in range(100)} - {""}) == 100


def test_a_failed_task_raises_its_error():
    task = task_pb2.Task(task_id="t", status="TASK_STATUS_FAILED", error={"code": "timeout"})
    with pytest.raises(TaskFailed) as caught:
        requests.output(task)
    assert (caught.value.code, caught.value.task_id) == ("timeout", "t")


def test_each_wait_is_short_and_a_timeout_says_what_the_task_needs():
    request = task_pb2.GetTaskRequest()
    requests.Wait(None).limit(request)
    assert (request.wait.ToSeconds(), requests.time_limit_s(request, 3)) == (5, 8)
    task = task_pb2.Task(task_id="t", waiting_for=["agent echo is not connected"])
    requests.Wait(None).check(task)
    with pytest.raises(TimeoutError, match="agent echo is not connected"):
        requests.Wait(0).check(task)
