#include "src/measure/decisions_kept.h"

#include <algorithm>
#include <array>

namespace quantplan {
namespace {

Tally CountEqualValues(const Tensor& reference, const Tensor& actual) {
  Tally tally{.made = reference.size()};
  if (reference.size() != actual.size()) return tally;
  const Tensor want = reference.Cast(Type::kDouble), got = actual.Cast(Type::kDouble);
  for (int64_t i = 0; i < tally.made; ++i)
    tally.kept += want.As<double>()[i] == got.As<double>()[i];
  return tally;
}

// Each index with the row that it is in, sorted.
std::vector<std::pair<int64_t, int64_t>> IndicesByRow(const Tensor& indices, int64_t axis) {
  const Shape& shape = indices.shape();
  if (axis < 0) axis += indices.rank();
  const int64_t stride = ElementCount(std::span(shape).subspan(axis + 1));
  std::vector<std::pair<int64_t, int64_t>> pairs;
  for (int64_t i = 0; const int64_t index : indices.ToInt64s()) {
    pairs.emplace_back(i / (shape[axis] * stride) * stride + i % stride, index);
    ++i;
  }
  std::ranges::sort(pairs);
  return pairs;
}

Tally CountSharedIndices(const Tensor& reference, const Tensor& actual, int64_t axis) {
  std::vector<std::pair<int64_t, int64_t>> shared;
  std::ranges::set_intersection(IndicesByRow(reference, axis), IndicesByRow(actual, axis),
                                std::back_inserter(shared));
  return {std::ssize(shared), reference.size()};
}

struct KeptBox {
  int64_t image = 0;
  int64_t label = 0;
  std::array<float, 2> low, high;

  [[nodiscard]] float Area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

// Each row of a NonMaxSuppression's result is an image, a class and the index of a box.
std::vector<KeptBox> BoxesOf(const Decision& decision, const Tensors& run) {
  const Tensor& all = run.at(decision.boxes);
  const Ints rows = run.at(decision.result).ToInt64s();
  std::vector<KeptBox> boxes;
  for (size_t row = 0; row < rows.size(); row += 3) {
    const float* values = &all.floats()[(rows[row] * all.shape()[1] + rows[row + 2]) * 4];
    KeptBox& box = boxes.emplace_back(rows[row], rows[row + 1]);
    for (const int axis : {0, 1}) {
      float first = values[axis], second = values[axis + 2];
      if (decision.has_centres) {
        first -= second / 2;
        second += first;
      }
      box.low[axis] = std::min(first, second);
      box.high[axis] = std::max(first, second);
    }
  }
  return boxes;
}

bool IsSameObject(const KeptBox& a, const KeptBox& b) {
  constexpr float kLeastOverlap = 0.5;  // Of intersection over union, as in PASCAL VOC's measure.
  if (a.image != b.image || a.label != b.label) return false;
  float shared = 1;
  for (const int axis : {0, 1})
    shared *=
        std::max(0.0F, std::min(a.high[axis], b.high[axis]) - std::max(a.low[axis], b.low[axis]));
  return shared >= kLeastOverlap * (a.Area() + b.Area() - shared);
}

Tally CountBoxesFoundAgain(const std::vector<KeptBox>& want, std::vector<KeptBox> got) {
  Tally tally{.made = std::ssize(want)};
  for (const KeptBox& box : want) {
    const auto match = std::ranges::find_if(got, std::bind_front(IsSameObject, box));
    if (match == got.end()) continue;
    got.erase(match);
    ++tally.kept;
  }
  return tally;
}

class DecidingExecutor final : public Executor {
 public:
  DecidingExecutor(std::unique_ptr<Executor> model, const Model& rest)
      : model_(std::move(model)), rest_(rest) {}

  [[nodiscard]] Tensors Run(const Tensors& feed) const override {
    Tensors results = model_->Run(feed);
    Tensors known = results;
    known.insert(feed.begin(), feed.end());
    for (const auto& [name, values] : rest_.Run(known))
      results[results.contains(name) ? BeforeRounding(name) : name] = values;
    return results;
  }

 private:
  std::unique_ptr<Executor> model_;
  Session rest_;
};

}  // namespace

Tally CountKept(const Decision& decision, const Tensors& reference, const Tensors& actual) {
  const Tensor &want = reference.at(decision.result), &got = actual.at(decision.result);
  if (decision.kind == Decision::kValues) return CountEqualValues(want, got);
  if (decision.kind == Decision::kTop) return CountSharedIndices(want, got, decision.axis);
  return CountBoxesFoundAgain(BoxesOf(decision, reference), BoxesOf(decision, actual));
}

std::unique_ptr<Executor> WithDecisions(std::unique_ptr<Executor> model,
                                        const AnalyzedModel& analyzed, const Outputs& outputs) {
  std::map<std::string, Type> given;
  for (const std::string& source : outputs.sources) given[source] = Type::kFloat;
  for (const std::string& indices : outputs.selections)
    given[indices] = analyzed.trace.at(indices).type;
  std::set<std::string> missing;
  const auto want = [&](const std::string& tensor) {
    if (!tensor.empty() && !given.contains(tensor) && !analyzed.model.IsOutput(tensor))
      missing.insert(tensor);
  };
  for (const OutputPart& part : outputs.parts) {
    want(part.output);
    if (part.after_decision) missing.insert(part.output);
  }
  for (const Decision& decision : outputs.decisions) {
    want(decision.result);
    want(decision.boxes);
  }
  if (missing.empty()) return model;
  return std::make_unique<DecidingExecutor>(std::move(model),
                                            analyzed.Part(given, {missing.begin(), missing.end()}));
}

}  // namespace quantplan
