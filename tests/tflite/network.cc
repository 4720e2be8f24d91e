#include "tests/tflite/network.h"

#include <algorithm>
#include <stdexcept>

#include "src/base/text.h"

namespace quantplan::tflite {

Network::Network(const std::vector<int>& input_shape) {
  Variable& x = file.graphs.emplace_back().tensors.emplace_back();
  x.name = "x";
  x.shape = input_shape;
  graph().inputs = {input};
}

int Network::Add(Op code, const std::string& name, const std::vector<int>& inputs,
                 std::vector<int> shape) {
  Variable result;
  result.name = name;
  result.shape = shape.empty() ? graph().tensors[inputs[0]].shape : std::move(shape);
  graph().tensors.push_back(result);
  const int output = static_cast<int>(graph().tensors.size()) - 1;
  graph().operators.push_back(MakeOperator(code, inputs, output));
  return output;
}

int Network::Conv(const std::string& name, int x, int channels, int size, int stride) {
  const std::vector<int> from = graph().tensors[x].shape;
  const unsigned seed = graph().tensors.size();
  const int weights =
      Constant(name + ".w", RandomTensor({channels, size, size, from[3]}, seed, 0.3F));
  const int bias = Constant(name + ".b", RandomTensor({channels}, seed + 1));
  const int y = Add(Op::CONV_2D, name, {x, weights, bias},
                    {1, (from[1] - 1) / stride + 1, (from[2] - 1) / stride + 1, channels});
  Options<schema::ConvT>().stride_h = stride;
  Options<schema::ConvT>().stride_w = stride;
  return y;
}

int Network::Dense(const std::string& name, int x, int channels) {
  const int64_t inputs = ElementCount(graph().tensors[x].Sizes());
  const int weights = Constant(name + ".w", RandomTensor({channels, inputs}, x, 0.1F));
  return Add(Op::FULLY_CONNECTED, name, {x, weights}, {1, channels});
}

int Network::Softmax(const std::string& name, int x) {
  const int y = Add(Op::SOFTMAX, name, {x});
  Options<schema::SoftmaxT>().beta = 1;
  return y;
}

int Network::Concat(const std::string& name, int a, int b) {
  std::vector<int> shape = graph().tensors[a].shape;
  shape.back() += graph().tensors[b].shape.back();
  const int y = Add(Op::CONCATENATION, name, {a, b}, shape);
  Options<schema::ConcatT>().axis = -1;
  return y;
}

Variable& Network::operator[](const std::string& name) {
  const auto tensor = std::ranges::find(graph().tensors, name, &Variable::name);
  if (tensor == graph().tensors.end()) throw std::out_of_range(name);
  return *tensor;
}

std::string Network::Finish(int output) {
  graph().outputs = {output};
  file.signatures.assign(1, {});
  schema::SignatureT& signature = file.signatures[0];
  signature.key = "serve";
  for (const auto& [bindings, t] :
       {std::pair(&signature.inputs, input), {&signature.outputs, output}}) {
    bindings->push_back(std::make_unique<schema::BindingT>());
    bindings->back()->name = t == input ? "in" : "out";
    bindings->back()->tensor = t;
  }
  return SerializeFile(file);
}

Tensors Network::Sample() const {
  const std::vector<int>& shape = file.graphs[0].tensors[input].shape;
  return {{"x", RandomTensor({shape.begin(), shape.end()}, 99)}};
}

std::string OperatorsOf(const Subgraph& graph) {
  Names names;
  for (const Operator& op : graph.operators) names.push_back(op.Name());
  return Join(names, " ");
}

}  // namespace quantplan::tflite
