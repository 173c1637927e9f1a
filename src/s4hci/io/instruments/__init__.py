"""One module for each instrument's files."""

from collections.abc import Callable
from dataclasses import dataclass

from s4hci.io import saved
from s4hci.io.draft import Draft
from s4hci.io.files import File
from s4hci.io.instruments import (
    charis,
    gpi,
    jwst,
    nirc2,
    p1640,
    sphere,
    sphere_dc,
    spherical,
    vip,
    vlt_sphere,
)


@dataclass(frozen=True)
class Reader:
    """How to read one kind of product.

    Attributes:
        name: By which `read` can be made to use it.
        recognises: Whether a file is one of its science cubes.
        describe: Offers what it knows to a draft.
        choose: Of the cubes that it recognises, those that make the sequence.
        bundled: Whether the product is a set of files with fixed names, so that others do not matter.
    """

    name: str
    recognises: Callable[[File], bool]
    describe: Callable[[Draft], None]
    choose: Callable[[list[File]], list[File]] = list
    bundled: bool = False


READERS = [
    Reader("s4hci", saved.recognises, saved.describe, saved.choose, bundled=True),
    Reader("jwst", jwst.recognises, jwst.describe, jwst.choose, bundled=True),
    Reader("challenge", vip.recognises, vip.describe_challenge, bundled=True),
    Reader("sphere-dc", sphere_dc.recognises, sphere_dc.describe, sphere_dc.choose, bundled=True),
    Reader("spherical", spherical.recognises, spherical.describe, spherical.choose, bundled=True),
    Reader("vlt-sphere", vlt_sphere.recognises, vlt_sphere.describe, vlt_sphere.choose, bundled=True),
    Reader("gpi", gpi.recognises, gpi.describe, gpi.choose),
    Reader("charis", charis.recognises, charis.describe, charis.choose),
    Reader("nirc2", nirc2.recognises, nirc2.describe),
    Reader("p1640", p1640.recognises, p1640.describe, p1640.choose),
    Reader("sphere", sphere.recognises, sphere.describe),
    Reader("vip", lambda file: False, vip.describe),
]


def refusal(file: File) -> str | None:
    """What the file is, if it is an instrument's product that cannot be used."""
    return gpi.refusal(file) or sphere.refusal(file) or charis.refusal(file) or jwst.refusal(file)
