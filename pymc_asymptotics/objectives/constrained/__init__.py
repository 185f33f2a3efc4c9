"""An objective on the points at which some equations hold."""
