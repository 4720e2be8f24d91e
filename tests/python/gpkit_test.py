"""Runs with GPkit 1.1 and, from process_test.py, with gpkit-core."""

from functools import partial

import numpy as np
import pytest
from gpkit import Model, SignomialsEnabled, Variable, VectorVariable, ureg
from gpkit.constraints.sigeq import SignomialEquality
from gpkit.exceptions import (
    DualInfeasible,
    Infeasible,
    PrimalInfeasible,
    UnboundedGP,
    UnknownInfeasible,
)
from pytest import approx

from quantplan import InputError
from quantplan.gpkit import optimize, solve
from quantplan.gpkit.releases import IS_CORE
from quantplan.solver import _native

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def magnitude(quantity):
    return getattr(quantity, "magnitude", quantity)


def cost(solution):
    return magnitude(solution.cost if IS_CORE else solution["cost"])


def value(solution, variable):
    return magnitude(solution[variable] if IS_CORE else solution(variable))


def sensitivity(solution, constant):
    found = solution.sens.variables if IS_CORE else solution["sensitivities"]["variables"]
    return found[constant]


def has_warnings(solution):
    return any((solution.meta if IS_CORE else solution).get("warnings", {}).values())


def through_gpkit(model, **arguments):
    return model.solve(solver=optimize, verbosity=0, **arguments)


def at_once(model, **arguments):
    return solve(model, verbosity=0, **arguments)


def tank():
    """Has units to convert, a vector, and equalities whose duals have either sign."""
    sides = VectorVariable(3, "d", "m")
    area = Variable("A", "m^2")
    volume, depth, width = (
        Variable("V", 9000, "liter"),
        Variable("h", 100, "cm"),
        Variable("w", 2, "m"),
    )
    faces = sides[0] * sides[1] + sides[1] * sides[2] + sides[0] * sides[2]
    constraints = [area >= 2 * faces, sides.prod() >= volume, sides[0] == depth, width == sides[1]]
    return Model(area, constraints), sides, (volume, depth, width)


@pytest.mark.parametrize("route", [through_gpkit, at_once])
def test_a_gp_agrees_with_the_default_solver(route):
    model, sides, constants = tank()

    ours, theirs = route(model), model.solve(solver="cvxopt", verbosity=0)

    assert cost(ours) == approx(2 * (2 + 9 + 4.5))
    assert value(ours, sides) == approx([1, 2, 4.5])
    for constant in constants:
        assert sensitivity(ours, constant) == approx(sensitivity(theirs, constant), abs=1e-4)
    assert not has_warnings(ours)


@pytest.mark.parametrize("route", [through_gpkit, at_once])
def test_a_gp_without_a_solution_raises_gpkits_exceptions(route):
    x, y = Variable("x"), Variable("y")

    with pytest.raises(PrimalInfeasible):
        route(Model(x, [x >= 2, x + y <= 1, y >= 0.1]))
    with pytest.raises(UnboundedGP):
        route(Model(x, [x <= 1]))
    with pytest.raises(DualInfeasible):
        route(Model(x * y, [x >= y, y >= x**2]), checkbounds=False)
    with pytest.raises(UnknownInfeasible):
        route(tank()[0], max_iterations=1)


def test_a_sweep_survives_sensitivities_that_cancel_exactly():
    x, a = Variable("x"), Variable("a", 1)
    values = np.linspace(0.5, 7, 11)

    sweep = Model(x + a / x).sweep({a: values}, solver=optimize, verbosity=0)

    assert sweep.table()
    costs = [cost(point) for point in sweep] if IS_CORE else cost(sweep)
    assert costs == approx(2 * np.sqrt(values))


def supply(demand=10, price=3, cap=2):
    """Has a sum on the larger side, a signomial equality, a vector and a linked constant."""
    flow = VectorVariable(2, "q", "liter/s")
    spare, total = Variable("spare", "liter/s"), Variable("total")
    constants = [
        Variable("demand", demand * 60, "liter/min"),
        Variable("price", price),
        Variable("cap", cap, "liter/s"),
    ]
    demand, price, cap = constants
    squared = Variable("squared", lambda known: known[price] ** 2)
    unit = Variable("unit", 1, "liter/s")
    with SignomialsEnabled():
        constraints = [
            flow.sum() + spare >= demand,
            SignomialEquality(spare + 0.1 * flow[0], cap),
            total >= 1 + squared * (flow[0] / unit) ** 2 + price * (flow[1] / unit) ** 2,
            spare >= 0.01 * unit,
        ]
    return Model(total, constraints), flow, constants


def supply_cost(demand=10, price=3, cap=2):
    """The least a q0^2 + b q1^2 with 0.9 q0 + q1 = demand - cap, by Cauchy-Schwarz."""
    return 1 + (demand - cap) ** 2 / (0.81 / price**2 + 1 / price)


def test_a_signomial_model_is_solved_in_one_call(monkeypatch):
    model, flow, constants = supply()
    calls = []
    solve_model = _native.solve_model
    monkeypatch.setattr(_native, "solve_model", lambda *a: calls.append(a) or solve_model(*a))
    monkeypatch.delattr(_native, "solve_program")

    solution = at_once(model)

    assert len(calls) == 1
    assert model.solution is solution
    assert cost(solution) == approx(supply_cost())
    assert value(solution, flow) @ [0.9, 1] == approx(8)
    for constant, (name, size) in zip(
        constants, {"demand": 10, "price": 3, "cap": 2}.items(), strict=True
    ):
        slope = np.log(supply_cost(**{name: size * 1.000001}) / supply_cost()) / 1e-6
        assert sensitivity(solution, constant) == approx(slope, rel=1e-3)
    assert "l/s" in solution.table().replace("liter", "l").replace(" ", "")
    assert not has_warnings(solution)


@pytest.mark.parametrize("demand", range(5, 15))
def test_the_table_of_a_signomial_solution_prints_whatever_the_rounding(demand):
    assert "demand" in at_once(supply(demand)[0]).table()


def test_gpkits_own_loop_reaches_the_same_optimum():
    solution = supply()[0].localsolve(solver=optimize, verbosity=0, reltol=1e-8)

    assert cost(solution) == approx(supply_cost(), rel=1e-5)


def test_a_signomial_model_can_be_swept():
    model, _, (_, price, _) = supply()

    if IS_CORE:
        model.localsolve = partial(solve, model)
        costs = [cost(point) for point in model.localsweep({price: [2, 4]}, verbosity=0)]
    else:
        model.substitutions[price] = ("sweep", [2, 4])
        costs = cost(at_once(model))

    assert costs == approx([supply_cost(price=2), supply_cost(price=4)])


@pytest.mark.parametrize(
    ("start", "optimum"),
    [({"x": [3, 0.2]}, [3.9, 0.1]), ({"x": [20, 300] * ureg.cm}, [0.1, 3.9])],
)
def test_x0_takes_names_vectors_and_units(start, optimum):
    x, least, span = VectorVariable(2, "x", "m"), Variable("a", 0.1, "m"), Variable("b", 4, "m")
    with SignomialsEnabled():
        model = Model(x.prod(), [x.sum() >= span, x >= least])

    assert value(at_once(model, x0=start, starts=1), x) == approx(optimum)


def test_each_local_optimum_can_be_a_start():
    x, least = VectorVariable(2, "x"), VectorVariable(2, "a", [0.1, 0.2])
    with SignomialsEnabled():
        model = Model(x.prod(), [x.sum() >= 4, x >= least])

    at_once(model, starts=20)

    (best, _), (other, point) = model.program.optima
    assert (best, other) == approx((0.1 * 3.9, 3.8 * 0.2))
    assert cost(at_once(model, x0=point, starts=1)) == approx(other)


def test_constants_of_zero_drop_their_terms():
    x, y, z = Variable("x"), Variable("y"), Variable("z")
    off = Variable("off", 0)
    with SignomialsEnabled():
        model = Model(x, [x + y + off * z >= 3 + off * x * z, y <= 1, z <= 1, z >= 0.5])

    assert cost(at_once(model)) == approx(2)


def test_an_infeasible_signomial_model_names_its_conflict():
    x, y = Variable("x"), Variable("y")
    with SignomialsEnabled():
        model = Model(x * y, [x + y >= 3, x <= 1, y <= 1, x * y >= 0.1])

    with pytest.raises(Infeasible, match="In conflict.*x"):
        at_once(model)


def test_an_unbounded_signomial_model_names_its_variables():
    x, y = Variable("x"), Variable("y")
    with SignomialsEnabled():
        model = Model(1 / x, [x + y >= 3, y <= 1])

    with pytest.raises(DualInfeasible, match="along x"):
        at_once(model)


def test_a_constraint_that_runs_the_users_code_is_left_to_gpkits_loop():
    x, y = Variable("x"), Variable("y")

    class AboveExponential:
        def as_gpconstr(self, x0):
            at = magnitude(x0[x]) if x in x0 else 1  # noqa: SIM401
            return y >= np.exp(at) * (x / at) ** at

    assert cost(at_once(Model(y, [x >= 2, AboveExponential()]))) == approx(np.exp(2))


def test_a_misspelt_option_is_refused():
    with pytest.raises(InputError, match="unknown option 'strats'"):
        at_once(supply()[0], strats=3)


@pytest.mark.parametrize("signomial", [False, True])
def test_a_constant_on_both_sides_of_a_difference_counts_once(signomial):
    """x is p / (p - 1), whose sensitivity to p is -1 / (p - 1)."""
    x, y, z, p = Variable("x"), Variable("y"), Variable("z"), Variable("p", 3)
    with SignomialsEnabled():
        demand = y + z >= 2 if signomial else y * z >= 1
        model = Model(x * y, [x * p - x >= p, demand, z <= 1])
    assert sensitivity(at_once(model), p) == approx(-0.5)
