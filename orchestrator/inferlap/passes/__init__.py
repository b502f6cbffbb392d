"""The built-in passes. Each is a `measuring.passes.Pass` in its package's `__init__`, beside what it needs."""
