import json
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from pytest import approx

from quantplan import InputError, solver

PROBLEMS = Path(__file__).parents[2] / "examples/problems"
# Minimize 1/x + 4/y + 9/z while (x + y + z) / 12 <= 1. The optimum is 3, at (2, 4, 6).
C = [1, 4, 9, 1 / 12, 1 / 12, 1 / 12]
A = np.vstack([-np.eye(3), np.eye(3)])
SIZES = [3, 3]


@pytest.mark.parametrize("seed", range(10))
def test_a_budget_is_split_by_the_square_roots_of_the_weights(seed):
    random = np.random.default_rng(seed)
    n, budget = random.integers(2, 40), random.uniform(0.1, 100)
    weights = random.lognormal(size=n)
    exponents = np.vstack([-np.eye(n), np.eye(n)])

    solution = solver.solve_gp([*weights, *[1 / budget] * n], exponents, [n, n])

    shares = np.sqrt(weights) / np.sqrt(weights).sum()
    assert solution.status == "optimal"
    assert solution.cost == approx(np.sqrt(weights).sum() ** 2 / budget)
    assert solution.x == approx(budget * shares, rel=1e-5)
    assert solution.duals == approx([1])
    assert solution.term_duals == approx([*shares, *shares], rel=1e-5)


@pytest.mark.parametrize("equalities", [[0], [True, False, False]])
def test_duals_keep_the_order_of_mixed_constraints(equalities):
    # x^2 y^3, with 2/x == 1, a constraint of no terms, and 5/y <= 1.
    solution = solver.solve_gp([1, 2, 5], [[2, 3], [-1, 0], [0, -1]], [1, 1, 0, 1], equalities)

    assert solution.x == approx([2, 5])
    assert solution.duals == approx([2, 0, 3], abs=1e-6)
    assert solution.term_duals == approx([1, 2, 3])


def test_coefficients_beyond_a_double_are_given_as_logarithms():
    solution = solver.solve_gp([-2000, 2001], [[1], [-1]], [1, 1], log_coefficients=True)

    assert solution.log_cost == approx(1)


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "matrix",
    [
        A.tolist(),
        np.asfortranarray(A),
        np.repeat(A, 2, axis=1)[:, ::2],
        A[::-1].copy()[::-1],
        read_only(A),
        *(A.astype(kind) for kind in ("i1", "f2", "f4", ">f8", np.longdouble)),
        *(
            scipy.sparse.coo_array(A).asformat(f)
            for f in ["coo", "csr", "csc", "lil", "dok", "bsr", "dia"]
        ),
        scipy.sparse.csr_matrix(A.astype("i2")),
        scipy.sparse.coo_array(([-2, 1, -1, -1, 1, 1, 1], ([0, *range(6)], [0, *[0, 1, 2] * 2]))),
    ],
)
def test_every_kind_of_matrix_gives_the_same_answer(matrix):
    strided = np.repeat(C, 2)[::2]

    assert solver.solve_gp(strided, matrix, np.array(SIZES, "u1")).x == approx([2, 4, 6], rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"c": [1, 0, 9, 1, 1, 1]}, r"c\[1\] is 0, but must be positive"),
        ({"c": [1, 4, np.nan, 1, 1, 1]}, r"c\[2\] is nan, but must be finite"),
        ({"c": [C]}, r"c must be 1-dimensional, but has shape \(1, 6\)"),
        ({"A": A[:5]}, "A has 5 rows, but c has 6 terms"),
        ({"A": [[1, 2], [3]]}, "A is not an array"),
        ({"A": np.where(A > 0, np.inf, A)}, r"A\[3, 0\] is inf"),
        ({"A": scipy.sparse.csc_array(np.where(A > 0, np.nan, A))}, r"A\[3, 0\] is nan"),
        ({"A": scipy.sparse.coo_array((6, 2**40))}, "may have at most"),
        ({"sizes": [3, 2]}, "sizes add up to 5, but c has 6 terms"),
        ({"sizes": [3, -1, 4]}, r"sizes\[1\] is -1"),
        ({"sizes": [2.5, 3.5]}, r"sizes\[0\] is 2.5"),
        ({"sizes": [0, 6]}, "must begin with the objective's"),
        ({"equalities": [1]}, r"equalities\[0\] is 1, but must be a whole number from 0 to 0"),
        ({"equalities": [True, False]}, "for 1 constraints"),
        ({"equalities": [0]}, "constraint 0 has 3 terms, but an equality has one"),
        ({"tolerance": 5}, "tolerance is 5, but must be"),
        ({"tolerence": 1e-6}, "unknown option 'tolerence'"),
        ({"sweep": "a=1,2"}, "unknown option 'sweep'"),
    ],
)
def test_a_bad_value_is_named(change, message):
    with pytest.raises(InputError, match=message):
        solver.solve_gp(**{"c": C, "A": A, "sizes": SIZES, **change})


@pytest.mark.parametrize("matrix", [A * 1j, scipy.sparse.csr_array(A * 1j), A.astype(str), None])
def test_a_matrix_must_be_real(matrix):
    with pytest.raises(TypeError, match="A must hold real numbers"):
        solver.solve_gp(C, matrix, SIZES)


def test_relaxing_the_conflicts_makes_a_program_feasible():
    # y <= 7, x == 1 and 4/x <= 1.
    c, exponents = np.array([1, 1 / 7, 1, 4]), [[1, -1], [0, 1], [1, 0], [-1, 0]]

    solution = solver.solve_gp(c, exponents, [1, 1, 1, 1], [1])

    assert (solution.status, solution.cost) == ("infeasible", np.inf)
    assert np.isnan(solution.x).all()
    assert solution.conflicts.keys() <= {1, 2}
    assert np.prod(list(solution.conflicts.values())) == approx(4)
    for constraint, factor in solution.conflicts.items():
        c[constraint + 1] /= factor
    assert solver.solve_gp(c, exponents, [1, 1, 1, 1], [1], tolerance=1e-6).status == "optimal"


def test_a_ray_lowers_the_cost_and_keeps_the_constraints():
    exponents = np.array([[-1, 0], [1, -2]])

    solution = solver.solve_gp([1, 1], exponents, [1, 1])

    assert (solution.status, solution.cost) == ("unbounded", 0)
    cost, constraint = exponents @ solution.ray
    assert cost < 0 and constraint <= 1e-8


def test_a_limit_is_a_status():
    solution = solver.solve_gp(C, A, SIZES, max_iterations=1)

    assert (solution.status, solution.iterations) == ("iteration_limit", 1)
    assert solution.gap > 1e-8
    assert solver.solve_gp(C, A, SIZES, max_seconds=0).status == "time_limit"


def test_a_signomial_program_has_the_sensitivities_of_its_closed_form():
    # x, with a - x - y <= 0 and y + b == 0, so that the cost is a + b. One column is not used.
    exponents = np.eye(5)[[0, 2, 0, 1, 1, 3]]

    solution = solver.solve_signomial(
        [1, 1, -1, -1, 1, 1], exponents, [1, 3, 2], [1], constants={2: 5, 3: -1}, start={4: 7}
    )

    assert solution.solved
    assert solution.x == approx([4, 1, 5, -1, 7])
    assert solution.constant_sensitivities == approx({2: 5 / 4, 3: -1 / 4})
    assert solution.term_sensitivities == approx([1, 5 / 4, -1, -1 / 4, 1 / 4, -1 / 4])
    assert solution.constraint_sensitivities == approx([5 / 4, 1 / 4])


@pytest.mark.parametrize(("start", "optimum"), [(0.2, 0.1), (8, 10)])
def test_the_start_chooses_among_local_optima(start, optimum):
    # -x - 1/x, for x from 0.1 to 10.
    arrays = [-1, -1, 0.1, -1, 1, -10], [[1], [-1], [0], [1], [1], [0]], [2, 2, 2]

    solution = solver.solve_signomial(*arrays, start={0: start}, starts=1)

    assert (solution.status, solution.cost) == ("local", approx(-10.1))
    assert solution.x == approx([optimum])


def test_the_optima_of_all_starts_are_listed():
    # -x - 1/x, for x from 0.2 to 10.
    arrays = [-1, -1, 0.2, -1, 1, -10], [[1], [-1], [0], [1], [1], [0]], [2, 2, 2]

    optima = solver.solve_signomial(*arrays, starts=20).optima

    assert [optimum.cost for optimum in optima] == approx([-10.1, -5.2])
    assert [optimum.x[0] for optimum in optima] == approx([10, 0.2])


def test_a_signomial_program_without_a_solution_says_why():
    infeasible = solver.solve_signomial([1, 1, -1, 2, -1], [[1], [1], [0], [0], [1]], [1, 2, 2])
    unbounded = solver.solve_signomial([1], [[0, -1]], [1])

    assert infeasible.status == "infeasible"
    assert np.prod(list(infeasible.conflicts.values())) == approx(2)
    assert np.isnan(infeasible.term_sensitivities).all()
    assert unbounded.status == "unbounded"
    assert np.sign(unbounded.ray).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"constants": {3: 1}}, "constants has the key 3, but A has 3 columns"),
        ({"constants": {0: np.nan}}, r"constants\[0\] is nan"),
        ({"start": {0: -1}}, "must be positive"),
    ],
)
def test_bad_constants_and_starts_are_named(keywords, message):
    with pytest.raises(InputError, match=message):
        solver.solve_signomial(C, A, SIZES, **keywords)


def test_a_problem_is_a_path_or_text_or_a_mapping():
    path = PROBLEMS / "can.json"
    forms = path, str(path), path.read_text(), path.read_bytes(), json.loads(path.read_text())
    with_numpy = {"minimize": [{"c": np.int64(4), "e": {"x": -1}}, {"c": 1, "e": {"x": 1}}]}

    assert len({solver.solve(form)["cost"] for form in forms}) == 1
    assert solver.solve("minimize x + 4/x")["cost"] == approx(4)
    assert solver.solve(with_numpy)["cost"] == approx(4)


def test_a_problem_takes_the_options_of_the_command():
    text = "const a = 1; minimize x + a/x"

    points = solver.solve(text, sweep={"a": [4, 9]}, threads=2)["points"]

    assert [point["cost"] for point in points] == approx([4, 6])
    assert solver.solve(PROBLEMS / "fence.gp")["status"] == "infeasible"


def test_a_bad_problem_is_refused_with_its_place():
    with pytest.raises(InputError, match="line 2"):
        solver.solve("minimize x\nx >= * 2\n")
    with pytest.raises(InputError, match="does not exist"):
        solver.solve("nothing.gp")
    with pytest.raises(InputError, match="cannot read"):
        solver.solve(PROBLEMS)
    with pytest.raises(TypeError, match="problem is a list"):
        solver.solve([1, 2])
