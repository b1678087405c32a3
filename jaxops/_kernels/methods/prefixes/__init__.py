"""Scans: for each element, the merge of all up to it."""
