"""Reads a results folder's tables into named cases, their profiles and their ratios."""
