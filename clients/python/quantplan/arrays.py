"""From any framework's tensors to NumPy arrays, without importing the framework."""

from typing import Any

import numpy as np

# What NumPy and the frameworks raise for a value that has no array form.
NOT_AN_ARRAY = (ValueError, TypeError, RuntimeError)


def is_tensor(value: Any) -> bool:
    """Whether it is one array, and not a container whose items may be."""
    marks = ("__array__", "__array_interface__", "numpy")
    return isinstance(value, memoryview) or any(hasattr(value, mark) for mark in marks)


def holds_tensors(value: Any) -> bool:
    """Whether it is a list or tuple that begins, at some depth, with an array."""
    if not isinstance(value, list | tuple) or not value:
        return False
    first = value[0]
    return holds_tensors(first) or (is_tensor(first) and not isinstance(first, np.generic))


def _on_host(tensor: Any) -> Any:
    """PyTorch hands over no values that need a gradient, or lie on another device."""
    if hasattr(tensor, "detach"):
        tensor = tensor.detach()
    if hasattr(tensor, "cpu"):
        tensor = tensor.cpu()
    try:
        return tensor.numpy()
    except TypeError:  # NumPy has no bfloat16 or float8. float32 holds both exactly.
        return tensor.float().numpy()


def to_array(value: Any) -> np.ndarray:
    """Raises one of NOT_AN_ARRAY unless `value` is a regular array of real numbers."""
    if callable(getattr(value, "numpy", None)):
        value = _on_host(value)
    elif holds_tensors(value):
        value = [to_array(item) for item in value]
    array = np.asarray(value)
    # JAX and TensorFlow add these types to NumPy, and a .npy file cannot name them.
    if array.dtype.name.startswith(("bfloat", "float8")):
        return array.astype(np.float32)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"its elements are of the type {array.dtype}")
    return array
