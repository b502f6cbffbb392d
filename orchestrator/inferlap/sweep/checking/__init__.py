"""Declares the keys of a sweep, and checks the names and the values that a user gives against them."""
