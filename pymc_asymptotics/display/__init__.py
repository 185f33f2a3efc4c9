"""Text, HTML, progress bars and plots, made from plain data."""
