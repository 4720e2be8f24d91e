// Reverse-mode differentiation, as a graph of ordinary ONNX operators.
#pragma once

#include "src/model/model.h"
#include "src/runtime/session.h"

namespace quantplan {

struct Adjoint {
  // Reads tensors of the forward run under their own names, and each seed's cotangent.
  Model model;
  // For each seed, the input that takes its cotangent.
  std::map<std::string, std::string> cotangents;
  // For each wanted tensor that reaches a seed, the output that holds its gradient.
  std::map<std::string, std::string> gradients;
  // For each wanted tensor behind an operator without a rule, that operator.
  std::map<std::string, std::string> blocked;
};

// The graph that gives the gradient of sum(cotangent * seed) at each wanted tensor, for inputs of
// the traced shapes.
Adjoint BuildAdjoint(const Model& model, const Trace& trace, const Names& seeds,
                     const Names& wanted);

}  // namespace quantplan
