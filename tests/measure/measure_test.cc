#include "src/measure/measure.h"

#include <doctest/doctest.h>

#include <cmath>

#include "src/measure/activation_statistics.h"
#include "src/measure/fit_errors.h"
#include "src/measure/probes.h"
#include "src/measure/trials.h"
#include "src/pipeline/prepare.h"
#include "tests/support/job.h"

namespace quantplan {
namespace {

TEST_CASE("the adjoint probe prices each tensor as running the model does") {
  Metric metric = Metric::kKl;
  SUBCASE("by KL") {}
  SUBCASE("by noise over signal") { metric = Metric::kSqnr; }
  const Job job = SmallJob(400);
  Effort effort = FindEffort("normal");
  effort.probes = 8;
  const Setting setting{FindTarget("generic"), effort};
  const PlanningInputs inputs = Prepare(job.model, job.request, {});
  const AnalyzedModel& analyzed = inputs.analyzed;
  const ActivationStatistics statistics =
      GatherStatistics(analyzed, inputs.outputs, inputs.samples.calibration, setting);
  const Scorer scorer(inputs.outputs, metric, statistics.outputs);
  Experiment forward;
  for (const Weight& weight : analyzed.structure.weights) {
    forward.weights.push_back(
        {ProposeWeightTrials(analyzed, weight, {}, {}, {FormatOfWidth(7)}, setting), "unpriced"});
  }
  for (size_t g = 0; const Grid& grid : analyzed.structure.grids) {
    forward.grids.push_back(
        {ProposeGridTrials(statistics.ranges[g++], grid, {7}, setting), "unpriced"});
  }
  Experiment adjoint = forward;

  ProbeForward(analyzed, scorer, inputs.samples.calibration.fit.First(64), {}, forward);
  ProbeAdjoint(analyzed, Gradients(analyzed, scorer, {}), inputs.samples.calibration.fit.First(64),
               setting, adjoint);

  const auto compare = [](const auto& measured, const auto& estimated) {
    for (size_t t = 0; t < measured.size(); ++t) {
      CHECK(estimated[t].obstacle.empty());
      CHECK(estimated[t].all.back().error / measured[t].all.back().error ==
            doctest::Approx(1).epsilon(0.25));
    }
  };
  compare(forward.weights, adjoint.weights);
  compare(forward.grids, adjoint.grids);
}

TEST_CASE("behind an operator without a rule, the forward probe takes over and the plan says so") {
  const Job job(OnnxBytes(R"(g (float[N, 6] x) => (float[N, 6] y) {
                    a = MatMul(x, first)
                    b = Atan(a)
                    y = MatMul(b, second) })",
                          RandomTensors({{"first", {6, 6}}, {"second", {6, 6}}})),
                RandomTensors({{"x", {64, 6}}}, 1));

  const PlanResult result = job.Plan();

  CHECK(result.profile.weights[0].probe == Probe::kForward);
  CHECK(result.profile.weights[1].probe == Probe::kAdjoint);
  CHECK(result.plan.notes.at(0).find("no gradient rule for Atan") != std::string::npos);
  CHECK(-10 * std::log10(result.plan.error()) ==
        doctest::Approx(job.Sqnr(result, RandomTensors({{"x", {500, 6}}}, 2))).epsilon(0.15));
}

TEST_CASE("the fit recovers the posynomial that made the errors") {
  const ErrorModel truth{.rounding = 0.3, .clipping = 2e-4, .power = 5, .reference = 3};
  std::vector<ErrorPoint> points;
  for (const int bits : {3, 5, 7}) {
    for (const double range : {1.0, 1.5, 2.0, 3.0, 4.5, 6.0})
      points.push_back({bits, range, truth.At(range, bits)});
  }

  const ErrorModel fitted = FitErrorModel(points);

  CHECK(fitted.power == doctest::Approx(5).epsilon(0.01));
  CHECK(fitted.At(2.5, 4) / truth.At(2.5, 4) == doctest::Approx(1).epsilon(0.01));
}

TEST_CASE("each branch of a Concat is held to its own signal") {
  Tensors constants = RandomTensors({{"box_w", {16, 4}}, {"score_w", {16, 4}}});
  constants["pixels"] = Tensor::Scalar(640);
  const Job job(OnnxBytes(R"(g (float[N, 16] x) => (float[N, 8] y) {
                    raw = MatMul(x, box_w)
                    boxes = Mul(raw, pixels)
                    logits = MatMul(x, score_w)
                    scores = Sigmoid(logits)
                    y = Concat<axis = 1>(boxes, scores) })",
                          constants),
                RandomTensors({{"x", {256, 16}}}, 1));

  const PlanResult result = job.Plan({{"target", "generic"}, {"min_sqnr", "25"}});

  const Tensors feed = RandomTensors({{"x", {500, 16}}}, 2);
  const Tensor want = Session(job.model).Run(feed).at("y");
  const Tensor got = Session(result.model_files.at("model.onnx")).Run(feed).at("y");
  double signal = 0, noise = 0;
  for (int64_t i = 0; i < want.size(); ++i) {
    if (i % 8 < 4) continue;
    signal += std::pow(want.floats()[i], 2);
    noise += std::pow(want.floats()[i] - got.floats()[i], 2);
  }
  CHECK(10 * std::log10(signal / noise) > 24);
}

}  // namespace
}  // namespace quantplan
