"""Writes small models of the kinds that the backend must handle. A program, so that TensorFlow is imported once."""

import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
folder = Path(sys.argv[1])


def weights(*shape):
    return tf.constant(np.random.default_rng(0).uniform(-0.1, 0.1, shape), tf.float32)


def frozen(build):
    with tf.Graph().as_default() as graph:
        build()
    (folder / f"{build.__name__}.pb").write_bytes(graph.as_graph_def().SerializeToString())


@frozen
def pinned():
    with tf.device("/job:worker/task:1/device:GPU:0"):
        tf.nn.relu(tf.matmul(v1.placeholder(tf.float32, [None, 32], "x"), weights(32, 16)), "y")


@frozen
def no_input():
    tf.matmul(weights(64, 64), weights(64, 64), name="product")


@frozen
def fixed_batch():
    tf.matmul(v1.placeholder(tf.float32, [1, 8], "x"), weights(8, 4), name="y")


@frozen
def embedding():
    rows = tf.gather(weights(7, 8), v1.placeholder(tf.int32, [None, 50], "ids"))
    tf.einsum("btd,de->bte", rows, weights(8, 3), name="y")


@frozen
def shapeless():
    tf.nn.max_pool2d(v1.placeholder(tf.float32, None, "x"), 2, 2, "VALID", name="y")


@frozen
def transposed():
    source = v1.placeholder(tf.float32, [1, 4, 4, 6], "x")
    tf.nn.conv2d_transpose(source, weights(3, 3, 2, 6), [1, 8, 8, 2], 2, name="y")


@frozen
def unfrozen():
    tf.matmul(v1.placeholder(tf.float32, [1, 8], "x"), v1.get_variable("w", [8, 4]), name="y")


def loop():
    matrix = weights(8, 8)
    start = v1.placeholder(tf.float32, [1, 8], "x")
    tf.identity(tf.while_loop(lambda i, _: i < 5, lambda i, x: (i + 1, tf.matmul(x, matrix)), (0, start))[1], "y")


frozen(loop)
v1.disable_control_flow_v2()
loop.__name__ = "old_loop"
frozen(loop)
v1.enable_control_flow_v2()


def branch():
    x, wide, narrow = v1.placeholder(tf.float32, [None, 8], "x"), weights(8, 6), weights(8, 2)
    chosen = tf.cond(v1.placeholder(tf.bool, [], "wide"), lambda: x @ wide, lambda: x @ narrow)
    tf.identity(chosen, "y")


frozen(branch)
v1.disable_control_flow_v2()
branch.__name__ = "old_branch"
frozen(branch)
v1.enable_control_flow_v2()


@frozen
def noisy():
    start = v1.placeholder(tf.float32, [1, 8], "x")
    tf.identity(tf.while_loop(lambda i, _: i < 5, lambda i, x: (i + 1, x + tf.random.normal([8])), (0, start))[1], "y")


@frozen
def recording():
    signal = v1.placeholder(tf.float32, [None, 2], "waveform")[None]
    tf.reduce_mean(tf.nn.conv1d(signal, weights(9, 2, 8), 1, "SAME"), 1, name="y")


@frozen
def speech():
    frames = tf.cast(200 / v1.placeholder(tf.float32, [], "speed"), tf.int32)
    tf.matmul(tf.tile(v1.placeholder(tf.float32, [1, 16], "style"), [frames, 1]), weights(16, 32), name="y")


@frozen
def tied():
    table = weights(1000, 16)
    tf.matmul(tf.gather(table, v1.placeholder(tf.int32, [4], "ids")), tf.transpose(table), name="y")


@frozen
def bfloat16():
    tf.matmul(tf.cast(v1.placeholder(tf.bfloat16, [1, 16], "x"), tf.float32), weights(16, 8), name="y")


with tf.Graph().as_default() as exported:
    tf.matmul(v1.placeholder(tf.float32, [1, 8], "x"), weights(8, 4), name="y")
stale = exported.as_graph_def(add_shapes=True)
stale.node[0].attr["shape"].shape.dim[0].size = -1
del stale.node[0].attr["_output_shapes"]
(folder / "stale.pb").write_bytes(stale.SerializeToString())

custom = v1.GraphDef.FromString((folder / "fixed_batch.pb").read_bytes())
custom.node.add(name="boxes", op="TFLite_Detection_PostProcess", input=["y"])
(folder / "custom_tail.pb").write_bytes(custom.SerializeToString())


class TwoSignatures(tf.Module):
    def __init__(self):
        self.wide, self.narrow = tf.Variable(weights(8, 32)), tf.Variable(weights(4, 2))

    @tf.function(input_signature=[tf.TensorSpec([None, 8], name="x")])
    def encode(self, x):
        return {"code": x @ self.wide}

    @tf.function(input_signature=[tf.TensorSpec([None, 8], name="x")])
    def second_half(self, x):
        return {"score": tf.split(x, 2, axis=1)[1] @ self.narrow}


module = TwoSignatures()
tf.saved_model.save(module, str(folder / "two"), {"encode": module.encode, "second_half": module.second_half})

layers = keras.layers
keras.Sequential(
    [keras.Input((8, 8, 3)), layers.Conv2D(4, 3), layers.Dropout(0.5), layers.Flatten(), layers.Dense(5)]
).save(folder / "small.keras")
dense = keras.Sequential([keras.Input((16,)), layers.Dense(8)])
dense.save(folder / "dense.h5")
(folder / "dense.h5").rename(folder / "DENSE.H5")
dense.save_weights(folder / "dense.weights.h5")
doubling = keras.Sequential([keras.Input((4,)), layers.Lambda(lambda x: x * 2)])
doubling.save(folder / "lambda.h5")
doubling.save(folder / "lambda.keras")
