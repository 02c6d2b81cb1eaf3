"""Wall time, CPU time and peak memory of a whole process tree."""

import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

SAMPLE_SECONDS = 0.1
PAGE = os.sysconf("SC_PAGE_SIZE")


@dataclass
class Cost:
    wall: float
    cpu: float
    megabytes: float


def tree_bytes(root: int) -> int:
    """Resident memory that no file backs, so that a provider's code is not counted once for each process."""
    children: dict[int, list[int]] = {}
    for entry in filter(str.isdigit, os.listdir("/proc")):
        try:
            parent = int(Path(f"/proc/{entry}/stat").read_bytes().rsplit(b") ", 1)[1].split()[1])
        except OSError:
            continue
        children.setdefault(parent, []).append(int(entry))
    total, waiting = 0, [root]
    while waiting:
        pid = waiting.pop()
        waiting += children.get(pid, [])
        try:
            _, resident, shared, *_ = map(int, Path(f"/proc/{pid}/statm").read_bytes().split())
        except OSError:
            continue
        total += (resident - shared) * PAGE
    return total


def cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(script: str, dir: Path, env: dict[str, str]) -> Cost:
    peak, ended = 0, threading.Event()

    def sample(pid: int) -> None:
        nonlocal peak
        while not ended.wait(SAMPLE_SECONDS):
            peak = max(peak, tree_bytes(pid))

    with tempfile.TemporaryFile("w+") as output:
        cpu, start = cpu_of_children(), time.monotonic()
        process = subprocess.Popen(["sh", "-ec", script], cwd=dir, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        threading.Thread(target=sample, args=[process.pid]).start()
        failed = process.wait()
        wall = time.monotonic() - start
        ended.set()
        if failed:
            output.seek(0)
            sys.exit(f"`{script}` failed:\n{output.read()[-3000:]}")
    return Cost(wall, cpu_of_children() - cpu, peak / 1e6)
