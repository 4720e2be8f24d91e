#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/plan/planner.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

// A layer takes 100 in float and 20 on integers, and a border takes `border`. With the cost model's
// margin, the integer times come to 21 and 1.05 borders.
Target TimedTarget(double border, double unsigned_layer = 20) {
  Target target = FindTarget("onnx");
  target.kernel_times.clear();
  for (const char* kernel : {"conv", "pointwise", "unaligned_conv", "unaligned_depthwise", "dense"})
    target.kernel_times[kernel] = {
        {"float", {100}}, {"signed", {20}}, {"unsigned", {unsigned_layer}}};
  target.kernel_times["add"] = {{"float", {40}}, {"signed", {20}}};
  for (const char* kernel : {"convert", "convert_image"})
    target.kernel_times[kernel] = {{"signed", {border}}};
  return target;
}

const Profile& SmallProfile() {
  static const Profile kProfile =
      SmallJob(32).Plan({{"effort", "fast"}, {"metric", "sqnr"}}).profile;
  return kProfile;
}

// Weights of 7 bits, with these activations on integers.
Allocation Placed(const Structure& structure, const Names& on_integers) {
  Allocation allocation;
  for (int w = 0; w < std::ssize(structure.weights); ++w)
    allocation[{TensorId::kWeight, w}] = FormatOfWidth(7);
  for (int g = 0; const Grid& grid : structure.grids) {
    const bool is_integer = std::ranges::count(on_integers, grid.tensors[0]) > 0;
    allocation[{TensorId::kGrid, g++}] = FormatOfWidth(is_integer ? 8 : kFloatBits);
  }
  return allocation;
}

// Calls `visit` with every placement of the activations.
void ForEachPlacement(const Structure& structure,
                      const std::function<void(const Allocation&)>& visit) {
  for (unsigned mask = 0; mask < 1U << structure.grids.size(); ++mask) {
    Names names;
    for (size_t g = 0; g < structure.grids.size(); ++g) {
      if ((mask >> g & 1) != 0) names.push_back(structure.grids[g].tensors[0]);
    }
    visit(Placed(structure, names));
  }
}

TEST_CASE("a plan's time is that of its kernels and of the borders between them") {
  const Structure& structure = SmallProfile().structure;
  const Target target = TimedTarget(20);
  const auto time = [&](const Names& on_integers) {
    return CostModel{structure, target}.Totals(Placed(structure, on_integers)).at(kLatency);
  };
  // Five layers, an Add and a Softmax. Flatten is free.
  const double in_float = 5 * 100 + 2 * 40;

  CHECK(time({}) == in_float);
  CHECK(time({"d"}) == in_float + 2 * 21);  // Rounded and dequantized, for nothing.
  CHECK(time({"d", "e"}) == in_float - 100 + 21 + 2 * 21);
  CHECK(time({"x", "b", "d", "e", "f", "h"}) == 6 * 21 + 40 + 21);
}

TEST_CASE(
    "the pairwise costs of time are never below the true ones, and equal them at the extremes") {
  const Profile& profile = SmallProfile();
  const Target target = TimedTarget(60);
  const Goal goal;
  const AllowedByTensor allowed = AllowFormats(profile.structure, target, goal);
  const Placer placer(profile, target, goal, allowed, {});
  const AllocationProblem& problem = placer.problem();

  ForEachPlacement(profile.structure, [&](const Allocation& allocation) {
    Choice choice;
    size_t floats = 0;
    for (size_t t = 0; const auto& [id, format] : allocation) {
      const std::vector<NumberFormat>& options = problem.options[t++];
      choice.push_back(static_cast<int>(std::ranges::find(options, format) - options.begin()));
      floats += format.is_float();
    }
    const double excess = problem.Value(kLatency, choice) -
                          CostModel{profile.structure, target}.Totals(allocation).at(kLatency);
    CHECK(excess >= 0);
    if (floats == 0 || floats == profile.grids.size()) CHECK(excess <= 1);
  });
}

TEST_CASE("the default plan is as fast as any placement, and so never slower than float") {
  const Profile& profile = SmallProfile();
  for (const double border : {0, 20, 100, 200, 400, 1000}) {
    INFO(border);
    const Target target = TimedTarget(border);
    double least = INFINITY;
    ForEachPlacement(profile.structure, [&](const Allocation& allocation) {
      least = std::min(least, CostModel{profile.structure, target}.Totals(allocation).at(kLatency));
    });

    const Plan plan = Planner(profile, target, {}).Within(INFINITY).value();

    CHECK(plan.totals.at(kLatency) == least);
    CHECK(plan.warnings.empty());
    CHECK(std::ranges::all_of(plan.weights, &WeightPlan::storage_only) ==
          (least == plan.totals_in_float.at(kLatency)));
  }
}

TEST_CASE("weights keep to 7 bits where the kernel for 8 is slower, unless 8 are named") {
  const auto widest = [](const Target& target, const Goal& goal) {
    const Plan plan = Planner(SmallProfile(), target, goal).Within(INFINITY).value();
    return std::ranges::max(plan.weights, {}, &WeightPlan::format).format.bits;
  };
  CHECK(widest(TimedTarget(20, 30), {}) == 7);
  CHECK(widest(TimedTarget(20, 20), {}) == 8);
  CHECK(widest(TimedTarget(20, 30), {.weight_bits = {4, 8}}) == 8);
}

TEST_CASE("named activations are obeyed, with a warning if they cost time") {
  const Goal named{.activation_bits = {8}};

  const Plan slow = Planner(SmallProfile(), TimedTarget(1000), named).Within(INFINITY).value();
  const Plan fast = Planner(SmallProfile(), TimedTarget(20), named).Within(INFINITY).value();

  CHECK(std::ranges::none_of(slow.grids, &GridPlan::is_float));
  CHECK(slow.warnings.at(0) == doctest::Contains("slower than float"));
  CHECK(fast.warnings.empty());
}

TEST_CASE("named weights and targets say what time they cost") {
  const Plan plan =
      Planner(SmallProfile(), TimedTarget(20, 30), {.weight_bits = {8}}).Within(INFINITY).value();
  const Plan simulated = SmallJob(32).Plan({{"target", "generic"}, {"weight_bits", "4"}}).plan;

  CHECK(plan.warnings.at(0) == doctest::Contains("times as long as with 7 bits"));
  CHECK(simulated.notes.back() == doctest::Contains("converts 5 of the layers back to float"));
}

TEST_CASE("time is given up only for as much accuracy as is asked") {
  const Target target = TimedTarget(20);
  const Planner planner(SmallProfile(), target, {.accuracy = {{Criterion::kSqnr, 0}}});
  const Plan fastest = planner.Within(INFINITY).value();
  const double least_on_integers = Planner(SmallProfile(), target, {}).Within(INFINITY)->error();
  const double least_in_float = planner.LeastError(Reserve::kWithout);

  const Plan between = planner.Within(std::midpoint(least_on_integers, least_in_float)).value();

  CHECK(between.totals.at(kLatency) > fastest.totals.at(kLatency));
  CHECK(between.totals.at(kLatency) < between.totals_in_float.at(kLatency));
  CHECK(between.HasRaisedTensors());
}

TEST_CASE("activations stay float where the user wants every byte") {
  const Target target = TimedTarget(20);
  const auto is_all_float = [&](const Goal& goal) {
    return std::ranges::all_of(Planner(SmallProfile(), target, goal).Within(INFINITY)->grids,
                               &GridPlan::is_float);
  };
  const double least = Planner(SmallProfile(), target, {}).Least(kFileSize);

  CHECK(is_all_float({.minimize = kFileSize}));
  CHECK(is_all_float({.sizes = {{kFileSize, {least + 1500}}}}));
  CHECK(!is_all_float({.sizes = {{kFileSize, {least + 15'000}}}}));
}

TEST_CASE("a limit on time buys accuracy, at the price that it states") {
  const Target target = TimedTarget(20);
  const auto within = [&](double nanoseconds) {
    const Planner planner(SmallProfile(), target, {.sizes = {{kLatency, {nanoseconds}}}});
    Plan plan = planner.Within(INFINITY).value();
    planner.AddPrices(plan, Criterion::kSqnr);
    return plan;
  };

  const Plan plan = within(300);
  const NextStep next = plan.prices.at(0).next.value();

  CHECK(plan.totals.at(kLatency) <= 300);
  CHECK(within(next.limit - 1).error() == doctest::Approx(plan.error()));
  CHECK(within(next.limit).error() / plan.error() == doctest::Approx(1 + next.objective_change));
}

}  // namespace
}  // namespace quantplan
