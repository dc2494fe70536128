"""The process that runs a large conic solve."""

import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from hdcvx.symbolic.isolation import call_in_child


def wait_until(condition, timeout=60.0):
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def is_running(pid):
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except FileNotFoundError, ProcessLookupError:
        return False
    return state != "Z"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("signal_name", ["SIGTERM", "SIGKILL"])
def test_the_child_ends_with_its_parent(tmp_path, signal_name):
    pid_file = tmp_path / "pid"
    task = f"import os, time; print(os.getpid(), file=open({str(pid_file)!r}, 'w'), flush=True)"
    script = f"""
        from hdcvx.symbolic.isolation import call_in_child
        call_in_child(exec, ({task + "; time.sleep(60)"!r}, {{}}), 60)
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(script)]) as parent:
        has_started = wait_until(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
        parent.send_signal(getattr(signal, signal_name))
    assert has_started
    child_pid = int(pid_file.read_text())
    assert wait_until(lambda: not is_running(child_pid), timeout=20.0)


def test_the_child_imports_nothing_from_the_working_directory(tmp_path, monkeypatch):
    for module in ("pickle", "numpy"):
        (tmp_path / f"{module}.py").write_text("raise ImportError('the working directory')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    assert call_in_child(os.getpid, (), 60) not in (None, os.getpid())
