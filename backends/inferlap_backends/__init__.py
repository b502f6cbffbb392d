"""The built-in backends. Each is found by its entry point, like any other."""
