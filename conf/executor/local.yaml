# Measures on this machine, and starts no Ray.
name: local
