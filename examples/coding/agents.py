"""A coding agent. It may run for days, and any worker can be killed or replaced at any point of it."""

import io
import json
import tarfile
import tempfile
from urllib.request import Request, urlopen

from pydantic import BaseModel, ValidationError

from examples.team import worker
from ripieno import Fatal, File, SyncContext

ROUNDS = 10
PROMPT = 'You change a Go project. Answer with one whole file, as JSON: {"path": "…", "content": "…"}'


class Job(BaseModel):
    # A tar archive.
    project: File
    change: str
    # Is sent {"project", "callback"}, and later posts {"green", "log"} to the callback.
    ci_url: str


class Edit(BaseModel):
    path: str
    content: str


@worker.agent(slots=4)
def coder(ctx: SyncContext, job: Job) -> File:
    """Edits a Go project until it parses and its CI is green."""
    project = job.project
    sources = ctx.step("read", read_sources, ctx, project)
    messages = [{"role": "system", "content": PROMPT}]
    feedback = f"{job.change}\n\n{json.dumps(sources)}"
    for _ in range(ROUNDS):
        messages.append({"role": "user", "content": feedback})
        # With a key, a new version may reword the prompt while this task is under way.
        reply = ctx.chat("small", messages, key="edit")
        messages.append({"role": "assistant", "content": reply.text})
        try:
            edit = Edit.model_validate_json(reply.text)
        except ValidationError as error:
            feedback = f"That is not the JSON that I asked for: {error}"
            continue
        if edit.path not in sources:
            feedback = f"Change one of these files: {', '.join(sources)}"
            continue

        project = ctx.step("apply", apply_edit, ctx, project, edit)
        if problems := ctx.call("syntax-checker", project, key="check"):
            feedback = "It does not parse:\n" + "\n".join(problems)
            continue

        ctx.step("start CI", start_ci, job.ci_url, project, ctx.signal_url("ci"))
        result = ctx.wait("ci", timeout="2h")
        if result["green"]:
            return project
        hint = ctx.ask(f"The build fails. Any hint?\n{result['log']}", schema=str, key="hint")
        feedback = f"The build fails:\n{result['log']}\nA hint: {hint}"
    raise Fatal(f"the build is not green after {ROUNDS} edits")


def read_sources(ctx: SyncContext, project: File) -> dict[str, str]:
    with ctx.files.open(project) as stream, tarfile.open(fileobj=stream) as archive:
        return {
            member.name: content.read().decode()
            for member in archive
            if member.name.endswith(".go") and (content := archive.extractfile(member))
        }


def apply_edit(ctx: SyncContext, project: File, edit: Edit) -> File:
    """Copies the archive with one member replaced. Nothing is unpacked, and little is in memory."""
    content = edit.content.encode()
    with tempfile.TemporaryFile() as copy:
        with (
            ctx.files.open(project) as stream,
            tarfile.open(fileobj=stream) as old,
            tarfile.open(fileobj=copy, mode="w") as new,
        ):
            for member in old:
                if member.name == edit.path:
                    member.size = len(content)
                    new.addfile(member, io.BytesIO(content))
                else:
                    new.addfile(member, old.extractfile(member) if member.isfile() else None)
        copy.seek(0)
        return ctx.files.put(copy, name="project.tar")


def start_ci(url: str, project: File, callback: str) -> None:
    body = json.dumps({"project": project.id, "callback": callback}).encode()
    urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=30).close()
