from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from s4hci.compute import using

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Hypothesis also draws on the constants of whichever modules are loaded, which would undo the seeding.
providers._get_local_constants = providers.Constants


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """The tests run in two processes, so each keeps to one core."""
    with using(threads=1):
        yield


@pytest.fixture(scope="session")
def real_data():
    """Public on-sky files, which are kept beside the checkout and not in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the folder of real data is absent")
    return folder
