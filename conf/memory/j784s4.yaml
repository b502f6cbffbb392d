# The first C7x core of TI's J784S4, with the shares that the linker map of TI's vision_apps gives it.
levels:
  - {name: L2, size_bytes: 448KiB}
  - {name: MSMC, size_bytes: 3MiB}
  - {name: DDR}
