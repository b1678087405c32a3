"""Checking the arrays and functions that a user passes, and making them what programs take."""
