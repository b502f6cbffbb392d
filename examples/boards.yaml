# Measures every case on each target. Put in your own addresses, and try them with `inferlap doctor boards.yaml`.
model: mobilenet_v1
threads: [1, 4]
target:
  - local
  - {address: "ssh://pi@kitchen", python: env}   # A virtual environment with ai-edge-litert, in the board's home.
  - {address: "adb://", library: libtensorflowlite_jni.so}   # Or your app's .apk, or the runtime's .aar.
