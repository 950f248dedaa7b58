import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cltrain.errors import InputError
from cltrain.training import lock
from cltrain.training.listener import Listener
from cltrain.training.lock import RunLock
from tests.tiny import fit, resume, tiny, write_tiny

HOLDER = """\
import pathlib, sys
from cltrain.training import lock
from tests.training.test_lock import LEASE_SECONDS, refuse
lock.LEASE_SECONDS = LEASE_SECONDS
if sys.argv[2] == "no locks":
    sys.modules["fcntl"].flock = refuse
held = lock.RunLock(pathlib.Path(sys.argv[1]))
print("held", flush=True)
sys.stdin.read()
"""
LEASE_SECONDS = 1.0


def refuse(*_):
    raise OSError(errno.ENOLCK, "No locks available")


@pytest.fixture(params=["locks", "no locks"])
def file_system(request, monkeypatch):
    if request.param == "no locks":
        monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", refuse)
        monkeypatch.setattr(lock, "LEASE_SECONDS", LEASE_SECONDS)
    return request.param


def test_a_second_writer_is_refused_while_the_first_trains_on(tmp_path, file_system):
    run, refused = tmp_path / "run", []

    class Rival(Listener):
        def started(self, _):
            with pytest.raises(InputError, match=r"in use by process \d+") as refusal:
                resume(write_tiny(tmp_path), run)
            refused.append(refusal)

    assert fit(tiny("train.epochs=1"), run, listener=Rival()).steps == 5
    assert refused
    assert resume(write_tiny(tmp_path), run, ["train.epochs=2"]).steps == 10
    assert not list(run.glob(".*"))


@pytest.mark.slow
def test_a_killed_writer_leaves_no_lock(tmp_path, file_system):
    command, pipes = [sys.executable, "-c", HOLDER, tmp_path, file_system], {"stdin": -1, "stdout": -1}
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], **pipes) as holder:
        assert holder.stdout.readline().strip() == b"held"
        with pytest.raises(InputError, match="in use"):
            RunLock(tmp_path)
        holder.kill()
    RunLock(tmp_path).close()
    assert not list(tmp_path.iterdir())


def test_of_writers_that_start_together_at_most_one_wins(tmp_path, file_system):
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(RunLock, tmp_path) for _ in range(4)]
    held = [attempt.result() for attempt in attempts if not isinstance(attempt.exception(), InputError)]
    for each in held:
        each.close()
    assert len(held) <= 1
    RunLock(tmp_path).close()
