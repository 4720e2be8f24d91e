#include "solver/request.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "solver/internal/checkpoint.h"
#include "solver/internal/instance.h"
#include "solver/internal/sweep.h"
#include "solver/internal/text.h"
#include "solver/read.h"

namespace gp {
namespace {

using internal::Quoted;

constexpr auto kOptions = std::to_array<RequestOption>({
    {"set", "NAME=VALUE", "Give a constant this value; repeat for several", true},
    {"sweep", "NAME=FIRST:LAST:COUNT[:log]|NAME=A,B,...",
     "Solve for each of these values of a constant; repeat for a grid", true},
    {"tolerance", "X", "Relative accuracy of the cost and the constraints (default 1e-8)"},
    {"max_iterations", "N", "Iterations on one geometric program (default 200)"},
    {"max_seconds", "X", "Time limit for the whole request (default none)"},
    {"local_tolerance", "X", "Relative change at which a signomial solve ends (default 1e-7)"},
    {"max_local_programs", "N", "Steps of a signomial solve from one start (default 500)"},
    {"starts", "N", "Starts of a signomial solve (default: by the problem's size)"},
    {"gap_tolerance", "X", "Relative gap at which the search over integers ends (default 1e-6)"},
    {"max_nodes", "N", "Nodes of the search over integers (default 100000)"},
    {"threads", "N", "Threads to use (default 1)"},
});

// A constant that sets a range or an index gives each point of its sweep a model of its own.
std::vector<SweepPoint> SolveEachSize(const Request& request,
                                      const std::vector<NamedValue>& settings,
                                      std::vector<SweepPoint> points,
                                      const internal::Limits& limits) {
  const auto read = [&](const SweepPoint& point) {
    std::vector<NamedValue> values = settings;
    values.insert(values.end(), point.constants.begin(), point.constants.end());
    return ReadModel(request.problem, values);
  };
  // The last point is usually the largest, so a sweep that is too large is refused at once.
  const auto interruption = internal::Interruptible(limits, [&] {
    internal::CheckSweepSize(points, internal::IndexedModel(read(points.back())));
  });
  if (interruption) return internal::Unsolved(std::move(points), *interruption);
  const auto solve = [&](const SweepPoint& point, internal::SignomialSolver& /*of another size*/) {
    Model model;
    std::optional<internal::IndexedModel> indexed;
    const auto cut_short = internal::Interruptible(limits, [&] {
      model = read(point);
      indexed.emplace(model);
    });
    if (cut_short) return Solution{.status = *cut_short};
    internal::CheckSweepSize(points, *indexed);
    internal::SignomialSolver solver;
    return internal::SolveInstance(*indexed, {}, solver, limits);
  };
  internal::SolvePoints(points, solve, request.threads, limits);
  return points;
}

std::vector<SweepPoint> PointsOfUnreadModel(const std::vector<Sweep>& sweeps) {
  Model constants_alone;
  for (const Sweep& sweep : sweeps) constants_alone.SetConstant(sweep.constant, 1);
  return internal::Combinations(constants_alone, sweeps);
}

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
    if (value.ends_with(".000")) throw fault("without a point, which could mark thousands");
    return static_cast<int>(parsed);
  };
  Options& options = request.options;
  if (name == "sweep") {
    request.sweeps.emplace_back(value);
  } else if (name == "set") {
    request.settings.emplace_back(value);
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
  } else if (name == "gap_tolerance") {
    options.gap_tolerance = number();
  } else if (name == "max_nodes") {
    options.max_nodes = count(10'000'000);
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

std::vector<std::string> Result::Warnings() const {
  std::vector<std::string> warnings;
  std::set<std::string_view> seen;
  for (const SweepPoint& point : points) {
    for (const std::string& warning : point.solution.warnings) {
      if (seen.insert(warning).second) warnings.push_back(warning);
    }
  }
  return warnings;
}

Result Run(const Request& request) {
  std::vector<Sweep> sweeps(request.sweeps.size());
  std::ranges::transform(request.sweeps, sweeps.begin(), ReadSweep);
  std::vector<NamedValue> settings(request.settings.size());
  std::ranges::transform(request.settings, settings.begin(), ReadSetting);
  const internal::Limits whole_request(request.options);
  Model model;
  const auto interruption =
      internal::Interruptible(whole_request, [&] { model = ReadModel(request.problem, settings); });
  if (interruption) return {internal::Unsolved(PointsOfUnreadModel(sweeps), *interruption)};
  bool changes_size = false;
  for (const Sweep& sweep : sweeps) {
    if (std::ranges::count(settings, sweep.constant, &NamedValue::name) > 0) {
      throw InputError("cannot both set and sweep " + Quoted(sweep.constant));
    }
    changes_size |= model.size_constants.contains(sweep.constant);
  }
  const internal::Limits limits(whole_request.RemainingOptions());
  if (changes_size) {
    return {SolveEachSize(request, settings, internal::Combinations(model, sweeps), limits),
            limits.Seconds()};
  }
  return {SolveSweep(model, sweeps, limits.options(), request.threads), limits.Seconds()};
}

}  // namespace gp
