#include "src/export/program_text.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <format>
#include <nlohmann/json.hpp>
#include <numbers>

#include "solver/read.h"
#include "src/plan/planner.h"
#include "tests/plan/random_profile.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

double ValueNamed(const std::vector<gp::NamedValue>& values, const std::string& name) {
  const auto found = std::ranges::find(values, name, &gp::NamedValue::name);
  return found == values.end() ? 0 : found->value;
}

gp::Solution SolveProgramText(const std::string& text) {
  gp::Solution solution = gp::Solve(gp::ReadModel(text));
  REQUIRE(solution.status == gp::Status::kOptimal);
  return solution;
}

double RelaxedOptimum(const Plan& plan) {
  const WidthProgram& program = *plan.program;
  if (program.unit == 0) return std::exp(program.log_cost);
  return program.unit * program.log_cost / std::numbers::ln2;
}

const std::vector<int> kTextWidths = {2, 4, 8};

Plan PlanOfShares(const Profile& profile, const Amounts& percentages) {
  Goal goal{.weight_bits = kTextWidths, .activation_bits = kTextWidths};
  for (const auto& [size, percentage] : percentages) goal.sizes[size] = {percentage, true};
  return Planner(profile, FindTarget("generic"), goal).Within(INFINITY).value();
}

TEST_CASE("solving program.gp gives the plan's relaxed optimum and its duals") {
  const Job job = SmallJob();
  const OptionList free = {{"target", "generic"}, {"activation_bits", "4,6,8"}};
  const auto with = [&](OptionList limits) {
    limits.insert(limits.end(), free.begin(), free.end());
    return limits;
  };
  int binding = 0;
  for (const OptionList& options :
       {with({{"max_weights", "50%"}, {"max_ram", "70%"}, {"max_traffic", "70%"}}),
        with({{"max_bops", "40%"}}),
        with({{"min_sqnr", "15"}}),
        with({{"min_sqnr", "15"}, {"minimize", "ram"}}),
        with({{"min_sqnr", "15"}, {"minimize", "bops"}}),
        OptionList{{"max_weights", "60%"}},
        {{"max_weights", "70%"}, {"target", "tflite-micro"}},
        {{"max_weights", "60%"}, {"target", "analog"}, {"weight_bits", "2,4,6"}}}) {
    INFO(options[0].first, " ", options.size());
    Request request = job.With(options);
    request.effort = "fast";
    const PlanResult result = PlanModel(request);
    const ScratchFolder folder;
    WriteTogether(folder / "plan", FilesOf(result));

    const gp::Solution solution =
        SolveProgramText(ExportPlan(folder / "plan", {}).files.at("program.gp"));

    CHECK(solution.cost / RelaxedOptimum(result.plan) == doctest::Approx(1));
    for (const Price& price : result.plan.prices) {
      const std::string name = price.size ? price.name : "max_error";
      CHECK(ValueNamed(solution.constant_sensitivities, name) ==
            doctest::Approx(price.elasticity).epsilon(1e-3));
      binding += price.elasticity < 0;
    }
  }
  CHECK(binding >= 7);
}

TEST_CASE("a limit or a constraint that is typed into program.gp means what it says") {
  const Profile profile = RandomProfile(1, 5, kTextWidths);
  const Plan tight = PlanOfShares(profile, {{kWeights, 50}});
  const Plan loose = PlanOfShares(profile, {{kWeights, 70}});
  const std::string text = ProgramText(profile.structure, tight);
  const std::string levels = profile.structure.weights[0].name + ".levels";

  const gp::Solution forced = SolveProgramText(text + levels + " <= 2^2.5\n");
  CHECK(ValueNamed(forced.variables, levels) == doctest::Approx(std::exp2(2.5)));
  CHECK(forced.cost > RelaxedOptimum(tight));

  const gp::Model loosened = gp::ReadModel(text, {{"max_weights", loose.program->caps[0].cap}});
  CHECK(gp::Solve(loosened).cost / RelaxedOptimum(loose) == doctest::Approx(1));
}

TEST_CASE("any names, and coefficients beyond a double, leave program.gp the same program") {
  Profile profile = RandomProfile(2, 10, kTextWidths);
  const Names names = {"/a/b:0",
                       "a b_0",
                       "a_b_0",
                       "a_b_0_2",
                       "x\nminimize 1; y <= 0 #",
                       "\xe5\xb1\x82\xff",
                       "",
                       "9(",
                       "p" + std::string(300, 'q'),
                       "r" + std::string(300, 'q')};
  for (size_t w = 0; w < names.size(); ++w) profile.structure.weights[w].name = names[w];
  ErrorModel& model = profile.grids[0].model;
  model = {.rounding = 1e-60,
           .clipping = 1e-3,
           .power = 12,
           .reference = 1e30,
           .least = 5e29,
           .most = 2e30};
  const Plan plan = PlanOfShares(profile, {{kWeights, 50}});

  const gp::Solution solution = SolveProgramText(ProgramText(profile.structure, plan));

  CHECK(solution.variables.size() == plan.program->variables.size());
  CHECK(solution.cost / RelaxedOptimum(plan) == doctest::Approx(1));
}

TEST_CASE("a plan that holds no program has it built again, with the duals that it states") {
  const std::filesystem::path released = SOURCE_DIR "/tests/released";
  int binding = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(released)) {
    if (entry.path().filename() != "plan.json") continue;
    INFO(entry.path().string());
    const nlohmann::json limits =
        nlohmann::json::parse(ReadFile(entry.path()))["sensitivities"]["limits"];

    const gp::Solution solution =
        SolveProgramText(ExportPlan(entry.path().parent_path(), {}).files.at("program.gp"));

    const double dual = limits.value("max_weights", 0.0);
    CHECK(ValueNamed(solution.constant_sensitivities, "max_weights") ==
          doctest::Approx(dual).epsilon(1e-3));
    binding += dual < 0;
  }
  CHECK(binding > 0);
}

}  // namespace
}  // namespace quantplan
