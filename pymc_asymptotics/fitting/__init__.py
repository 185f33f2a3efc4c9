"""A model ready to be fitted: its problems, their maxima, and what is irregular about them."""
