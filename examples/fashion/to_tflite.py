"""Writes model.tflite beside this file: the network of model.onnx, with its batch norms folded.

Needs ai-edge-litert, onnx and numpy.
"""

from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

RELU = schema.ActivationFunctionType.RELU


def table(kind: str, **fields: Any) -> Any:
    made = getattr(schema, f"{kind}T")()
    for name, value in fields.items():
        getattr(made, name)  # Catches a misspelt field.
        setattr(made, name, value)
    return made


class Graph:
    """A float TFLite model under construction. A tensor is its index, or an array if constant."""

    def __init__(self, name: str, shape: tuple[int, ...]) -> None:
        self.main = table("SubGraph", tensors=[], operators=[], name="main")
        self.model = table("Model", version=3, subgraphs=[self.main], operatorCodes=[])
        self.model.buffers = [table("Buffer")]
        self.input = self.tensor(name, shape=list(shape))
        self.main.inputs = [self.input]

    def tensor(self, name: str, dtype: str = "float32", **fields: Any) -> int:
        element = getattr(schema.TensorType, dtype.upper())
        self.main.tensors.append(table("Tensor", name=name, type=element, **fields))
        return len(self.main.tensors) - 1

    def buffer(self, data: bytes) -> int:
        self.model.buffers.append(table("Buffer", data=np.frombuffer(data, np.uint8)))
        return len(self.model.buffers) - 1

    def constant(self, values: Any, name: str = "") -> int:
        array = np.asarray(values)
        narrower = {"float64": "float32", "int64": "int32"}
        array = array.astype(narrower.get(array.dtype.name, array.dtype))
        buffer = self.buffer(array.tobytes())
        return self.tensor(name, array.dtype.name, shape=list(array.shape), buffer=buffer)

    def op(
        self, code: str, inputs: list[Any], options: str = "", name: str = "", **fields: Any
    ) -> int:
        """Returns the first output. `dtypes` lists the outputs' types; other fields are options."""
        number = getattr(schema.BuiltinOperator, code)
        self.model.operatorCodes.append(
            table("OperatorCode", builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        )
        operator = table("Operator", opcodeIndex=len(self.model.operatorCodes) - 1)
        operator.inputs = [x if isinstance(x, int) else self.constant(x) for x in inputs]
        operator.outputs = [self.tensor(name, dtype) for dtype in fields.pop("dtypes", ["float32"])]
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = table(f"{options}Options", **fields)
        self.main.operators.append(operator)
        return operator.outputs[0]

    def pack(self) -> bytes:
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def finish(self, output: int) -> bytes:
        """Adds a signature, and the shapes that LiteRT finds on a run."""
        self.main.outputs = [output]
        inputs, outputs = (
            [table("TensorMap", name=self.main.tensors[t].name, tensorIndex=t)]
            for t in (self.input, output)
        )
        self.model.signatureDefs = [
            table("SignatureDef", signatureKey="serving_default", inputs=inputs, outputs=outputs)
        ]
        version = self.buffer(b"1.14.0".ljust(16, b"\0"))
        self.model.metadata = [table("Metadata", name="min_runtime_version", buffer=version)]
        runtime = Interpreter(
            model_content=self.pack(),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        runtime.allocate_tensors()
        runtime.set_tensor(self.input, np.ones(self.main.tensors[self.input].shape, np.float32))
        runtime.invoke()
        for tensor, found in zip(self.main.tensors, runtime.get_tensor_details(), strict=False):
            tensor.shape = found["shape"].tolist()
        return self.pack()


def main() -> None:
    import onnx

    here = Path(__file__).parent
    constants = onnx.load(here / "model.onnx").graph.initializer
    trained = {constant.name: onnx.numpy_helper.to_array(constant) for constant in constants}
    graph = Graph("image", (1, 1, 28, 28))

    def block(name: str, x: int, stride: int = 1, activation: int = RELU) -> int:
        gain = trained[f"{name}.1.weight"] / np.sqrt(trained[f"{name}.1.running_var"] + 1e-5)
        bias = trained[f"{name}.1.bias"] - gain * trained[f"{name}.1.running_mean"]
        weights = trained[f"{name}.0.weight"] * gain[:, None, None, None]
        fields = {"strideW": stride, "strideH": stride, "fusedActivationFunction": activation}
        if stride > 1:  # SAME would put all the padding on one side.
            x = graph.op("PAD", [x, [[0, 0], [1, 1], [1, 1], [0, 0]]], "Pad", f"{name}.padded")
            fields["padding"] = schema.Padding.VALID
        code, options, order = "CONV_2D", "Conv2D", (0, 2, 3, 1)
        if name == "depthwise":
            code, options, order = "DEPTHWISE_CONV_2D", "DepthwiseConv2D", (1, 2, 3, 0)
            fields["depthMultiplier"] = 1
        parameters = [
            graph.constant(weights.transpose(order), f"{name}.weight"),
            graph.constant(bias, f"{name}.bias"),
        ]
        return graph.op(code, [x, *parameters], options, f"{name}.output", **fields)

    # With one channel, NCHW is NHWC, so the two models take the same samples.
    x = block("stem", graph.op("RESHAPE", [graph.input, [-1, 28, 28, 1]], name="pixels"), 2)
    branch = block("branch2", block("branch1", x), activation=0)
    x = graph.op("ADD", [x, branch], "Add", "sum", fusedActivationFunction=RELU)
    x = block("pointwise", block("depthwise", block("down", x, 2)))
    x = graph.op("MEAN", [x, [1, 2]], "Reducer", "features")
    dense = [graph.constant(trained[name], name) for name in ("classify.weight", "classify.bias")]
    x = graph.op("FULLY_CONNECTED", [x, *dense], "FullyConnected", "logits")
    x = graph.op("SOFTMAX", [x], "Softmax", "probabilities", beta=1.0)
    (here / "model.tflite").write_bytes(graph.finish(x))


if __name__ == "__main__":
    main()
