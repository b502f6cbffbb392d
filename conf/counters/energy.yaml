# Joules for one inference, and watts, above idle. It needs a sensor, and takes at least 7 s a case.
events:
  - energy
