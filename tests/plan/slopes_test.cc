#include <doctest/doctest.h>

#include <format>
#include <nlohmann/json.hpp>

#include "src/report/report.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

// Plans from a profile, and again with each limit at the value that its slope names. Returns
// the sum of the objective's changes.
double CheckSlopes(const Job& job, const OptionList& measured, const OptionList& limits) {
  INFO(limits[0].first);
  const InputFile profile = job.Save("profile.json", WriteProfile(job.Plan(measured).profile));
  const auto plan_with = [&](const OptionList& options) {
    Request request{.model = profile};
    for (const auto& [name, value] : options) SetOption(name, value, request);
    return PlanModel(request);
  };
  const PlanResult first = plan_with(limits);
  REQUIRE(first.plan.feasible());
  const nlohmann::json slopes =
      nlohmann::json::parse(PlanJson(first.profile, first.plan))["sensitivities"]["slopes"];
  const Resource objective = first.plan.objective;
  double total = 0;
  for (size_t i = 0; i < limits.size(); ++i) {
    const nlohmann::json& slope = slopes.at(limits[i].first);
    OptionList looser = limits;
    looser[i].second = slope["limit"].dump();

    const double change =
        plan_with(looser).plan.totals.at(objective) / first.plan.totals.at(objective) - 1;

    CHECK(slope["objective_change"].get<double>() == doctest::Approx(change));
    CHECK(slope["slope"].get<double>() == doctest::Approx(change / 0.05).epsilon(0.1));
    total += change;
  }
  return total;
}

TEST_CASE("a limit's slope is what planning again at the looser limit gives") {
  const Job job = SmallJob();
  const OptionList free = {{"target", "generic"}, {"activation_bits", "4,6,8"}, {"effort", "fast"}};
  CHECK(CheckSlopes(job, free, {{"max_weights", "50%"}}) < 0);
  CHECK(CheckSlopes(job, free, {{"max_flash", "70%"}, {"max_ram", "70%"}, {"max_bops", "45%"}}) <
        0);
  CheckSlopes(job, free, {{"min_sqnr", "15"}});
  CheckSlopes(job, {{"effort", "fast"}}, {{"max_size", "95%"}});
  CheckSlopes(job, {{"target", "tflite-micro"}, {"effort", "fast"}}, {{"max_weights", "70%"}});
  CHECK(CheckSlopes(job, {{"target", "analog"}, {"effort", "fast"}}, {{"max_adc_bits", "6"}}) < 0);
}

}  // namespace
}  // namespace quantplan
