// Running a candidate beside the float model. A promise rests on this, and never on a prediction.
#pragma once

#include "src/export/quantized_graph.h"
#include "src/pipeline/prepare.h"
#include "src/recover/recover.h"

namespace quantplan {

// Keeps references to the inputs and the measurement.
class Evaluator {
 public:
  Evaluator(const PlanningInputs& inputs, const Measurement& measurement);

  // The error in the profile's metric, on each check sample.
  [[nodiscard]] std::vector<double> CheckErrors(const Candidate& candidate) const;

  // What Certify can be expected to give, from the steering samples. The search may ask this as
  // often as it likes. With too few samples to keep some apart, it is the final estimate.
  [[nodiscard]] Accuracy Forecast(const Candidate& candidate, double risk) const;

  // The accuracy on the held-out samples, with bounds that each fail with a chance of `risk`.
  [[nodiscard]] Accuracy Certify(const Candidate& candidate, double risk) const;

  // For each grid, its peak on the steering samples over its peak in calibration.
  [[nodiscard]] std::vector<double> RangeGrowth() const;

 private:
  [[nodiscard]] std::unique_ptr<Executor> Load(const Candidate& candidate,
                                               int float_grid = kNone) const;
  [[nodiscard]] std::vector<Score> Run(const Candidate& candidate, const Samples& samples,
                                       const Ints& labels = {}) const;
  [[nodiscard]] Samples SteeringSamples() const;

  const PlanningInputs& inputs_;
  const SampleSplit& split_;
  const Measurement& measurement_;
  std::unique_ptr<Executor> reference_;
  std::unique_ptr<Executor> follower_;
};

Parameters ParametersOf(const PlanningInputs& inputs, const Candidate& candidate);

// The quantized model in ONNX. It computes what the written file does.
Model ModelToRun(const PlanningInputs& inputs, const Plan& plan, const Parameters& parameters,
                 WeightSigns signs);

// The grid to which an integer Softmax rounds the model's class scores, or kNone.
int FinalSoftmaxGrid(const PlanningInputs& inputs, const Plan& plan);

}  // namespace quantplan
