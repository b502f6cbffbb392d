"""Finds the files of the models that a sweep names, and hashes them."""
