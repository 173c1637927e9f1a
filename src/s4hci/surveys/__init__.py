"""Many stars: each run on a Dask worker, and all ranked together."""
