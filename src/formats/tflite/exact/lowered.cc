// Runs what has no kernel here through its lowering to ONNX. Quantized operands are dequantized
// first, and quantized results are rounded after. For an operator that only selects or compares
// values, such as ARG_MAX, that is exact: a float tells all 16-bit codes apart.
#include "src/formats/tflite/exact/lowered.h"

#include <map>

#include "src/base/errors.h"
#include "src/formats/tflite/edit.h"
#include "src/formats/tflite/lower.h"

namespace quantplan::tflite::exact {
namespace {

// Some files give a scale to floats and to indices as well.
bool HoldsCodes(const Variable& tensor) {
  const int bits = BitsOf(TypeOf(tensor.type));
  return IsQuantized(tensor) && bits > 0 && bits <= 16 && tensor.type != Element::FLOAT16;
}

// Copies an operator out of its graph, with those that compute its complex inputs.
class Excerpt {
 public:
  Excerpt(const Operation& operation, const std::vector<int>& fed) : operation_(operation) {
    for (const int t : fed) {
      if (!copies_.contains(t)) AddInput(t);
    }
    AddOperator(operation.op);
    graph.outputs = graph.operators.back().outputs;
  }

  Subgraph graph;
  std::vector<int> inputs;  // As the whole graph numbers them.

 private:
  int AddTensor(int t) {
    const Variable& source = operation_.graph.tensors[t];
    Variable& copy = graph.tensors.emplace_back();
    copy.name = std::format("{}#{}", source.name, t);
    copy.shape = source.shape;
    copy.type = HoldsCodes(source) ? Element::FLOAT32 : source.type;
    copy.is_state = source.is_state;
    copies_[t] = static_cast<int>(graph.tensors.size()) - 1;
    return copies_[t];
  }

  void AddInput(int t) {
    graph.inputs.push_back(AddTensor(t));
    inputs.push_back(t);
  }

  void AddOperand(int t) {
    const Variable& source = operation_.graph.tensors[t];
    if (Tensor data = operation_.constants[t]; data.defined()) {
      if (HoldsCodes(source)) data = Dequantizer(operation_, source)(data);
      const int copy = AddTensor(t);
      graph.tensors[copy].data = data;
    } else if (source.is_state) {
      AddTensor(t);
    } else if (source.type == Element::COMPLEX64) {
      const std::vector<Operator>& all = operation_.graph.operators;
      const auto writer =
          std::ranges::find(all, t, [](const Operator& op) { return op.outputs[0]; });
      if (writer == all.end()) throw InputError("the input '{}' is complex", source.name);
      AddOperator(*writer);
    } else {
      AddInput(t);
    }
  }

  void AddOperator(Operator op) {
    for (int& t : op.inputs) {
      if (t == kAbsent) continue;
      if (!copies_.contains(t)) AddOperand(t);
      t = copies_[t];
    }
    for (int& t : op.outputs) t = AddTensor(t);
    op.intermediates.clear();
    graph.operators.push_back(std::move(op));
  }

  const Operation& operation_;
  std::map<int, int> copies_;
};

Tensor Unchanged(const Tensor& x) { return x; }

}  // namespace

FloatOperator::FloatOperator(const Operation& operation, const std::vector<int>& fed)
    : description_(
          std::format("the {} that writes '{}'", operation.op.Name(), operation.Result().name)) {
  const Excerpt excerpt(operation, fed);
  const Subgraph& graph = excerpt.graph;
  inputs_ = excerpt.inputs;
  for (const int t : graph.inputs) input_names_.push_back(graph.tensors[t].name);
  for (const int t : graph.outputs) {
    const Variable& result = graph.tensors[t];
    outputs_.push_back({result.name, TypeOf(result.type), StoredShape(result)});
  }
  RequireRules(graph);
  operation.Require(operation.op.code != Op::DENSIFY && !IsMediaPipeConvolution(operation.op),
                    "it must be rewritten first");
  const Model model = Lower(graph).model;
  try {
    session_.emplace(model, Session::Rewrites::kNone);
  } catch (const InputError& error) {
    operation.Require(false, error.what());
  }
}

std::vector<Tensor> FloatOperator::Run(const std::vector<Tensor>& inputs) const {
  Tensors feed;
  for (size_t i = 0; i < inputs.size(); ++i) feed[input_names_[i]] = inputs[i];
  const Tensors computed = session_->Run(feed);
  std::vector<Tensor> results;
  for (const Port& port : outputs_) {
    const Tensor& result = computed.at(port.name);
    if (result.size() != ElementCount(*port.shape)) {
      throw InputError("cannot run {}: its result has the shape {}, but is stored with {}",
                       description_, ShapeText(result.shape()), ShapeText(*port.shape));
    }
    results.push_back(result.Cast(port.type).Reshaped(*port.shape));
  }
  return results;
}

Step PrepareLowered(const Operation& operation) {
  const FloatOperator in_float(operation);
  std::vector<Conversion> before;
  for (const int t : in_float.inputs()) {
    const Variable& tensor = operation.graph.tensors[t];
    before.push_back(HoldsCodes(tensor) ? Dequantizer(operation, tensor) : Unchanged);
  }
  std::vector<Conversion> after;
  for (const int t : operation.op.outputs) {
    const Variable& tensor = operation.graph.tensors[t];
    after.push_back(HoldsCodes(tensor) ? Quantizer(operation, tensor) : Unchanged);
  }
  return [=, outputs = operation.op.outputs](std::vector<Tensor>& values) {
    std::vector<Tensor> inputs(before.size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = before[i](values[in_float.inputs()[i]]);
    const std::vector<Tensor> results = in_float.Run(inputs);
    for (size_t i = 0; i < results.size(); ++i) values[outputs[i]] = after[i](results[i]);
  };
}

}  // namespace quantplan::tflite::exact
