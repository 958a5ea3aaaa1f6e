"""What the demo and the tests set up under `.local/` in the checkout."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LOCAL = ROOT / ".local"


class SetupError(Exception):
    """Something could not be installed or started. The message says what to do about it."""
