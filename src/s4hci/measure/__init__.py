"""The measures of the S4 paper, on the results of a search."""
