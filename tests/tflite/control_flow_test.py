"""Operators that run other graphs, or whose results' sizes depend on the data. They stay float."""

import boards
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from operators import ROOT, Graph, build, conv, noise, reseed, steady, table
from runtimes import plan, run_litert, run_onnx, sqnr

BINARY = ROOT / "build" / "quantplan"
SAMPLES = np.random.default_rng(1).normal(size=(48, 8, 6, 4)).astype(np.float32)
IMAGE = ("float32", [1, 8, 6, 4])


def add_graph(g, ports, compute):
    """Returns the index of a new graph. `compute` gives its outputs from its inputs."""
    main, g.main = g.main, table("SubGraph", tensors=[], operators=[])
    g.main.inputs = [g.tensor("", dtype, shape=shape) for dtype, shape in ports]
    g.main.outputs = compute(*g.main.inputs)
    g.model.subgraphs.append(g.main)
    g.main = main
    return len(g.model.subgraphs) - 1


def shaped(g, tensor, shape):
    g.main.tensors[tensor].shape = shape
    return tensor


def dense(g, x, inputs, shape):
    weights = [noise(shape[-1], inputs), noise(shape[-1])]
    return shaped(
        g, g.op("FULLY_CONNECTED", [x, *weights], "FullyConnected", keepNumDims=True), shape
    )


def counted_loop(g, rounds, variables, ports, step):
    """Returns the last variables. `step` gives the next from the round's number and them."""

    def goes_on(i, *_):
        return [g.op("LESS", [i, np.array(rounds)], dtypes=["bool"])]

    def body(i, *rest):
        return [g.op("ADD", [i, np.array(1)], "Add", dtypes=["int32"]), *step(i, *rest)]

    ports = [("int32", []), *ports]
    graphs = {
        "condSubgraphIndex": add_graph(g, ports, goes_on),
        "bodySubgraphIndex": add_graph(g, ports, body),
    }
    dtypes = [dtype for dtype, _ in ports]
    first = g.op("WHILE", [np.array(0), *variables], "While", dtypes=dtypes, **graphs)
    return [first + 1 + i for i in range(len(variables))]


def recurrence(g, x):
    """As Keras exports a recurrent layer that TFLite has no operator for."""

    def step(i, rows, state):
        row = shaped(g, g.op("GATHER", [rows, i], "Gather"), [1, 24])
        total = g.op("ADD", [dense(g, row, 24, [1, 5]), dense(g, state, 5, [1, 5])], "Add")
        return [rows, shaped(g, g.op("TANH", [total]), [1, 5])]

    variables = [g.op("RESHAPE", [x, [8, 1, 24]]), np.zeros((1, 5))]
    return counted_loop(g, 8, variables, [("float32", [8, 1, 24]), ("float32", [1, 5])], step)[1]


def nested_loops(g, x):
    def inner(_, y):
        return [shaped(g, g.op("MUL", [y, [0.9]], "Mul"), IMAGE[1])]

    def outer(_, y):
        (shrunk,) = counted_loop(g, 2, [y], [IMAGE], inner)
        return [dense(g, shaped(g, shrunk, IMAGE[1]), 4, IMAGE[1])]

    return counted_loop(g, 3, [x], [IMAGE], outer)[0]


def branch(g, x):
    total = g.op("SUM", [steady(g), [0, 1, 2, 3]], "Reducer")
    is_dark = g.op("LESS", [total, np.array(-96.5)], dtypes=["bool"])
    graphs = {
        "thenSubgraphIndex": add_graph(g, [IMAGE], lambda y: [dense(g, y, 4, IMAGE[1])]),
        "elseSubgraphIndex": add_graph(
            g, [IMAGE], lambda y: [shaped(g, g.op("NEG", [y]), IMAGE[1])]
        ),
    }
    return g.op("IF", [is_dark, x], "If", **graphs)


def composite(g, x):
    def gate(y):
        opening = shaped(g, g.op("LOGISTIC", [y]), IMAGE[1])
        return [shaped(g, g.op("MUL", [y, opening], "Mul"), IMAGE[1])]

    decomposition = add_graph(g, [IMAGE], gate)
    y = g.op("STABLEHLO_COMPOSITE", [x])
    operator = g.main.operators[-1]
    operator.builtinOptions2Type = schema.BuiltinOptions2.StableHLOCompositeOptions
    operator.builtinOptions2 = table(
        "StableHLOCompositeOptions",
        name="example.gate",
        decompositionSubgraphIndex=decomposition,
        compositeAttributes=[0, 0, 1],
    )
    return y


def masked_mean(g, x):
    is_bright = g.op("GREATER", [steady(g), np.array(0.0)], dtypes=["bool"])
    chosen = g.op("GATHER_ND", [x, g.op("WHERE", [is_bright], dtypes=["int64"])])
    return g.op("ADD", [x, g.op("MEAN", [chosen, [0]], "Reducer")], "Add")


def unique_levels(g, x):
    levels = g.op(
        "UNIQUE", [g.op("RESHAPE", [steady(g), [-1]])], "Unique", dtypes=["float32", "int32"]
    )
    again = g.op("RESHAPE", [g.op("GATHER", [levels, levels + 1], "Gather"), IMAGE[1]])
    order = g.op("RESHAPE", [g.op("CAST", [levels + 1]), IMAGE[1]])
    return g.op("ADD_N", [x, again, order])


CASES = {
    "WHILE": recurrence,
    "WHILE nested": nested_loops,
    "IF": branch,
    "STABLEHLO_COMPOSITE": composite,
    "WHERE": masked_mean,
    "UNIQUE": unique_levels,
}


@pytest.mark.parametrize("name", CASES)
def test_the_layers_around_it_are_quantized(tmp_path, name):
    reseed()
    source, calibration = tmp_path / "source.tflite", tmp_path / "calib.npy"
    source.write_bytes(build(CASES[name]))
    np.save(calibration, SAMPLES)
    reference = run_litert(source, SAMPLES, "builtin")["y"]

    def simulated(options):
        flags = ["--calib", calibration, "--effort", "fast", "--threads", 1, *options.split()]
        plan(BINARY, source, tmp_path, *flags)
        return sqnr(reference, run_onnx(tmp_path / "model.onnx", SAMPLES)["y"])

    assert simulated("--target tflite --pin *=float") > 80
    assert simulated("--target onnx --weight-bits 8") > 20
    expected = simulated("--target tflite --weight-bits 8")
    written = tmp_path / "model.tflite"
    assert 20 < expected < 60
    assert sqnr(reference, run_litert(written, SAMPLES)["y"]) == pytest.approx(expected, abs=2)
    assert not {"CONV_2D", "FULLY_CONNECTED"} & set(boards.float_operators(written))
    with pytest.raises(RuntimeError, match=f"{name.split()[0]} .* use --target tflite"):
        simulated("--target tflite-micro")


def test_a_final_loop_is_no_decision_for_having_a_counter(tmp_path):
    reseed()
    graph = Graph("x", (1, 8, 6, 4))
    state = recurrence(graph, conv(4)(graph, graph.input))
    graph.main.tensors[state].name = "y"
    source, calibration = tmp_path / "source.tflite", tmp_path / "calib.npy"
    source.write_bytes(graph.finish(state))
    np.save(calibration, SAMPLES)

    report = plan(BINARY, source, tmp_path, "--calib", calibration, "--target", "tflite")

    assert list(report["accuracy"]["measured"]["sqnr_db"]) == ["y"]


@pytest.mark.parametrize("code", ["RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"])
def test_random_numbers_stay_random_and_count_as_no_error(tmp_path, code):
    def jitter(g, x):
        return g.op("ADD", [x, g.op(code, [IMAGE[1]], "Random", seed=1, seed2=2)], "Add")

    reseed()
    source, calibration = tmp_path / "source.tflite", tmp_path / "calib.npy"
    source.write_bytes(build(jitter))
    np.save(calibration, SAMPLES)

    report = plan(BINARY, source, tmp_path, "--calib", calibration, "--target", "tflite")

    # With its seeds, LiteRT draws the same numbers in both files.
    outputs = [run_litert(file, SAMPLES)["y"] for file in (source, tmp_path / "model.tflite")]
    assert report["accuracy"]["measured"]["sqnr_db"]["y"] == pytest.approx(sqnr(*outputs), abs=2)
    assert sqnr(*outputs) > 25
