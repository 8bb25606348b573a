from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from . import _native
from ._native import Dataset, Metrics, Progress, UsageError

Batch = Mapping[str, Any] | Sequence[Any]


class Trainer(_native.Trainer):
    """Trains a model a batch at a time.

    A batch maps names to arrays, or lists the arrays in the order of `names`, as a PyTorch DataLoader gives them.
    """

    def step(self, batch: Batch) -> Progress:
        return self._step(batch if type(batch) is dict else self._named(batch))

    def fit(
        self, batches: Iterable[Batch], epochs: int = 1, on_step: Callable[[Progress], object] | None = None
    ) -> list[float]:
        """Takes a step for each batch, and returns the losses."""
        if epochs > 1 and iter(batches) is batches:
            raise UsageError("an iterator gives its batches only once; for several epochs give a list or a DataLoader")
        losses = []
        for _ in range(epochs):
            for batch in batches:
                progress = self.step(batch)
                losses.append(progress.loss)
                if on_step:
                    on_step(progress)
        return losses

    def evaluate(self, data: Batch | Dataset) -> Metrics:
        """With BatchNormalization and Dropout in inference form, `batch_size` samples at a time."""
        return self._evaluate(data if isinstance(data, Dataset) else self._named(data))

    def predict(self, data: Batch | Dataset) -> dict[str, NDArray[Any]]:
        return self._predict(data if isinstance(data, Dataset) else self._named(data))

    def _named(self, batch: Batch) -> Mapping[str, Any]:
        if isinstance(batch, Mapping):
            return batch
        arrays, names = batch if isinstance(batch, list | tuple) else [batch], self.names
        if len(arrays) > len(names):
            raise UsageError(f"the batch has {len(arrays)} arrays; expected {', '.join(names)}")
        return dict(zip(names, arrays, strict=False))
