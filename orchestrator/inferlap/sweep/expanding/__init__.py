"""Turns composed settings into cases, gives each its id, and groups them into cohorts."""
