"""The field numbers and type names of onnx.proto that inferlap needs."""

DTYPES = """
    unknown float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 complex128
    bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4 float4_e2m1fn float8_e8m0fnu uint2
    int2
""".split()  # noqa: SIM905
"""The names of the element types, in the order of `TensorProto.DataType`."""


# Each message's fields, by their number.
class ModelField:
    IR_VERSION, GRAPH, OPSETS, FUNCTIONS = 1, 7, 8, 25


class GraphField:
    NODES, INITIALIZERS, INPUTS, OUTPUTS, VALUE_INFOS, SPARSE_INITIALIZERS = 1, 5, 11, 12, 13, 15


class FunctionField:
    NAME, INPUTS, OUTPUTS, NODES, DOMAIN, DEFAULTS, OVERLOAD = 1, 4, 5, 7, 10, 11, 13


class NodeField:
    INPUTS, OUTPUTS, NAME, OP_TYPE, ATTRIBUTES, DOMAIN, OVERLOAD, METADATA = 1, 2, 3, 4, 5, 7, 8, 9


class AttributeField:
    NAME, FLOAT, INT, TEXT, TENSOR, GRAPH, FLOATS, INTS, TYPE, REFERENCE, SPARSE = 1, 2, 3, 4, 5, 6, 7, 8, 20, 21, 22


class TensorField:
    DIMS, TYPE, FLOATS, INT32S, INT64S, NAME, RAW, DOUBLES, UINT64S, EXTERNAL = 1, 2, 4, 5, 7, 8, 9, 10, 11, 13
    STRINGS = 6


class SparseField:
    VALUES, INDICES, DIMS = 1, 2, 3


class PairField:
    """The fields of a value's name and type, an opset's domain and version, and an entry of external data."""

    KEY, VALUE = 1, 2


class TypeField:
    TENSOR, OPTIONAL = 1, 9
    ELEMENT, SHAPE = 1, 2
    DIMS = 1
    DIM_SIZE, DIM_NAME = 1, 2
