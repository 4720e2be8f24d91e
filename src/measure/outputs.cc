#include "src/measure/outputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/base/errors.h"
#include "src/measure/tokens_seen.h"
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
    if (end == begin) continue;  // As an empty cache is.
    parts.push_back(
        {output + ":" + branch, output, run_length(concat->outputs[0]), begin, end,
         shape == trace.at(output).shape ? static_cast<int>(AxisOf(*concat, shape)) : -1});
    begin = end;
  }
  if (parts.size() < std::min<size_t>(2, concat->inputs.size())) return {{output, output}};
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

// For each index of a tensor's first two axes, 0 if it is padding. Empty if that is not known.
Ints TokenFlags(const Tensors& run, const Tensor& tensor, bool of_decoder) {
  if (!run.contains(kAttentionMask) || tensor.rank() < 3) return {};
  const Shape positions(tensor.shape().begin(), tensor.shape().begin() + 2);
  if (!of_decoder) {
    const Tensor& mask = run.at(kAttentionMask);
    return mask.shape() == positions ? mask.ToInt64s() : Ints{};
  }
  Ints flags(ElementCount(positions));
  for (const int64_t token : TokenPositions(run, tensor, std::ssize(flags))) flags[token] = 1;
  return flags;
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
  const Ints is_token = TokenFlags(reference, tensor, of_decoder);
  for (size_t position = 0; position < is_token.size(); ++position) {
    const auto width = static_cast<int64_t>(members.size() / is_token.size());
    if (is_token[position] == 0) std::fill_n(members.begin() + width * position, width, false);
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

Ints Classes::CountedRows(const Tensors& reference) const {
  const Tensor& scores = reference.at(output);
  if (scores.size() % (count * stride) != 0) return {};  // Its sizes vary, so it holds no classes.
  if (of_decoder) return TokenPositions(reference, scores, scores.size() / count);
  Ints rows(scores.size() / count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

std::vector<double> Classes::Row(const Tensors& outputs, int64_t row) const {
  const std::span<float> values = outputs.at(output).floats();
  std::vector<double> logits(count);
  if (Index(row, count - 1) >= std::ssize(values)) return logits;
  const float* first = &values[Index(row, 0)];
  for (int64_t c = 0; c < count; ++c)
    logits[c] = std::isfinite(first[c * stride]) ? first[c * stride] : 0;
  if (after_softmax()) {
    for (double& value : logits) value = std::log(std::max(value, 1e-37));
  }
  return logits;
}

std::vector<std::vector<double>> Classes::Rows(const Tensors& outputs) const {
  std::vector<std::vector<double>> rows;
  for (const int64_t row : CountedRows(outputs)) rows.push_back(Row(outputs, row));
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
