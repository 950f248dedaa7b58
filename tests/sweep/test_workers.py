"""Workers in real processes, on the embedded storage and on a PostgreSQL server that the test starts."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.conftest import skip_outside_ci
from tests.sweep.studies import finished, start_worker, stored, wait_for, write_search

pytestmark = pytest.mark.slow
PASSWORD = "open@sesame%{now}"


@pytest.fixture(scope="module")
def postgres():
    """Its URL."""
    pytest.importorskip("psycopg")
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(found or skip_outside_ci("PostgreSQL is not installed")).resolve().parent
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None  # It refuses to run as root.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(PASSWORD)
        if user:
            shutil.chown(home, user)

        def run(program, *words):
            command = [programs / program, "-D", "data", *words]
            subprocess.run(command, cwd=home, user=user, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "-U", "searcher", "--pwfile", "password", "-A", "scram-sha-256", "--no-sync")
        options = f"-p {port} -h 127.0.0.1 -k '' -F"
        run("pg_ctl", "-o", options, "-l", "log", "-w", "start")
        try:
            yield f"postgresql://searcher:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


@pytest.mark.parametrize("storage", ["embedded", "postgres"])
def test_workers_share_a_study_survive_a_kill_and_repeat_no_trial(cli, request, storage):
    url = request.getfixturevalue("postgres") if storage == "postgres" else None
    write_search("optimizer.lr: [0.001, 0.003, 0.01, 0.03]", "model.0.units: {min: 4, max: 7}", trials=14)
    with ExitStack() as cleanup:

        def start(machine, hang=False):
            words = ("--storage", url, "--out", machine) if url else ()
            worker = cleanup.enter_context(start_worker(*words, hang=hang))
            cleanup.callback(worker.kill)
            return worker

        victim = start("first", hang=True)
        wait_for("hanging", victim)
        survivors = [start("second"), start("third")]
        wait_for("second/study.json" if url else "runs/tiny-sweep/trial-3", survivors[0])
        victim.kill()
        results, logs = zip(*map(finished, survivors), strict=True)

    ended = [
        [int(n) for n in re.findall(r"^trial +(\d+)/14  (?:complete|pruned)", log, re.M)] for log in logs
    ]
    assert sorted(ended[0] + ended[1]) == list(range(1, 15))
    assert sum("trial 1 has gone silent" in log for log in logs) == 1
    assert results[0]["best"]["parameters"] == results[1]["best"]["parameters"]
    trials = (stored(url.replace("://", "+psycopg://")) if url else stored()).trials
    assert len({tuple(sorted(each.params.items())) for each in trials}) == len(trials) == 14
    assert all(each.state.is_finished() for each in trials)
    files = [file.read_bytes() for file in Path().rglob("*") if file.is_file()]
    assert not any(b"sesame" in text for text in [*files, *map(str.encode, logs), str(results).encode()])


def test_a_refused_password_is_not_shown(cli, postgres):
    cli("sweep", write_search(), "--storage", postgres.replace("open", "shut"), "--debug", status=1)
    assert "password authentication failed" in cli.err
    assert "sesame" not in cli.err + cli.out
