"""A decoder wired as Whisper's is, with random weights and only operators that TensorRT 8.5 has."""

import numpy as np
import onnx
from onnx import TensorProto, helper

WHISPER_TINY = {"width": 384, "heads": 6, "layers": 4, "words": 51865, "sounds": 1500}


class _Writer:
    def __init__(self, width, heads):
        self.width, self.heads = width, heads
        self.nodes, self.weights, self.module = [], [], ""
        self.random = np.random.default_rng(0)

    def op(self, operator, *inputs, child="", result=None, **attributes):
        name = f"{self.module}{child}/{operator}_{len(self.nodes)}"
        result = result or f"t{len(self.nodes)}"
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, inputs, [result], name, **attributes))
        return result

    def constant(self, values):
        self.weights.append(
            onnx.numpy_helper.from_array(np.asarray(values), f"w{len(self.weights)}")
        )
        return self.weights[-1].name

    def weight(self, *shape):
        return self.random.standard_normal(shape, np.float32) / np.float32(shape[0] ** 0.5)

    def linear(self, x, child, rows=None, columns=None):
        weight = self.weight(rows or self.width, columns or self.width)
        product = self.op("MatMul", x, weight, child=f"/{child}")
        return self.op("Add", product, self.weight(weight.shape[1]), child=f"/{child}")

    def norm(self, x):
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", centred, np.float32(2)), axes=[-1])
        scaled = self.op(
            "Div", centred, self.op("Sqrt", self.op("Add", variance, np.float32(1e-5)))
        )
        return self.op(
            "Add", self.op("Mul", scaled, self.weight(self.width)), self.weight(self.width)
        )

    def in_heads(self, x, child):
        shape = np.array([1, -1, self.heads, self.width // self.heads])
        return self.op(
            "Transpose", self.op("Reshape", self.linear(x, child), shape), perm=[0, 2, 1, 3]
        )

    def attend(self, x, normed, keys, values):
        queries = self.op("Mul", self.in_heads(normed, "q_proj"), np.float32(0.125))
        scores = self.op("MatMul", queries, self.op("Transpose", keys, perm=[0, 1, 3, 2]))
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), values)
        joined = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        joined = self.op("Reshape", joined, np.array([1, -1, self.width]))
        return self.op("Add", x, self.linear(joined, "out_proj"))

    def layer(self, x, number):
        self.module = f"/layers.{number}/self_attn"
        normed, caches = self.norm(x), []
        for kind in "key", "value":
            past, new = f"past.{number}.{kind}", self.in_heads(normed, f"{kind[0]}_proj")
            caches.append(self.op("Concat", past, new, axis=2, result=f"present.{number}.{kind}"))
        x = self.attend(x, normed, *caches)
        self.module = f"/layers.{number}/encoder_attn"
        x = self.attend(x, self.norm(x), *(self.in_heads("audio", c) for c in ("k_proj", "v_proj")))
        self.module = f"/layers.{number}"
        wide = self.linear(self.norm(x), "fc1", columns=4 * self.width)
        gate = self.op(
            "Add", self.op("Erf", self.op("Div", wide, np.float32(2**0.5))), np.float32(1)
        )
        active = self.op("Mul", self.op("Mul", wide, gate), np.float32(0.5))
        return self.op("Add", x, self.linear(active, "fc2", rows=4 * self.width))


def write_decoder(path, *, width=16, heads=2, layers=3, words=50, sounds=20, has_names=True):
    """It takes one token, the audio, and each layer's cache as past.N.key and past.N.value."""
    writer = _Writer(width, heads)
    writer.module = "/embed"
    position = writer.op("Gather", writer.op("Shape", "past.0.key"), np.array([2]))
    placed = writer.op("Gather", writer.weight(448, width), position)
    x = writer.op("Add", writer.op("Gather", writer.weight(words, width), "input_ids"), placed)
    for number in range(layers):
        x = writer.layer(x, number)
    writer.module = ""
    writer.op(
        "MatMul", writer.norm(x), writer.weight(width, words), child="/proj_out", result="logits"
    )

    def floats(name, *shape):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)

    def caches(prefix):
        names = [
            f"{prefix}.{number}.{kind}" for number in range(layers) for kind in ("key", "value")
        ]
        return [floats(name, 1, heads, prefix, width // heads) for name in names]

    for node in () if has_names else writer.nodes:
        node.name = ""
    token = helper.make_tensor_value_info("input_ids", TensorProto.INT64, (1, 1))
    inputs = [token, floats("audio", 1, sounds, width), *caches("past")]
    outputs = [floats("logits", 1, 1, words), *caches("present")]
    graph = helper.make_graph(writer.nodes, "decoder", inputs, outputs, writer.weights)
    opsets = [helper.make_opsetid("", 14)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return path
