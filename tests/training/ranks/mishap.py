"""cltrain, with something befalling one rank.

python -m tests.training.ranks.mishap RANK WHAT STEP ARGUMENTS...
"""

import os
import signal
import sys
import time
from pathlib import Path

from cltrain.cli import main, ranks
from cltrain.errors import RunError
from cltrain.training import fit, step
from cltrain.training.ranks.environment import launched_rank
from tests.training.ranks.processes import wait_until
from tests.training.runs import arrays


def fail():
    raise RunError("the device fell off the bus.")


def fail_unheard():
    ranks.PATIENCE_SECONDS = 0.2
    fail()


def kill():
    """Checkpoints are written in the background, so the lead may be two behind when step 9 begins."""
    last = Path("run/last.h5")
    wait_until(lambda: last.exists() and arrays(last)["step"] >= 7)
    os.kill(os.getpid(), signal.SIGKILL)


MISHAPS = {
    "fail": fail,
    "unheard": fail_unheard,
    "kill": kill,
    "term": lambda: signal.raise_signal(signal.SIGTERM),
}


def before_step(number, mishap):
    compile_step = step.TrainingStep.compile

    def compile_with_mishap(self, epoch=None):
        program = compile_step(self, epoch)

        def run():
            if int(self.state["step"]) + 1 == number:
                mishap()
            program()

        return run

    step.TrainingStep.compile = compile_with_mishap


if __name__ == "__main__":
    rank, what, number, *arguments = sys.argv[1:]
    if launched_rank() != int(rank):
        if what == "unheard":
            before_step(int(number), lambda: time.sleep(600))
    elif what == "elsewhere":  # As on a machine that has neither the config nor the run's folder.
        Path("elsewhere").mkdir(exist_ok=True)
        os.chdir("elsewhere")
    elif what == "other data":
        plan_run = fit.plan_run
        fit.plan_run = lambda config, old: plan_run(config.model_copy(update={"seed": 5}), old)
    else:
        before_step(int(number), MISHAPS[what])
    sys.exit(main(arguments))
