#include "solver/request.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "solver/internal/limits.h"
#include "solver/internal/text.h"
#include "solver/read.h"

namespace gp {
namespace {

using internal::Quoted;

constexpr auto kOptions = std::to_array<RequestOption>({
    {"sweep", "NAME=FIRST:LAST:COUNT[:log]|NAME=A,B,...",
     "Solve for each of these values of a constant; repeat for a grid", true},
    {"tolerance", "X", "Relative accuracy of the cost and the constraints (default 1e-8)"},
    {"max_iterations", "N", "Iterations on one geometric program (default 200)"},
    {"max_seconds", "X", "Time limit for the whole request (default none)"},
    {"local_tolerance", "X", "Relative change at which a signomial solve ends (default 1e-7)"},
    {"max_local_programs", "N", "Steps of a signomial solve from one start (default 500)"},
    {"starts", "N", "Starts of a signomial solve (default: by the problem's size)"},
    {"threads", "N", "Threads to use (default 1)"},
});

}  // namespace

std::span<const RequestOption> RequestOptions() { return kOptions; }

void SetOption(Request& request, std::string_view name, std::string_view value) {
  const auto fault = [&](const std::string& rule) {
    return InputError(std::string(name) + " is " + Quoted(value) + ", but must be " + rule);
  };
  const auto number = [&] {
    const auto parsed = internal::ParseNumber(value);
    if (!parsed) throw fault("a finite number");
    return *parsed;
  };
  const auto count = [&](int most) {
    const double parsed = internal::ParseNumber(value).value_or(0);
    if (parsed < 1 || parsed > most || parsed != std::round(parsed)) {
      throw fault("a whole number from 1 to " + std::to_string(most));
    }
    return static_cast<int>(parsed);
  };
  Options& options = request.options;
  if (name == "sweep") {
    request.sweeps.emplace_back(value);
  } else if (name == "tolerance") {
    options.tolerance = number();
  } else if (name == "max_iterations") {
    options.max_iterations = count(1'000'000);
  } else if (name == "max_seconds") {
    options.max_seconds = number();
  } else if (name == "local_tolerance") {
    options.local_tolerance = number();
  } else if (name == "max_local_programs") {
    options.max_local_programs = count(1'000'000);
  } else if (name == "starts") {
    options.starts = count(10'000);
  } else if (name == "threads") {
    request.threads = count(256);
  } else {
    std::string known;
    for (const RequestOption& option : kOptions) known.append(" ").append(option.name);
    throw InputError("unknown option " + Quoted(name) + "; the options are" + known);
  }
}

Status Result::OverallStatus() const {
  const auto gravity = [](const SweepPoint& point) {
    const Status status = point.solution.status;
    if (point.solution.solved()) return status == Status::kLocal ? 1 : 0;
    return status == Status::kInfeasible || status == Status::kUnbounded ? 2 : 3;
  };
  if (points.empty()) return Status::kNotRun;
  return std::ranges::max_element(points, {}, gravity)->solution.status;
}

Result Run(const Request& request) {
  std::vector<Sweep> sweeps(request.sweeps.size());
  std::ranges::transform(request.sweeps, sweeps.begin(), ReadSweep);
  const Model model = ReadModel(request.problem);
  const internal::Limits clock(request.options);
  return {SolveSweep(model, sweeps, request.options, request.threads), clock.Seconds()};
}

}  // namespace gp
