"""The driver that plays one call at a time, and owns all that is not pure."""
