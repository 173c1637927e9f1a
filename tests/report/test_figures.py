from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from results import PLANET, result, star

import s4hci
from s4hci.inference.cubes import Cubes, Quality


def test_the_map_has_east_left_and_marks_the_planet():
    axes = result().plot().axes[0]
    distance, angle = PLANET.separation * 0.0162, np.radians(PLANET.position_angle)
    planted = (distance * np.sin(angle), distance * np.cos(angle))
    assert axes.xaxis_inverted() and axes.get_xlabel() == "East (arcsec)"
    assert axes.patches[0].center == pytest.approx(planted, abs=0.005)
    image = axes.images[0]
    left, right, bottom, top = image.get_extent()
    row, column = (np.array(np.unravel_index(image.get_array().argmax(), (55, 55))) + 0.5) / 55
    assert (left + column * (right - left), bottom + row * (top - bottom)) == pytest.approx(
        planted, abs=0.012
    )


def test_figures_claim_no_north_and_no_contrast_that_are_unknown():
    axes = replace(result().detection, oriented=False, pixel_scale=None).plot().axes[0]
    assert axes.get_xlabel() == "Detector x (px)" and not axes.xaxis_inverted()
    assert not {"N", "E"} & {text.get_text() for text in axes.texts}
    assert [a.get_ylabel() for a in replace(result().limits, relative=True).plot().axes] == ["Relative flux"]


def test_the_limits_show_the_curves_own_numbers():
    limits = result().limits
    lines, first = limits.plot().axes[0].lines, limits.curve[limits.curve["template"] == "flat"]
    for line, column in ((lines[0], "contrast"), (lines[-1], "photon_limit")):
        np.testing.assert_array_equal(line.get_ydata(), first[column])


@pytest.mark.parametrize("kind", ["spectrum", "fit"])
def test_a_measurement_saves_as_pdf(kind, tmp_path):
    result().measurements[0].plot(kind).savefig(tmp_path / "figure.pdf")
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_the_residual_figure_shows_the_planet():
    found = result().detection
    snr = result().plot("residual").axes[3].images[0]
    row, column = np.unravel_index(snr.get_array().argmax(), found.snr.shape)
    assert abs(complex(column, row) - complex(*found.center) - PLANET.source(star()).offset) < 1
    assert snr.norm(snr.get_array()[row, column]) >= 1 > 2 * np.ma.median(snr.norm(snr.get_array()))
    one = result().plot("residual", channel=3).axes[3].images[0].get_array()
    np.testing.assert_array_equal(one.filled(np.nan), result().cubes.snr[3])


def test_s4_shows_its_eigenvalues_and_residuals():
    found = s4hci.detect(star(), s4hci.S4(10, 8, 3, 4), separations=(16, 18))
    values = found.plot("eigenpatches").axes[0].lines[0].get_ydata()
    assert len(values) == 10 and np.all(np.diff(values) <= 0)
    data, model, left = (a.images[0].get_array() for a in found.plot("residual", channel=2).axes[:3])
    assert np.ma.allclose(data, model + left, rtol=1e-4) and left.std() < 0.5 * data.std()


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"kind": "pie"}, "unknown"),
        ({"kind": "eigenpatches"}, "S4"),
        ({"kind": "residual", "channel": 8}, "0 to 7"),
        ({"kind": "completeness", "template": "Y0"}, "not searched"),
    ],
)
def test_impossible_figures_are_refused(asked, words):
    with pytest.raises(s4hci.InputError, match=words):
        result().plot(**asked)


def test_cubes_and_quality_are_in_the_datas_own_units():
    factor, obs = 1e-17, star()
    search = s4hci.detect(obs.replace(data=obs.data * factor, psf=obs.psf * factor, gain=1 / factor)).search
    scene = search.scene
    assert scene.scale != 1
    cubes, usual = Cubes.of(search), result().cubes
    assert np.nanmedian(cubes.data) == pytest.approx(factor * np.nanmedian(usual.data), rel=1e-3, abs=0)
    assert np.nanstd(cubes.residual) == pytest.approx(factor * np.nanstd(usual.residual), rel=0.05, abs=0)
    np.testing.assert_allclose(Quality.of(scene).starlight, factor * result().quality.starlight, rtol=1e-3)


@pytest.mark.parametrize(
    "kind", ["significance", "limits", "completeness", "residual", "quality", "spectrum"]
)
def test_a_plot_goes_into_the_user_s_axes_and_leaves_the_rest(kind):
    figure = Figure((9, 4))
    mine, other = figure.subplots(1, 2)
    plotted = result().measurements[0] if kind == "spectrum" else result()
    assert plotted.plot(kind, ax=mine, cmap="viridis") is figure
    assert (mine.has_data() or mine.child_axes) and not other.has_data()
    assert tuple(figure.get_size_inches()) == (9, 4)


def test_a_map_takes_colours_and_limits():
    axes = result().plot(cmap="viridis", vmin=0, vmax=3, xlim=(0.2, -0.2)).axes[0]
    assert (axes.images[0].cmap.name, axes.images[0].get_clim(), axes.get_xlim()) == (
        "viridis",
        (0, 3),
        (0.2, -0.2),
    )
