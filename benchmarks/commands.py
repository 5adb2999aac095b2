"""Run the command as a user does, and watch its time and memory."""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil


def watched(*arguments: object) -> tuple[float, int]:
    """Return the seconds, and the peak resident bytes of all its processes together."""
    started, peak = time.perf_counter(), 0
    command = [str(part) for part in (Path(sys.executable).with_name("repetition-lab"), *arguments)]
    with psutil.Popen(command) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(one.memory_info().rss for one in [process, *process.children(recursive=True)]))
            time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - started, peak
