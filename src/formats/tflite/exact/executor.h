#pragma once

#include "src/formats/tflite/exact/inner_tensors.h"
#include "src/formats/tflite/exact/interpreter.h"
#include "src/runtime/executor.h"

namespace quantplan::tflite {

// Runs a quantized file with TFLite Micro's arithmetic. It takes and gives real numbers in the
// source model's layout, as the float model does.
class ExactExecutor final : public Executor {
 public:
  // `transposed_ports` are NHWC in the file, and NCHW in the source. Throws InputError.
  ExactExecutor(std::string_view tflite, Names transposed_ports);
  // Run also gives the activations in `inner`, as the file's simulation names and shapes them.
  ExactExecutor(std::string_view tflite, const Model& simulation, const Structure& structure,
                const Names& inner);

  [[nodiscard]] Tensors Run(const Tensors& feed) const override;

  // Every input and computed tensor as the runtime holds it, by its index in graph().
  [[nodiscard]] std::vector<Tensor> RunForAll(const Tensors& feed) const;
  [[nodiscard]] const Subgraph& graph() const { return interpreter_.graph(); }

 private:
  [[nodiscard]] std::vector<Tensor> Encoded(const Tensors& feed) const;
  [[nodiscard]] bool IsTransposed(const Variable& port) const;

  Interpreter interpreter_;
  Names transposed_ports_;
  std::map<std::string, InnerReader> inner_;
};

// The real numbers that a tensor's integers stand for, as NCHW if it is `transposed`.
Tensor Decoded(const Variable& tensor, const Tensor& values, bool transposed);

}  // namespace quantplan::tflite
