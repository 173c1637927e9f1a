"""A companion that is injected changes nothing that the preparation learns of the pixels."""

import numpy as np
import pytest

from s4hci import Companion, inject, simulate
from s4hci.companion import with_sources
from s4hci.prepare import prepare

COMPANION = Companion(30, 40, 1e-5)


def star():
    return simulate("p1640", 0, exposures=2, channels=4, size=101, spots=False)


def test_zeros_among_whole_counts_stay_data_when_any_code_injects():
    obs = star()
    unit = np.quantile(obs.data, 0.3) * 2
    obs = obs.replace(data=np.rint(obs.data / unit), psf=obs.psf / unit)
    planted = obs.replace(data=with_sources(obs, [COMPANION.source(obs)]))
    assert (obs.data == 0).mean() > 0.25
    before, after = (prepare(one).usable(0) for one in (obs, planted))
    assert np.mean(before != after) < 0.01


@pytest.mark.parametrize("fill", [0, -1])
def test_padding_and_empty_pixels_get_no_light(fill):
    obs = star()
    data = obs.data.copy()
    data[..., :25] = fill
    data[..., 70:74, 33:37] = 0
    planted = inject(obs.replace(data=data), COMPANION).data
    blank = (data == fill) | (data == 0)
    np.testing.assert_array_equal(planted[blank], data[blank])
    np.testing.assert_array_equal(planted[~blank], inject(obs, COMPANION).data[~blank])
    assert (inject(obs, COMPANION).data != obs.data)[blank].any()
