// Recurrent operators, unrolled through time from a state of zero. ONNX's LSTM would be shorter,
// but has no clip on the cell, which converters set by default, no projection and no layer norm.
#include <algorithm>
#include <optional>

#include "src/formats/tflite/lower_rules.h"

namespace quantplan::tflite::lowering {
namespace {

constexpr int64_t kMostSteps = 1024;

// Takes one step's share of the input, already multiplied by its weights, and gives its output.
using Cell = std::function<Value(const Value&)>;

struct Time {
  int axis = 0;
  bool backwards = false;
};

Value Squash(Site& s, const Value& x, Fused activation) {
  return activation == Fused::TANH ? s.Emit("Tanh", {x}) : s.Activate(x, activation);
}

Value Bounded(Site& s, const Value& x, float bound) {
  return bound > 0 ? s.Emit("Clip", {x, s.Scalar(-bound), s.Scalar(bound)}) : x;
}

Value Zeros(Site& s, int64_t size) { return s.Constant(Tensor(Type::kFloat, {1, size})); }

// The matrices at inputs `first` to `last`, side by side, to multiply rows by.
Value Matrices(Site& s, size_t first, size_t last) {
  Names parts;
  for (size_t i = first; i <= last; ++i) parts.push_back(s.Parameter(i, {0, 1}));
  return s.Emit("Transpose", {s.Emit("Concat", parts, {{"axis", int64_t{0}}})});
}

void RequireState(const Site& s, size_t input) {
  s.Require(s.Info(input).is_state, "its state is not a variable");
}

// With no `time`, there is one step.
Value Unroll(Site& s, const Value& inputs, std::optional<Time> time, const Cell& cell) {
  if (!time) return cell(inputs);
  const int64_t count = s.Size(0, time->axis);
  s.Require(count <= kMostSteps, "it has more than 1024 steps");
  const Attribute axis = int64_t{time->axis};
  Names steps = s.EmitMany("Split", {inputs}, {{"axis", axis}, {"num_outputs", count}}, count);
  for (int64_t i = 0; i < count; ++i) {
    Value& step = steps[time->backwards ? count - 1 - i : i];
    step = cell(step);
  }
  return s.Emit("Concat", steps, {{"axis", axis}});
}

// From `first`: input weights, recurrent weights, bias and state.
Value Rnn(Site& s, size_t first, Fused activation, std::optional<Time> time) {
  RequireState(s, first + 3);
  const Value inputs =
      s.Emit("Add", {s.Emit("MatMul", {s.In(0), Matrices(s, first, first)}), s.In(first + 2)});
  const Value recurrent = Matrices(s, first + 1, first + 1);
  Value hidden = Zeros(s, s.Size(first, 0));
  return Unroll(s, inputs, time, [&](const Value& x) {
    return hidden =
               Squash(s, s.Emit("Add", {x, s.Emit("MatMul", {hidden, recurrent})}), activation);
  });
}

// Where one direction of an LSTM has its inputs. Each group has one for every gate.
struct LstmInputs {
  size_t weights, state;
  std::optional<size_t> norms;

  size_t recurrent = weights + 4;
  size_t peepholes = weights + 8;  // None for the candidate.
  size_t biases = weights + 11;
  size_t projection = weights + 15;
};

enum Gate : size_t { kInput, kForget, kCandidate, kOutput };

template <typename Options>
Value Lstm(Site& s, const LstmInputs& at, const Options& options, std::optional<Time> time) {
  RequireState(s, at.state), RequireState(s, at.state + 1);
  // Without an input gate, the cell takes in as much as it forgets.
  const size_t first = s.Has(at.weights) ? kInput : kForget;
  const size_t gates = kOutput + 1 - first;
  const Value inputs =
      s.Emit("MatMul", {s.In(0), Matrices(s, at.weights + first, at.weights + kOutput)});
  const Value recurrent = Matrices(s, at.recurrent + first, at.recurrent + kOutput);
  const Value projection = s.Has(at.projection) ? Matrices(s, at.projection, at.projection) : "";
  Value hidden = Zeros(s, s.Size(at.recurrent + kOutput, 1));
  Value cell = Zeros(s, s.Size(at.recurrent + kOutput, 0));

  return Unroll(s, inputs, time, [&](const Value& x) {
    const Names sums =
        s.EmitMany("Split", {s.Emit("Add", {x, s.Emit("MatMul", {hidden, recurrent})})},
                   {{"axis", int64_t{-1}}, {"num_outputs", static_cast<int64_t>(gates)}}, gates);
    const auto gate = [&](Gate g) {
      Value sum = sums[g - first];
      const size_t peephole = at.peepholes + std::min<size_t>(g, 2);
      if (g != kCandidate && s.Has(peephole))
        sum = s.Emit("Add", {sum, s.Emit("Mul", {cell, s.In(peephole)})});
      if (at.norms && s.Has(*at.norms + g))
        sum = s.Emit("LayerNormalization", {sum, s.In(*at.norms + g)}, {{"epsilon", 1e-8F}});
      sum = s.Emit("Add", {sum, s.In(at.biases + g)});
      return g == kCandidate ? Squash(s, sum, options.fused) : s.Emit("Sigmoid", {sum});
    };
    const Value kept = gate(kForget);
    const Value taken = first == kInput ? gate(kInput) : s.Emit("Sub", {s.Scalar(1), kept});
    cell = s.Emit("Add", {s.Emit("Mul", {kept, cell}), s.Emit("Mul", {taken, gate(kCandidate)})});
    cell = Bounded(s, cell, options.cell_clip);
    hidden = s.Emit("Mul", {gate(kOutput), Squash(s, cell, options.fused)});
    if (projection.empty()) return hidden;
    hidden = s.Emit("MatMul", {hidden, projection});
    if (s.Has(at.projection + 1)) hidden = s.Emit("Add", {hidden, s.In(at.projection + 1)});
    return hidden = Bounded(s, hidden, options.projection_clip);
  });
}

const LstmInputs kOneWay = {1, 18, 20};

void OutBothWays(Site& s, const Value& forwards, const Value& backwards, bool merge) {
  if (merge) return s.Out(s.Emit("Concat", {forwards, backwards}, {{"axis", int64_t{-1}}}));
  s.Out(forwards);
  s.Out(backwards, Layout::kNative, 1);
}

void TwoWayRnn(Site& s) {
  const auto options = s.op().Get<schema::TwoWayRnnT>();
  s.Require(!s.Has(9), "an auxiliary input is not covered");
  const int axis = options.time_major ? 0 : 1;
  const Value forwards = Rnn(s, 1, options.fused, Time{axis});
  OutBothWays(s, forwards, Rnn(s, 5, options.fused, Time{axis, true}), options.merge);
}

void TwoWayLstm(Site& s) {
  const auto options = s.op().Get<schema::TwoWayLstmT>();
  s.Require(!s.Has(39), "an auxiliary input is not covered");
  const int axis = options.time_major ? 0 : 1;
  const Value forwards = Lstm(s, {1, 35}, options, Time{axis});
  OutBothWays(s, forwards, Lstm(s, {18, 37}, options, Time{axis, true}), options.merge);
}

// Each filter remembers its last responses. From an empty memory, only the newest counts.
void Svdf(Site& s) {
  const auto options = s.op().Get<schema::SvdfT>();
  RequireState(s, 4);
  s.Require(options.rank > 0, "its rank is not positive");
  const Value responses = s.Emit("MatMul", {s.In(0), Matrices(s, 1, 1)});
  const Value newest = s.Emit("Gather", {s.In(2), s.Index(-1)}, {{"axis", int64_t{1}}});
  const Value by_unit =
      s.Emit("Reshape", {s.Emit("Mul", {responses, newest}), s.List({0, -1, options.rank})});
  const Value sum = s.Emit("ReduceSum", {by_unit, s.List({2})}, {{"keepdims", int64_t{0}}});
  s.Out(Squash(s, s.Has(3) ? s.Emit("Add", {sum, s.In(3)}) : sum, options.fused));
}

}  // namespace

Rules RecurrentRules() {
  return {
      {Op::BIDIRECTIONAL_SEQUENCE_LSTM, TwoWayLstm},
      {Op::BIDIRECTIONAL_SEQUENCE_RNN, TwoWayRnn},
      {Op::LSTM,
       [](Site& s) {
         const auto options = s.op().Get<schema::LstmT>();
         s.Require(!options.basic_kernel, "its basic kernel is not covered");
         s.Out(Lstm(s, kOneWay, options, std::nullopt));
       }},
      {Op::RNN, [](Site& s) { s.Out(Rnn(s, 1, s.op().Get<schema::RnnT>().fused, std::nullopt)); }},
      {Op::SVDF, Svdf},
      {Op::UNIDIRECTIONAL_SEQUENCE_LSTM,
       [](Site& s) {
         const auto options = s.op().Get<schema::SequenceLstmT>();
         s.Require(!options.diagonal, "diagonal weights are not covered");
         s.Out(Lstm(s, kOneWay, options, Time{options.time_major ? 0 : 1}));
       }},
      {Op::UNIDIRECTIONAL_SEQUENCE_RNN,
       [](Site& s) {
         const auto options = s.op().Get<schema::SequenceRnnT>();
         s.Out(Rnn(s, 1, options.fused, Time{options.time_major ? 0 : 1}));
       }},
  };
}

}  // namespace quantplan::tflite::lowering
