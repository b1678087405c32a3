"""The methods for segments."""
