"""TIDL itself is not run here. These tests read its file by the published schema, and
derive scales from the ranges as TI describes."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from support import networks

# Each message's fields, in order. A star marks one that repeats.
MESSAGES = {
    "Net": "num_layers:int32 quant_type:Quant calib_type:Calib layers:Layer*",
    "Layer": "layer_name:string layer_type:string bit_depth:uint32 outputs:Tensor* weights:Tensor* "
    "bias:Tensor* slope:Tensor*",
    "Tensor": "min:float max:float size:uint32 element_type:uint32 scale:double* "
    "zero_point:uint32* value:double*",
}
ENUMS = {"Quant": ["SYMMETRIC", "ASYMMETRIC"], "Calib": ["PERTENSOR", "PERCHANNEL"]}


def parse(path):
    schema = descriptor_pb2.FileDescriptorProto(name="ranges.proto")
    for name, values in ENUMS.items():
        numbered = [{"name": value, "number": i} for i, value in enumerate(values, 1)]
        schema.enum_type.add(name=name, value=numbered)
    for name, fields in MESSAGES.items():
        message = schema.message_type.add(name=name)
        for number, field in enumerate(fields.split(), 1):
            key, kind = field.rstrip("*").split(":")
            label = "LABEL_REPEATED" if field.endswith("*") else "LABEL_OPTIONAL"
            typed = {"type": f"TYPE_{kind.upper()}"} if kind.islower() else {"type_name": kind}
            message.field.add(name=key, number=number, label=label, **typed)
    descriptor = descriptor_pool.DescriptorPool().AddSerializedFile(schema.SerializeToString())
    net = message_factory.GetMessageClass(descriptor.message_types_by_name["Net"])
    return text_format.Parse(path.read_text(), net())


def export(cli, folder, network, *flags):
    """Returns the ranges, the plan's tensors by name, and what the command said."""
    onnx.save(network, folder / "model.onnx")
    shape = [size.dim_value for size in network.graph.input[0].type.tensor_type.shape.dim[1:]]
    samples = np.random.default_rng(0).normal(size=(64, *shape)).astype(np.float32)
    np.save(folder / "calib.npy", samples)
    done = cli("plan", "model.onnx", "--calib", "calib.npy", "--effort=fast", "-o", "out", *flags)
    assert done.returncode == 0, done.stderr
    said = cli("export", "out").stdout
    tensors = json.loads((folder / "out/plan.json").read_text())["tensors"]
    return parse(folder / "out/export/tidl.prototxt"), {t["name"]: t for t in tensors}, said


def derived_scale(entry, bits, power_of_two, symmetric):
    if not symmetric:
        return (entry.max - entry.min) / (2**bits - 1)
    largest = max(-entry.min, entry.max)
    levels = 2 ** (bits - (entry.min < 0))
    return 2 ** np.ceil(np.log2(largest)) / levels if power_of_two else largest / (levels - 1)


@pytest.mark.parametrize("target", ["tidl", "tidl-asymmetric"])
def test_the_ranges_give_the_plans_scales_back(cli, folder, target):
    flags = ("--target", target, "--pin", "head=16")
    net, planned, _ = export(cli, folder, networks.convolutional(), *flags)
    model = onnx.load(folder / "out/export/tidl_float.onnx")
    constants = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
    power_of_two = target == "tidl"

    assert net.num_layers == len(net.layers)
    assert (net.quant_type, net.calib_type) == ((1, 1) if power_of_two else (2, 2))
    assert " ".join(f"{it.layer_name}:{it.layer_type[5:-5]}" for it in net.layers) == (
        "x:Data b:Convolution d:Convolution e:Convolution f:EltWise g:Deconv2D h:Convolution "
        "i:Flatten y:InnerProduct y:Data"
    )
    for layer in net.layers:
        (entry,), tensor = layer.outputs, planned[layer.layer_name]
        (scale,), (zero_point,) = tensor["scale"], tensor["zero_point"]
        derived = derived_scale(entry, tensor["bits"], power_of_two, zero_point == 0)
        assert derived == pytest.approx(scale, rel=1e-6)
        assert zero_point == 0 or round(-entry.min / derived) == zero_point
        assert (entry.element_type in (2, 3)) == (tensor["bits"] == 16)
    weighted = [layer for layer in net.layers if layer.weights]
    nodes = [node for node in model.graph.node if len(node.input) > 1 and node.op_type != "Add"]
    for layer, node in zip(weighted, nodes, strict=True):
        (entry,), tensor = layer.weights, planned[node.input[1]]
        derived = derived_scale(entry, tensor["bits"], power_of_two, True)
        assert derived == pytest.approx(max(tensor["scale"]), rel=1e-6)
        assert 1 / np.array(entry.scale) == pytest.approx(tensor["scale"])
        assert (entry.element_type == 3) == (tensor["bits"] == 16)
        for bias, name in zip(layer.bias, node.input[2:], strict=True):
            assert bias.size == len(bias.value)
            assert np.array_equal(np.float32(bias.value), constants[name])
    options = json.loads((folder / "out/export/tidl.json").read_text())
    assert options["advanced_options:quantization_scale_type"] == (1 if power_of_two else 4)
    assert model.ir_version <= 8


def test_the_ranges_of_float_tensors_hold_their_values(cli, folder):
    net, planned, said = export(cli, folder, networks.gated(), "--target", "tidl")
    ranges = {layer.layer_name: layer.outputs[0] for layer in net.layers}
    floats = [name for name in ranges if planned.get(name, {"bits": 32})["bits"] == 32]
    assert floats == list("bcdefy")
    assert "no range" not in said
    simulation = onnx.load(folder / "out/model.onnx")
    simulation.graph.output.extend(onnx.ValueInfoProto(name=name) for name in floats[:-1])

    # These inputs drive the first layer's output to both ends of its range.
    feed = {"x": 10 * np.load(folder / "calib.npy")}
    results = onnxruntime.InferenceSession(simulation.SerializeToString()).run(floats, feed)

    for name, values in zip(floats, results, strict=True):
        low, high = ranges[name].min, ranges[name].max
        assert low - 1e-5 <= values.min() and values.max() <= high + 1e-5
        assert name == "y" or max(-low, high) < 2 * np.abs(values).max()


def test_a_tensor_without_a_range_is_named_and_odd_names_survive(cli, folder):
    network = networks.perceptron()
    odd = 'a "tan\\gent"\n¼'
    network.graph.node[-1].output[0] = "z"
    network.graph.node.append(onnx.helper.make_node("Tan", ["z"], [odd]))
    network.graph.output[0].name = odd

    net, _, said = export(cli, folder, network, "--target", "tidl")

    assert "no range for 1 of the tensors" in said
    assert net.layers[-1].layer_name == odd
    assert not net.layers[-1].outputs[0].HasField("max")
