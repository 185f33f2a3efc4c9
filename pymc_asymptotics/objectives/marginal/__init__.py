"""An objective with its latents integrated out, and the error of that integral."""
