// The gradient of an LSTM, unrolled through time. With z = x W' + h R' + b cut into four gates,
//
//   i, o, f = sigmoid(z_i, z_o, z_f),   u = tanh(z_u),   c = f c_before + i u,   h = o tanh(c).
//
// The forward run gives every h, so the gates of all steps are computed at once, and only the
// recurrences take nodes for each step.
#include "src/passes/adjoint_rules.h"

namespace quantplan::adjoint {
namespace {

enum Input : size_t { kX, kW, kR, kBias, kLengths, kFirstHidden, kFirstCell, kPeepholes };

constexpr int64_t kMostSteps = 512;  // A longer graph takes longer to load than it saves.

Value Concat(const std::vector<Value>& parts, int64_t axis) {
  return Op("Concat", parts, {{"axis", axis}});
}

// Keeps the axis.
Value At(const Value& value, int64_t index, int64_t axis = 0) {
  return Op("Gather", {value, List(value, {index})}, {{"axis", axis}});
}

// One direction of the layer. Its series are [steps, batch, size], in the order it visits them.
class Direction {
 public:
  Direction(const Site& site, int64_t index, bool reversed)
      : s_(site), index_(index), reversed_(reversed) {}

  // `hidden` is the layer's first output.
  [[nodiscard]] Value Gradient(const Value& hidden) const {
    const Value z = Preactivations(hidden);
    const auto gate = [&](int64_t k) { return Slice(z, 2, k * size_, (k + 1) * size_); };
    const Value i = Op("Sigmoid", {gate(0)});
    const Value o = Op("Sigmoid", {gate(1)});
    const Value f = Op("Sigmoid", {gate(2)});
    const Value u = Op("Tanh", {gate(3)});
    const Value cells = Cells(f, i * u);
    const Value squashed = Op("Tanh", {Slice(cells, 0, 1, steps_ + 1)});
    const Value h_by_c = o * (1 - squashed * squashed);
    const Value by_z = Concat({u * i * (1 - i), squashed * o * (1 - o),
                               Slice(cells, 0, 0, steps_) * f * (1 - f), i * (1 - u * u)},
                              2);

    const Value from_output =
        s_.g().name.empty() ? Zeros(s_.tape, {steps_, batch_, size_}) : Series(s_.g());
    Value dh = State(OutputGradient(1));
    Value dc = State(OutputGradient(2));
    const Value r = At(s_.In(kR), index_);
    std::vector<Value> dz(steps_);
    for (int64_t t = steps_ - 1; t >= 0; --t) {
      dh = dh + At(from_output, t);
      dc = dc + dh * At(h_by_c, t);
      dz[t] = Concat({dc, dh, dc, dc}, 2) * At(by_z, t);
      dh = Op("MatMul", {dz[t], r});
      dc = dc * At(f, t);
    }
    if (s_.index != kX) return s_.index == kFirstHidden ? dh : dc;
    return InOrder(Op("MatMul", {Concat(dz, 0), At(s_.In(kW), index_)}));
  }

 private:
  // Its own inverse.
  [[nodiscard]] Value InOrder(const Value& series) const {
    if (!reversed_) return series;
    const Value minus_one = List(series, {-1});
    return Op("Slice",
              {series, minus_one, List(series, {-steps_ - 1}), List(series, {0}), minus_one});
  }

  // From [steps, directions, batch, size].
  [[nodiscard]] Value Series(const Value& output) const {
    return InOrder(Reshape(At(output, index_, 1), {steps_, batch_, size_}));
  }

  // From [directions, batch, size]. One that is left out is zero.
  [[nodiscard]] Value State(const Value& states) const {
    return states.name.empty() ? Zeros(s_.tape, {1, batch_, size_}) : At(states, index_);
  }

  [[nodiscard]] Value OutputGradient(size_t output) const {
    return output < s_.output_gradients.size() ? s_.output_gradients[output] : Value{};
  }

  [[nodiscard]] Value Preactivations(const Value& hidden) const {
    const auto times = [&](const Value& series, Input weights) {
      const Value matrix = Op("Transpose", {At(s_.In(weights), index_)}, {{"perm", Ints{0, 2, 1}}});
      return Op("MatMul", {series, matrix});
    };
    const Value before =
        Slice(Concat({State(s_.In(kFirstHidden)), Series(hidden)}, 0), 0, 0, steps_);
    Value z = times(InOrder(s_.In(kX)), kW) + times(before, kR);
    if (s_.In(kBias).name.empty()) return z;
    const Value biases = At(s_.In(kBias), index_);
    return z + (Slice(biases, 1, 0, 4 * size_) + Slice(biases, 1, 4 * size_, 8 * size_));
  }

  // The first cell, and then that after each step.
  [[nodiscard]] Value Cells(const Value& kept, const Value& added) const {
    std::vector<Value> cells = {State(s_.In(kFirstCell))};
    for (int64_t t = 0; t < steps_; ++t) cells.push_back(At(kept, t) * cells.back() + At(added, t));
    return Concat(cells, 0);
  }

  const Site& s_;
  int64_t index_;
  bool reversed_;
  int64_t steps_ = s_.ShapeOf(s_.In(kX))[0];
  int64_t batch_ = s_.ShapeOf(s_.In(kX))[1];
  int64_t size_ = s_.ShapeOf(s_.In(kR))[2];
};

bool IsPlain(const Site& s) {
  return s.In(kLengths).name.empty() && s.In(kPeepholes).name.empty() &&
         !s.node.attributes.contains("activations") && !s.node.attributes.contains("clip") &&
         !s.node.Int("input_forget", 0) && !s.node.Int("layout", 0);
}

std::optional<Value> UnrollLstm(const Site& s) {
  const bool is_data = s.index == kX || s.index == kFirstHidden || s.index == kFirstCell;
  if (!is_data || !IsPlain(s) || s.ShapeOf(s.In(kX))[0] > kMostSteps) return std::nullopt;
  std::vector<Value> inputs;
  for (const std::string& input : s.node.inputs) inputs.push_back({&s.tape, input});
  const Value hidden = s.y().name.empty() ? Op("LSTM", inputs, s.node.attributes) : s.y();

  const auto direction = s.node.Get<std::string>("direction", "forward");
  Value first = Direction(s, 0, direction == "reverse").Gradient(hidden);
  if (direction != "bidirectional") return first;
  const Value second = Direction(s, 1, true).Gradient(hidden);
  return s.index == kX ? first + second : Concat({first, second}, 0);
}

}  // namespace

Rules RecurrentRules() { return {{"LSTM", UnrollLstm}}; }

}  // namespace quantplan::adjoint
