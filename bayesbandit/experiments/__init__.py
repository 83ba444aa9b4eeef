"""The driver that plays thousands of runs inside compiled loops."""
