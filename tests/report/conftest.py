import pytest
from results import result


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    return result().save(tmp_path_factory.mktemp("saved") / "out").parent
