"""Save an observation as each instrument's pipeline would, going by their documentation and real headers.

Each writer takes the observation and a folder. `obs.angles` turn the picture counter-clockwise to North up.
"""

import csv

import numpy as np
from astropy.io import fits

MINUTE = 1 / 1440


def save(path, array, **keywords):
    fits.PrimaryHDU(np.asarray(array), header(keywords)).writeto(path, overwrite=True)
    return path


def header(keywords):
    return fits.Header(
        [(f"HIERARCH {k}" if " " in k else k, v) for k, v in keywords.items() if v is not None]
    )


def _times(obs, default):
    return np.full(len(obs.data), default) if obs.exposure_times is None else obs.exposure_times


def _spot_cards(spots):
    """(channel, spot, 2) as strings of "x y", sorted by x."""
    return {
        f"SATS{k}_{j}": f"{x:7.3f} {y:7.3f}"
        for k, places in enumerate(spots)
        if np.isfinite(places).all()
        for j, (x, y) in enumerate(sorted(map(tuple, places)))
    }


def _ring(obs, exposure, pixels_per_micron, degrees):
    """(channel, spot, 2): the observation's own spots, or else a square of them about the star."""
    if obs.spots is not None:
        return obs.spots[exposure]
    turns = np.radians(degrees + 90 * np.arange(4))
    arms = np.multiply.outer(
        obs.wavelengths * pixels_per_micron, np.column_stack([np.cos(turns), np.sin(turns)])
    )
    return obs.centers[exposure][:, None] + arms


def gpi(obs, folder, flags=None, times=None, coadds=1, **keywords):
    """`times` are per coadd; the data hold the counts of the median one."""
    paths, times = [], _times(obs, 60.0) if times is None else np.asarray(times, float)
    for i, cube in enumerate(obs.data):
        primary = {
            "INSTRUME": "GPI",
            "OBJECT": obs.name or "c Eri",
            "IFSFILT": "IFSFILT_H_G1213",
            "OCCULTER": "FPM_H_G6225",
            "APODIZER": "APOD_H_G6205",
            "DISPERSR": "DISP_PRISM_G6262",
            "DRPVER": "1.6.0",
            "MJD-OBS": 57051.04 + i * MINUTE,
            "MJD-AVG": 57051.04 + (i + 0.5) * MINUTE,
            "AIRMASS": 1.13,
            "PAR_ANG": 12.0,
        }
        science = {
            "BUNIT": "ADU per coadd",
            "ITIME0": round(times[i] * 1e6),
            "COADDS0": coadds,
            "SYSGAIN": 3.04,
            "AVPARANG": (90 - 23.9 - obs.angles[i] + 180) % 360 - 180,
            "IFSROTAT": 23.9,
            "CTYPE3": "WAVE",
            "CUNIT3": "microns",
            "CRPIX3": 1,
            "CRVAL3": obs.wavelengths[0],
            "CD3_3": np.diff(obs.wavelengths).mean(),
            "CRPIX1": (cube.shape[2] + 1) / 2,
            "CRPIX2": (cube.shape[1] + 1) / 2,
        } | _spot_cards(_ring(obs, i, 37.5, 21.5))
        primary |= {key: value for key, value in keywords.items() if key in primary}
        science |= {key: value for key, value in keywords.items() if key not in primary}
        counts = cube * np.float32(times[i] / np.median(times))
        quality = np.zeros(cube.shape, "u1") if flags is None else flags[i]
        paths.append(folder / f"S20150129S{28 + i:04}_spdc.fits")
        hdus = [fits.ImageHDU(counts, header(science), "SCI"), fits.ImageHDU(quality, name="DQ")]
        fits.HDUList([fits.PrimaryHDU(header=header(primary)), *hdus]).writeto(paths[-1], overwrite=True)
    return paths


def _charis_header(obs, i):
    parang = (obs.angles[i] - 113.5) % 360
    return {
        "OBJECT": obs.name or "HIP99770",
        "MJD": 59000.2 + i * MINUTE,
        "EXPTIME": _times(obs, 30.0)[i],
        "PARANG": parang,
        "TOT_ROT": -(parang + 113),
        "X_FPM": "Occulter 113mas",
        "X_GRDST": "XYdiag",
        "X_GRDSEP": 15.91,
        "X_GRDAMP": 0.025,
        "CAL_BAND": "Broadband",
        "LAM_MIN": 1000 * obs.wavelengths[0],
        "DLOGLAM": np.diff(np.log(obs.wavelengths)).mean(),
        "CTYPE3": "AWAV-LOG",
        "CUNIT3": "nm",
        "CRVAL3": 1000 * obs.wavelengths[0],
        "CDELT3": 1000 * obs.wavelengths[0] * np.diff(np.log(obs.wavelengths)).mean(),
        "CRPIX3": 1,
        "CRPIX1": 100,
        "CRPIX2": 100,
        "XPIXSCAL": -4.5555e-6,
    }


def _inverse_variance(obs):
    variance = np.broadcast_to(1 if obs.variance is None else obs.variance, obs.data.shape)
    return np.where(False if obs.mask is None else obs.mask, 0, 1 / variance).astype("f4")


def charis_dep(obs, folder, **keywords):
    paths = [folder / f"CRSA{78977 + i:08}_cube.fits" for i in range(len(obs.data))]
    for i, (path, cube, inverse) in enumerate(zip(paths, obs.data, _inverse_variance(obs), strict=True)):
        cards, raw = header(_charis_header(obs, i) | keywords), header({"INSTRUME": "CHARIS"})
        images = [fits.ImageHDU(cube, cards), fits.ImageHDU(inverse, cards), fits.ImageHDU(header=raw)]
        fits.HDUList([fits.PrimaryHDU(header=cards), *images]).writeto(path, overwrite=True)
    return paths


def charis_dpp(obs, folder, stage="reg", **keywords):
    paths = [folder / f"n{i + 1:04}{stage}.fits" for i in range(len(obs.data))]
    for i, (path, cube) in enumerate(zip(paths, obs.data, strict=True)):
        cards = _charis_header(obs, i) | {
            "PARANG": (obs.angles[i] - 115.2) % 360,
            "CAL_BAND": "lowres",
            "EXPTIME": None,
            "EXP1TIME": 1.475,
            "COADDS": 20,
        }
        more = {"CUNIT3": "microns"}
        if stage != "e":
            more |= _spot_cards(_ring(obs, i, 25.6, -18))
            more |= dict(zip(("PSFCENTX", "PSFCENTY"), obs.centers[i].mean(0), strict=True))
        hdus = [fits.PrimaryHDU(header=header(cards)), fits.ImageHDU(cube, header(cards | more | keywords))]
        fits.HDUList(hdus).writeto(path, overwrite=True)
    return paths


def p1640(obs, folder, spot_tables=True):
    """The core cube is a short exposure, on a frame like the others."""
    paths, seconds = [], _times(obs, 180.0)
    for i, cube in enumerate(obs.data):
        cards = {"EXP_TIME": seconds[i], "SEEING": 1.2, "INIT_AM": 1.1, "FINL_AM": 1.2}
        paths.append(save(folder / f"HD1_Occulted_2012-06-13_{i:03}.fits", cube, **cards))
        spots = _ring(obs, i, 66, 64)
        for j in range(4 * spot_tables):
            np.savetxt(folder / f"{paths[-1].stem}-spot{j}.csv", spots[:, j, ::-1], delimiter=",")
    core = np.pad(obs.psf, ((0, 0), (9, 2), (3, 8))) * (2 / np.median(seconds))
    save(folder / "HD1_Core_2012-06-13_100.fits", core.astype("f4"), EXP_TIME=2.0)
    return paths


def _psf_frames(obs, count, size=None):
    """(channel, frame, y, x), with the star on pixel size // 2."""
    spare = (size or obs.psf.shape[1] + 1) - obs.psf.shape[1]
    psf = np.pad(obs.psf, ((0, 0), *[((spare + 1) // 2, spare // 2)] * 2))
    return np.repeat(psf[:, None], count, 1)


def sphere_dc(obs, folder):
    def name(kind, tag):
        return folder / f"SPHER.2022-12-20T08_26_26.713IFS_SCIENCE_{kind}-{tag}.fits"

    cards = {
        "INSTRUME": "SPHERE",
        "OBJECT": "HIP 65426",
        "MJD-OBS": 59933.35,
        "ESO PRO REC1 ID": "sph_ifs_science_dr",
        "ESO SEQ ARM": "IFS",
        "ESO DPR TYPE": "OBJECT",
        "ESO INS COMB ICOR": "N_ALC_YJH_S",
    }
    save(name("LAMBDA_INFO", "lam"), obs.wavelengths)
    save(name("PARA_ROTATION_CUBE", "rotnth"), -obs.angles)
    save(name("PSF_MASTER_CUBE", "median_unsat"), _psf_frames(obs, 2), **cards, EXPTIME=4.0)
    cube = name("REDUCED_SPECTRAL_MASTER_CUBE", "center_im")
    return [save(cube, obs.data.swapaxes(0, 1), **cards, EXPTIME=64.0)]


def _frames_table(path, angles, seconds, kind="OBJECT", offset=33.76, density="OPEN"):
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(
            ["FILE", "IMG", "OBJECT", "DPR TYPE", "INS COMB ICOR", "INS COMB POLA", "INS4 FILT2 NAME"]
            + ["INS4 DROT2 MODE", "DET SEQ1 DIT", "TEL IA FWHM", "MJD", "PARANG", "HOUR ANGLE", "AIRMASS"]
            + ["PARANG START", "DEROT ANGLE"]
        )
        for i, angle in enumerate(angles):
            setup = [
                "SPHER.2022-12-20T08:26:26.713",
                i,
                "HIP 65426",
                kind,
                "N_ALC_YJH_S",
                "",
                density,
                "ELEV",
            ]
            night = [seconds, 1.03, 59933.35 + i * MINUTE, angle - offset, -3.1, 1.42, angle - offset - 0.1]
            table.writerow([*setup, *night, angle])


def vlt_sphere(obs, folder, waffle=None, lacking=0.0):
    """`lacking` is the offset that an old version would have left out."""
    save(folder / "wavelength.fits", 1000 * obs.wavelengths, UNIT="nm")
    save(folder / "science_derot.fits", obs.angles - lacking, UNIT="deg")
    _frames_table(folder / "science_frames.csv", obs.angles - lacking, 64.0, offset=33.76 - lacking)
    save(folder / "psf_cube.fits", _psf_frames(obs, 1, 80).astype("f8") / 64, UNIT="ADU/s")
    save(folder / "psf_derot.fits", obs.angles[:1], UNIT="deg")
    _frames_table(folder / "psf_frames.csv", obs.angles[:1], 16.0, "OBJECT,FLUX", density="ND_1.0")
    if waffle is not None:
        save(folder / "starcenter_cube.fits", waffle.swapaxes(0, 1).astype("f8") / 64, UNIT="ADU/s")
        save(folder / "starcenter_derot.fits", obs.angles[: len(waffle)], UNIT="deg")
    return [save(folder / "science_cube.fits", obs.data.swapaxes(0, 1).astype("f8") / 64, UNIT="ADU/s")]


def spherical(obs, folder, continuous=False):
    """Apart from a continuous waffle, two centre frames are taken, at a quarter of the exposure time."""
    kind, share = ("center", 1) if continuous else ("coro", 0.25)
    save(folder / "wavelengths.fits", 1000 * obs.wavelengths)
    save(folder / f"{kind}_parallactic_angles.fits", obs.angles)
    save(folder / f"{kind}_ivar_cube.fits", _inverse_variance(obs).swapaxes(0, 1))
    _frames_table(folder / f"frames_info_{kind}.csv", obs.angles, 64.0)
    save(folder / "psf_cube_for_postprocessing.fits", _psf_frames(obs, 2) * share)
    centers = obs.centers if continuous else obs.centers[[0, -1]]
    save(folder / "image_centers_fitted_robust.fits", centers.swapaxes(0, 1))
    if not continuous:
        save(folder / "center_cube.fits", obs.data[[0, -1]].swapaxes(0, 1) * share)
        _frames_table(folder / "frames_info_center.csv", obs.angles[[0, -1]], 16.0, "OBJECT,CENTER")
    return [save(folder / f"{kind}_cube.fits", obs.data.swapaxes(0, 1))]


def challenge(obs, folder, phase=2, number=1):
    arrays = [obs.data.swapaxes(0, 1), obs.wavelengths, obs.psf]
    if phase == 1:
        names = [f"sphere_ifs_{part}_{number}" for part in ("cube", "wls", "psf", "pa", "pxscale")]
        arrays += [obs.angles, [obs.pixel_scale / 1000]]
    else:
        names = [
            f"{p}_sphere{number}" for p in ("image_cube", "wavelength_vect", "psf_cube", "parallactic_angles")
        ]
        arrays += [[obs.angles, np.linspace(1.1, 1.3, len(obs.angles))]]
        save(folder / f"first_guess_astrometry_sphere{number}.fits", [[10.0, 20.0]])
    return [save(folder / f"{name}.fits", array) for name, array in zip(names, arrays, strict=True)][:1]


def plain(obs, folder):
    save(folder / "wavelengths.fits", obs.wavelengths)
    save(folder / "angles.fits", obs.angles)
    save(folder / "psf.fits", obs.psf)
    return [save(folder / "cube.fits", obs.data)]


def blob(shape, x, y, width=1.5):
    rows, columns = np.indices(shape)
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * width**2))


def toy(wavelengths, angles=(30.0, 41.0, 55.0), shape=(48, 48), center=None, mirror=False, **keywords):
    """A source of contrast 1e-3 on a faint pedestal, at (17.3, 10) from the star once North is up.

    With an angle of 30 degrees that is (20, 0) on the detector. A mirror puts it at (-17.3, 10) on the sky.
    """
    from s4hci import Observation

    center = (shape[1] // 2, shape[0] // 2) if center is None else center
    star = np.linspace(1000, 3000, len(wavelengths))[:, None, None]
    turns = np.radians(30 - np.array(angles))
    places = np.column_stack([center[0] + 20 * np.cos(turns), center[1] + 20 * np.sin(turns)])
    data = [star * (1e-3 * blob(shape, *place) + 1e-9) for place in places]
    psf = star * blob((15, 15), 7, 7)
    return Observation(data, wavelengths, psf, angles, center, mirror=mirror, **keywords)
