"""Engines: ways to keep a posterior and to turn it into a belief about the arms' values."""
