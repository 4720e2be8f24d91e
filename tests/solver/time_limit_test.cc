// A limit that has already passed must end each stage by itself. No test here reads a clock: each
// hides a fault at the end of a stage, which is found only if that stage runs to its end.
#include <doctest/doctest.h>

#include <future>

#include "solver/internal/checkpoint.h"
#include "solver/internal/normal_matrix.h"
#include "solver/request.h"

namespace gp {
namespace {

std::string Copies(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST_CASE("the time limit ends reading, and gives every point of a sweep its status") {
  const std::vector<std::string> faulty_at_the_end = {
      "const a = 1\nminimize x\n" + Copies("x >= a\n", 5000) + "$",
      "const a = 1\nminimize sum(x[i]^(1/(5000 - i)) for i in 1..5000)",
      R"({"minimize": [)" + Copies(R"({"c": 1, "e": {"x": 1}},)", 5000)};
  for (const std::string& problem : faulty_at_the_end) {
    CAPTURE(problem.substr(0, 40));
    Request request{.problem = problem, .sweeps = {"a=1,2,3"}};
    CHECK_THROWS_AS((void)Run(request), InputError);

    request.options.max_seconds = 0;
    const Result result = Run(request);

    CHECK(result.points.size() == 3);
    CHECK(result.OverallStatus() == Status::kTimeLimit);
    CHECK(RenderTable(result).find("time_limit") != std::string::npos);
  }
}

TEST_CASE("the time limit and the stop token end presolve, and leave the solver usable") {
  // Presolve alone solves this: each x[j] is fixed at e.
  Program program{.variable_count = 5000, .objective = {{0, {{0, 1}}}}};
  for (int j = 0; j < program.variable_count; ++j) program.equalities.push_back({-1, {{j, 1}}});
  std::stop_source source;
  source.request_stop();
  Solver solver;

  CHECK(solver.Solve(program, {.max_seconds = 0}).status == Status::kTimeLimit);
  CHECK(solver.Solve(program, {.stop = source.get_token()}).status == Status::kCancelled);

  const Summary summary = solver.Solve(program, {.max_seconds = 1000});
  CHECK(summary.status == Status::kOptimal);
  CHECK(summary.log_cost == doctest::Approx(1));
}

TEST_CASE("the time limit ends the analysis of a matrix") {
  constexpr int kColumns = 20'000;
  internal::SparseRows chain;
  for (int j = 1; j < kColumns; ++j) {
    chain.Add(j - 1, 1);
    chain.Add(j, 1);
    chain.EndRow();
  }
  const auto analyse = [&] {
    const internal::NormalMatrix matrix(chain, kColumns,
                                        internal::NormalMatrix::Weights::kPositive);
  };

  CHECK(Interruptible(internal::Limits({.max_seconds = 0}), analyse) == Status::kTimeLimit);
  CHECK(!Interruptible(internal::Limits({.max_seconds = 1000}), analyse));
}

TEST_CASE("a call without checkpoints is abandoned, and one that cannot fit is not begun") {
  std::promise<void> release;
  const auto never_ends = [released = release.get_future().share()] { released.wait(); };
  CHECK(Interruptible(internal::Limits({.max_seconds = 0}),
                      [&] { internal::RunOrAbandon(never_ends); }) == Status::kTimeLimit);
  release.set_value();

  const internal::Limits an_hour({.max_seconds = 3600});
  CHECK(Interruptible(an_hour, [] { internal::RequireSeconds(3601); }) == Status::kTimeLimit);
  CHECK(!Interruptible(an_hour, [] { internal::RequireSeconds(1); }));
}

}  // namespace
}  // namespace gp
