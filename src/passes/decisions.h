// Where a model decides: it takes the best class, the top rows, or the boxes that are left after
// suppression. The least noise can change a decision, and no more bits would prevent that. So error
// is measured on the tensors before it.
#pragma once

#include "src/passes/structure.h"
#include "src/runtime/session.h"

namespace quantplan {

// How a model's tensors depend on its weights and its decisions.
struct Dependence {
  // Whose values change with the weights. Masks, grids of anchors and sizes do not.
  std::set<std::string> learned;
  // That follow from a final decision: one after which no weights are read.
  std::set<std::string> decided;
  // Whose every value follows from thresholds on learned tensors, as (x > 0.5).float() does.
  std::set<std::string> thresholded;
  std::set<std::string> weighted;  // The results of the nodes that read weights.

  // Whether a little noise changes a tensor only a little.
  [[nodiscard]] bool IsSmooth(const std::string& tensor) const {
    return !decided.contains(tensor) && !thresholded.contains(tensor);
  }
};

Dependence FindDependence(const Model& model, const Trace& trace, const Structure& structure);

// Whether a node selects by the values of a learned tensor.
bool IsDecision(const Node& node, const Trace& trace, const Dependence& dependence);

// The nearest learned float tensors that are smooth, from `tensors` back, in the order in
// which they are met. With `among`, it goes on to the nearest of those.
Names TensorsBefore(const Names& tensors, const Model& model, const Trace& trace,
                    const Dependence& dependence, const std::set<std::string>* among = nullptr);

// The learned float tensors that steer what later layers compute, and that no gradient would reach:
// a router's logits, the scores of proposals, or the durations of sounds.
Names SteeringTensors(const Names& outputs, const Model& model, const Trace& trace,
                      const Dependence& dependence);

}  // namespace quantplan
