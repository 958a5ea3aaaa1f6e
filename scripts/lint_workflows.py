"""Checks .github/workflows with actionlint, and the scripts in them with ShellCheck."""

import subprocess
import sys

from scripts import ROOT, SetupError, conda


def _main() -> int:
    actionlint = conda.install("actionlint=1.7.12", "actionlint")
    shellcheck = conda.install("shellcheck", "shellcheck")
    workflows = sorted(ROOT.glob(".github/workflows/*.yml"))
    return subprocess.call([actionlint, "-shellcheck", shellcheck, "-pyflakes", "", *workflows], cwd=ROOT)


if __name__ == "__main__":
    try:
        sys.exit(_main())
    except SetupError as error:
        sys.exit(str(error))
