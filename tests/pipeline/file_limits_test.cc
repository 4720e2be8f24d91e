#include <doctest/doctest.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "src/report/report.h"
#include "src/report/summary.h"
#include "tests/support/checks.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

// The bundled example, measured once for all of a test's plans.
struct ExampleJob : Job {
  explicit ExampleJob(const std::string& file) : Job(ReadFile(ExamplePath(file)), {}) {
    request.calib = {ExamplePath("calib.npy")};
    request.cache = folder / "cache";
    request.effort = "fast";
  }
};

double FileBytes(const PlanResult& result, const std::string& name = "model.onnx") {
  return static_cast<double>(result.model_files.at(name).size());
}

TEST_CASE("the written file fills a limit on its size, and a byte below the nearest is refused") {
  for (const auto& [model, target] :
       OptionList{{"model.onnx", "onnx"}, {"model.onnx", "generic"}, {"model.tflite", "tflite"}}) {
    INFO(target);
    const ExampleJob job(model);
    const auto within = [&](double bytes) {
      return job.Plan({{"target", target}, {"max_size", std::format("{:.0f}", bytes)}});
    };
    const Conflict conflict = within(100).plan.conflicts.at(0);
    const double limit = std::floor(
        std::midpoint(conflict.nearest, FileBytes(job.Plan({{"target", target}}), model)));

    const PlanResult result = within(limit);

    CHECK(conflict.limit == "max_size");
    CHECK(FileBytes(within(conflict.nearest), model) == conflict.nearest);
    CHECK(!within(conflict.nearest - 1).plan.feasible());
    CHECK(FileBytes(result, model) == result.plan.totals.at(kFileSize));
    CHECK(FileBytes(result, model) <= limit);
    // The other targets have only types of 4 and 8 bits to fill it with.
    CHECK(FileBytes(result, model) > (target == "onnx" ? 0.99 : 0.75) * limit);
    CHECK(result.plan.prices.at(0).limit == limit);
    CHECK(result.plan.prices.at(0).next->limit > limit);
  }
}

TEST_CASE("bits per weight count the whole file, and the tighter of two limits binds") {
  const ExampleJob job("model.onnx");

  const PlanResult result = job.Plan({{"max_bits_per_weight", "6.5"}, {"max_size", "1MB"}});

  double weights = 0;
  for (const Weight& weight : result.profile.structure.weights)
    weights += static_cast<double>(weight.elements());
  const auto plan = nlohmann::json::parse(PlanJson(result.profile, result.plan));
  CHECK(8 * FileBytes(result) / weights <= 6.5);
  CHECK(8 * FileBytes(result) / weights > 6.4);
  CHECK(plan["limits"] == nlohmann::json{{"max_bits_per_weight", 6.5}, {"max_size", 1000000}});
  CHECK(plan["sensitivities"]["limits"]["max_bits_per_weight"] < 0);
  CHECK(plan["sensitivities"]["limits"]["max_size"] == 0);
  const Conflict conflict = job.Plan({{"max_bits_per_weight", "1"}}).plan.conflicts.at(0);
  CHECK(conflict.limit == "max_bits_per_weight");
  CHECK(job.Plan({{"max_bits_per_weight", std::to_string(conflict.nearest)}}).plan.feasible());
}

TEST_CASE("limits on accuracy and the file that conflict name a size that is enough") {
  const ExampleJob job("model.onnx");

  const Plan plan = job.Plan({{"min_sqnr", "30"}, {"max_bits_per_weight", "5.5"}}).plan;

  REQUIRE(plan.conflicts.size() == 2);
  CHECK(plan.conflicts[1].limit == "max_bits_per_weight");
  CHECK(job.Plan({{"min_sqnr", "30"},
                  {"max_bits_per_weight", std::to_string(plan.conflicts[1].nearest)}})
            .plan.feasible());
}

TEST_CASE("the smallest file may have more constants than the least, since unpacking takes nodes") {
  const Job job = SmallJob();

  const PlanResult file = job.Plan({{"minimize", "size"}});
  const PlanResult constants = job.Plan({{"minimize", "flash"}});

  CHECK(FileBytes(file) < FileBytes(constants));
  CHECK(file.plan.totals.at(kFlash) > constants.plan.totals.at(kFlash));
}

// These limits are so far from any real time that no machine's speed matters.
TEST_CASE("a time that cannot be reached is refused with the nearest, and an ample one is kept") {
  const Job job = SmallJob(32);

  const Plan refused = job.Plan({{"max_latency", "0.01%"}}).plan;
  const Plan ample = job.Plan({{"max_latency", "10 s"}}).plan;

  REQUIRE(refused.conflicts.size() == 1);
  CHECK(refused.conflicts[0].nearest > 100 * refused.conflicts[0].asked);
  CHECK(DescribeConflicts(refused).at(0) == doctest::Contains("% of the float model's time"));
  CHECK(ample.prices.at(0).limit == doctest::Approx(10'000));
  CHECK(ample.timed);
  CHECK_REJECTS(job.Plan({{"max_latency", "70"}}), "a time with its unit");
  CHECK_REJECTS(job.Plan({{"max_latency", "70%"}, {"target", "tflite"}}),
                "does not run the target tflite");
}

TEST_CASE("a sweep keeps to a limit on the file, or is refused") {
  const ExampleJob job("model.onnx");
  const auto sweep = [&](const std::string& bytes) {
    return SweepModel(job.With({{"max_size", bytes}}), kWeights, 5).plans;
  };

  const Conflict conflict = sweep("1000").at(0).conflicts.at(0);
  const std::vector<Plan> plans = sweep(std::format("{:.0f}", 2 * conflict.nearest));

  CHECK(plans.size() > 2);
  for (const Plan& plan : plans) CHECK(plan.totals.at(kFileSize) <= 2 * conflict.nearest);
}

TEST_CASE("the report leads with size, time and accuracy beside the float model's") {
  const Job job = SmallJob(32);
  const PlanResult result = job.Plan();

  const TextTable first = Summarize(result.profile, result.plan).tables.at(0);

  CHECK(first.rows.at(1).at(1) == Grouped(FileBytes(result)));
  CHECK(first.rows.at(1).at(2) == Grouped(static_cast<double>(job.model.size())));
  CHECK(first.rows.at(3).at(0) == "Time on one thread");
  CHECK(first.rows.at(4).at(0) == "KL divergence");
  const std::string page = ReportHtml(result.profile, result.plan);
  CHECK(page.find("<table") > page.find("<h2>Result</h2>"));
}

}  // namespace
}  // namespace quantplan
