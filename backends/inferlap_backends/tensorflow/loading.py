"""Loads a model into a TensorFlow session with the case's threads and device."""

from typing import Any

import tensorflow as tf

from inferlap.backend import ModelError, Setup
from inferlap_backends.tensorflow.formats import FROZEN, KERAS_NAMES
from inferlap_backends.tensorflow.graphdef import files
from inferlap_backends.tensorflow.graphdef.pruning import PrunedGraph, of_graph, of_signature

v1 = tf.compat.v1


def load(setup: Setup) -> tuple[Any, PrunedGraph]:
    """A TensorFlow session that holds the model, and the part of its graph that the case runs."""
    if setup.format == FROZEN.name:
        pruned = of_graph(files.graph_def(setup.path, v1.GraphDef), setup.request)
        session = v1.Session(graph=tf.Graph(), config=_config(setup, pruned))
        with session.graph.as_default():
            v1.import_graph_def(_runnable(pruned, setup.device), name="")
        return session, pruned
    folder = setup.built if setup.format in KERAS_NAMES and setup.built else setup.path
    meta_graph = files.meta_graph(folder)
    pruned = of_signature(meta_graph, setup.request)
    session = v1.Session(graph=tf.Graph(), config=_config(setup, pruned))
    # This loader restores no Python objects, so it reads the older Keras exports that tf.saved_model.load fails on.
    with session.graph.as_default():
        v1.saved_model.load(session, meta_graph.meta_info_def.tags, str(folder), clear_devices=setup.device == "cpu")
    return session, pruned


def _config(setup: Setup, pruned: PrunedGraph) -> Any:
    config = v1.ConfigProto(
        intra_op_parallelism_threads=_threads(setup, "intra_op_threads"),
        inter_op_parallelism_threads=_threads(setup, "inter_op_threads", also=-1),
        allow_soft_placement=True,
        device_count={"GPU": 0} if setup.device == "cpu" else {},
    )
    # By default the first trial of a round would take all of the GPU's memory.
    config.gpu_options.allow_growth = True
    if pruned.constant_outputs:
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        rewrites = config.graph_options.rewrite_options
        rewrites.constant_folding = rewrites.OFF
    return config


def _threads(setup: Setup, option: str, also: int = 1) -> int:
    count: int | None = setup.options.get(option)
    if count is not None and count < 1 and count != also:
        raise ModelError(f"backend.{option}={count} is not a thread count. Give 1 or more, or leave it to `threads`.")
    return setup.threads if count is None else count


def _runnable(pruned: PrunedGraph, device: str) -> Any:
    """The graph without the nodes after the outputs, which may be operators that TensorFlow lacks."""
    graph_def, top = pruned.graph.graph_def, pruned.graph.top
    stack = [*(port.node for port in pruned.fetches.values()), *pruned.targets]
    kept: set[str] = set()
    while stack:
        if (name := stack.pop()) not in kept:
            kept.add(name)
            stack += [*(port.node for port in top[name].inputs), *top[name].after]
    runnable = v1.GraphDef(versions=graph_def.versions, library=graph_def.library)
    runnable.node.extend(node for node in graph_def.node if node.name in kept)
    for node in runnable.node:
        # Soft placement moves a node off a missing device, but not off the training cluster's job or task.
        spec = tf.DeviceSpec.from_string(node.device).replace(job=None, replica=None, task=None)
        node.device = "" if device == "cpu" else spec.to_string()
        if "_class" in node.attr and any(
            at.decode().removeprefix("loc:@") not in kept for at in node.attr["_class"].list.s
        ):
            del node.attr["_class"]
    return runnable
