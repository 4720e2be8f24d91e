#include "src/measure/outputs.h"

#include <algorithm>
#include <cmath>

#include "src/base/errors.h"
#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

// The node that computes a tensor's values, looking back through changes of shape and type.
const Node* Source(const Model& model, const std::string& tensor) {
  const Node* node = model.graph.Producer(tensor);
  return node && (node->Is("Cast") || RoleOf(*node, model) == Role::kView)
             ? Source(model, node->inputs[0])
             : node;
}

size_t AxisOf(const Node& node, const Shape& shape) {
  const int64_t axis = node.Int("axis", -1);
  return axis < 0 ? axis + shape.size() : axis;
}

std::vector<OutputPart> PartsOf(const std::string& output, const Model& model, const Trace& trace) {
  const Node* concat = Source(model, output);
  if (!concat || !concat->Is("Concat")) return {{output, output}};
  const auto run_length = [&](const std::string& tensor) {
    const Shape& sizes = trace.at(tensor).shape;
    return ElementCount(std::span(sizes).subspan(AxisOf(*concat, sizes)));
  };
  const Shape& shape = trace.at(concat->outputs[0]).shape;
  std::vector<OutputPart> parts;
  for (int64_t begin = 0; const std::string& branch : concat->inputs) {
    const int64_t end = begin + run_length(branch);
    parts.push_back(
        {output + ":" + branch, output, run_length(concat->outputs[0]), begin, end,
         shape == trace.at(output).shape ? static_cast<int>(AxisOf(*concat, shape)) : -1});
    begin = end;
  }
  return parts;
}

std::optional<Classes> ClassesOf(const std::string& output, const Model& model,
                                 const Trace& trace) {
  if (trace.at(output).type != Type::kFloat) return std::nullopt;
  if (const Node* softmax = Source(model, output); softmax && softmax->Is("Softmax")) {
    const Shape& shape = trace.at(softmax->inputs[0]).shape;
    const size_t axis = AxisOf(*softmax, shape);
    if (shape[axis] < 2) return std::nullopt;
    return Classes{output, softmax->inputs[0], shape[axis],
                   ElementCount(std::span(shape).subspan(axis + 1))};
  }
  const Shape& shape = trace.at(output).shape;
  for (size_t axis = shape.size(); axis-- > (shape.size() > 1 ? 1 : 0);) {
    if (shape[axis] > 1) return Classes{output, output, shape[axis]};
  }
  return std::nullopt;
}

}  // namespace

std::vector<bool> OutputPart::Members(const Tensors& reference) const {
  const Tensor& tensor = reference.at(output);
  std::vector<bool> members(tensor.size(), true);
  if (period > 0) {
    // In an output of another shape than was traced, each branch keeps its share.
    const bool on_axis = axis >= 0 && axis < tensor.rank();
    const int64_t now = on_axis ? ElementCount(std::span(tensor.shape()).subspan(axis)) : period;
    for (int64_t i = 0; i < std::ssize(members); ++i)
      members[i] = i % now >= begin * now / period && i % now < end * now / period;
  }
  // Nobody reads the outputs at padded positions. Yet they can be most of a sample, and they all
  // come from one row of the embedding table, whose error would then decide the table's width.
  const auto mask = reference.find("attention_mask");
  if (mask == reference.end() || tensor.rank() < 3 ||
      mask->second.shape() != Shape(tensor.shape().begin(), tensor.shape().begin() + 2))
    return members;
  const Ints is_token = mask->second.ToInt64s();
  for (size_t i = 0; i < members.size(); ++i) {
    if (is_token[i * is_token.size() / members.size()] == 0) members[i] = false;
  }
  return members;
}

double OutputPart::Signal(const Tensors& reference) const {
  const std::vector<bool> members = Members(reference);
  const std::span<float> values = reference.at(output).floats();
  double sum = 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) sum += members[i] ? std::pow(values[i], 2) : 0;
  return sum;
}

double OutputPart::Noise(const Tensors& reference, const Tensors& actual) const {
  const std::span<float> want = reference.at(output).floats();
  const std::span<float> got = actual.at(output).floats();
  if (want.size() != got.size()) return Signal(reference);  // As after a selection of boxes.
  const std::vector<bool> members = Members(reference);
  double sum = 0;
  for (int64_t i = 0; i < std::ssize(want); ++i)
    sum += members[i] ? std::pow(want[i] - got[i], 2) : 0;
  return std::isfinite(sum) ? sum : 1e6 * Signal(reference);
}

std::vector<std::vector<double>> Classes::Rows(const Tensors& outputs) const {
  const std::span<float> values = outputs.at(output).floats();
  if (values.size() % (count * stride) != 0) return {};  // Its sizes vary, so it holds no classes.
  std::vector<std::vector<double>> rows(values.size() / count, std::vector<double>(count));
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t c = 0; c < count; ++c) {
      const double value = std::isfinite(values[Index(row, c)]) ? values[Index(row, c)] : 0;
      rows[row][c] = after_softmax() ? std::log(std::max(value, 1e-37)) : value;
    }
  }
  return rows;
}

Outputs DescribeOutputs(const Model& model, const Trace& trace) {
  Outputs outputs;
  for (const Port& output : model.outputs) {
    if (trace.at(output.name).type != Type::kFloat) continue;
    if (outputs.parts.empty()) outputs.classes = ClassesOf(output.name, model, trace);
    std::ranges::move(PartsOf(output.name, model, trace), std::back_inserter(outputs.parts));
  }
  if (outputs.parts.empty())
    throw InputError("the model has no float32 output to measure error on");
  return outputs;
}

std::vector<double> Softmax(std::vector<double> logits, double temperature) {
  const double top = std::ranges::max(logits);
  double sum = 0;
  for (double& value : logits) {
    value = std::exp((value - top) / temperature);
    sum += value;
  }
  for (double& value : logits) value /= sum;
  return logits;
}

double Divergence(const std::vector<double>& p_logits, const std::vector<double>& q_logits) {
  const std::vector<double> p = Softmax(p_logits);
  const std::vector<double> q = Softmax(q_logits);
  double sum = 0;
  for (size_t c = 0; c < p.size(); ++c) {
    if (p[c] > 0) sum += p[c] * std::log(p[c] / std::max(q[c], 1e-300));
  }
  return std::max(sum, 0.0);
}

}  // namespace quantplan
