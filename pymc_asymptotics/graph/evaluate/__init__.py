"""A PyTensor graph traced to a tape of NumPy steps, which runs many points at once."""
