"""`python _guard.py FOLDER COMMAND…` runs the command until stdin has a byte or ends, and removes the folder.

Stdin ends when the tests' process does, however it does, so not even `kill -9` leaves a server behind.
"""

import os
import shutil
import subprocess
import sys
import threading

_STOP_S = 10


def _stop_when_told(child: "subprocess.Popen[bytes]") -> None:
    os.read(0, 1)
    child.terminate()
    try:
        child.wait(_STOP_S)
    except subprocess.TimeoutExpired:
        child.kill()


def _main(folder: str, *command: str) -> int:
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        threading.Thread(target=_stop_when_told, args=[child], daemon=True).start()
        return child.wait()
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        return 1
    finally:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))
