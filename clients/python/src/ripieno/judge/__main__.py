"""Serves a local model as the agent that judges claims. RIPIENO_SERVER and RIPIENO_KEY say where."""

import argparse
import sys

from ripieno import RipienoError, SyncContext, Worker
from ripieno.judge._verdicts import Model, decide
from ripieno.patterns import ClaimsRequest, ClaimVerdicts

DEFAULT_MODEL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"


def load(name: str) -> Model:
    try:
        from ripieno.judge._model import EntailmentModel
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error.name} is missing. In a checkout, run: pip install './clients/python[judge]'")
    try:
        return EntailmentModel(name)
    except (OSError, ValueError) as error:
        sys.exit(f"error: cannot load the model {name!r}: {error}")


def serve(model: Model, version: str) -> None:
    worker = Worker()

    @worker.agent(version=version)
    def judge(ctx: SyncContext, input: ClaimsRequest) -> ClaimVerdicts:
        """Says of each claim whether its passages support it."""
        return ClaimVerdicts(verdicts=decide(input.claims, model))

    try:
        worker.run()
    except RipienoError as error:
        sys.exit(f"error: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m ripieno.judge", description=__doc__)
    parser.add_argument(
        "--model",
        default=DEFAULT_MODEL,
        metavar="NAME",
        help="an entailment (NLI) model on Hugging Face, or its folder (default: %(default)s)",
    )
    name = parser.parse_args().model
    model = load(name)
    print(f"Loaded {name}. Serving it as the agent `judge`.", file=sys.stderr)
    serve(model, version=name)


if __name__ == "__main__":
    main()
