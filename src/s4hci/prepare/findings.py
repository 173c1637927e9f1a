"""What the data say of a value that was given."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from s4hci.errors import InputError
from s4hci.observation import Observation
from s4hci.prepare.checks import named

AGREES, USED, UNKNOWN = "agrees", "measured and used", "cannot tell"
CONTRADICTS, TRUSTED = "contradicts", "contradicts, but is trusted"


@dataclass(frozen=True)
class Finding:
    """`name` is an attribute of the observation. A contradiction comes with its `remedy`."""

    name: str
    given: str
    measured: str
    verdict: str
    remedy: str = ""

    @property
    def row(self) -> dict[str, str]:
        return {"What": self.name, "Given": self.given, "Measured": self.measured, "Verdict": self.verdict}


def accepted(obs: Observation, findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Refuse any contradiction that the observation does not `trust`."""
    findings = tuple(findings)
    for one in findings:
        if one.verdict == CONTRADICTS and one.name not in obs.trust:
            raise InputError(
                f"In {named(obs)}, {one.name} is given as {one.given}, but {one.measured}. {one.remedy} "
                f"To insist, give --trust {one.name} (in Python, trust={one.name!r})."
            )
    return tuple(replace(one, verdict=TRUSTED) if one.verdict == CONTRADICTS else one for one in findings)
