"""Reading a PyMC model: its variables, their roles and labels, and its log-density."""
