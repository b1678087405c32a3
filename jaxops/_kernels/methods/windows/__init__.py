"""The methods for sliding windows."""
