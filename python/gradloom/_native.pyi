from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias, Unpack

from numpy.typing import NDArray

from ._options import (
    DataOptions,
    EvaluateOptions,
    ExecutorOptions,
    GenerateOptions,
    GradientOptions,
    Options,
    Path,
    RunOptions,
    TrainerOptions,
)

__version__: str

# Whatever has the buffer protocol or DLPack is read in place if it is contiguous.
_Arrays: TypeAlias = Mapping[str, Any]
_Results: TypeAlias = dict[str, NDArray[Any]]
_Data: TypeAlias = _Arrays | Dataset
_Source: TypeAlias = Model | Path | bytes
_Requests: TypeAlias = Mapping[str, Literal["none", "write", "add"]]

class Error(Exception):
    """A bad file, bad data or a failed run."""

class UsageError(Error):
    """A wrong call."""

class Question:
    """Something that would change the result. Each option is one answer, spelled as on the command line."""

    text: str
    tensors: list[str]
    options: list[str]

class OpenQuestions(UsageError):
    """The call stopped before any work, since neither the files nor the options settle these."""

    questions: list[Question]

class Progress:
    step: int
    steps: int
    samples: int
    loss: float
    lr: float
    seconds: float
    loss_scale: float | None
    skipped: bool

class Metrics:
    loss: float
    accuracy: float | None
    top_k_accuracy: float | None
    perplexity: float | None
    mean_iou: float | None

class Port:
    """An input or an output, as declared. A length that is left open is -1."""

    name: str
    dtype: str | None
    shape: list[int] | None

class Model:
    def __init__(self, source: Model | Path | bytes) -> None: ...
    @property
    def inputs(self) -> list[Port]: ...
    @property
    def outputs(self) -> list[Port]: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    def weights(self) -> _Results: ...
    def set_weights(self, weights: _Arrays) -> None: ...
    def adapter(self) -> _Results: ...
    def save(self, path: Path) -> None: ...
    def save_adapter(self, path: Path) -> None: ...
    def to_bytes(self) -> bytes: ...

class Dataset:
    """Named arrays, a table, tokens or a folder of images, read for a model. Without a loss, labels are not read.

    A mapping gives a file or a folder for each input and target, such as {"image": "photos", "target": "masks"}.
    Validation data is read with `like=` the training data, so that it has the same classes, columns and pixels.
    """

    def __init__(
        self,
        path: Path | Mapping[str, Path],
        model: Model | Path | bytes,
        loss: str | None = None,
        **options: Unpack[DataOptions],
    ) -> None: ...
    @property
    def names(self) -> list[str]: ...
    @property
    def classes(self) -> list[str]: ...
    def split(self, fraction: float, seed: int = 0) -> tuple[Dataset, Dataset]: ...

def train(
    model: _Source,
    data: _Data,
    validation: _Data | None = None,
    on_step: Callable[[Progress], object] | None = None,
    on_validation: Callable[[Progress, Metrics], object] | None = None,
    **options: Unpack[Options],
) -> Model:
    """Returns a trained copy. Ctrl-C ends the run after a step, with a checkpoint if there is a folder for those."""

def plan(
    model: _Source, data: _Data | None = None, validation: _Data | None = None, **options: Unpack[Options]
) -> dict[str, Any]:
    """Compiles without training, and returns what `gradloom plan --json` prints."""

def evaluate(model: _Source, data: _Data, **options: Unpack[EvaluateOptions]) -> Metrics: ...
def predict(model: _Source, data: _Data, **options: Unpack[RunOptions]) -> _Results:
    """With BatchNormalization and Dropout in inference form."""

def run(model: _Source, data: _Data, **options: Unpack[RunOptions]) -> _Results:
    """As ONNX defines the model."""

def gradients(model: _Source, data: _Data, wrt: Sequence[str] = (), **options: Unpack[GradientOptions]) -> _Results: ...

class Generated:
    """The new tokens, without the one that ended them."""

    text: str
    ids: list[int]

def generate(
    model: _Source, prompt: str, on_text: Callable[[str], object] | None = None, **options: Unpack[GenerateOptions]
) -> Generated:
    """Continues the prompt. `on_text` gets the text as it comes."""

def tokenize(tokenizer: Path, data: Path, out: Path, /, **options: Unpack[DataOptions]) -> None:
    """Writes a line of JSON for each sample, as training would see it."""

class Trainer:
    def __init__(self, model: _Source, **options: Unpack[TrainerOptions]) -> None: ...
    @property
    def steps(self) -> int: ...
    @property
    def names(self) -> list[str]:
        """Of a batch's arrays: the model's inputs, and then the targets."""
    def _step(self, batch: _Arrays) -> Progress: ...
    def _evaluate(self, data: _Data) -> Metrics: ...
    def _predict(self, data: _Data) -> _Results: ...
    def weights(self) -> _Results: ...
    def set_weights(self, weights: _Arrays) -> None: ...
    def save_checkpoint(self, path: Path) -> None: ...
    def load_checkpoint(self, path: Path) -> None: ...
    def model(self) -> Model: ...
    def save(self, path: Path) -> None: ...

class Executor:
    """Forward and backward passes on the caller's arrays, which it reads and writes in place."""

    def __init__(
        self,
        model: _Source,
        arguments: _Arrays,
        requests: _Requests = ...,
        gradients: _Arrays = ...,
        outputs: Sequence[str] = (),
        **options: Unpack[ExecutorOptions],
    ) -> None: ...
    def rebind(self, arguments: _Arrays, requests: _Requests = ..., gradients: _Arrays = ...) -> Executor: ...
    def forward(self, training: bool = False) -> _Results: ...
    def partial_forward(self, training: bool = False) -> int: ...
    def backward(self, head_gradients: _Arrays = ...) -> _Results: ...
    def set_monitor(self, patterns: Sequence[str], monitor: Callable[[str, NDArray[Any]], object]) -> None: ...
    def plan(self, training: bool = True) -> str: ...
    def model(self) -> Model: ...
    @property
    def arguments(self) -> _Results: ...
    @property
    def auxiliary(self) -> _Results: ...
    @property
    def gradients(self) -> _Results: ...
    @property
    def outputs(self) -> _Results: ...

class _Option:
    name: str
    is_flag: bool
    is_text: bool
    is_list: bool
    repeats: bool
    may_lack_value: bool

_CALLS: int
_DATASET: int
_LOSS_ITEM: int
_GROUP_ITEM: int

def _find_option(name: str, uses: int) -> _Option | None: ...
def _suggest_option(name: str, use: int) -> str: ...
