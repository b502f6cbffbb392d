"""The passes that follow the timing, each in trials of its own."""
