"""Find the star, the PSF, flaws in the data, and where to search."""
