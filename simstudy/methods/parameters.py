"""The kinds of parameter and option that the packs share. The framework checks their bounds and reads their roles."""

import math
from collections.abc import Sequence
from typing import Annotated

from annotated_types import Ge, Gt, Le, Lt

from simstudy.contract import Role

Finite = Annotated[float, Gt(-math.inf), Lt(math.inf)]
Positive = Annotated[float, Gt(0), Lt(math.inf)]
NotNegative = Annotated[float, Ge(0), Lt(math.inf)]
Size = Annotated[int, Gt(0), Le(20_000_000)]

# Options that name columns.
Number = Annotated[str, Role.NUMBER]
Arm = Annotated[str, Role.ARM]
Predictors = Annotated[Sequence[str], Role.PREDICTOR]
Formula = Annotated[str, Role.FORMULA]
Terms = Annotated[Sequence[str], Role.FORMULA]
Counts = Annotated[str | None, Role.COUNTS]
Identifier = Annotated[str | None, Role.IDENTIFIER]
