"""Runs an exported file as its user would, with nothing of rlctl's."""

import json

import onnxruntime
import torch


def open_export(file):
    """The file's description, and a function from named arrays to named arrays."""
    if file.suffix == ".onnx":
        session = onnxruntime.InferenceSession(file)
        description = json.loads(session.get_modelmeta().custom_metadata_map["rlctl"])
        names = [each.name for each in session.get_outputs()]
        return description, lambda feed: dict(zip(names, session.run(None, feed), strict=True))
    extras = {"rlctl.json": ""}
    module = torch.export.load(file, extra_files=extras).module()
    description = json.loads(extras["rlctl.json"])

    def run(feed):
        outputs = module(*(torch.from_numpy(feed[name]) for name in description["inputs"]))
        arrays = [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]
        return dict(zip(description["outputs"], arrays, strict=True))

    return description, run
