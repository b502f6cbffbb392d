"""What the target knows of its own machine: cores, limits, sensors, and how fast it is at the moment."""
