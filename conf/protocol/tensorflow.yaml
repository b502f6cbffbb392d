# The stopping rule of TensorFlow's benchmark_model.
name: tensorflow
loop: tensorflow
num_runs: 1000
min_secs: 0
max_secs: 10
warmup_runs: 1
warmup_min_secs: 0
