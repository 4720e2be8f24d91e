// Runs a decoder one stage at a time, so that only one block's weights are in memory. Between the
// stages, the residual stream of all the windows is a matrix with a row for each token.
#pragma once

#include "src/base/workers.h"
#include "src/formats/gguf/decoder.h"
#include "src/language/input_rounding.h"
#include "src/language/tokens.h"
#include "src/passes/adjoint.h"

namespace quantplan {

Matrix Embed(const gguf::StoredTensor& table, const Tokens& tokens);

// Takes the stream through a stage. Throws InputError if the result is not finite.
void RunStage(const gguf::Decoder& decoder, const gguf::Stage& stage,
              const gguf::StoredTensors& weights, const Workers& workers, Matrix& stream,
              LayerInputs inputs = LayerInputs::kFloat);

// A stage and its adjoint. Several threads may run it at once.
class StageGradients {
 public:
  struct Run {
    Tensors values;     // Each layer's weights and input, by name.
    Tensors gradients;  // At each layer's output, and at the stage's input.
  };

  StageGradients(const gguf::Decoder& decoder, const gguf::Stage& stage,
                 const gguf::StoredTensors& weights);

  // For one window, given the gradient at the stage's output.
  [[nodiscard]] Run Take(MatrixView input, MatrixView output_gradient) const;

 private:
  const gguf::Stage& stage_;
  Tensors weights_;
  Adjoint adjoint_;
  Session forward_;
  Session backward_;
};

inline MatrixView ViewOf(const Tensor& matrix) {
  return {matrix.floats().data(), matrix.shape()[0], matrix.shape()[1]};
}

}  // namespace quantplan
