"""Answers questions from documents, kills a worker halfway, and shows each sentence's source and the bill.

The model is the one that OPENAI_API_KEY, OPENAI_BASE_URL and OPENAI_MODEL name, else a small local one.
"""

import argparse
import re
import shlex
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from examples.demo import models, report
from examples.demo.team import HERE, RIPIENO, Team, serve
from ripieno import RipienoError, Task
from scripts import LOCAL, SetupError
from scripts.background import Program, unwind_on_signals

DOCUMENTS = HERE / "documents"
# The documents do not answer the last one.
QUESTIONS = [
    "How much is a return ticket?",
    "When was the lighthouse built?",
    "图书馆哪天闭馆？",
    "Who designed the lighthouse?",
]
MAX_QUESTIONS = 20


def parse_arguments() -> tuple[Path, list[str]]:
    parser = argparse.ArgumentParser(prog="python -m examples.demo", description=__doc__)
    parser.add_argument(
        "path", nargs="?", type=Path, default=DOCUMENTS, help="a document, or a folder of them"
    )
    parser.add_argument("--questions", default="", help="each ends with a question mark or a new line")
    arguments = parser.parse_args()
    questions = [each.strip() for each in re.findall(r"[^?？\n]+[?？]*", arguments.questions) if each.strip()]
    if len(questions) > MAX_QUESTIONS:
        parser.error(f"there are {len(questions)} questions, and the demo takes at most {MAX_QUESTIONS}")
    return arguments.path, questions or (QUESTIONS if arguments.path.resolve() == DOCUMENTS.resolve() else [])


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def import_documents(path: Path, folder: Path) -> list[str]:
    """Has a server to itself, so that a bad file is refused before any model is downloaded."""
    with serve(folder) as team:
        names = team.import_documents(path)
        if not any(team.client.knowledge("documents").get(name).value.strip() for name in names):
            raise SetupError(f"{path} is empty")
    more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
    print(f"Documents: {', '.join(names[:5])}{more}, from {shown(path)}")
    return names


def follow(task: Task, team: Team, doomed: Program) -> int:
    """Tells what happens, and kills the worker after its first reply. Returns the number of replays."""
    replayed = 0
    for event in task.events():
        place = re.match(r"question\[(\d+)\]", event.step)
        say = f"Question {int(place[1]) + 1}:" if place else ""
        if event.type == "call.ended" and not event.error:
            print(say, "the model has replied, and the call is charged.")
            if doomed.process.poll() is None:
                doomed.process.kill()
                doomed.process.wait()
                print(
                    f"  kill -9 {doomed.process.pid}: the Python worker dies before it can return its answer."
                )
                print("  A new worker starts. The server gives the old one 5 s to come back.")
                team.start_writer()
        elif event.type == "call.reused":
            replayed += 1
            print(say, "the new worker gets that reply from the journal, with no second call.")
        elif event.type == "step.succeeded" and event.agent == "judge":
            print(say, "the Go judge has checked the sentences that are not exact copies.")
    return replayed


def run(team: Team, questions: list[str], model: models.Model) -> int:
    report.heading("Running")
    team.start_checker()
    doomed = team.start_writer("--wait-to-be-killed")
    task = team.ask(questions, model)
    replayed = follow(task, team, doomed)
    if error := task.info().error:
        print(f"error: the task failed with {error.code}: {error.message}", file=sys.stderr)
    else:
        report.answers(task, questions)
    report.bill(task, replayed)
    print(model.note)

    report.heading("Dashboard")
    if sys.stdin.isatty():
        print(f"{team.url}/#/tasks/{task.id} has every step, attempt, call and source.")
        with suppress(EOFError):
            input("Press Enter to stop. ")
    command = [shown(Path(RIPIENO)), "serve", "--db", shown(team.folder / "ripieno.db")]
    print(f"To see this run later: {shlex.join(command)}\nThen open http://127.0.0.1:7717/#/tasks/{task.id}")
    print('\nNow try your own: make demo FILE=folder QUESTIONS="Who …? When …?"')
    return 1 if error else 0


def main() -> int:
    path, questions = parse_arguments()
    unwind_on_signals()
    (LOCAL / "demo").mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=LOCAL / "demo"))
    try:
        names = import_documents(path, folder)
        # A search also finds a document by its name.
        questions = questions or [f"What is {name} about?" for name in names[:3]]
        with ExitStack() as stack:
            model = models.choose(stack, folder)
            return run(stack.enter_context(serve(folder, model.config)), questions, model)
    except (SetupError, RipienoError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
