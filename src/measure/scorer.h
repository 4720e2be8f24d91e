#pragma once

#include <random>
#include <vector>

#include "src/measure/outputs.h"
#include "src/profile/profile.h"

namespace quantplan {

// What the float model's outputs are like, over the calibration samples.
struct OutputStatistics {
  int runs = 0;
  std::vector<double> signal;             // Summed, for each part.
  std::vector<std::vector<double>> rows;  // Some of the logits.

  void Add(const Outputs& outputs, const Tensors& values);
};

// The error that plans are ranked by, of one run.
class Scorer {
 public:
  Scorer(Outputs outputs, Metric metric, const OutputStatistics& statistics);

  [[nodiscard]] const Outputs& outputs() const { return outputs_; }
  [[nodiscard]] double temperature() const { return temperature_; }
  [[nodiscard]] const Conversion& conversion() const { return conversion_; }

  [[nodiscard]] double Error(const Tensors& reference, const Tensors& actual) const;

  // An estimate of KL that varies much less from run to run than KL itself, and the relative
  // standard error of the factor that it has from the calibration samples.
  [[nodiscard]] double SteadyKl(const Tensors& reference, const Tensors& actual) const;
  [[nodiscard]] double doubt_uncertainty() const { return doubt_uncertainty_; }

  // The tensors that cotangents start from.
  [[nodiscard]] Names Seeds() const;
  // Random vectors v, one a seed, such that a small change d of the seeds has an error of the mean
  // of (v . d)^2.
  [[nodiscard]] Tensors Cotangents(const Tensors& reference, std::mt19937& random) const;

 private:
  [[nodiscard]] bool ByDivergence(const OutputPart& part) const {
    return metric_ == Metric::kKl && part.output == outputs_.classes->output;
  }
  [[nodiscard]] double RowWeight(const Tensors& reference, const Ints& rows) const;

  Outputs outputs_;
  Metric metric_;
  std::vector<double> inverse_signal_;  // Of each part, per run.
  double temperature_ = 1;
  double mean_doubt_ = 0;
  double doubt_uncertainty_ = 0;
  Conversion conversion_;
};

}  // namespace quantplan
