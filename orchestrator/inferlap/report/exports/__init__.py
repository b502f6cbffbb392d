"""Writes results for other programs: JSON, CSV, Markdown and Perfetto's trace format."""
