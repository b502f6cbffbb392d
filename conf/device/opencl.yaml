# An OpenCL device. A case that launches no kernel is unsupported.
name: opencl
