// One operator of a quantized graph as a float model in ONNX Runtime.
#pragma once

#include "src/formats/tflite/exact/operation.h"
#include "src/runtime/session.h"

namespace quantplan::tflite::exact {

class FloatOperator {
 public:
  // Every quantized tensor becomes a float one. The constants are built in, apart from those that
  // are listed in `fed`. Throws InputError.
  explicit FloatOperator(const Operation& operation, const std::vector<int>& fed = {});

  // The tensors that Run takes: `fed`, and then the others that are not constant.
  [[nodiscard]] const std::vector<int>& inputs() const { return inputs_; }
  // The operator's results, in their stored shapes.
  [[nodiscard]] std::vector<Tensor> Run(const std::vector<Tensor>& inputs) const;

 private:
  std::vector<int> inputs_;
  Names input_names_;
  std::vector<Port> outputs_;
  std::string description_;
  std::optional<Session> session_;
};

}  // namespace quantplan::tflite::exact
