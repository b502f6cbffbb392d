"""The results folder: its tables, durable writes, and reading."""
