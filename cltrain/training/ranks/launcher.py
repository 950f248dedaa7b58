"""`--devices`: starts a command's ranks on this machine, through MPI's own launcher.

Launchers differ in what they do with Ctrl-C, and some leave no time to save. So the launcher gets a session
of its own, and signals travel to rank 0 as lines on its standard input, whose end tells that we are gone.
"""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from cltrain.errors import InputError, RunError
from cltrain.training.interrupts import exit_status, handling, stop_signals
from cltrain.training.ranks.environment import (
    MPI_PACKAGE,
    check_installed,
    install_advice,
    launched_rank,
    own_cores,
)

_STATUS_FILE = "CLTRAIN_LAUNCHED_STATUS"
_ABORTED = (1, 2, 130, 143)
"""The statuses with which a rank ends all others, once it has said why."""
_SIGNALS_TO_KILL = 3
"""The first saves the run, and the second leaves at once, if rank 0 can still hear it."""


def launch(arguments: Sequence[str], count: int, outputs: Sequence[IO[bytes]], env: Mapping[str, str]) -> int:
    """Runs `cltrain ARGUMENTS` as `count` ranks, forwards what they print, and returns their exit status."""
    check_installed()
    # The ranks must find this very package, however it came to be on the path.
    start = (
        f"import sys; sys.path[:] = {sys.path!r}; from cltrain.cli import main; "
        f"from {__name__} import end_rank; end_rank(main())"
    )
    threads = {"OMP_NUM_THREADS": str(max(1, len(own_cores()) // count))}  # Of NumPy's matrix products.
    with tempfile.TemporaryDirectory(prefix="cltrain-") as folder, ExitStack() as stack:
        readers, writers = zip(*(_pipe(stack) for _ in outputs), strict=True)
        reported = Path(folder) / "status"
        with subprocess.Popen(
            [*launcher_command(count), sys.executable, "-c", start, *arguments],
            env={**threads, **env, **os.environ, _STATUS_FILE: str(reported)},
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=writers[0],
            stderr=writers[1],
            # If we are killed, a pipe that nobody holds would make it end the ranks before they have saved.
            pass_fds=[reader.fileno() for reader in readers if os.name == "posix"],
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as process:
            for writer in writers:
                writer.close()
            status, signals = _supervise(process, readers, outputs)
        if reported.exists():
            return int(reported.read_text())
    if signals:
        return exit_status(signals[0])
    if status not in _ABORTED:
        raise RunError(
            f"a rank died or could not start (status {status} from mpiexec), so all were stopped.\n"
            "  What was saved is intact: add --resume to go on from there."
        )
    return status


def launcher_command(count: int) -> list[str]:
    """mpi4py prefers a library in its own environment to the system's, so the launcher there comes first."""
    own = [sysconfig.get_path("scripts"), Path(sys.executable).parent, Path(sys.prefix, "Library", "bin")]
    program = shutil.which("mpiexec", path=os.pathsep.join([*map(str, own), os.environ.get("PATH", "")]))
    if program is None:
        raise InputError(f"--devices needs MPI's mpiexec, and there is none. {install_advice(MPI_PACKAGE)}")
    version = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace").stdout
    options: list[str] = []  # These keep the ranks on this machine and off any one core, in a Slurm job too.
    if "HYDRA" in version:
        options = ["-launcher", "fork", "-hosts", "localhost"]
    elif "Open MPI" in version or "OpenRTE" in version:
        options = ["--host", f"localhost:{count}", "--oversubscribe", "--bind-to", "none"]
        options.append("--allow-run-as-root")  # As whoever started us.
    return [program, *options, "-n", str(count)]


def _pipe(stack: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return stack.enter_context(os.fdopen(reader, "rb", 0)), stack.enter_context(os.fdopen(writer, "wb", 0))


def _supervise(
    process: subprocess.Popen[bytes], readers: Sequence[IO[bytes]], outputs: Sequence[IO[bytes]]
) -> tuple[int, list[int]]:
    signals: list[int] = []

    def pass_on(number: int, _: object) -> None:
        signals.append(number)
        if len(signals) >= _SIGNALS_TO_KILL:
            process.terminate()
        with suppress(OSError):
            assert process.stdin
            process.stdin.write(b"%d\n" % number)

    with handling(stop_signals(), pass_on), ThreadPoolExecutor(len(readers)) as copiers:
        list(copiers.map(_copy, readers, outputs))
        return process.wait(), signals


def _copy(source: IO[bytes], output: IO[bytes]) -> None:
    while chunk := source.read(2**16):
        with suppress(OSError):  # A closed pipe or terminal must not cost the run.
            output.write(chunk)
            output.flush()


def end_rank(status: int) -> None:
    """Open MPI adds a page of its own to any status but 0, so the lead's goes by way of a file."""
    if launched_rank() == 0:
        with suppress(OSError):
            Path(os.environ[_STATUS_FILE]).write_text(str(status))
            return
    sys.exit(status)


def listen_to_launcher() -> None:
    """On rank 0, turns the lines that `launch` sends to standard input back into signals."""

    def listen() -> None:
        signalled = False
        with suppress(OSError):
            while lines := os.read(0, 64):
                for number in lines.split():
                    signalled = True
                    _signal_main_thread(int(number))
        if not signalled:  # A second signal would cut the saving short.
            _signal_main_thread(signal.SIGTERM)

    if _STATUS_FILE in os.environ:
        threading.Thread(target=listen, name="cltrain-launcher", daemon=True).start()


def _signal_main_thread(number: int) -> None:
    """Only a signal to that very thread ends its waiting."""
    if hasattr(signal, "pthread_kill"):
        signal.pthread_kill(threading.main_thread().ident or 0, number)
    else:
        signal.raise_signal(number)
