from importlib.util import find_spec

import pytest

from tests.conftest import skip_outside_ci


@pytest.fixture(scope="session")
def mpi():
    if find_spec("mpi4py") is None:
        skip_outside_ci("the `mpi` extra is not installed")
