#include "src/quantplan.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/data/npy.h"
#include "src/formats/onnx/onnx.h"

#include "src/report/report.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

using doctest::Contains;
Tensors Unseen(int samples = 1000) { return RandomTensors({{"x", {samples, 3, 8, 8}}}, 99); }

TEST_CASE("the written file stores the bytes that the plan counts") {
  const Job job = SmallJob();
  OptionList options = {{"max_weights", "75%"}};
  SUBCASE("mixed widths, for storage only") {}
  SUBCASE("mixed widths on integers") { options.emplace_back("activation_bits", "8"); }
  SUBCASE("a layer in float") { options = {{"pin", "pointwise=float"}, {"max_flash", "1500"}}; }
  SUBCASE("float activations") {
    options.insert(options.end(), {{"activation_bits", "8"}, {"pin", "b=float"}});
  }
  SUBCASE("16 bits") { options = {{"weight_bits", "16"}, {"activation_bits", "16"}}; }

  const PlanResult result = job.Plan(options);

  int64_t flash = 0, weights = 0;
  for (const auto& [name, tensor] : ReadOnnx(result.model_files.at("model.onnx")).constants) {
    // The nodes that unpack weights have lists of their own, which the reader makes constants.
    if (!name.starts_with("q")) flash += tensor.byte_size();
    if (name.ends_with("_w") || name.ends_with("_w/integers")) weights += tensor.byte_size();
  }
  CHECK(weights == result.plan.totals.at(kWeights));
  CHECK(flash == result.plan.totals.at(kFlash));
  CHECK(result.model_files.at("model.onnx").size() == result.plan.totals.at(kFileSize));
  for (const Price& price : result.plan.prices)
    CHECK(result.plan.totals.at(*price.size) <= price.limit);
  CHECK(job.Sqnr(result, Unseen()) > 18);
}

TEST_CASE("the accuracy that is reported is that of the written file, and near the prediction") {
  Job job = SmallJob(256);
  job.request.eval = job.Save("eval.npy", WriteNpy(Unseen(300).at("x")));
  OptionList options = {{"target", "generic"}};
  SUBCASE("narrow weights") { options.emplace_back("max_weights", "65%"); }
  SUBCASE("narrow activations") {
    options.insert(options.end(), {{"activation_bits", "3,4,5,6,8"}, {"max_traffic", "70%"}});
  }

  const PlanResult result = job.Plan(options);

  const double kl = job.Kl(result, Unseen(300));
  CHECK(result.plan.measured->evidence.source == Evidence::kEval);
  CHECK(result.plan.measured->kl->value / kl == doctest::Approx(1).epsilon(0.01));
  CHECK(-10 * std::log10(result.plan.measured->noise.at(0).second.value) ==
        doctest::Approx(job.Sqnr(result, Unseen(300))).epsilon(0.001));
  CHECK(std::abs(std::log(result.plan.error() / kl)) < std::log(2));
}

TEST_CASE("an accuracy limit holds on unseen samples, and saves bytes") {
  const Job job = SmallJob(256);

  const PlanResult by_kl = job.Plan({{"target", "generic"}, {"max_kl", "0.003"}});
  const PlanResult by_sqnr = job.Plan({{"target", "generic"}, {"min_sqnr", "25"}});

  CHECK(job.Kl(by_kl, Unseen()) < 0.003);
  CHECK(job.Sqnr(by_sqnr, Unseen()) > 25);
  for (const Plan& plan : {by_kl.plan, by_sqnr.plan}) {
    CHECK(plan.totals.at(kWeights) < 0.9 * plan.totals_at_8_bits.at(kWeights));
  }
}

TEST_CASE("an accuracy limit that 8 bits miss raises tensors, unless the widths were given") {
  const Job job = SmallJob();

  const PlanResult raised = job.Plan({{"min_sqnr", "55"}});
  const Plan refused =
      job.Plan({{"min_sqnr", "55"}, {"weight_bits", "8"}, {"activation_bits", "8"}}).plan;

  CHECK(job.Sqnr(raised, Unseen()) > 54);
  CHECK(std::ranges::max(raised.plan.weights, {}, &WeightPlan::format).format.bits == 16);
  CHECK(ReportHtml(raised.profile, raised.plan).find("would need fewer tensors") !=
        std::string::npos);
  REQUIRE(refused.conflicts.size() == 1);
  const std::string nearest = std::to_string(refused.conflicts[0].nearest);
  CHECK(job.Plan({{"min_sqnr", nearest}, {"weight_bits", "8"}, {"activation_bits", "8"}})
            .plan.feasible());
}

TEST_CASE("samples that outgrow the calibration get wider ranges, and not wider tensors") {
  const std::string model = OnnxBytes(R"(g (float[N, 16] x) => (float[N, 8] y) {
    a = MatMul(x, first)
    y = MatMul(a, second)
  })",
                                      RandomTensors({{"first", {16, 16}}, {"second", {16, 8}}}));
  Job job(model, RandomTensors({{"x", {64, 16}}}, 1));
  const auto louder = [](unsigned seed) { return RandomTensors({{"x", {256, 16}}}, seed, 2); };
  job.request.eval = job.Save("eval.npz", WriteNpz(louder(2)));
  job.request = job.With({{"max_ram", "1000%"}});  // The activations are integers.

  const PlanResult narrow = job.Plan({{"weight_bits", "8"}});
  const PlanResult roomy = job.Plan({{"min_sqnr", "25"}});

  CHECK(job.Sqnr(narrow, louder(3)) < 22);
  CHECK(job.Sqnr(roomy, louder(3)) > 25);
  CHECK(std::ranges::max(WidthsOf(roomy.plan)) == 8);
  CHECK(WriteProfile(roomy.profile) == WriteProfile(job.Plan({{"metric", "sqnr"}}).profile));
}

TEST_CASE("limits on accuracy and size that conflict are both named, with values that can be met") {
  const Job job = SmallJob();

  const PlanResult result = job.Plan({{"min_sqnr", "28"}, {"max_weights", "51%"}});

  CHECK(result.model_files.empty());
  REQUIRE(result.plan.conflicts.size() == 2);
  CHECK(result.plan.conflicts[0].limit == "min_sqnr");
  CHECK(result.plan.conflicts[1].limit == "max_weights");
  const std::string nearest = std::to_string(std::lround(result.plan.conflicts[1].nearest));
  CHECK(job.Plan({{"min_sqnr", "28"}, {"max_weights", nearest}}).plan.feasible());
}

TEST_CASE("the example keeps its top-1 accuracy within a limit on the drop") {
  Request request{{ExamplePath("model.onnx")},
                  {ExamplePath("calib.npy")},
                  {ExamplePath("test.npy")},
                  {ExamplePath("test_labels.npy")}};
  for (const auto& [name, value] :
       OptionList{{"max_drop", "1.5"}, {"min_agreement", "95"}, {"effort", "fast"}}) {
    SetOption(name, value, request);
  }

  const Plan plan = PlanModel(request).plan;

  CHECK(plan.measured->float_top1 > 0.88);
  CHECK(plan.measured->top1 >= plan.measured->float_top1 - 0.015);
  CHECK(plan.measured->disagreement->value <= 0.05);
  CHECK(plan.totals.at(kWeights) < 0.8 * plan.totals_at_8_bits.at(kWeights));
}

TEST_CASE("two samples and a tight limit end in a plan") {
  const ArrayFile all = ArrayFile::Open(ExamplePath("calib.npy"), "calib.npy").at("");
  Job job(ReadFile(ExamplePath("model.onnx")), {});
  job.request.calib = job.Save("two.npy", WriteNpy(all.Rows(0, 2)));

  CHECK(job.Plan({{"min_sqnr", "40"}}).plan.feasible());
}

TEST_CASE("the seed decides the files, and the number of threads does not") {
  const Job job = SmallJob();
  const auto files = [&](const char* seed, const char* threads) {
    PlanResult result = job.Plan({{"max_weights", "70%"}, {"seed", seed}, {"threads", threads}});
    result.plan.timed = false;
    return FilesOf(result);
  };
  CHECK(files("1", "1") == files("1", "3"));
  CHECK(files("1", "1") != files("2", "1"));
}

TEST_CASE("a profile gives the same widths as its model, and no file") {
  Job job = SmallJob();
  const PlanResult direct = job.Plan({{"max_weights", "60%"}});
  job.request = {
      job.Save("profile", FilesOf(job.Plan({{"max_weights", "90%"}})).at("profile.json"))};

  const PlanResult again = job.Plan({{"max_weights", "60%"}});

  CHECK(WidthsOf(again.plan) == WidthsOf(direct.plan));
  CHECK(!again.plan.measured);
  CHECK(again.model_files.empty());
  CHECK_THROWS_WITH_AS((void)job.Plan({{"target", "generic"}}),
                       Contains("measured with --target onnx"), InputError);
}

TEST_CASE("without samples there is a plan and a warning, but no promise of accuracy") {
  Job job = SmallJob();
  job.request.calib = {};
  CHECK(job.Plan().plan.warnings.at(0).starts_with("without --calib"));
  CHECK_THROWS_WITH_AS((void)job.Plan({{"max_kl", "1"}}), Contains("needs real samples"),
                       InputError);
}

}  // namespace
}  // namespace quantplan
