import numpy as np
from numpy.typing import NDArray

class TermArrays:
    def __init__(
        self,
        column_count: int,
        sizes: NDArray[np.int64],
        is_equality: NDArray[np.bool_],
        coefficients: NDArray[np.float64],
        rows: NDArray[np.int64],
        columns: NDArray[np.int64],
        exponents: NDArray[np.float64],
        /,
    ) -> None: ...

class Conflict:
    equality: bool
    index: int
    log_relaxation: float

class Summary:
    status: str
    log_cost: float
    log_x: list[float]
    duals: list[float]
    equality_duals: list[float]
    iterations: int
    primal_residual: float
    dual_residual: float
    gap: float
    conflicts: list[Conflict]
    ray: list[float]

def solve_program(arrays: TermArrays, options: list[tuple[str, str]]) -> Summary: ...
def solve_model(
    arrays: TermArrays,
    constants: dict[int, float],
    start: dict[int, float],
    options: list[tuple[str, str]],
) -> str: ...
def solve_problem(problem: bytes, options: list[tuple[str, str]]) -> str: ...
def whether_options_repeat() -> dict[str, bool]: ...
