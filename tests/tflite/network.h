// Small float TFLite models:
//
//   Network net({1, 8, 8, 3});
//   const std::string bytes = net.Finish(net.Conv("y", net.input, 4));
#pragma once

#include <string>

#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/tflite.h"
#include "tests/support/models.h"

namespace quantplan::tflite {

inline constexpr bool kIntegerIo = true;

struct Network {
  explicit Network(const std::vector<int>& input_shape);

  int Constant(const std::string& name, const Tensor& data) {
    return AddConstant(graph(), name, data);
  }
  // Returns the result, which has the shape of the first input unless one is given.
  int Add(Op code, const std::string& name, const std::vector<int>& inputs,
          std::vector<int> shape = {});
  // With SAME padding, and random constants `name`.w and `name`.b.
  int Conv(const std::string& name, int x, int channels, int size = 3, int stride = 1);
  int Dense(const std::string& name, int x, int channels);
  int Softmax(const std::string& name, int x);
  int Concat(const std::string& name, int a, int b);

  // The options of the operator that was added last.
  template <typename T>
  T& Options() {
    return graph().operators.back().Edit<T>();
  }
  Subgraph& graph() { return file.graphs[0]; }
  // Throws if there is no such tensor.
  Variable& operator[](const std::string& name);

  // With a signature for its input and this output.
  std::string Finish(int output);
  [[nodiscard]] Tensors Sample() const;
  Analysis Analyzed(int output, bool integer_io = false, const std::string& target = "tflite") {
    return Analyze(Finish(output), Sample(), {FindTarget(target), integer_io});
  }

  File file;
  int input = 0;
};

// The names of a graph's operators, separated by spaces.
std::string OperatorsOf(const Subgraph& graph);

}  // namespace quantplan::tflite
