"""From a filter's scores to maps, candidates, limits and spectra. Nothing here knows a model by name."""
