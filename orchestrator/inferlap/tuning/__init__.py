"""What `inferlap tune` does: it builds a space of cases, races them, and tells how to set up the winner."""
