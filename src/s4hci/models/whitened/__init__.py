"""The default speckle model: a matched filter under a learnt spatial, spectral and temporal covariance."""

from s4hci.models.whitened.model import WhitenedFilter, WhitenedS4

__all__ = ["WhitenedFilter", "WhitenedS4"]
