// Runs a quantized TFLite graph with the arithmetic of TFLite Micro's reference kernels.
//
// Given the same inputs, an integer operator gives the same bits as there. So does a float one,
// unless it sums products (a layer, a pool, an LSTM), which ONNX Runtime does in another order.
// An integer operator that TFLite Micro lacks is dequantized, run in float and quantized again.
#pragma once

#include <functional>
#include <vector>

#include "src/formats/tflite/file.h"

namespace quantplan::tflite {

class Interpreter {
 public:
  enum class Keep { kOutputs, kAll };

  // The graph's stored shapes must be the real ones. Throws InputError, naming the operator, if it
  // cannot run one.
  explicit Interpreter(Subgraph graph);

  [[nodiscard]] const Subgraph& graph() const { return graph_; }

  // `inputs` are in the order, types and shapes of the graph's inputs. The result is indexed by
  // tensor: with Keep::kAll it holds every input and computed tensor that is not complex, and
  // otherwise at least the graph's outputs. Recurrent states start at zero. Thread-safe.
  [[nodiscard]] std::vector<Tensor> Run(const std::vector<Tensor>& inputs,
                                        Keep keep = Keep::kOutputs) const;

 private:
  struct Stage {
    std::function<void(std::vector<Tensor>&)> compute;
    std::vector<int> last_reads;  // The tensors that no later stage needs.
  };

  Subgraph graph_;
  std::vector<Tensor> constants_;  // By tensor. Includes what is computed from constants alone.
  std::vector<Stage> stages_;
};

}  // namespace quantplan::tflite
