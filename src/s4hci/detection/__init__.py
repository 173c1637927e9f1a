"""From a filter's scores to calibrated maps and candidates. Nothing here knows a model by name."""

from s4hci.detection.false_alarms import DETECTION_LEVEL, FalseAlarms
from s4hci.detection.look import Look
from s4hci.detection.noise import RingNoise
from s4hci.detection.result import Detection, summarise
from s4hci.detection.search import Search, search

__all__ = [
    "DETECTION_LEVEL",
    "Detection",
    "FalseAlarms",
    "Look",
    "RingNoise",
    "Search",
    "search",
    "summarise",
]
