"""A rank that trains, and leaves printing and writing to the lead. It never looks into the run's folder."""

import math
from contextlib import suppress

from cltrain.checkpoint.format import Epoch
from cltrain.data.ranks import Ranks
from cltrain.engine import open_device
from cltrain.training.divergence import diagnose
from cltrain.training.interrupts import Stopped
from cltrain.training.kernel_choices import with_choices
from cltrain.training.listener import Listener
from cltrain.training.loop import Training
from cltrain.training.memory import advice_if_too_large, check_thawed
from cltrain.training.ranks.replicas import instructions
from cltrain.training.saver import Diverged
from cltrain.training.step import prepare_step


class Follower(Training):
    def follow(self) -> None:
        self._next_poll = math.inf  # By the clock, each rank would find a divergence at another step.
        try:
            with suppress(Stopped):
                self._train()
        except Diverged:
            diagnose(self.step, self._debug)  # The lead, which has found it too, needs our share looked at.

    def _prepare_saving(self) -> None:
        pass

    def _save(self) -> None:
        pass

    def _keep_epoch(self, epoch: Epoch, is_best: bool) -> None:
        pass


def follow(ranks: Ranks, debug: bool = False) -> None:
    """Takes part in the run that the lead starts or resumes."""
    experiment, resumed = instructions(ranks)
    kernels = resumed.training.record.kernels if resumed and resumed.training else None
    with advice_if_too_large(experiment, ranks=ranks):
        device = with_choices(open_device(ranks.choose_device(experiment.device)), kernels)
        step = prepare_step(experiment, device, resumed, ranks)
        check_thawed(step)
        follower = Follower(step, (), Listener(), debug)
        follower.compile()
    follower.follow()
