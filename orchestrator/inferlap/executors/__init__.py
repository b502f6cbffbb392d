"""Carries cohorts to nodes. The scheduler decides what runs where; `local` and `ray` only transport it."""
