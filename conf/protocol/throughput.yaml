# Inferences a second, with every stream running back to back.
name: throughput
loop: throughput
duration_secs: 6
max_secs: 600
min_rounds: 6
turns: 8
