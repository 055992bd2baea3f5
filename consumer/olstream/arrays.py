"""The arrays that every layer passes."""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

NO_TIME = -(2**62)  # the event time of a row that has none; exact as a float too
