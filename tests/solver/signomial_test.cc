// How signomial solves end: Newton's finish, equalities written as two inequalities, and starts.
#include <doctest/doctest.h>

#include <cmath>
#include <string>
#include <vector>

#include "solver/model.h"
#include "solver/read.h"
#include "tests/solver/random.h"

namespace gp {
namespace {

using doctest::Approx;

Solution SolveProblem(const std::string& text, const Options& options = {}) {
  return Solve(ReadModel(text), options);
}

// The least of sum w x^(1 + e) under sum x >= b has x in proportion to w^(-1/e). The two sides
// curve almost alike, so each local GP covers only a share of about e of the way there.
TEST_CASE("a program on which condensing crawls is finished in a few steps") {
  constexpr double kExcess = 0.01;
  // 300 variables make rows that stay out of the sparse factor.
  for (const int count : {3, 30, 300}) {
    CAPTURE(count);
    testing::Random random(count);
    const std::vector<Signomial> x = VectorVariable("x", count);
    std::vector<double> shares;
    double total = 0;
    Model model;
    for (const Signomial& entry : x) {
      const double weight = random.Real(1, 1.02);
      model.objective += weight * Pow(entry, 1 + kExcess);
      total += shares.emplace_back(std::pow(weight, -1 / kExcess));
    }
    model.Add("sum", Sum(x) >= model.SetConstant("b", 7));

    const Solution solution = Solve(model, {.starts = 1});

    REQUIRE(solution.status == Status::kLocal);
    CHECK(solution.history.size() <= 5);
    CHECK(solution.cost == Approx(std::pow(7, 1 + kExcess) / std::pow(total, kExcess)));
    CHECK(ValueOf(solution.variables, "x[1]") / 7 * total / shares[1] == Approx(1).epsilon(1e-4));
    CHECK(ValueOf(solution.constant_sensitivities, "b") == Approx(1 + kExcess));
  }
}

// x + s <= 2 and x >= 2 hold only as s vanishes, and any equal duals on the two would balance.
TEST_CASE("rows that leave no interior in a signomial program get no needless duals") {
  const Solution solution =
      SolveProblem("minimize x*(u^1.01 + 1.01*v^1.01); u + v >= 1; cap: x + s <= 2; floor: x >= 2",
                   {.starts = 1});
  REQUIRE(solution.status == Status::kLocal);
  CHECK(solution.history.size() <= 5);
  CHECK(std::abs(ValueOf(solution.constraint_sensitivities, "cap")) < 0.02);
  CHECK(ValueOf(solution.constraint_sensitivities, "floor") == Approx(1).epsilon(0.01));
}

// The cost is y (7 + x^2 y - x y / 2), which falls to 0 with y and never gets there.
TEST_CASE("terms that vanish together are not taken for a stationary point") {
  CHECK(SolveProblem("minimize x^2*y^2 + 7*y - x*y^2/2", {.starts = 1}).status != Status::kLocal);
}

TEST_CASE(
    "an equality costs the same as two inequalities, and the side that presses has its dual") {
  const std::string head = "minimize x^2 + 2*y^2 + z; z*x >= 3; ";
  const Solution equal = SolveProblem(head + "both: x + y == z + 5");
  REQUIRE(equal.status == Status::kLocal);
  for (const char* pair :
       {"idle: x + y <= z + 5; presses: x + y >= z + 5",
        "presses: 5 + z <= y + x; idle: y - z <= 5 - x",
        "idle: 2*x/y + 2 <= (2*z + 10)/y; presses: x + y >= z + 5; x + y <= z + 5"}) {
    INFO(std::string(pair));
    const Solution solution = SolveProblem(head + pair);
    REQUIRE(solution.status == Status::kLocal);
    CHECK(solution.cost == Approx(equal.cost));
    CHECK(solution.iterations < 1.2 * equal.iterations);
    CHECK(ValueOf(solution.constraint_sensitivities, "idle") == 0);
    CHECK(ValueOf(solution.constraint_sensitivities, "presses") ==
          Approx(-ValueOf(equal.constraint_sensitivities, "both")));
  }
  // Rows that are only nearly opposed stay as they are.
  CHECK(SolveProblem("maximize x; x + y >= 5; x + y <= 5.001; y >= 1").cost == Approx(4.001));
}

TEST_CASE("a conflict names the side of a pair of inequalities that is at fault") {
  for (const char* pair : {"up: x*y <= 6; down: x*y >= 6", "down: x*y >= 6; up: x*y <= 6"}) {
    const Solution solution = SolveProblem(std::string("minimize x; x <= 1; y <= 2; ") + pair);
    REQUIRE(solution.status == Status::kInfeasible);
    CHECK(ValueOf(solution.conflicts, "down") >= 1);
  }
  const Solution solution =
      SolveProblem("minimize x; x <= 1; y <= 2; up: x + y <= 6; down: x + y >= 6");
  REQUIRE(solution.status == Status::kLocallyInfeasible);
  CHECK(ValueOf(solution.conflicts, "down") == Approx(2));
}

// The two roots are the only feasible points.
TEST_CASE("distinct optima are listed, the best first, with the starts that reached each") {
  const std::string roots = "x + y == 5; x*y == 6; ";
  for (const bool maximize : {false, true}) {
    const Solution solution = SolveProblem(roots + (maximize ? "maximize x" : "minimize x"));
    REQUIRE(solution.optima.size() == 2);
    CHECK(solution.optima[0].cost == solution.cost);
    CHECK(solution.optima[0].cost == Approx(maximize ? 3 : 2));
    CHECK(ValueOf(solution.optima[1].variables, "y") == Approx(maximize ? 3 : 2));
  }
  const std::string started = roots + "minimize x; start x = 4; start y = 1";
  CHECK(SolveProblem(started).optima.size() == 1);
  const Solution many = SolveProblem(started, {.starts = 20});
  REQUIRE(many.optima.size() == 2);
  CHECK(many.cost == Approx(2));
  CHECK(many.optima[0].count + many.optima[1].count == 20);
  CHECK(SolveProblem("minimize x + 1/x", {.starts = 20}).optima.empty());
}

}  // namespace
}  // namespace gp
