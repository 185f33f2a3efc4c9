"""Dense and sparse linear algebra, in batches."""
