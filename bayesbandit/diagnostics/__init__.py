"""Export to ArviZ, and checks of a posterior."""
