"""A model as an ONNX graph, which repeats the model's own arithmetic step by step."""

from woodlot.model.trained import TrainedModel


def to_onnx(model: TrainedModel) -> bytes:
    """The contents of an ONNX file, or the refusal `not_exportable`."""
    from woodlot.model.onnx.assembly import assemble

    contents: bytes = assemble(model).SerializeToString()
    return contents
