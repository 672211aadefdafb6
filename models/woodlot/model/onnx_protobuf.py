"""Serialises a `Graph` as an ONNX file. No other module imports the `onnx` package."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from woodlot.base.onnx_graph import ML_DOMAIN, Graph, TensorSpec

_IR_VERSION = 8
_OPERATOR_SETS = {"": 15, ML_DOMAIN: 3}


def serialise(graph: Graph, metadata: Mapping[str, str]) -> bytes:
    """The bytes of an ONNX file. The graph is emptied on the way, to free its arrays early."""
    versions = [helper.make_opsetid(domain, version) for domain, version in _OPERATOR_SETS.items()]
    proto = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=versions, producer_name="woodlot")
    _move_graph(graph, proto.graph)
    helper.set_model_props(proto, dict(metadata))
    contents: bytes = proto.SerializeToString()
    return contents


def _move_graph(graph: Graph, proto: onnx.GraphProto) -> None:
    proto.name = graph.prefix
    proto.input.extend(map(_value_info, graph.inputs))
    proto.output.extend(map(_value_info, graph.outputs))
    for name in list(graph.constants):
        proto.initializer.append(numpy_helper.from_array(graph.constants.pop(name), name))
    for operator, domain, inputs, outputs, attributes in graph.operations:
        node = proto.node.add(op_type=operator, domain=domain, input=inputs, output=outputs)
        for name in list(attributes):
            _add_attribute(node, name, attributes.pop(name))


def _value_info(spec: TensorSpec) -> onnx.ValueInfoProto:
    element_type = helper.np_dtype_to_tensor_dtype(spec.dtype)
    return helper.make_tensor_value_info(spec.name, element_type, spec.shape)


def _add_attribute(node: onnx.NodeProto, name: str, value: Any) -> None:
    """Arrays bypass `helper.make_attribute`, which is slow because it inspects every item."""
    types = onnx.AttributeProto
    if isinstance(value, Graph):
        _move_graph(value, node.attribute.add(name=name, type=types.GRAPH).g)
    elif isinstance(value, np.dtype):
        node.attribute.add(name=name, type=types.INT, i=helper.np_dtype_to_tensor_dtype(value))
    elif not isinstance(value, np.ndarray):
        node.attribute.append(helper.make_attribute(name, value))
    elif value.dtype == np.float64:
        node.attribute.add(name=name, type=types.TENSOR, t=numpy_helper.from_array(value))
    elif value.dtype == np.float32:
        node.attribute.add(name=name, type=types.FLOATS, floats=value.tolist())
    elif value.dtype == object:
        node.attribute.add(name=name, type=types.STRINGS, strings=value.tolist())
    else:
        node.attribute.add(name=name, type=types.INTS, ints=value.astype(np.int64).tolist())
