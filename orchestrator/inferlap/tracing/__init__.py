"""Records a program's OpenCL commands, then prints and stores them, for `inferlap trace`."""
