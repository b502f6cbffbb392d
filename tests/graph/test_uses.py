"""Valid values for inputs. Each model is also run on them."""

import pytest

from graph.building import onnx_text
from graph.runtimes import onnx_mismatches
from inferlap.graph import ONNX, InputRequest, InputSetting

TABLE = "table = Constant<value = float[5, 1] {1, 2, 3, 4, 5}>()"


def uses_of(folder, text, **request):
    path = onnx_text(folder, text)
    graph = ONNX.read(path, InputRequest(**request))
    assert onnx_mismatches(path, graph) == []
    return {spec.name: spec.use for spec in graph.input_specs}


def test_an_index_suits_the_smallest_table_through_casts_and_offsets(tmp_path):
    uses = uses_of(
        tmp_path,
        f"""main (float[2, 3] ids, float[9] other) => (float[?, ?] a, float[?] b) <int64 two = {{2}}> {{
            {TABLE}
            cast = Cast<to = 7>(ids)
            last = Constant<value_ints = [-1]>()
            flat = Reshape(cast, last)
            moved = Add(two, flat)
            a = Gather(table, moved)
            b = Gather(other, flat)
        }}""",
    )

    assert (uses["ids"].role, uses["ids"].range, uses["other"]) == ("index", (0, 2), None)


def test_an_index_is_found_inside_a_branch(tmp_path):
    uses = uses_of(
        tmp_path,
        f"""main (bool cached, int64[2] ids) => (float[?, ?] y) {{
            {TABLE}
            y = If(cached) <
                then_branch = a () => (float[?, ?] p) {{ p = Gather(table, ids) }},
                else_branch = b () => (float[?, ?] q) {{ q = Identity(table) }}
            >
        }}""",
    )

    assert uses["ids"].range == (0, 4)
    assert (uses["cached"].value, uses["cached"].guessed) == (True, True)


def test_positions_count_up_and_stay_in_their_table(tmp_path):
    text = f"main (int64[1, n] position_ids) => (float[1, n, 1] y) {{ {TABLE} y = Gather(table, position_ids) }}"

    assert uses_of(tmp_path, text, dims={"n": 7})["position_ids"].value == [0, 1, 2, 3, 4, 4, 4]


@pytest.mark.parametrize(
    ("name", "shape", "value"),
    [
        ("attention_mask", "1, 4", 1),
        ("inputMask", "1, 4", 1),
        ("key_padding_mask", "1, 4", 0),
        ("token_type_ids", "1, 4", 0),
        ("sample_rate", "1", 16000),
        ("input_lengths", "1", 9),
        ("unmasked", "1", None),
    ],
)
def test_a_name_decides_where_no_reader_does(tmp_path, name, shape, value):
    text = f"main (float[1, n] x, int64[{shape}] {name}) => (int64[{shape}] y) {{ y = Neg({name}) }}"

    assert getattr(uses_of(tmp_path, text, dims={"n": 9})[name], "value", None) == value


def test_a_divisor_is_never_zero(tmp_path):
    text = "main (int32[4] x, int32[4] by) => (int32[4] y) { y = Div(x, by) }"

    assert uses_of(tmp_path, text)["by"].range[0] >= 1


def test_a_shape_input_fits_its_data_and_the_users_value_wins(tmp_path):
    text = """main (float[4, 6] x, int64[2] size) => (float[?, ?] z) {
        y = Reshape(x, size)
        t = Transpose(y)
        z = MatMul(y, t)
    }"""
    given = InputRequest(inputs={"size": InputSetting(value=[2, 12])})

    assert uses_of(tmp_path, text)["size"].value == [4, 6]
    assert ONNX.read(onnx_text(tmp_path, text), InputRequest()).macs == 4 * 4 * 6
    assert ONNX.read(onnx_text(tmp_path, text), given).macs == 2 * 2 * 12


def test_a_trip_count_stays_within_what_the_loop_indexes(tmp_path):
    text = """main (int64 steps, float[4] x, float start) => (float total) {
        total = Loop(steps, , start) <body = sum (int64 i, bool go, float before) => (bool again, float after) {
            again = Identity(go)
            item = Gather(x, i)
            after = Add(before, item)
        }>
    }"""
    use = uses_of(tmp_path, text)["steps"]

    assert (use.role, use.value, use.guessed) == ("count", 3, True)
