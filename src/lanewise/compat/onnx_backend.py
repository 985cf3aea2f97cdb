"""lanewise as a backend for ONNX's test runner: `onnx.backend.test.BackendTest(onnx_backend)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend.base import Backend, BackendRep, namedtupledict

from lanewise.api.loading import load
from lanewise.api.model import Model
from lanewise.base.errors import ArgumentError


class PreparedModel(BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list of arrays, a dict of them or just one. Results are by position or name."""
        if isinstance(inputs, Mapping):
            named = self.model.run(inputs)
            results = [named[x.name] for x in self.model.outputs]
        else:
            found = self.model(*(inputs if isinstance(inputs, Sequence) else [inputs]))
            results = list(found) if isinstance(found, tuple) else [found]
        return namedtupledict("Outputs", [x.name for x in self.model.outputs])(*results)


class LanewiseBackend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Of the keywords, it takes those of `lanewise.load`. The runner also passes its own."""
        if not cls.supports_device(device):
            raise ArgumentError(f"the device is {device!r}, but lanewise runs on 'CPU'")
        known = ("threads", "power_mode", "target", "precision", "fallback")
        settings = {name: kwargs[name] for name in known if name in kwargs}
        return PreparedModel(load(model.SerializeToString(), **settings))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Any = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` are those that the node names. `opset_version` is the newest by default."""
        feeds = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        given = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        graph = helper.make_graph([node], "node", given, outputs)
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(feeds)


is_compatible = LanewiseBackend.is_compatible
prepare = LanewiseBackend.prepare
run_model = LanewiseBackend.run_model
run_node = LanewiseBackend.run_node
supports_device = LanewiseBackend.supports_device
