"""Configs that suit a user's data, for `init`: a module for each kind of data."""

from cltrain.data.targets.arrays import UnfitTargets
from cltrain.errors import InputError
from cltrain.scaffold.arrays import propose_for_arrays
from cltrain.scaffold.base import Proposal, Proposer, Request
from cltrain.scaffold.boxes import propose_for_boxes
from cltrain.scaffold.corpus import propose_for_corpus
from cltrain.scaffold.images import propose_for_images
from cltrain.scaffold.netcl import propose_for_netcl
from cltrain.scaffold.series import propose_for_series
from cltrain.scaffold.tables import propose_for_tables

PROPOSERS: tuple[Proposer, ...] = (
    propose_for_series,
    propose_for_boxes,
    propose_for_corpus,
    propose_for_netcl,
    propose_for_images,
    propose_for_arrays,
    propose_for_tables,
)
"""Asked in turn."""


def propose(request: Request) -> Proposal:
    if not request.data.exists():
        raise InputError(f"{request.data}: expected a folder of images or a data file, found nothing there.")
    for proposer in PROPOSERS:
        try:
            if proposal := proposer(request):
                return proposal
        except UnfitTargets as failure:
            raise InputError(f"{request.data}: {failure}") from None
    raise InputError(f"{request.data}: expected a folder of images, a table, or arrays in .npz or HDF5.")
