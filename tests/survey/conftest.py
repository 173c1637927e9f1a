import pytest

import s4hci
from s4hci.io import write

TINY = {"exposures": 3, "channels": 4, "size": 47, "spots": False, "rotation": 40}


@pytest.fixture(scope="session")
def nights(tmp_path_factory):
    """Two stars in folders of one name. The second has a companion at 15 px and 70 degrees."""
    root = tmp_path_factory.mktemp("nights")
    write(s4hci.simulate("charis", 0, **TINY), root / "2019" / "HD 1")
    write(s4hci.simulate("charis", 1, [s4hci.Companion(15, 70, 1e-3)], **TINY), root / "2020" / "HD 1")
    return root
