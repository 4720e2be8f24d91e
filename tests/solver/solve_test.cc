// Programs in standard form. The optimality conditions are evaluated here, from the program alone.
#include "solver/solve.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <stdexcept>

#include "tests/solver/random.h"

namespace gp {
namespace {

using doctest::Approx;
using testing::Random;
using Vector = std::vector<double>;
using Posynomial = std::vector<Term>;

double Slope(const Term& term, const Vector& direction) {
  double slope = 0;
  for (const auto& [variable, exponent] : term.powers) slope += exponent * direction[variable];
  return slope;
}

double LogAt(const Term& term, const Vector& y) { return term.log_coefficient + Slope(term, y); }

double LogAt(const Posynomial& sum, const Vector& y) {
  double largest = -INFINITY, total = 0;
  for (const Term& term : sum) largest = std::max(largest, LogAt(term, y));
  for (const Term& term : sum) total += std::exp(LogAt(term, y) - largest);
  return largest + std::log(total);
}

template <typename Visit>
void ForEachTerm(Program& program, Visit visit) {
  std::ranges::for_each(program.objective, visit);
  for (Posynomial& row : program.inequalities) std::ranges::for_each(row, visit);
  std::ranges::for_each(program.equalities, visit);
}

struct Shape {
  const char* name = "plain";
  // The range of each inequality's logarithm at a planted point, which meets the equalities.
  double least = -1, most = -0.01;
  double spread = 2;  // Of that point's logarithm.
  bool boxed = true;
  bool repeated_rows = false;
  bool long_rows = false;
  // Nearly as many equalities as variables, some of them too long to be substituted.
  bool many_equalities = false;
};

Program RandomProgram(unsigned seed, const Shape& shape = {}) {
  Random random(seed);
  const int n = shape.long_rows ? random.Whole(60, 100) : random.Whole(2, 12);
  Vector y(n);
  for (double& entry : y) entry = random.Real(-shape.spread, shape.spread);
  const auto sum = [&](int terms, int factors, double log_value) {
    Posynomial result(terms);
    for (Term& term : result) {
      for (int i = 0; i < factors; ++i) {
        term.powers.push_back({random.Whole(0, n - 1), random.Real(-2, 2)});
      }
      term.log_coefficient = random.Real(-shape.spread, 0) - Slope(term, y);
    }
    const double excess = LogAt(result, y) - log_value;
    for (Term& term : result) term.log_coefficient -= excess;
    return result;
  };
  Program program{n, sum(random.Whole(1, 4), 3, 0)};
  auto& rows = program.inequalities;
  for (int i = random.Whole(1, 2 * n); i > 0; --i) {
    const int terms = random.Whole(1, 4), factors = random.Whole(1, 3);
    rows.push_back(sum(terms, factors, random.Real(shape.least, shape.most)));
    if (shape.repeated_rows) rows.push_back(rows.back());
  }
  for (int i = random.Whole(0, n / 3); i > 0; --i) {
    program.equalities.push_back(sum(1, 3, 0)[0]);
    if (shape.repeated_rows) program.equalities.push_back(program.equalities.back());
  }
  for (int i = 0; shape.many_equalities && i < n / 2; ++i) {
    program.equalities.push_back(sum(1, random.Whole(1, 12), 0)[0]);
  }
  for (int i = 0; shape.long_rows && i < 3; ++i) {
    rows.push_back(sum(n, 2, -0.1));
    rows.push_back(sum(1, n, -0.1));
  }
  for (int j = 0; shape.boxed && j < n; ++j) {
    for (const double sign : {-1, 1}) rows.push_back({{-sign * y[j] - 3, {{j, sign}}}});
  }
  return program;
}

// The program is convex in log x, so these conditions prove a global optimum.
void CheckOptimal(const Program& program, const Summary& summary) {
  REQUIRE(summary.status == Status::kOptimal);
  const Vector& y = summary.log_x;
  Vector gradient(program.variable_count);
  const auto add = [&](const Posynomial& sum, double dual) {
    const double log_sum = LogAt(sum, y);
    for (const Term& term : sum) {
      const double share = std::exp(LogAt(term, y) - log_sum);
      for (const auto& [j, exponent] : term.powers) gradient[j] += dual * share * exponent;
    }
    return log_sum;
  };
  CHECK(std::abs(add(program.objective, 1) - summary.log_cost) < 1e-9);
  double violation = 0, gap = 0, least_dual = 0, largest_dual = 1, imbalance = 0;
  for (std::size_t i = 0; i < program.inequalities.size(); ++i) {
    const double dual = summary.duals[i], value = add(program.inequalities[i], dual);
    violation = std::max(violation, value);
    gap += std::abs(dual * value);
    least_dual = std::min(least_dual, dual);
    largest_dual = std::max(largest_dual, dual);
  }
  for (std::size_t j = 0; j < program.equalities.size(); ++j) {
    const double value = add({program.equalities[j]}, summary.equality_duals[j]);
    violation = std::max(violation, std::abs(value));
  }
  for (const double entry : gradient) imbalance = std::max(imbalance, std::abs(entry));
  CHECK(violation <= 1e-8);
  CHECK(least_dual == 0);
  CHECK(gap < 1e-7);
  CHECK(imbalance < 1e-6 * largest_dual);
}

Program Relaxed(Program program, const std::vector<Conflict>& conflicts, double share) {
  for (const auto& [equality, index, amount] : conflicts) {
    if (equality) {
      program.equalities[index].log_coefficient -= share * amount;
    } else {
      for (Term& term : program.inequalities[index]) term.log_coefficient -= share * amount;
    }
  }
  return program;
}

TEST_CASE("the optimality conditions hold on random programs") {
  for (const Shape& shape :
       {Shape{},
        {.name = "no room at the planted point", .least = 0, .most = 0},
        {.name = "wide coefficients", .spread = 25},
        {.name = "repeated rows", .repeated_rows = true},
        {.name = "long rows", .long_rows = true},
        {.name = "many equalities", .many_equalities = true},
        {.name = "large, with many equalities", .long_rows = true, .many_equalities = true}}) {
    for (unsigned seed = 0; seed < (shape.long_rows ? 20 : 150); ++seed) {
      INFO(std::string(shape.name), ", seed ", seed);
      const Program program = RandomProgram(seed, shape);
      CheckOptimal(program, Solve(program));
    }
  }
}

// A sum and its own tangent monomial both equal 1 only where every term has its share. That leaves
// no interior and no finite duals, and the same feasible set as equalities on the terms.
TEST_CASE("a program with no interior costs what its equivalent with equalities does") {
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Program touching = RandomProgram(seed, {.spread = 0}), pinned = touching;
    const Term first{std::log(0.25), {{0, 1}}}, second{std::log(0.75), {{1, 2}}};
    touching.inequalities.push_back({first, second});
    touching.inequalities.push_back({{0, {{0, -0.25}, {1, -1.5}}}});
    for (const int j : {0, 1}) pinned.equalities.push_back({0, {{j, 1}}});
    const Summary summary = Solve(touching);
    REQUIRE(summary.status == Status::kOptimal);
    CHECK(std::abs(summary.log_cost - Solve(pinned).log_cost) < 1e-6);
  }
}

TEST_CASE("rescaling the variables changes neither the cost nor the duals") {
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    Program program = RandomProgram(seed);
    // A pull towards 1 from both sides makes the optimal point unique.
    for (int j = 0; j < program.variable_count; ++j) {
      for (const double sign : {-1, 1}) program.objective.push_back({-3, {{j, sign}}});
    }
    const Summary before = Solve(program);
    Random random(seed);
    Vector shift(program.variable_count);
    for (double& entry : shift) entry = random.Real(-40, 40);
    ForEachTerm(program, [&](Term& term) { term.log_coefficient += Slope(term, shift); });

    const Summary after = Solve(program);

    REQUIRE(after.status == Status::kOptimal);
    CHECK(std::abs(after.log_cost - before.log_cost) < 1e-9);
    for (std::size_t j = 0; j < shift.size(); ++j) {
      CHECK(after.log_x[j] + shift[j] == Approx(before.log_x[j]));
    }
    for (std::size_t i = 0; i < before.duals.size(); ++i) {
      CHECK(after.duals[i] == Approx(before.duals[i]));
    }
  }
}

// The least sum of w / x under a sum of x of at most 1 is (sum sqrt w)^2, by Cauchy-Schwarz. As a
// dense matrix this program would need 3 GB.
TEST_CASE("a budget over 20,000 variables is split by the square roots of their weights") {
  constexpr int kCount = 20'000;
  Random random(1);
  Program program{.variable_count = kCount, .inequalities = {{}}};
  double total = 0;
  for (int j = 0; j < kCount; ++j) {
    program.objective.push_back({random.Real(-3, 3), {{j, -1}}});
    program.inequalities[0].push_back({0, {{j, 1}}});
    total += std::exp(program.objective[j].log_coefficient / 2);
  }
  const Summary summary = Solve(program);
  REQUIRE(summary.status == Status::kOptimal);
  CHECK(std::abs(summary.log_cost - 2 * std::log(total)) < 1e-8);
  CHECK(summary.duals[0] == Approx(1));
  CHECK(summary.log_x[7] == Approx(program.objective[7].log_coefficient / 2 - std::log(total)));
}

// x_0 = 2 and x_(i+1) = x_i u_i, with each u at least 1.001. Substituting all of these would give
// x_i a definition of i variables.
TEST_CASE("a chain of 20,000 equalities is solved, and each has its dual") {
  constexpr int kCount = 20'000;
  Program program{.variable_count = 2 * kCount + 1, .objective = {{0, {{kCount, 1}}}}};
  program.equalities.push_back({std::log(2), {{0, -1}}});
  for (int i = 0; i < kCount; ++i) {
    const int u = kCount + 1 + i;
    program.equalities.push_back({0, {{i, 1}, {u, 1}, {i + 1, -1}}});
    program.inequalities.push_back({{std::log(1.001), {{u, -1}}}});
  }
  const Summary summary = Solve(program);
  REQUIRE(summary.status == Status::kOptimal);
  CHECK(summary.log_cost == Approx(std::log(2) + kCount * std::log(1.001)));
  const auto [least, most] = std::ranges::minmax(summary.equality_duals);
  CHECK(least == Approx(1));
  CHECK(most == Approx(1));
}

TEST_CASE("conflicts are infeasible by themselves, and need all of their relaxation") {
  int infeasible = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    const Program program = RandomProgram(seed, {.most = 1});
    const Summary summary = Solve(program);
    if (summary.status != Status::kInfeasible) {
      CheckOptimal(program, summary);
      continue;
    }
    ++infeasible;
    Program core{program.variable_count};
    for (const auto& [equality, index, amount] : summary.conflicts) {
      if (equality) core.equalities.push_back(program.equalities[index]);
      if (!equality) core.inequalities.push_back(program.inequalities[index]);
    }
    CHECK(Solve(core).status == Status::kInfeasible);
    CHECK(Solve(Relaxed(program, summary.conflicts, 0.99)).status == Status::kInfeasible);
    const Program mended = Relaxed(program, summary.conflicts, 1);
    for (const Posynomial& row : mended.inequalities) CHECK(LogAt(row, summary.log_x) < 1e-8);
    for (const Term& row : mended.equalities) CHECK(std::abs(LogAt(row, summary.log_x)) < 1e-8);
  }
  CHECK(infeasible > 20);
}

TEST_CASE("along the ray of an unbounded program the cost falls and no constraint grows") {
  int unbounded = 0;
  for (unsigned seed = 0; seed < 100; ++seed) {
    CAPTURE(seed);
    const Program program = RandomProgram(seed, {.boxed = false});
    const Summary summary = Solve(program);
    if (summary.status != Status::kUnbounded) {
      CheckOptimal(program, summary);
      continue;
    }
    ++unbounded;
    for (const Term& term : program.objective) CHECK(Slope(term, summary.ray) < -1e-6);
    for (const Term& term : program.equalities) CHECK(std::abs(Slope(term, summary.ray)) < 1e-7);
    for (const Posynomial& row : program.inequalities) {
      CHECK(LogAt(row, summary.log_x) < 1e-8);
      for (const Term& term : row) CHECK(Slope(term, summary.ray) < 1e-7);
    }
  }
  CHECK(unbounded > 10);
}

TEST_CASE("a solve that is cut short says why, and is optimal only within the tolerance") {
  const Program program = RandomProgram(3);
  std::stop_source source;
  source.request_stop();
  CHECK(Solve(program, {.stop = source.get_token()}).status == Status::kCancelled);
  CHECK(Solve(program, {.max_seconds = 0}).status == Status::kTimeLimit);
  CHECK(Solve(program, {.max_iterations = 2}).status == Status::kIterationLimit);
  for (int limit = 1; limit < 20; ++limit) {
    CAPTURE(limit);
    const Summary summary = Solve(program, {.max_iterations = limit});
    const double error = std::max({summary.primal_residual, summary.dual_residual, summary.gap});
    CHECK(summary.iterations <= limit);
    CHECK(summary.status == (error <= 1e-8 ? Status::kOptimal : Status::kIterationLimit));
  }
}

TEST_CASE("a Solver reaches a nearby optimum in fewer iterations, and takes any program next") {
  Solver solver;
  int warm = 0, cold = 0;
  for (unsigned seed = 0; seed < 30; ++seed) {
    CAPTURE(seed);
    Program program = RandomProgram(seed);
    CheckOptimal(program, solver.Solve(program));
    for (Term& term : program.inequalities[0]) term.log_coefficient -= 0.02;
    const Summary summary = solver.Solve(program);
    CheckOptimal(program, summary);
    warm += summary.iterations;
    cold += Solve(program).iterations;
  }
  CHECK(warm < 0.8 * cold);
}

TEST_CASE("solves that run side by side give the answers that they give alone") {
  const auto solve = [](unsigned seed) { return Solve(RandomProgram(seed, {.long_rows = true})); };
  std::vector<std::future<Summary>> running(8);
  for (unsigned seed = 0; auto& job : running) job = std::async(std::launch::async, solve, seed++);
  for (unsigned seed = 0; auto& job : running) {
    CHECK(std::abs(job.get().log_cost - solve(seed++).log_cost) < 1e-10);
  }
}

TEST_CASE("a malformed program or option is refused by name") {
  const auto refuses = [](const Program& program, const Options& options, const char* message) {
    CHECK_THROWS_WITH_AS((void)Solve(program, options), message, std::invalid_argument);
  };
  refuses({1, {{0, {{1, 1}}}}}, {}, "the objective has variable 1, but variable_count is 1");
  refuses({1, {}, {{{NAN}}}}, {}, "inequality 0 has a log_coefficient that is not finite");
  refuses({1, {}, {}, {{0, {{0, INFINITY}}}}}, {}, "equality 0 has an exponent that is not finite");
  refuses({}, {.tolerance = 0}, "tolerance is 0, but must be from 1e-13 to 0.01");
}

}  // namespace
}  // namespace gp
