import itertools

import cvxpy as cp
import numpy as np
import pytest
from pytest import approx

import quantplan.cvxpy  # noqa: F401

M = np.array([[1.0, 0.5, 2.0], [0.3, 1.5, 1.0], [0.7, 0.2, 0.4]])

# Each takes a 3 x 3 variable.
CONVEX = {
    "broadcast": lambda X: (X[0] + X[1]) + X + X[0, 0],
    "product_of_sums": lambda X: cp.multiply(X + M, X.T + 1),
    "powers": lambda X: (X + X.T) ** 1.7 / cp.sqrt(X) + X**-2,
    "matmul": lambda X: cp.hstack([cp.vec(X[:2] @ X.T, "F"), X[0] @ M, M @ X[1], X[0] @ X[1]]),
    "sums": lambda X: cp.sum(X, axis=0, keepdims=True).T + cp.trace(X) + cp.cumprod(X, axis=1),
    "prod": lambda X: cp.prod(X + 1, axis=1),
    "max": lambda X: cp.maximum(X[0], 2 * X[1], cp.max(X + M, axis=0), 0.9),
    "norms": lambda X: cp.pnorm(X, 2, axis=0) + cp.pnorm(X[0], 3) + cp.norm1(X) + cp.norm_inf(X),
    "quadratics": lambda X: cp.quad_form(X[0], M @ M.T) + cp.quad_over_lin(X[1], X[2, 2]),
    "geo_mean": lambda X: cp.geo_mean(X[0] + 1, [1, 2, 3]),
    "gmatmul": lambda X: cp.gmatmul(M[:2] - 1, X),
    "moves": lambda X: cp.hstack([cp.diag(X), X[[2, 0, 2], [0, 1, 1]], cp.vec(X, "F")[1::3]]),
    "reshape": lambda X: cp.reshape(X[:2] + 1, (3, 2), "C"),
    "upper_tri": lambda X: cp.vec(cp.upper_tri(X + M.T), "F"),
    "exp": lambda X: cp.exp(X + M) + cp.xexp(X),
    "pf_eigenvalue": lambda X: cp.pf_eigenvalue(X + M),
    "reciprocal_of_concave": lambda X: cp.minimum(X, M) ** -1,
}
CONCAVE = {
    "min": lambda X: cp.minimum(X[0], cp.min(X, axis=1), 3),
    "log": lambda X: cp.log(9 * X),
    "one_minus_pos": lambda X: cp.one_minus_pos(X / 9 + X.T / 20),
    "diff_pos": lambda X: cp.diff_pos(9 * X[0], X[1]),
    "negative_norm": lambda X: cp.pnorm(X[0], -2),
    "reciprocal_of_sum": lambda X: X[0, 0] / (X + M),
}


def solve(problem, **options):
    return problem.solve(method="quantplan", **options)


@pytest.mark.parametrize("name", [*CONVEX, *CONCAVE])
def test_an_atom_agrees_with_clarabel(name):
    random = np.random.default_rng(0)
    X, t = cp.Variable((3, 3), pos=True), cp.Variable(pos=True)
    atom = {**CONVEX, **CONCAVE}[name](X)
    weights = random.uniform(1, 2, atom.shape)
    constraints = [
        atom <= t * weights if name in CONVEX else weights / t <= atom,
        X[0, 1] == 1.3 * X[1, 2],
    ]
    # The pull on each entry makes the optimum unique.
    pull = cp.sum(cp.multiply(X, M) + M.T / X)
    problem = cp.Problem(cp.Minimize(t * pull**5), constraints)

    def answer():
        assert problem.status == cp.OPTIMAL
        return np.hstack([np.ravel(v) for v in (X.value, *(c.dual_value for c in constraints))])

    ours, our_answer = solve(problem), answer()
    assert max(np.max(constraint.violation()) for constraint in constraints) < 1e-6 * t.value
    assert ours == approx(problem.solve(gp=True, solver=cp.CLARABEL), rel=1e-6)
    assert our_answer == approx(answer(), abs=1e-3)


def test_eye_minus_inv_is_the_inverse_in_every_entry():
    X, t = cp.Variable((3, 3), pos=True), cp.Variable((3, 3), pos=True)

    solve(cp.Problem(cp.Minimize(cp.prod(t)), [X == M / 5, cp.eye_minus_inv(X) <= t]))

    assert t.value == approx(np.linalg.inv(np.eye(3) - M / 5))


@pytest.mark.parametrize("power", [0.01, 3, 30, 500])
def test_exp_is_accurate_at_any_size(power):
    x = cp.Variable(pos=True)
    problem = cp.Problem(cp.Minimize(cp.exp(x) ** (1 / power) / x))

    assert solve(problem) == approx(np.e / power)
    assert x.value == approx(power, rel=1e-4)


def test_a_maximum_has_the_duals_of_its_closed_form():
    x, y = cp.Variable(pos=True), cp.Variable(pos=True)
    constraints = [x <= 3, y == 2, x * y <= 100]
    problem = cp.Problem(cp.Maximize(x**2 / y**3), constraints)

    assert solve(problem, gp=True) == approx(9 / 8)
    assert [float(c.dual_value) for c in constraints] == approx([2, -3, 0], abs=1e-6)
    assert problem.solver_stats.solver_name == "quantplan"


def test_parameters_are_read_at_each_solve():
    x, a, p = cp.Variable(pos=True), cp.Parameter(pos=True), cp.Parameter()
    problem = cp.Problem(cp.Minimize(x**p + a), [x >= 2])

    with pytest.raises(cp.error.ParameterError):
        solve(problem)
    for a.value, p.value in ((1, 2), (5, 3), (0, 0.5)):
        assert solve(problem) == approx(2**p.value + a.value)


def test_bounds_and_symmetry_hold():
    top = cp.Parameter(pos=True, value=3)
    x = cp.Variable(2, pos=True, bounds=[np.array([0.5, 0]), top])
    S = cp.Variable((2, 2), pos=True, symmetric=True)

    solve(cp.Problem(cp.Minimize(x[0] / x[1] * cp.sum(S)), [M[:2, :2] <= S, x <= np.inf]))

    assert x.value == approx([0.5, 3])
    assert S.value == approx(np.array([[1, 0.5], [0.5, 1.5]]))


@pytest.mark.parametrize("sense", [cp.Minimize, cp.Maximize])
@pytest.mark.parametrize("status", [cp.INFEASIBLE, cp.UNBOUNDED])
def test_no_solution_is_reported_as_cvxpy_does(sense, status):
    x, y = cp.Variable(pos=True), cp.Variable(pos=True)
    problem = cp.Problem(sense(x / y), [x >= 2, y >= 1, *[x <= 1] * (status == cp.INFEASIBLE)])

    ours = solve(problem)

    assert (problem.status, x.value) == (status, None)
    assert ours == problem.solve(gp=True, solver=cp.CLARABEL)


@pytest.mark.parametrize("seed", range(5))
def test_finite_sets_agree_with_brute_force(seed):
    random = np.random.default_rng(seed)
    members, weights = random.uniform(0.5, 5, 6), random.uniform(1, 9, 3)
    budget = 3 * members.mean()
    x = cp.Variable(3, pos=True)
    problem = cp.Problem(
        cp.Minimize(weights @ x**-1), [cp.sum(x) <= budget, cp.FiniteSet(x, members)]
    )

    choices = np.array(list(itertools.product(members, repeat=3)))
    assert solve(problem) == approx((weights / choices[choices.sum(1) <= budget]).sum(1).min())


def test_a_finite_set_can_make_a_problem_infeasible():
    x = cp.Variable(pos=True)
    problem = cp.Problem(cp.Minimize(x), [cp.FiniteSet(x, [1, 4]), x >= 2, x <= 3])

    solve(problem)

    assert problem.status == cp.INFEASIBLE


def test_a_limit_is_a_status_with_a_warning():
    x = cp.Variable(3, pos=True)
    problem = cp.Problem(cp.Minimize(M[0] @ x**-1), [cp.sum(x) <= 1])

    with pytest.warns(UserWarning, match="iteration_limit"):
        solve(problem, max_iterations=1)

    assert problem.status == cp.USER_LIMIT


def test_a_bad_problem_or_argument_is_refused():
    x = cp.Variable(pos=True)

    with pytest.raises(cp.error.DGPError):
        solve(cp.Problem(cp.Maximize(x + 1), [x <= 2]))
    with pytest.raises(cp.error.SolverError, match="cannot use SCS"):
        solve(cp.Problem(cp.Minimize(x), [x >= 2]), solver=cp.SCS)
    with pytest.raises(ValueError, match="unknown option 'eps'"):
        solve(cp.Problem(cp.Minimize(x), [x >= 2]), eps=1e-3)
