"""The public steps. They prepare the data and choose the defaults."""
