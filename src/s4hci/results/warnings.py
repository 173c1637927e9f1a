"""What puts a search's statistics in doubt."""

from s4hci.inference.search import Search

WIDE = 40  # square resolution elements in which a bright source's remains double the noise


def extended_light(search: Search) -> list[str]:
    """A warning, if there are signs of a disk or a bright binary."""
    scene = search.scene
    doubled = search.excess[scene.searched] > 2
    signs = {
        "it was imaged and taken out": search.sky,
        "several peaks lie on a ridge, as along a disk": search.clumps and not search.sky,
        f"bright light doubles the noise over {doubled.mean():.0%} of the search": doubled.sum()
        > WIDE * scene.fwhm**2,
    }
    if not (seen := [sign for sign, applies in signs.items() if applies]):
        return []
    return [
        f"There {'is' if search.sky else 'may be'} extended light: {'; and '.join(seen)}. Detections and "
        "limits on it are less sure than elsewhere."
    ]
