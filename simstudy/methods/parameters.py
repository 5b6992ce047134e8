"""The kinds of parameter that scenarios share. The engine checks their bounds."""

import math
from typing import Annotated

from annotated_types import Ge, Gt, Le, Lt

Finite = Annotated[float, Gt(-math.inf), Lt(math.inf)]
Positive = Annotated[float, Gt(0), Lt(math.inf)]
NotNegative = Annotated[float, Ge(0), Lt(math.inf)]
Size = Annotated[int, Gt(0), Le(20_000_000)]
