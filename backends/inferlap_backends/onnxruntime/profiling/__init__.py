"""Times each node in a second session: by markers where the graph takes them, or else by the runtime's profile."""
