"""Array type aliases. Shapes are stated where they are used."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Mask = NDArray[np.bool_]
TileResult = Sequence[Array]  # The output of one tile. It is empty if the tile has no data.
