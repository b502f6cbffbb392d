"""Reads a .gguf file into a graph.

The file holds weights and sizes, but no operators: llama.cpp has those in its code. So the graph has an operator for
each weight, and one for each block's attention. These do nearly all the work.
"""

import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gguf

from inferlap.backend import ModelError
from inferlap.graph import Graph, InputRequest, Operator, Tensor, formulas
from inferlap.graph.files import Corrupt, mapped
from inferlap.graph.formulas import Cost
from inferlap.graph.model import Access
from inferlap.graph.phases import DecoderStep
from inferlap_backends.llamacpp.ports import EMBEDDING, HEAD, IDS, LOGITS, ids_input, step_of

_LONGEST_ARRAY = 1024
_FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_ORDER = ("attn_norm", "attn_q", "attn_k", "attn_v", "attn_", "ssm_", "ffn_norm", "ffn_gate", "ffn_up", "")
"""How the names in a block begin, in the order in which they are used. Files list them in any order."""


class _HeaderReader(gguf.GGUFReader):
    """Skips the vocabulary, for which the package takes seconds. It has no public way to do so."""

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type == gguf.GGUFValueType.ARRAY and self.byte_order == "I":
            content = self.data.data
            kind, count = struct.unpack_from("=IQ", content, orig_offs)
            if count > _LONGEST_ARRAY:
                end = orig_offs + 12
                if kind == gguf.GGUFValueType.STRING:
                    for _ in range(count):
                        end += 8 + struct.unpack_from("=Q", content, end)[0]
                else:
                    end += count * self.gguf_scalar_to_np[kind]().itemsize
                return end - orig_offs, [], [], []
        return super()._get_field_parts(orig_offs, raw_type)


def read(parts: Sequence[Path], request: InputRequest) -> Graph:
    step, files = step_of(request), []
    for path in parts:
        with mapped(path, "a GGUF model"):
            try:
                files.append(_HeaderReader(path))
            except (ValueError, LookupError, OverflowError, struct.error) as error:
                raise Corrupt(f"the package gguf cannot read it ({error})") from None
    weights = {each.name: each for file in files for each in file.tensors}
    if EMBEDDING not in weights:
        raise ModelError(f"{parts[0].name} has no {EMBEDDING}, so it is no language model, or not its first part.")
    return _GraphBuilder(files[0], weights, step).graph


class _GraphBuilder:
    """Chains an operator for each weight, in the order in which a token passes them."""

    def __init__(self, file: gguf.GGUFReader, weights: dict[str, gguf.ReaderTensor], step: DecoderStep) -> None:
        self._file, self._step = file, step
        self._tensors = [Tensor(IDS, "int32", (1, step.new), 4 * step.new)]
        self._operators: list[Operator] = []
        self._places: dict[str, int] = {}
        self._last = 0
        self._width, vocabulary = map(int, weights[EMBEDDING].shape[:2])
        in_blocks = sorted(filter(None, map(_place_in_blocks, weights)))
        outside = [name for name in weights if not name.startswith(("blk.", "rope_", HEAD))]
        for name in sorted((each for each in outside if not each.startswith("output")), key=EMBEDDING.__ne__):
            self._apply(name, weights[name], step.new)
        for block, _, name in in_blocks:
            if name.endswith(".attn_output.weight"):
                self._attend(block)
            # Only the last token's logits are wanted, so llama.cpp drops the others after the last attention.
            self._apply(name, weights[name], 1 if block == in_blocks[-1][0] and ".ffn_" in name else step.new)
        for name in (*(each for each in outside if each.startswith("output")), HEAD):
            self._apply(name, weights.get(name) or weights[EMBEDDING], 1)
        self._tensors[self._last] = Tensor(LOGITS, "float32", (1, vocabulary), 4 * vocabulary)
        inputs = (ids_input(step, vocabulary),)
        self.graph = Graph(inputs, tuple(self._tensors), tuple(self._operators), (0,), (self._last,))

    def _apply(self, name: str, weight: gguf.ReaderTensor, rows: int) -> None:
        shape, kind = tuple(map(int, weight.shape[::-1])), weight.tensor_type.name
        dtype = _FLOATS.get(kind, kind.lower())

        output: tuple[int, ...]

        def stored(label: str, sizes: tuple[int, ...]) -> int:
            size_bytes = weight.n_bytes * math.prod(sizes) // weight.n_elements
            return self._tensor(Tensor(label, dtype, sizes, size_bytes, constant=True))

        if "_embd" in name and len(shape) == 2:
            self._add(name, "GET_ROWS", [stored(name, shape)], (rows, shape[1]), Cost(), "part")
        elif name.endswith(".bias") or len(shape) == 1:
            op_type, output = "ADD" if name.endswith(".bias") else "MUL", (rows, shape[-1])
            self._add(name, op_type, [stored(name, shape)], output, formulas.elementwise(output))
        elif "_exps" in name and len(shape) == 3 and (used := self._setting("expert_used_count", 0)):
            # A token reads only the experts that it chooses. Many tokens may choose them all.
            read, output = min(shape[0], used * rows), (rows, used, shape[1])
            cost = formulas.matrix_product(output, shape[2])
            self._add(name, "MUL_MAT_ID", [stored(name, (read, *shape[1:]))], output, cost)
            if idle := shape[0] - read:
                name = f"{name} (idle experts)"
                self._add(name, "NONE", [stored(name, (idle, *shape[1:]))], output, Cost(), "none")
        elif len(shape) == 2 and name.endswith(".weight") and "conv" not in name:
            cost = formulas.matrix_product((rows, shape[0]), shape[1])
            self._add(name, "MUL_MAT", [stored(weight.name, shape)], (rows, shape[0]), cost)
        else:
            self._add(name, "UNKNOWN", [stored(name, shape)], (rows, self._width), None)

    def _attend(self, block: int) -> None:
        name, step = f"blk.{block}.attention", self._step
        if not (heads := self._setting("attention.head_count", block)):
            self._add(name, "ATTENTION", [], (step.new, self._width), None)
            return
        widths = [self._setting(f"attention.{each}_length", block) or self._width // heads for each in ("key", "value")]
        shape = (step.past + step.new, self._setting("attention.head_count_kv", block) or heads, sum(widths))
        cache = self._tensor(Tensor(f"blk.{block}.cache", "float16", shape, formulas.size_bytes("float16", shape)))
        cost = formulas.attention(step.new, step.past + step.new, heads, *widths)
        self._add(name, "ATTENTION", [cache], (step.new, heads * widths[1]), cost)

    def _setting(self, key: str, block: int) -> int:
        """Returns a size from the header, or 0. It may be given for each block."""
        architecture = self._file.get_field("general.architecture")
        field = architecture and self._file.get_field(f"{architecture.contents()}.{key}")
        value = field.contents() if field else 0
        return int(value[min(block, len(value) - 1)] if isinstance(value, list) else value or 0)

    def _tensor(self, tensor: Tensor) -> int:
        if tensor.name not in self._places:
            self._places[tensor.name] = len(self._tensors)
            self._tensors.append(tensor)
        return self._places[tensor.name]

    def _add(
        self,
        name: str,
        op_type: str,
        reads: list[int],
        output: tuple[int, ...],
        cost: Cost | None,
        access: Access = "all",
    ) -> None:
        inputs = (self._last, *reads)
        self._last = self._tensor(Tensor(f"{name} output", "float32", output, 4 * math.prod(output)))
        macs, flops = (cost.macs, cost.flops) if cost else (None, None)
        quantised = any(self._tensors[place].dtype not in _FLOATS.values() for place in reads)
        self._operators.append(Operator(name, op_type, inputs, (self._last,), macs, flops, quantised, access=access))


def _place_in_blocks(name: str) -> tuple[int, int, str] | None:
    """Returns a weight's block, its rank in that block, and its name. None if it is in no block."""
    if not (match := re.fullmatch(r"blk\.(\d+)\.(.*)", name)):
        return None
    return int(match[1]), next(rank for rank, start in enumerate(_ORDER) if match[2].startswith(start)), name
