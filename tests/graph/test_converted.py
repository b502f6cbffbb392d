"""Models from TensorFlow's own converter, read at a new size and compared with what LiteRT really computes."""

import numpy as np
import pytest

from graph.runtimes import tflite_mismatches
from inferlap.graph import TFLITE, InputRequest
from support import missing

pytestmark = pytest.mark.slow

BATCH = 3


@pytest.fixture(scope="module")
def tf():
    try:
        import tensorflow
    except ImportError:
        missing("TensorFlow")
    return tensorflow


def converted(tf, folder, function, *specs, sparse=False):
    module = tf.Module()
    module.call = tf.function(function, input_signature=specs, autograph=False)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([module.call.get_concrete_function()], module)
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY] if sparse else []
    path = folder / "model.tflite"
    path.write_bytes(converter.convert())
    return path


def weights(*shape):
    return np.random.default_rng(0).uniform(0.5, 1, shape).astype(np.float32)


def macs_by_type(graph):
    return sorted((operator.op_type, operator.macs) for operator in graph.operators if operator.macs != 0)


def test_every_kind_of_product_is_counted_at_a_new_batch(tf, tmp_path):
    def layers(image):
        batch = tf.shape(image)[0]
        volume = tf.reshape(image, [batch, 3, 3, 10, 4])
        rows = tf.reshape(image, [batch, 90, 4])
        return [
            tf.nn.conv2d(image, weights(3, 2, 4, 5), strides=2, padding="VALID"),
            tf.nn.conv2d(image, weights(3, 3, 2, 6), strides=1, padding="SAME", dilations=2),
            tf.nn.depthwise_conv2d(image, weights(3, 3, 4, 2), strides=[1, 2, 2, 1], padding="SAME"),
            tf.nn.conv2d_transpose(image, weights(2, 2, 7, 4), [batch, 18, 20, 7], strides=2),
            tf.nn.conv3d(volume, weights(2, 3, 2, 4, 5), strides=[1, 1, 1, 2, 1], padding="VALID"),
            tf.nn.conv3d_transpose(volume, weights(2, 2, 2, 3, 4), [batch, 6, 6, 20, 3], strides=2),
            tf.matmul(rows, rows, transpose_a=True),
            tf.matmul(rows, weights(4, 11)),
        ]

    path = converted(tf, tmp_path, layers, tf.TensorSpec([None, 9, 10, 4]))
    graph = TFLITE.read(path, InputRequest(batch=BATCH))

    assert tflite_mismatches(path, graph) == []
    assert macs_by_type(graph) == sorted(
        [
            ("CONV_2D", BATCH * 4 * 5 * 5 * (3 * 2 * 4)),
            ("CONV_2D", BATCH * 9 * 10 * 6 * (3 * 3 * 2)),
            ("DEPTHWISE_CONV_2D", BATCH * 5 * 5 * 8 * (3 * 3)),
            ("TRANSPOSE_CONV", BATCH * 9 * 10 * 4 * (2 * 2 * 7)),
            ("CONV_3D", BATCH * 2 * 1 * 5 * 5 * (2 * 3 * 2 * 4)),
            ("CONV_3D_TRANSPOSE", BATCH * 3 * 3 * 10 * 4 * (2 * 2 * 2 * 3)),
            ("BATCH_MATMUL", BATCH * 4 * 4 * 90),
            ("FULLY_CONNECTED", BATCH * 90 * 11 * 4),
        ]
    )


def test_shapes_follow_through_the_operators_that_move_data(tf, tmp_path):
    def moves(image):
        batch = tf.shape(image)[0]
        blocks = tf.space_to_batch(image, [2, 2], [[1, 1], [0, 2]])
        return [
            image[:, 1:7:2, tf.newaxis, ..., -1],
            tf.slice(image, [0, 1, 2, 0], [-1, 3, -1, 2]),
            *tf.split(image, [1, -1, 2], axis=1),
            *tf.split(image, 2, axis=-1),
            tf.stack(tf.unstack(image, axis=3)[:3], axis=-2),
            tf.pad(image, [[0, 0], [1, 2], [3, 0], [0, 0]], mode="REFLECT"),
            tf.batch_to_space(tf.sin(blocks), [2, 2], [[0, 1], [1, 0]]),
            tf.nn.depth_to_space(tf.cos(tf.nn.space_to_depth(image, 2)), 4),
            tf.image.resize(image, tf.shape(image)[1:3] * 2),
            tf.nn.max_pool2d(image, 3, 2, "SAME"),
            tf.nn.avg_pool2d(image, (2, 3), (1, 2), "VALID"),
            tf.one_hot(tf.argmax(image, axis=2), 5, axis=1),
            tf.math.top_k(image, 2).values,
            tf.reduce_max(image, [1, -1], keepdims=True),
            tf.gather(image, tf.zeros([batch, 2], tf.int32), axis=2, batch_dims=1),
            tf.gather_nd(image, [[0, 1], [0, 2], [0, 3]]),
            tf.tile(tf.range(batch)[:, None], [2, batch]),
            tf.broadcast_to(tf.fill([batch, 1], 1.0), [2, batch, batch + 1]),
            tf.where(image > 0, image, tf.transpose(tf.reduce_sum(image, 0), [0, 1, 2])),
            tf.abs(tf.signal.rfft(image, [4])),
        ]

    path = converted(tf, tmp_path, moves, tf.TensorSpec([None, 8, 6, 4]))
    graph = TFLITE.read(path, InputRequest(batch=BATCH))

    assert tflite_mismatches(path, graph) == []
    assert (graph.macs, graph.uncounted) == (0, ())


def test_sparse_weights_count_as_dense(tf, tmp_path):
    kernel = weights(64, 32) * (np.random.default_rng(1).random((64, 32)) < 0.05)
    filters = kernel.reshape(1, 1, 64, 32)

    def pruned(rows, image):
        return tf.matmul(rows, kernel), tf.nn.conv2d(image, filters, 1, "SAME")

    path = converted(tf, tmp_path, pruned, tf.TensorSpec([1, 64]), tf.TensorSpec([1, 2, 2, 64]), sparse=True)
    graph = TFLITE.read(path, InputRequest())

    assert "DENSIFY" in {operator.op_type for operator in graph.operators}
    assert graph.macs == 64 * 32 * (1 + 4)
    (conv,) = (operator for operator in graph.operators if operator.op_type == "CONV_2D")
    assert graph.tensors[conv.inputs[1]].constant
    assert graph.tensors[conv.inputs[1]].size_bytes == 64 * 32 * 4


def test_inputs_get_values_that_suit_their_readers(tf, tmp_path):
    def reads(ids, divisor, size, repeats):
        embedded = tf.gather(weights(50, 4), tf.cast(tf.reshape(ids, [-1]), tf.int32) + 2)
        total = tf.while_loop(lambda i, _: i < repeats, lambda i, x: (i + 1, x * 2), (0, embedded))[1]
        return tf.reshape(total, size), 100 // divisor

    specs = [([1, 6], "float32", "ids"), ([2], "int32", "divisor"), ([2], "int32", "size"), ([], "int32", "repeats")]
    path = converted(tf, tmp_path, reads, *(tf.TensorSpec(*spec) for spec in specs))
    graph = TFLITE.read(path, InputRequest())

    uses = {spec.aliases[0]: spec.use for spec in graph.input_specs}
    assert uses["ids"].range == (0, 47)
    assert uses["divisor"].range[0] >= 1
    assert uses["size"].value == [6, 4]
    assert (uses["repeats"].role, uses["repeats"].guessed) == ("count", True)
    assert tflite_mismatches(path, graph) == []
