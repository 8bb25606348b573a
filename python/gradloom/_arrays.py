from typing import Any

import numpy as np
from numpy.typing import NDArray


def plain(values: Any) -> NDArray[Any]:
    """A contiguous, aligned array in the machine's byte order, for what cannot be read in place."""
    array = np.asarray(values.detach() if hasattr(values, "detach") else values)
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
