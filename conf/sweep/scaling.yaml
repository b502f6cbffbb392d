# How a model scales with threads: inferlap run sweep=scaling model=FILE
name: scaling
matrix:
  model: mobilenet_v1
  threads: [1, 2, 4, all]
profile: false
