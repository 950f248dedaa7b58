import contextlib

import pytest

from tests.exports import lively_model
from tests.sales import config, sales, write_table
from tests.serve.servers import serving


@pytest.fixture(autouse=True)
def _in_an_empty_folder(cli):
    pass


@pytest.fixture(scope="session")
def prices(tmp_path_factory):
    """The path of a model of a table."""
    folder = tmp_path_factory.mktemp("prices")
    with contextlib.chdir(folder):
        lively_model(config(f"{{table: {{path: {write_table('a.csv', sales())}, target: price}}}}"))
    return folder / "model.h5"


@pytest.fixture(scope="session")
def client(prices):
    with serving(prices) as client:
        yield client
