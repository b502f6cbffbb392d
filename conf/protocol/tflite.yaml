# The stopping rule of TensorFlow Lite's benchmark_model.
name: tflite
loop: tflite
num_runs: 50
min_secs: 1
max_secs: 150
warmup_runs: 1
warmup_min_secs: 0.5
