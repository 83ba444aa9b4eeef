"""Reading a NumPyro function, and proving its structure."""
