#include "src/measure/outputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "src/base/errors.h"
#include "src/measure/tokens_seen.h"
#include "src/passes/op_rules.h"

namespace quantplan {
namespace {

size_t FromFront(int64_t axis, const Shape& shape) { return axis < 0 ? axis + shape.size() : axis; }

// Whether a tensor has a convolution's channels on its second axis, as a segmenter's logits do.
bool HasChannelsFirst(const std::string& tensor, const Model& model) {
  static const std::set<std::string> kKeepAxes = {"Add",      "BatchNormalization",
                                                  "Cast",     "Clip",
                                                  "Identity", "LogSoftmax",
                                                  "Mul",      "Pad",
                                                  "Relu",     "Resize",
                                                  "Sigmoid",  "Slice",
                                                  "Sum"};
  const Node* node = model.graph.Producer(tensor);
  while (node && kKeepAxes.contains(node->op))
    node = model.graph.Producer(node->Input(model.Constant(node->Input(0)) ? 1 : 0));
  return node && (node->Is("Conv") || node->Is("ConvTranspose"));
}

// The branch of each element in a tensor of this shape. Along an axis that is longer or shorter
// than was traced, each branch keeps its share.
Tensor BranchesIn(const Shape& shape, const Tensor& traced) {
  if (shape == traced.shape()) return traced;
  const bool has_same_rank = std::ssize(shape) == traced.rank();
  const Shape from = has_same_rank ? traced.shape() : Shape{traced.size()};
  const Shape to = has_same_rank ? shape : Shape{ElementCount(shape)};
  const Tensor branches(Type::kFloat, shape);
  for (int64_t i = 0; float& branch : branches.floats()) {
    int64_t rest = i++, source = 0, stride = 1;
    for (size_t axis = to.size(); axis-- > 0; rest /= to[axis]) {
      source += rest % to[axis] * from[axis] / to[axis] * stride;
      stride *= from[axis];
    }
    branch = traced.floats()[source];
  }
  return branches;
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
  if (branches.defined()) {
    const Tensor own = BranchesIn(tensor.shape(), branches);
    for (int64_t i = 0; const float each : own.floats()) members[i++] = each == branch;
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
  // A tensor that hardly varies keeps this share, so that its limit is at most 20 dB stricter.
  constexpr double kLeastSignal = 0.01;
  const bool is_centred = usual.defined() && usual.shape() == reference.at(output).shape();
  double sum = 0;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (!members[i] || unmasked.Masks(values[i])) continue;
    const double square = std::pow(values[i], 2);
    sum += is_centred ? std::pow(values[i] - usual.floats()[i], 2) + kLeastSignal * square : square;
  }
  return sum;
}

double OutputPart::Noise(const Tensors& reference, const Tensors& actual) const {
  const std::span<float> want = reference.at(output).floats();
  const std::span<float> got = actual.at(output).floats();
  if (want.size() != got.size()) return Signal(reference);
  const std::vector<bool> members = Members(reference);
  double sum = 0;
  float least = INFINITY, most = -INFINITY;
  Ints masked;
  for (int64_t i = 0; i < std::ssize(want); ++i) {
    if (!members[i]) continue;
    if (unmasked.Masks(want[i])) {
      masked.push_back(i);
      continue;
    }
    sum += std::pow(want[i] - got[i], 2);
    least = std::min(least, want[i]);
    most = std::max(most, want[i]);
  }
  // A mask may shrink, as on an integer output, so long as it stays beyond the real values.
  for (const int64_t i : masked) {
    const float inside = want[i] < 0 ? got[i] - least : most - got[i];
    if (inside > 0 && least <= most) sum += std::pow(inside, 2);
  }
  return std::isfinite(sum) ? sum : 1e6 * Signal(reference);
}

Ints Classes::CountedRows(const Tensors& reference) const {
  const Tensor& scores = reference.at(output);
  // Its sizes vary, so it holds no classes.
  if (scores.size() % (count * StrideIn(scores)) != 0) return {};
  if (of_decoder) return TokenPositions(reference, scores, scores.size() / count);
  Ints rows(scores.size() / count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

std::vector<double> Classes::Row(const Tensors& outputs, int64_t row) const {
  const std::span<float> values = outputs.at(output).floats();
  std::vector<double> logits(count);
  const int64_t step = StrideIn(outputs.at(output));
  if (Start(row, step) + (count - 1) * step >= std::ssize(values)) return logits;
  const float* first = &values[Start(row, step)];
  for (int64_t c = 0; c < count; ++c) {
    const float value = first[c * step];
    if (value <= unmasked.low) {
      logits[c] = kMasked;
    } else if (std::isfinite(value)) {
      logits[c] = value;
    }
  }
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

Names Outputs::Watched() const {
  Names tensors;
  for (const OutputPart& part : parts) {
    if (std::ranges::count(tensors, part.output) == 0) tensors.push_back(part.output);
  }
  return tensors;
}

const Node* SourceOf(const Model& model, const std::string& tensor) {
  const Node* node = model.graph.Producer(tensor);
  const bool keeps_values = node && (node->Is("Cast") || RoleOf(*node, model) == Role::kView);
  return keeps_values ? SourceOf(model, node->inputs[0]) : node;
}

std::optional<Classes> ClassesOf(const std::string& tensor, const Model& model, const Trace& trace,
                                 std::optional<int64_t> axis) {
  const Shape& shape = trace.at(tensor).shape;
  const auto along = [&](const std::string& logits, int64_t given) -> std::optional<Classes> {
    const Shape& sizes = trace.at(logits).shape;
    const size_t at = FromFront(given, sizes);
    if (sizes[at] < 2) return std::nullopt;
    return Classes{.output = tensor,
                   .logits = logits,
                   .count = sizes[at],
                   .stride = ElementCount(std::span(sizes).subspan(at + 1)),
                   .axis = sizes == shape ? static_cast<int>(at) : -1};
  };
  std::optional<Classes> named;
  if (axis) named = along(tensor, *axis);
  if (const Node* softmax = SourceOf(model, tensor); softmax && softmax->Is("Softmax")) {
    std::optional<Classes> own = along(softmax->inputs[0], softmax->Int("axis", -1));
    const bool agrees = own && named && own->count == named->count && own->stride == named->stride;
    if (!axis || agrees) return own;
  }
  if (axis) return named;
  if (shape.size() > 2 && shape[1] > 1 && HasChannelsFirst(tensor, model)) return along(tensor, 1);
  for (size_t last = shape.size(); last-- > (shape.size() > 1 ? 1 : 0);) {
    if (shape[last] > 1) return Classes{tensor, tensor, shape[last]};
  }
  return std::nullopt;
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
