"""As much of PyTorch as the tests of loaders need. It refuses what PyTorch refuses."""

import dataclasses
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx


@dataclasses.dataclass(frozen=True)
class Tensor:
    values: np.ndarray
    requires_grad: bool = False
    device: str = "cpu"
    is_bfloat16: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> "Tensor":
        return dataclasses.replace(self, values=self.values[index])

    def detach(self) -> "Tensor":
        return dataclasses.replace(self, requires_grad=False)

    def cpu(self) -> "Tensor":
        return dataclasses.replace(self, device="cpu")

    def float(self) -> "Tensor":
        return dataclasses.replace(self, is_bfloat16=False)

    def item(self) -> Any:
        return self.values.item()

    def numpy(self) -> np.ndarray:
        if self.device != "cpu":
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if self.requires_grad:
            raise RuntimeError("Can't call numpy() on Tensor that requires grad")
        if self.is_bfloat16:
            raise TypeError("Got unsupported ScalarType BFloat16")
        return self.values

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self.numpy()


@dataclasses.dataclass
class DataLoader:
    """Of a data set of tuples. A batch is a list with a tensor for each field, in order."""

    dataset: Sequence[tuple[Any, ...]]
    batch_size: int = 1
    shuffle: bool = False

    def __len__(self) -> int:
        return -(-len(self.dataset) // self.batch_size)

    def __iter__(self) -> Iterator[list[Tensor]]:
        for first in range(0, len(self.dataset), self.batch_size):
            fields = zip(*self.dataset[first : first + self.batch_size], strict=True)
            yield [Tensor(np.stack([np.asarray(item) for item in field])) for field in fields]


@dataclasses.dataclass
class Module:
    exported: onnx.ModelProto

    def eval(self) -> "Module":
        return self


def _export(module: Module, examples: tuple[Tensor, ...], path: str) -> None:
    """The file has the examples' batch size, fixed."""
    model = onnx.ModelProto.FromString(module.exported.SerializeToString())
    for port in (*model.graph.input, *model.graph.output):
        port.type.tensor_type.shape.dim[0].dim_value = len(examples[0])
    onnx.save(model, path)


def modules() -> dict[str, Any]:
    """Entries for sys.modules."""
    data = types.SimpleNamespace(DataLoader=DataLoader)
    utils = types.SimpleNamespace(data=data)
    torch = types.SimpleNamespace(onnx=types.SimpleNamespace(export=_export), utils=utils)
    return {"torch": torch, "torch.utils": utils, "torch.utils.data": data}
