"""From a torch module to an ONNX file."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from relive.core.errors import InputError
from relive.core.files import PathLike, atomic_write
from relive.core.imports import requiring_extra
from relive.core.nested import Array


def require_onnx_file(file: PathLike) -> None:
    """Refuse a file with another ending, or an install without the `onnx` extra."""
    if Path(file).suffix.lower() != ".onnx" or Path(file).is_dir():
        raise InputError(f"Expected a file that ends in .onnx, got {file}.")
    try:
        with requiring_extra("onnx"):
            import onnxruntime  # noqa: F401
            import onnxscript  # noqa: F401  The exporter imports it late, with no advice.
    except ModuleNotFoundError as error:
        raise InputError(str(error)) from None


def traced(graph: torch.nn.Module, example: dict[str, Array], outputs: list[str]) -> Any:
    """Return the `ModelProto` of a module, for any batch size. `example` has its inputs [B, ...] by name."""
    arguments, batch = tuple(torch.from_numpy(x[:3]) for x in example.values()), {0: torch.export.Dim("batch")}
    with _quietly(), torch.no_grad():
        graph(*arguments)  # The normaliser fills its tensors at the first call.
        program: Any = torch.onnx.export(
            graph,
            arguments,
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=((batch,) * len(arguments),),
            dynamo=True,
            verbose=False,
        )
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # Stack traces, with the paths of this computer.
    return model


def traced_for_opset(graph: torch.nn.Module, example: dict[str, Array], outputs: list[str], opset: int) -> Any:
    """`traced` for an opset below 18, which only torch's older exporter writes."""
    import onnx

    arguments = tuple(torch.from_numpy(x[:3]) for x in example.values())
    stream: Any = io.BytesIO()
    with _quietly(), torch.no_grad():
        results = graph(*arguments)
        torch.onnx.export(
            graph,
            arguments,
            stream,
            input_names=list(example),
            output_names=outputs,
            opset_version=opset,
            dynamic_axes={name: {0: "batch"} for name in (*example, *outputs)},
            dynamo=False,
        )
    model = onnx.load_from_string(stream.getvalue())
    # It leaves some sizes open, which a reader of the file may go by.
    for output, result in zip(model.graph.output, results, strict=True):
        for axis, size in zip(output.type.tensor_type.shape.dim[1:], result.shape[1:], strict=True):
            axis.dim_value = size
    return model


def open_session(model: bytes) -> Any:
    import onnxruntime

    return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def write_model(model: bytes, session: Any, file: PathLike) -> list[str]:
    """Write the file, and return the model's inputs and outputs in words."""
    with atomic_write(file) as stream:
        stream.write(model)
    sides = {"input": session.get_inputs(), "output": session.get_outputs()}
    return [f"{side} {part.name}: {part.type[7:-1]} {part.shape}" for side, parts in sides.items() for part in parts]


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
