// Models, their sensitivities, signomial programs and sweeps, against closed forms and differences.
#include "solver/model.h"

#include <doctest/doctest.h>

#include <cmath>
#include <functional>

#include "solver/read.h"
#include "tests/solver/random.h"

namespace gp {
namespace {

using doctest::Approx;
using testing::Random;

Solution SolveText(std::string_view text, const Options& options = {}) {
  return Solve(ReadModel(text), options);
}

double Evaluate(Signomial expression, const Model& model, const Solution& solution) {
  for (const auto& [name, value] : model.constants)
    expression = Substitute(expression, name, value);
  for (const auto& [name, value] : solution.variables) {
    expression = Substitute(expression, name, value);
  }
  double sum = 0;
  for (const Monomial& term : expression.terms()) sum += term.coefficient;
  return sum;
}

// Feasible at x = 1 with both constants 1. A signomial one has sums on both sides, an equality
// between sums, and a negative term in its objective.
Model RandomModel(unsigned seed, bool signomial) {
  Random random(seed);
  Model model;
  const int n = random.Whole(3, 5);
  const auto x = VectorVariable("x", n);
  const Signomial a = model.SetConstant("a", 1), b = model.SetConstant("b", 1);
  const auto sum = [&](int terms, double value) {
    Signomial result;
    for (int k = 0; k < terms; ++k) {
      Signomial term = value / terms;
      for (const Signomial& base : {x[random.Whole(0, n - 1)], x[random.Whole(0, n - 1)], a, b}) {
        term *= Pow(base, random.Real(-1.5, 1.5));
      }
      result += term;
    }
    return result;
  };
  model.Minimize(sum(2, 5));
  if (signomial) model.objective -= sum(1, 0.2);
  const int larger = signomial ? 2 : 1;
  for (int i = 0; i < 2; ++i) model.Add({sum(2, 0.9), Relation::kAtMost, sum(larger, 1)});
  model.Add({sum(larger, 1), Relation::kEqual, sum(larger, 1)});
  for (const Signomial& element : x) model.objective += Pow(element, 4) + Pow(element, -4);
  return model;
}

// d log(cost) / d log(factor) by central differences, staying at the same local optimum.
double Difference(Model model, const Solution& at,
                  const std::function<void(Model&, double)>& scale) {
  constexpr double kStep = 1e-4;
  for (const auto& [name, value] : at.variables) model.start[name] = value;
  const auto cost = [&](double step) {
    Model changed = model;
    scale(changed, std::exp(step));
    return Solve(changed).cost;
  };
  return std::log(cost(kStep) / cost(-kStep)) / (2 * kStep);
}

void ScaleTerm(Signomial& sum, std::size_t index, double factor) {
  std::vector<Monomial> terms = sum.terms();
  terms[index].coefficient *= factor;
  sum = Signomial(terms);
}

TEST_CASE("expressions multiply out, simplify and substitute") {
  const Signomial x = Variable("x"), y = Variable("y");
  CHECK(ToString((x + y) * (x - y)) == "x^2 - x*y + x*y - y^2");
  CHECK(ToString(Simplify((x + y) * (x - y))) == "x^2 - y^2");
  CHECK(ToString(Pow(x + 1, 2) / (2 * x)) == "0.5*x + 1 + 0.5*x^-1");
  CHECK(ToString(Substitute(3 * x * x + y, "x", y + 1)) == "3*y^2 + 6*y + 3 + y");
  CHECK(ToString(Sum(VectorVariable("v", 2)) / Product(VectorVariable("v", 2))) ==
        "v[1]^-1 + v[0]^-1");
  CHECK((x / y).IsMonomial());
  CHECK_FALSE((x + y).IsMonomial());
  CHECK((x + y).IsPosynomial());
  CHECK_FALSE((x - y).IsPosynomial());
  CHECK_THROWS_AS((void)(1 / (x + y)), std::invalid_argument);
  CHECK_THROWS_AS((void)Pow(-x, 0.5), std::invalid_argument);
  CHECK_THROWS_AS((void)(x * NAN), std::invalid_argument);
}

// x + 2y is least at x = 2y, where it is 2 sqrt(2 area).
TEST_CASE("a model written in C++ has its closed form") {
  Model model;
  const auto x = Variable("x"), y = Variable("y");
  const auto area = model.SetConstant("area", 8);
  model.Minimize(x + 2 * y);
  model.Add("area", x * y >= area);
  const Solution solution = Solve(model);
  REQUIRE(solution.status == Status::kOptimal);
  CHECK(solution.cost == Approx(8));
  CHECK(ValueOf(solution.variables, "y") == Approx(2));
  CHECK(ValueOf(solution.constraint_sensitivities, "area") == Approx(0.5));
  CHECK(solution.cost_model.coefficient == Approx(std::sqrt(8)));
  REQUIRE(solution.cost_model.factors.size() == 1);
  CHECK(solution.cost_model.factors[0].exponent == Approx(0.5));
}

TEST_CASE("programs at the edges have their known costs") {
  const std::pair<const char*, double> cases[] = {
      {"maximize x*y; x + y <= 6", 9},
      {"const off = 0; minimize x + off/x^2; off*y + 2 <= x", 2},
      {"const debt = -1; minimize x; x + debt >= 1", 2},
      {"minimize 3 + 1/x", 3},                                 // Not attained.
      {"minimize x; x + y <= 4; x*y >= 4", 2},                 // No interior.
      {"minimize x + y; x*y == 9; x^2*y^2 == 81; 1 <= 2", 6},  // Dependent and constant rows.
      {"minimize x*y; x == 2; x*y >= 5; 3 <= y <= 3", 6},      // All fixed by presolve.
      {"minimize 1e-30*x + 1e30/x", 2},
  };
  for (const auto& [text, cost] : cases) {
    INFO(std::string(text));
    const Solution solution = SolveText(text);
    CHECK(solution.status == Status::kOptimal);
    CHECK(solution.cost == Approx(cost));
  }
}

TEST_CASE("infeasible and unbounded models name the constraints or variables at fault") {
  for (const char* text : {"minimize x; bad: 2 <= 1", "minimize x; x >= 1; bad: x + 1 <= x",
                           "const cap = 0; minimize 1/x; bad: x <= cap"}) {
    INFO(std::string(text));
    const Solution solution = SolveText(text);
    CHECK(solution.status == Status::kInfeasible);
    REQUIRE(solution.conflicts.size() == 1);
    CHECK(solution.conflicts[0].name == "bad");
  }
  const Solution runs = SolveText("minimize z/x; x^2 <= y; 1 <= z <= 2");
  CHECK(runs.status == Status::kUnbounded);
  CHECK(runs.runaway.size() == 2);
  CHECK(ValueOf(runs.runaway, "x") == Approx(0.5));
  CHECK(ValueOf(runs.runaway, "y") == Approx(1));
  CHECK(SolveText("minimize x", {.max_iterations = 20}).status == Status::kUnbounded);
  CHECK(SolveText("minimize x - y").status == Status::kUnbounded);
}

TEST_CASE("sensitivities match finite differences") {
  for (unsigned seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const bool signomial = seed % 2 == 1;
    const Model model = RandomModel(seed, signomial);
    const Solution solution = Solve(model);
    REQUIRE(solution.status == (signomial ? Status::kLocal : Status::kOptimal));
    CHECK(solution.free_variable_sensitivity < 1e-5);
    const auto check = [&](double claimed, const std::function<void(Model&, double)>& scale) {
      CHECK(claimed == Approx(Difference(model, solution, scale)).epsilon(1e-4));
    };
    for (const NamedValue& constant : solution.constant_sensitivities) {
      check(constant.value, [&](Model& m, double by) { m.constants[constant.name] *= by; });
    }
    check(solution.objective_term_sensitivities[2],
          [](Model& m, double by) { ScaleTerm(m.objective, 2, by); });
    for (std::size_t i = 0; i < model.constraints.size(); ++i) {
      check(-solution.constraint_sensitivities[i].value,
            [&](Model& m, double by) { m.constraints[i].rhs *= by; });
      check(solution.term_sensitivities[i].lhs[0],
            [&](Model& m, double by) { ScaleTerm(m.constraints[i].lhs, 0, by); });
      check(solution.term_sensitivities[i].rhs[0],
            [&](Model& m, double by) { ScaleTerm(m.constraints[i].rhs, 0, by); });
    }
  }
}

// x = 1 + 3 + 6 - 2, and each term moves it by its own value.
TEST_CASE("like terms keep their own sensitivities") {
  const Solution solution = SolveText("minimize x; 1 + 3 + 6 <= x + 2");
  REQUIRE(solution.status == Status::kOptimal);
  const auto& [lhs, rhs] = solution.term_sensitivities.at(0);
  CHECK(lhs.at(0) == Approx(1.0 / 8));
  CHECK(lhs.at(1) == Approx(3.0 / 8));
  CHECK(lhs.at(2) == Approx(6.0 / 8));
  CHECK(rhs.at(0) == Approx(-1));
  CHECK(rhs.at(1) == Approx(-2.0 / 8));
}

TEST_CASE("a signomial answer is feasible in the problem as written") {
  for (unsigned seed = 100; seed < 200; ++seed) {
    CAPTURE(seed);
    const Model model = RandomModel(seed, true);
    const Solution solution = Solve(model);
    REQUIRE(solution.status == Status::kLocal);
    CHECK(solution.cost == Approx(Evaluate(model.objective, model, solution)));
    for (const Constraint& row : model.constraints) {
      const double ratio = Evaluate(row.lhs, model, solution) / Evaluate(row.rhs, model, solution);
      CHECK((row.relation == Relation::kEqual ? std::abs(ratio - 1) : ratio - 1) <= 1e-8);
    }
  }
}

TEST_CASE("signomial programs reach their known optima") {
  const std::pair<const char*, double> cases[] = {
      {"minimize x^2 - 4*x", -4},
      {"minimize 0; x + y >= 30", 0},
      {"maximize x + y; x^2 + y^2 <= 8", 4},
      {"maximize x + y; x^2 + y^2 == 8", 4},
      {"minimize x; x + y == 5; x*y == 6", 2},
      {"minimize 1 + 100*(y - x^2)^2 + (2 - x)^2", 1},
      // Both roots are local optima, and a start picks the worse.
      {"minimize x; x + y == 5; x*y == 6; start x = 4; start y = 1", 3},
  };
  for (const auto& [text, cost] : cases) {
    INFO(std::string(text));
    const Solution solution = SolveText(text);
    CHECK(solution.status == Status::kLocal);
    CHECK(solution.cost == Approx(cost));
    CHECK(solution.free_variable_sensitivity < 1e-5);
  }
}

// At the start the sum condenses to 2 sqrt(x y), which the bounds keep below 20.
TEST_CASE("an infeasible local program leads to a feasibility step, and then the cost only falls") {
  const std::string text = "minimize 3*x + y; x + y >= 20; x <= 30; y <= 2; start x=1; start y=1";
  const Solution solution = SolveText(text);
  CHECK(solution.cost == Approx(56));
  REQUIRE(solution.history.size() > 2);
  CHECK(solution.history[0].feasibility_step);
  for (std::size_t i = 2; i < solution.history.size(); ++i) {
    CHECK(solution.history[i].cost <= solution.history[i - 1].cost * (1 + 1e-8));
  }
  const Solution cut = SolveText(text, {.max_local_programs = 1});
  CHECK(cut.status == Status::kIterationLimit);
  CHECK(cut.history.size() == 1);
  CHECK(SolveText(text, {.local_tolerance = 0.1}).history.size() < solution.history.size());
  CHECK(SolveText(text, {.max_seconds = 0}).status == Status::kTimeLimit);
}

TEST_CASE("a signomial program is called infeasible only with a proof") {
  CHECK(SolveText("minimize x; x + y >= 1; 3 <= x <= 2").status == Status::kInfeasible);
  const Solution solution = SolveText("minimize x; sum: x + y >= 10; x <= 2; y <= 3");
  CHECK(solution.status == Status::kLocallyInfeasible);
  CHECK(ValueOf(solution.conflicts, "sum") == Approx(2));
  CHECK(solution.variables.empty());
}

// The cost is 2 sqrt(a (a + b)).
TEST_CASE("a sweep covers the grid, and linked constants follow") {
  const Model model = ReadModel("const a = 1; const b = 1; const c = a + b; minimize a*x + c/x");
  for (const int threads : {1, 4}) {
    const auto points = SolveSweep(model, {{"a", {1, 2, 3}}, {"b", {0, 5}}}, {}, threads);
    REQUIRE(points.size() == 6);
    for (int i = 0; const auto& [constants, solution] : points) {
      const int a = 1 + i / 2, b = 5 * (i % 2);
      ++i;
      CHECK(ValueOf(constants, "a") == a);
      CHECK(ValueOf(constants, "b") == b);
      CHECK(solution.cost == Approx(2 * std::sqrt(a * (a + b))));
      CHECK(ValueOf(solution.constant_sensitivities, "a") == Approx(0.5 + 0.5 * a / (a + b)));
    }
  }
}

TEST_CASE("a sweep goes on past a point that has no solution") {
  const Model model = ReadModel("const cap = 1; maximize x; x + y <= cap; y >= 2");
  const auto points = SolveSweep(model, {{"cap", {5, 1, 3}}});
  CHECK(points.at(0).solution.cost == Approx(3));
  CHECK(points.at(1).solution.status == Status::kInfeasible);
  CHECK(points.at(2).solution.cost == Approx(1));
}

}  // namespace
}  // namespace gp
