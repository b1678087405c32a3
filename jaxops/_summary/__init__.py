"""The model summary, for either module system."""
