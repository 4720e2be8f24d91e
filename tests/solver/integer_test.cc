// Branch and bound, against brute force and closed forms.
#include <doctest/doctest.h>

#include <array>
#include <cmath>

#include "solver/read.h"
#include "solver/request.h"
#include "tests/solver/random.h"

namespace gp {
namespace {

using doctest::Approx;

// Three integers of at most kLargest, and one continuous variable whose best value has a closed
// form:
//
//   minimize cost(n) + weight(n) / y + y  subject to  limit(n) <= 1, y <= cap
struct RandomIntegerProgram {
  static constexpr int kLargest = 7;
  using Point = std::array<int, 3>;

  explicit RandomIntegerProgram(unsigned seed) {
    testing::Random random(seed);
    const auto sum = [&](int terms, double scale) {
      Signomial result;
      for (int k = 0; k < terms; ++k) {
        Signomial term = scale * random.Real(0.2, 1);
        for (const Signomial& base : VectorVariable("n", 3))
          term *= Pow(base / 3, random.Real(-2, 2));
        result += term;
      }
      return result;
    };
    cost = sum(3, 1);
    weight = sum(1, 2);
    limits = {sum(2, 0.9), sum(2, 0.9), sum(1, 1.5)};
    cap = random.Real(0.5, 2);
  }

  [[nodiscard]] Model ToModel() const {
    Model model;
    const Signomial y = Variable("y");
    model.Minimize(cost + weight / y + y);
    model.Add(y <= cap);
    for (const Signomial& limit : limits) model.Add(limit <= 1);
    for (const Signomial& n : VectorVariable("n", 3)) model.Add(n <= kLargest + 0.5);
    model.integers = {"n[0]", "n[1]", "n[2]"};
    return model;
  }

  static double At(const Signomial& sum, const Point& n) {
    double total = 0;
    for (const Monomial& term : sum.terms()) {
      double value = term.coefficient;
      for (const Factor& factor : term.factors)
        value *= std::pow(n[factor.name[2] - '0'], factor.exponent);
      total += value;
    }
    return total;
  }

  [[nodiscard]] double CostAt(const Point& n) const {
    for (const Signomial& limit : limits) {
      if (At(limit, n) > 1) return INFINITY;
    }
    const double y = std::min(std::sqrt(At(weight, n)), cap);
    return At(cost, n) + At(weight, n) / y + y;
  }

  [[nodiscard]] double BruteForce() const {
    double best = INFINITY;
    for (int i = 1; i <= kLargest; ++i) {
      for (int j = 1; j <= kLargest; ++j) {
        for (int k = 1; k <= kLargest; ++k) best = std::min(best, CostAt({i, j, k}));
      }
    }
    return best;
  }

  Signomial cost, weight;
  std::vector<Signomial> limits;
  double cap = 0;
};

TEST_CASE("integer programs agree with brute force") {
  int infeasible = 0, cut_short = 0;
  for (unsigned seed = 0; seed < 300; ++seed) {
    CAPTURE(seed);
    const RandomIntegerProgram program(seed);
    const double best = program.BruteForce();
    const Solution solution = Solve(program.ToModel());
    if (std::isinf(best)) {
      ++infeasible;
      CHECK(solution.status == Status::kInfeasible);
      CHECK_FALSE(solution.conflicts.empty());
      continue;
    }
    REQUIRE(solution.status == Status::kOptimal);
    CHECK(solution.cost == Approx(best).epsilon(2e-6));
    CHECK(solution.gap <= 1e-6);
    RandomIntegerProgram::Point point{};
    for (int i = 0; i < 3; ++i) {
      const double value = ValueOf(solution.variables, "n[" + std::to_string(i) + "]");
      point[i] = static_cast<int>(value);
      CHECK(point[i] == value);
    }
    CHECK(program.CostAt(point) == Approx(best).epsilon(2e-6));

    // A search that is cut short, or told that a gap will do, still brackets the optimum.
    for (const Options& options : {Options{.max_nodes = 2}, Options{.gap_tolerance = 0.1}}) {
      const Solution rough = Solve(program.ToModel(), options);
      cut_short += rough.status == Status::kNodeLimit;
      CHECK(rough.nodes <= options.max_nodes);
      CHECK(rough.bound <= best * (1 + 1e-7));
      if (std::isnan(rough.cost)) continue;
      CHECK(rough.cost >= best * (1 - 1e-7));
      CHECK(rough.gap == Approx(1 - rough.bound / rough.cost));
      CHECK((rough.status == Status::kOptimal) == (rough.gap <= options.gap_tolerance));
    }
  }
  CHECK(infeasible > 10);
  CHECK(cut_short > 10);
}

TEST_CASE("integer programs at the edges have their known costs") {
  const std::pair<const char*, double> cases[] = {
      {"minimize n; integer n", 1},
      {"maximize n*m; n + m <= 7; integer n, m", 12},
      {"minimize n + m; n*m == 35; integer n, m", 12},
      {"minimize n; n + m <= 4; n*m >= 4; integer n, m", 2},
      {"minimize max(n, 10/n); integer n", 10.0 / 3},
      {"maximize n; n <= 12345678.5; integer n", 12345678},
      {R"({"minimize": [{"c": 1, "e": {"n": 1}}, {"c": 5, "e": {"n": -1}}], "integer": ["n"]})",
       4.5},
  };
  for (const auto& [text, cost] : cases) {
    INFO(std::string(text));
    const Solution solution = Solve(ReadModel(text));
    CHECK(solution.status == Status::kOptimal);
    CHECK(solution.cost == Approx(cost).epsilon(1e-6));
    CHECK(solution.bound == Approx(cost).epsilon(2e-6));
  }
  CHECK(RenderTable(Run({"minimize n; n == 12345678; integer n"})).find(" 12345678\n") !=
        std::string::npos);
}

TEST_CASE("an integer program may be infeasible or unbounded") {
  const Solution between = Solve(ReadModel("minimize n; low: n >= 2.2; high: n <= 2.5; integer n"));
  REQUIRE(between.status == Status::kInfeasible);
  CHECK(ValueOf(between.conflicts, "low") == Approx(1.1));
  CHECK(ValueOf(Solve(ReadModel("minimize n; c: n <= 0.5; integer n")).conflicts, "c") ==
        Approx(2));
  CHECK(Solve(ReadModel("maximize n; n >= 2.5; integer n")).status == Status::kUnbounded);
  // The relaxation is unbounded, but no integer fits.
  CHECK(Solve(ReadModel("maximize x*n; 2.2 <= n <= 2.5; integer n")).status == Status::kInfeasible);
}

// With n fixed at 3, x = need / 3, and the cost is 3 + need / 3.
TEST_CASE("sensitivities are those with the integers fixed") {
  const Solution solution =
      Solve(ReadModel("const need = 10; minimize n + x; c: n*x >= need; top: n <= 3; integer n"));
  CHECK(ValueOf(solution.constant_sensitivities, "need") == Approx(10.0 / 19));
  CHECK(ValueOf(solution.constraint_sensitivities, "top") == 0);
  CHECK(solution.free_variable_sensitivity < 1e-6);
}

TEST_CASE("a signomial program with integers claims no gap") {
  const Result result = Run({"minimize n^2 + 2*m^2; n + m >= 6.5; integer n, m"});
  const Solution& solution = result.points[0].solution;
  CHECK(solution.status == Status::kLocal);
  CHECK(solution.cost == Approx(33));
  CHECK(std::isnan(solution.gap));
  CHECK(std::isnan(solution.bound));
  CHECK(RenderTable(result).find("none is proven") != std::string::npos);
}

}  // namespace
}  // namespace gp
