// Formulas, indices and settings of the text form, against closed forms and differences.
#include <doctest/doctest.h>

#include <cmath>
#include <numbers>

#include "solver/read.h"
#include "solver/request.h"
#include "tests/solver/random.h"

namespace gp {
namespace {

using doctest::Approx;
using KnownCost = std::pair<std::string, double>;

void CheckCosts(std::initializer_list<KnownCost> cases, Status status) {
  for (const auto& [text, cost] : cases) {
    INFO(text);
    const Solution solution = Solve(ReadModel(text));
    CHECK(solution.status == status);
    CHECK(solution.cost == Approx(cost));
    CHECK(solution.free_variable_sensitivity < 1e-4);
  }
}

std::string FaultOf(const Request& request) {
  try {
    return RenderTable(Run(request));
  } catch (const InputError& error) {
    return error.what();
  }
}

std::string NamesOf(const std::vector<NamedValue>& values) {
  std::string names;
  for (const NamedValue& value : values) names += value.name + " ";
  return names;
}

TEST_CASE("a generalised geometric program is solved globally") {
  CheckCosts({{"maximize 1/(x + y); x*y >= 4", 0.25},
              {"minimize x; x/(y + z) >= 2; y*z >= 9", 12},
              {"maximize x*y; sqrt(x^2 + y^2) <= 3", 4.5},
              {"minimize max(x, y)^1.5; x*y >= 16", 8},
              {"maximize z; z <= min(x, 2*y); x + y <= 3", 2},
              {"maximize 1/(1/x + 1/y); x + y <= 4", 1},
              {"minimize (1 + max(x, sqrt(1/x + 3/x))^3)^0.5", std::sqrt(5)},
              {"minimize max(i*x[i] for i in 1..3); prod(x[i] for i in 1..3) >= 36", 6},
              {"minimize prod(x[i] + 1/x[i] for i in 1..30)", 0x1p30},
              {"minimize sum(x[i] + 1/x[i] for i in 1..100)^3", 8e6},
              {"const a = -1; maximize a/(a*x + a/x)", 0.5},
              {"const a = 0.5; minimize sqrt(x - a*x + 2/x)", std::sqrt(2)},
              {"const p = 3; minimize (x + 1/x)^p", 8},
              {"minimize 1/x + 1/(1 - x)", 4}},
             Status::kOptimal);
}

TEST_CASE("other formulas of sums are solved as signomial programs") {
  CheckCosts({{"maximize x; x/(y + z) <= 2; y <= 1; z <= 2", 6},
              {"maximize sqrt(x + y); x^2 + y^2 <= 8", 2},
              {"minimize y; sqrt(x + y) == 3; x <= 4", 5},
              {"minimize max(x - 5, 1/x - 5)", -4},
              {"maximize min(x - 5, 1 - x)", -2},
              {"minimize 1 + abs(x - 2) + 0.1*x", 1.2},
              {"minimize max(x - 1, 0)^2 + 8/x", 5},
              {"minimize abs(x - 2)^1.5 + 1.5*x", 2.5},
              {"maximize 1/(1 + abs(x - 2)); x >= 3", 0.5},
              {"minimize x; sqrt(x - 3) <= 2", 3},
              {"const n = 2; minimize 1 + (x - 3)^n + (x - 5)^n", 3},
              {"const n = 3; minimize (x - 3)^n; x >= 1", -8},
              {"minimize sqrt((x - 1)^2 + 9) + sqrt((x - 9)^2 + 9)", 10}},
             Status::kLocal);
}

TEST_CASE("a cost that reaches zero at the edge of a root's domain is not unbounded") {
  const Solution solution =
      Solve(ReadModel("minimize sqrt(1.3*x + y - x/y + 0.8); 0.25 <= x <= 4; 0.25 <= y <= 4"));
  CHECK(solution.status == Status::kLocal);
  CHECK(solution.cost < 1e-3);
}

TEST_CASE("constants may be exponents and the arguments of functions") {
  CheckCosts({{"const g = 1.4; minimize x^(g/(g - 1)); x >= 2", std::pow(2, 3.5)},
              {"const r = 2; minimize x; x >= pi()*r^2", 4 * std::numbers::pi},
              {"const a = 3; minimize x; x >= floor(a) + ceil(a/2) + abs(-a) + min(a, 1)", 9},
              {"const a = 100; minimize x; x >= log10(a) + log2(8) + ln(exp(a))", 105},
              {"const t = pi()/2; minimize x + 1/x - cos(t)*x^2", 2},
              {"const a = 0.5; minimize x; x >= sqrt(log(a)^2)", std::numbers::ln2},
              {"const b = 4; minimize x; x >= 2^-b", 0.0625}},
             Status::kOptimal);
}

TEST_CASE("ranges make sums, tables and families") {
  CheckCosts(
      {{"minimize sum(i^2/x[i] for i in 1..3); sum(x[i] for i in 1..3) <= 12", 3},
       {"const w = [1,\n 4, 9,\n]; minimize sum(w[i]/x[i] + x[i] for i in 1..3)", 12},
       {"const w[i] = i^2 for i in a..b; const a = 2; const b = 3; minimize w[2] + w[3]", 13},
       {"const m = [[1, 2], [3, 4]]; minimize sum(m[i, j] for i in 1..2, j in i..2)", 7},
       {"minimize sum(j for i in 1..3 for j in 1..3 if i != j and j < 3)", 6},
       {"const x[0] = 1; minimize x[3]; x[i] >= 2*x[i-1]\n  for i in 1..3", 8},
       {"minimize wing[2].area; wing[i].area >= i for i in 2..2", 2},
       {"minimize 1 + sum(x[i] for i in 1..0)", 1}},
      Status::kOptimal);

  const Model model = ReadModel(
      "const n = 3; minimize x[n]; cap: x[i] <= 2*x[i+1] for i in 1..n-1\n"
      "box: 1 <= y[i,j] <= 2 for i in 1..1, j in 0..0; low[2*i]: x[i] >= 1 for i in 1..1\n"
      "start x[i] = n*i for i in 1..n; start y = 2; integer y, x[i] for i in 2..n");
  CHECK(NamesOf(Solve(model).constraint_sensitivities) ==
        "cap[1] cap[2] box[1,0].1 box[1,0].2 low[2] ");
  CHECK(model.start.at("x[2]") == 6);
  CHECK(model.start.at("y[1,0]") == 2);
  CHECK(model.integers == std::set<std::string>{"x[2]", "x[3]", "y[1,0]"});
}

TEST_CASE("no word is reserved, and dots stay in names") {
  for (const std::string word :
       {"pi", "max", "min", "sum", "integer", "for", "in", "if", "exp", "a..b"}) {
    CheckCosts({{"minimize " + word + "\n" + word + ": " + word + " >= 2.\n", 2},
                {"const " + word + " = 3; minimize x; " + word + " <= x", 3}},
               Status::kOptimal);
  }
  CheckCosts({{"minimize for s.t. in >= a..b; for >= in; a..b >= 4", 4}}, Status::kOptimal);
}

TEST_CASE("sensitivities through formulas match finite differences") {
  const std::string problems[] = {
      "minimize x^(a/(a + b)) + c/x^b",
      "minimize max(a*x, b*y, c)^b + 9/(x*y); s*4 >= sqrt(x^2 + a*y^c)",
      "maximize min(x, a*y)/(b + z); (x + y)^(c/2) <= s*z^0.3",
      "minimize exp(a)*x + (2 + sin(b*c))/x^tanh(c) + a^b",
      "const k = log(a); minimize (x + 1/x)^(1 + k) + k*x + x^k",
      "minimize abs(x - a) + x/(5*b) + c; y/(x + b) <= s*c; y >= 0.1",
      "minimize sqrt(1 + 4*abs(x - a)) + 0.2*b*x + c",
      "maximize min(x - a, 9*b - x, 4*c)",
      "minimize a/x + b/(c*3 - x)",
      "minimize c*x; sqrt(x - a) <= s*b",
      "maximize x; x^a/(y + b) <= s*c; (x + y)^0.5 == 4*a",
      "minimize max(x - 5*a, b/x - 5*c) + 20",
  };
  for (unsigned seed = 0; seed < 3 * std::size(problems); ++seed) {
    testing::Random random(seed);
    const std::string text = "const a = 1; const b = 1; const c = 1; const s = 1;" +
                             problems[seed % std::size(problems)];
    // The first round keeps a = 1, where log(a) vanishes and still has a slope.
    std::vector<NamedValue> values = {{"a", seed < std::size(problems) ? 1 : random.Real(1, 1.5)},
                                      {"b", random.Real(0.7, 1.5)},
                                      {"c", random.Real(0.7, 1.5)},
                                      {"s", 1}};
    INFO(text, " with seed ", seed);
    const Solution solution = Solve(ReadModel(text, values));
    REQUIRE(solution.solved());
    for (const auto& [name, value] : values) {
      constexpr double kStep = 1e-3;
      const auto points = SolveSweep(ReadModel(text, values),
                                     {{name, {value * std::exp(-kStep), value * std::exp(kStep)}}});
      const double difference =
          std::log(points[1].solution.cost / points[0].solution.cost) / (2 * kStep);
      INFO(name);
      CHECK(ValueOf(solution.constant_sensitivities, name) == Approx(difference).epsilon(2e-4));
    }
    // The larger side of the first constraint is s times something.
    if (solution.constraint_sensitivities.empty()) continue;
    CHECK(solution.constraint_sensitivities[0].value ==
          Approx(std::abs(ValueOf(solution.constant_sensitivities, "s"))));
  }
}

TEST_CASE("helper variables and rows stay out of the answer") {
  const Solution solved =
      Solve(ReadModel("const g = 3; minimize max(x, 1/x)^(g/(g - 1)); c: sqrt(x + 1) <= 9"));
  CHECK(NamesOf(solved.variables) == "x ");
  CHECK(NamesOf(solved.constant_sensitivities) == "g ");
  CHECK(NamesOf(solved.constraint_sensitivities) == "c ");

  // Relaxing the fourth root costs a quarter of what relaxing the bound does.
  const Solution conflict = Solve(ReadModel("minimize x; c: (x + 2*x^1.0001)^0.25 <= 1; x >= 27"));
  REQUIRE(conflict.status == Status::kInfeasible);
  CHECK(NamesOf(conflict.conflicts) == "c #2 ");
  CHECK(conflict.conflicts[0].value == Approx(3).epsilon(1e-3));
  CHECK(conflict.conflicts[1].value == 1);

  const Solution runs = Solve(ReadModel("minimize sqrt(1/x^2 + 1/x^3)"));
  REQUIRE(runs.status == Status::kUnbounded);
  CHECK(NamesOf(runs.runaway) == "x ");
  CHECK(runs.runaway[0].value == Approx(1));
}

TEST_CASE("a sweep may change the sign of an exponent, and so the side of a helper") {
  const auto points =
      SolveSweep(ReadModel("const p = 1; minimize (x + y)^p; 1 <= x <= 2; 1 <= y <= 2"),
                 {{"p", {0.5, -0.5, 0}}});
  CHECK(points[0].solution.status == Status::kOptimal);
  CHECK(points[0].solution.cost == Approx(std::sqrt(2)));
  CHECK(points[1].solution.status == Status::kLocal);
  CHECK(points[1].solution.cost == Approx(0.5));
  CHECK(points[2].solution.cost == Approx(1));
}

TEST_CASE("a formula may be applied in C++") {
  Model model;
  const auto x = Variable("x");
  model.Minimize(model.Apply("pow", {model.Apply("max", {x, 16 / x}) + 5, 0.5}));
  CHECK(Solve(model).cost == Approx(3));
  CHECK_THROWS_AS(model.Apply("maximum", {x}), InputError);
  model.Minimize(model.Apply("exp", {x}));
  CHECK_THROWS_WITH((void)Solve(model), "'exp(x)' is neither geometric nor signomial");
}

TEST_CASE("settings and sweeps change constants, their links and the sizes of ranges") {
  Request request{
      "const n = 1; const a = 1; const b = 2*a; minimize sum(x[i] for i in 1..n)\n"
      "x[i] == b for i in 1..n"};
  SetOption(request, "set", "a=7");
  SetOption(request, "set", "a = 3");
  CHECK(Run(request).points[0].solution.cost == Approx(6));
  SetOption(request, "sweep", "n=1,2");
  CHECK(RenderTable(Run(request)) ==
        "n  status   cost  x[1]  x[2]\n"
        "1  optimal  6     6\n"
        "2  optimal  12    6     6\n");
  CHECK_THROWS_AS((void)SolveSweep(ReadModel(request.problem), {{"n", {2}}}), InputError);
  CHECK(Solve(ReadModel(R"({"minimize": [{"c": 1, "e": {"k": 1}}], "constants": {"k": 1}})",
                        {{"k", 5}}))
            .cost == Approx(5));
  SetOption(request, "set", "n=2");
  CHECK(FaultOf(request) == "cannot both set and sweep 'n'");
  request.settings = {"x[1]=2"};
  CHECK(FaultOf(request) == "cannot set 'x[1]': it is not a constant");
  request.settings = {"a"};
  CHECK(FaultOf(request) == "set 'a': write NAME=VALUE");
}

TEST_CASE("what is neither geometric nor signomial, or is too large, is refused with a reason") {
  const std::pair<std::string, std::string> cases[] = {
      {"minimize x; c: max(x, y) >= 2", "'c' uses 'max(x, y)' as a choice between cases"},
      {"minimize min(x, y)", "'objective' uses 'min(x, y)' as a choice between cases"},
      {"minimize z; z == max(x, y)", "'#1' uses 'max(x, y)' as a choice between cases"},
      {"minimize log(x)", "line 1, column 10: 'log' takes only constants"},
      {"minimize a(x + y)", "line 1, column 10: 'a' is not a function; to multiply"},
      {"minimize log(0)", "line 1, column 10: log(0) is undefined"},
      {"const a = -1; minimize log(a)", "'log(a)' is log(-1), which is undefined"},
      {"const a = -1; minimize sqrt(a*x - y)", "'a*x - y' takes a fractional power of a negative"},
      {"minimize sum(x)", "line 1, column 10: 'sum' needs several arguments or a range"},
      {"minimize x[i]", "line 1, column 12: 'i' is not a constant or the index of a range"},
      {"minimize sum(x[i/2] for i in 1..2)", "line 1, column 16: an index must be a whole number"},
      {"const w = [1]; minimize sum(w[i] for i in 1..2)",
       "line 1, column 29: the table 'w' has no entry 'w[2]' (at i = 2)"},
      {"minimize x; integer y", "line 1, column 21: 'y' is not a variable"},
      {"const n = m; const m = n; minimize x[n]", "line 1, column 24: 'n' is defined by itself"},
      {"minimize sum(x[i] for i in 1..1e12)", "line 1, column 31: an index must be from -1e9"},
      {"minimize sum(x[i] for i in 1..1e7)", "line 1, column 23: the ranges have over a million"},
      {"minimize sum(1 for i in 1..1e4, j in 1..1e4, k in 1..0)",
       "line 1, column 33: the ranges have over a million"},
      {"const f[0] = 1; const f[i] = f[i-1] for i in 1..5000; minimize x[f[5000]]",
       "line 1, column 34: this value rests on too long a chain"},
      {"minimize prod(x[i] - 1 for i in 1..40)", "'x[i] - 1 for i in 1..40' multiplies out to"},
  };
  for (const auto& [text, message] : cases) {
    CHECK(FaultOf({text}).substr(0, message.size()) == message);
  }
}

}  // namespace
}  // namespace gp
