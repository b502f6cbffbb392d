"""What `inferlap trace` does: it records a program's OpenCL commands, then prints and stores them."""
