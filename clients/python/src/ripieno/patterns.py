"""What critics, judges, debaters, supervisors and blackboard agents get, and what they answer.

Annotate a handler with these. A type in brackets, as in `ReviewRequest[Brief, Article]`, is that of the
plan's own data, and is `Any` when left out.
"""

from dataclasses import dataclass, field
from typing import Any, Generic

from typing_extensions import TypeVar

from ripieno._records import Claim, Failure, Issue

__all__ = [
    "AgentInfo",
    "Ballot",
    "BlackboardTurn",
    "ClaimCheck",
    "ClaimVerdict",
    "ClaimVerdicts",
    "ClaimsRequest",
    "DebateTurn",
    "Direction",
    "Issue",
    "JudgeRequest",
    "Judgement",
    "Passage",
    "Review",
    "ReviewRequest",
    "RoundFailure",
    "RoundResult",
    "Speech",
    "SupervisorRequest",
]

_Input = TypeVar("_Input", default=Any)
_Output = TypeVar("_Output", default=Any)


@dataclass(frozen=True)
class Passage:
    """Words of a source that an author had. `source` is a URI, as in a trace."""

    text: str
    source: str
    document: str = ""


@dataclass(frozen=True)
class ClaimCheck:
    """A sentence, with the passages that bear on it."""

    text: str
    passages: list[str]


@dataclass(frozen=True)
class ClaimsRequest:
    """What the judge of `grounded` gets."""

    claims: list[ClaimCheck]


@dataclass(frozen=True)
class ClaimVerdict:
    """`passage` is the index of the claim's passage that supports it best."""

    supported: bool
    passage: int | None = None


@dataclass(frozen=True)
class ClaimVerdicts:
    """What the judge of `grounded` answers: one verdict for each claim, in order."""

    verdicts: list[ClaimVerdict]


@dataclass(frozen=True)
class ReviewRequest(Generic[_Input, _Output]):
    """What a critic gets. `unsupported` lists what in `output` `grounded` found no source for."""

    input: _Input
    output: _Output
    checklist: dict[str, str] | list[str] | None = None
    unsupported: list[str] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)
    passages: list[Passage] = field(default_factory=list)


@dataclass(frozen=True)
class Review:
    """What a critic answers. Issues send the work back. With a checklist, each `item` must be on it."""

    issues: list[Issue] = field(default_factory=list)


@dataclass(frozen=True)
class Speech:
    round: int
    agent: str
    output: Any


@dataclass(frozen=True)
class DebateTurn(Generic[_Input]):
    """What a debater gets. The transcript has the earlier rounds."""

    topic: _Input
    round: int
    transcript: list[Speech] = field(default_factory=list)


@dataclass(frozen=True)
class Ballot:
    """One voter's answer. `ballot` is what `by` made of `output`, or None if there is an `error`."""

    agent: str
    ballot: Any
    output: Any
    error: Failure | None = None


@dataclass(frozen=True)
class JudgeRequest(Generic[_Input]):
    """What a judge gets: `round` and `transcript` in a debate, or `ballots`, `tally` and `tied` in a vote.

    When `final` is true, the judge must give a verdict.
    """

    topic: _Input
    final: bool
    round: int = 0
    transcript: list[Speech] = field(default_factory=list)
    ballots: list[Ballot] = field(default_factory=list)
    tally: dict[str, int] = field(default_factory=dict)
    tied: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Judgement:
    """What a judge answers. A vote's verdict is one of `tied`; a debate goes on until it has converged."""

    verdict: Any = None
    converged: bool = True


@dataclass(frozen=True)
class AgentInfo:
    """An agent that a supervisor may use. One that is not connected has only its name."""

    name: str
    description: str = ""
    input_schema: Any = None
    output_schema: Any = None


@dataclass(frozen=True)
class RoundFailure:
    """`step` is the plan's step that failed, or None if the plan or the `done` was refused."""

    code: str
    message: str
    step: str | None = None


@dataclass(frozen=True)
class RoundResult:
    """What came of one of a supervisor's answers."""

    plan: Any
    output: Any
    error: RoundFailure | None = None


@dataclass(frozen=True)
class SupervisorRequest(Generic[_Input]):
    """What a supervisor gets. When `final` is true, only `done` is accepted."""

    goal: _Input
    round: int
    final: bool
    agents: list[AgentInfo] = field(default_factory=list)
    models: list[str] = field(default_factory=list)
    results: list[RoundResult] = field(default_factory=list)


@dataclass(frozen=True)
class Direction:
    """What a supervisor answers: either a `plan` to run, as a dict or as text, or the result in `done`."""

    plan: dict[str, Any] | str | None = None
    done: Any = None

    def __post_init__(self) -> None:
        if (self.plan is None) == (self.done is None):
            raise ValueError("a Direction takes either `plan` or `done`")


@dataclass(frozen=True)
class BlackboardTurn(Generic[_Input]):
    """What a blackboard's agent gets. A dict that it returns is merged into the board."""

    goal: _Input
    board: dict[str, Any] = field(default_factory=dict)
