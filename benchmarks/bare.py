"""What a careful person writes without a harness: `python bare.py MODEL THREADS [medians]`. It imports no inferlap.

For each line of input it warms up, runs for that many seconds, and prints JSON: the mean time of an inference in each
block of about 5 ms, and the process's peak memory. With `medians` it times each inference, and gives each
block's median.
"""

import json
import os
import sys
from statistics import median
from time import perf_counter

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
import numpy as np


def values(shape, dtype):
    rng = np.random.default_rng(0)
    return rng.random(shape, np.float32) if dtype == np.float32 else rng.integers(-128, 128, shape).astype(dtype)


def litert(path, threads):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=threads)
    interpreter.allocate_tensors()
    for each in interpreter.get_input_details():
        interpreter.set_tensor(each["index"], values(each["shape"], each["dtype"]))
    return interpreter.invoke, ()


def onnxruntime(path, threads):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = ort.InferenceSession(path, options)
    feed = {each.name: values(each.shape, np.float32) for each in session.get_inputs()}
    binding = session.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for each, array in zip(session.get_outputs(), session.run(None, feed), strict=True):
        binding.bind_ortvalue_output(each.name, ort.OrtValue.ortvalue_from_numpy(array))
    return session.run_with_iobinding, (binding,)


def pytorch(path, threads):
    import torch

    torch.set_num_threads(threads)
    program = torch.export.load(path)
    (example,), _ = program.example_inputs
    return torch.inference_mode()(program.module()), (torch.rand(example.shape),)


def executorch(path, threads):
    import torch
    from executorch.extension.pybindings import portable_lib
    from executorch.runtime import Runtime

    portable_lib._unsafe_reset_threadpool(threads)
    method = Runtime.get().load_program(path).load_method("forward")
    return method.execute, ([torch.rand(method.metadata.input_tensor_meta(0).sizes())],)


RUNTIMES = {"tflite": litert, "onnx": onnxruntime, "pt2": pytorch, "pte": executorch}


def main(path, threads, medians):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    run, arguments = RUNTIMES[path.rpartition(".")[2]](path, threads)

    def median_block(count):
        times = []
        for _ in range(count):
            began = perf_counter()
            run(*arguments)
            times.append(perf_counter() - began)
        return median(times)

    def block(count):
        began = perf_counter()
        if arguments:
            (binding,) = arguments
            for _ in range(count):
                run(binding)
        else:
            for _ in range(count):
                run()
        return (perf_counter() - began) / count

    def blocks_us(secs):
        found, deadline = [], perf_counter() + secs
        while perf_counter() < deadline:
            found.append((median_block if medians else block)(count) * 1e6)
        return found

    block(1)
    count = max(1, int(0.005 / block(max(1, int(0.02 / block(1))))))
    for line in sys.stdin:
        blocks_us(0.02)
        print(json.dumps({"blocks_us": blocks_us(float(line)), "peak_rss_bytes": peak_rss_bytes()}), flush=True)


def peak_rss_bytes():
    """getrusage would report the parent's peak, which survives exec."""
    with open("/proc/self/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), "medians" in sys.argv[3:])
