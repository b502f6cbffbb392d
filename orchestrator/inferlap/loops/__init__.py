"""The built-in loops. Each is a `measuring.loop.Loop`, with the program that its trials run."""
