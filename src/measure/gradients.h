#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "src/measure/analyzed_model.h"
#include "src/measure/scorer.h"
#include "src/passes/adjoint.h"
#include "src/quantize/moments.h"

namespace quantplan {

struct WeightGradient {
  Matrix weights;  // One row a channel.
  std::vector<float> bias;
  double output_square = 0;  // The squared norm of the gradient at the layer's output.
};

// Gradients of random cotangents at the grids and the weights. Several threads may use it at once.
class Gradients {
 public:
  // One forward run, and one backward run for each probe.
  struct Run {
    Tensors values;
    std::vector<Tensors> probes;  // By the name of the forward tensor, if it reaches an output.
  };

  Gradients(const AnalyzedModel& analyzed, const Scorer& scorer, const Workers& workers);

  // The operator without a rule that stands between this and the outputs, or nothing.
  [[nodiscard]] std::string Obstacle(const std::string& tensor) const;
  [[nodiscard]] std::string Obstacle(const Weight& weight) const;

  [[nodiscard]] Run Take(const Tensors& feed, int probes, unsigned seed) const;
  // One for each probe. The weight must have no obstacle.
  [[nodiscard]] std::vector<WeightGradient> At(const Weight& weight, const Run& run) const;

 private:
  // The Gathers through which gradients reach a table. Without any, the forward probe prices it.
  [[nodiscard]] std::vector<const Node*> Lookups(const Weight& weight) const;
  void AddLayer(const Layer& layer, const Run& run, std::vector<WeightGradient>& sums) const;

  const AnalyzedModel& analyzed_;
  const Scorer& scorer_;
  // The backward graph has its shapes built in, so samples of other shapes each need their own.
  struct Backward {
    std::vector<Shape> shapes;
    Adjoint adjoint;
    std::optional<Session> session;
  };
  [[nodiscard]] std::shared_ptr<const Backward> BackwardFor(const Tensors& feed,
                                                            const Tensors& values) const;
  [[nodiscard]] std::shared_ptr<Backward> Build(const Trace& trace) const;

  Names wanted_;
  Names exposed_;
  std::map<std::string, std::string> blocked_;
  std::optional<Session> forward_;
  mutable std::mutex mutex_;
  mutable std::optional<Tracer> tracer_;
  mutable std::deque<std::shared_ptr<const Backward>> recent_;
};

// The same samples with equal shapes side by side, which saves building backward graphs.
Samples GroupedByShape(const Samples& samples);

// One for each weight; empty where it has no moments or has an obstacle.
std::vector<Fisher> EstimateFishers(const AnalyzedModel& analyzed, const Gradients& gradients,
                                    const std::vector<Moments>& moments, const Samples& samples,
                                    const Setting& setting);

}  // namespace quantplan
