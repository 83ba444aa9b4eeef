"""Answers from logged data."""
