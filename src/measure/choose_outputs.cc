#include "src/measure/choose_outputs.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "src/base/errors.h"
#include "src/base/matrix.h"
#include "src/base/text.h"
#include "src/measure/activation_statistics.h"
#include "src/measure/masks.h"
#include "src/passes/pins.h"

namespace quantplan {
namespace {

// As "'a', 'b' and 3 more".
std::string QuotedList(const Names& names) {
  constexpr size_t kMostNamed = 4;
  std::string first = "'" + Join(names | std::views::take(kMostNamed), "', '") + "'";
  if (names.size() <= kMostNamed) return first;
  return std::format("{} and {} more", first, names.size() - kMostNamed);
}

// Each element's mean over some samples, for the tensors that are finite and keep their shape.
Tensors MeansOf(const Names& tensors, const Model& model, const Samples& samples) {
  constexpr int kLeastRuns = 4, kMostRuns = 32;
  if (tensors.empty() || samples.size() < kLeastRuns) return {};
  const int runs = std::min(samples.size(), kMostRuns);
  const Session session = Expose(model, tensors);
  Tensors means;
  for (int run = 0; run < runs; ++run) {
    const Tensors values = session.Run(samples[run]);
    for (const std::string& name : tensors) {
      const Tensor& value = values.at(name);
      if (run == 0) means[name] = Tensor(Type::kFloat, value.shape());
      if (!means.contains(name)) continue;
      if (value.shape() == means[name].shape() && std::isfinite(SumOfMagnitudes(value.floats()))) {
        AddTo(means[name].floats(), value.floats(), 1 / static_cast<float>(runs));
      } else {
        means.erase(name);
      }
    }
  }
  return means;
}

class OutputChooser {
 public:
  OutputChooser(const AnalyzedModel& analyzed, Names counted)
      : analyzed_(analyzed),
        model_(analyzed.model),
        trace_(analyzed.trace),
        grid_of_(analyzed.structure.GridsByName()),
        dependence_(FindDependence(model_, trace_, analyzed.structure)),
        counted_(std::move(counted)),
        can_follow_(!analyzed.structure.on_microcontroller()) {}

  Outputs Run(const Samples& samples) && {
    WatchOutputs();
    WatchBeforeDecisions();
    if (watched_.empty()) {
      throw InputError("there is no float32 tensor to measure error on, in or before {}",
                       QuotedList(counted_));
    }
    if (can_follow_) FindSelections();
    WatchSteering();
    ListDecisions();
    ChooseClasses();
    for (const std::string& tensor : watched_) AddParts(tensor, samples);
    if (HasBoxes()) DiscountAnchors(samples);
    AddRoundedOutputs();
    FindSources();
    return std::move(outputs_);
  }

 private:
  [[nodiscard]] bool IsFloat(const std::string& tensor) const {
    return trace_.at(tensor).type == Type::kFloat;
  }

  [[nodiscard]] std::set<std::string> TensorsAfter(const Names& tensors) const {
    std::set<std::string> later;
    for (const Node& node : model_.graph.Downstream(tensors))
      later.insert(node.outputs.begin(), node.outputs.end());
    return later;
  }

  // The watched tensor that shows this one's error: itself, or its probabilities. Or nothing.
  [[nodiscard]] std::optional<std::string> StandIn(const std::string& tensor) const {
    for (const std::string& watched : watched_) {
      const Node* source = SourceOf(model_, watched);
      const bool normalizes = source && source->op.ends_with("Softmax");
      const bool is_same = watched == tensor || (source && source->outputs == Names{tensor});
      if (is_same || (normalizes && source->inputs[0] == tensor)) return watched;
    }
    return std::nullopt;
  }

  // Returns those that were not watched yet.
  Names Watch(Names tensors) {
    std::erase_if(tensors, [&](const std::string& tensor) { return StandIn(tensor).has_value(); });
    watched_.insert(watched_.end(), tensors.begin(), tensors.end());
    return tensors;
  }

  void WatchOutputs() {
    for (const std::string& output : counted_) {
      if (IsFloat(output) && dependence_.IsSmooth(output)) {
        watched_.push_back(output);
      } else if (dependence_.learned.contains(output)) {
        outputs_.decided.push_back(output);
      }
    }
  }

  void WatchBeforeDecisions() {
    before_decisions_ = Watch(TensorsBefore(outputs_.decided, model_, trace_, dependence_));
    if (before_decisions_.empty()) return;
    outputs_.notes.push_back(
        std::format("The error of {} is measured on the float tensors before that: {}.",
                    QuotedList(outputs_.decided), QuotedList(before_decisions_)));
  }

  // Whether a decision's picks are the rows of a watched tensor. A router's are not: it mixes its
  // few experts, and a change of those is real error.
  [[nodiscard]] bool PicksRows(const Node& decision) const {
    constexpr int64_t kLeastRows = 8;
    const bool is_top = decision.Is("TopK");
    if (!is_top && !decision.Is("NonMaxSuppression") && decision.captures.empty()) return false;
    const Shape& shape = trace_.at(decision.outputs[0]).shape;
    if (shape.empty()) return false;
    const int64_t rows =
        shape[is_top ? (decision.Int("axis", -1) + shape.size()) % shape.size() : 0];
    if (is_top && rows < kLeastRows) return false;
    const std::set<std::string> later = TensorsAfter(decision.outputs);
    return std::ranges::any_of(watched_, [&](const std::string& tensor) {
      return later.contains(tensor) && std::ranges::count(trace_.at(tensor).shape, rows) > 0;
    });
  }

  // One selection may index another's result, so it takes all of them or none.
  void FindSelections() {
    std::vector<Node> decisions = model_.graph.Upstream(watched_);
    std::erase_if(decisions,
                  [&](const Node& node) { return !IsDecision(node, trace_, dependence_); });
    if (std::ranges::none_of(decisions, [&](const Node& node) { return PicksRows(node); })) return;
    for (const Node& node : decisions) {
      std::ranges::copy_if(node.outputs, std::back_inserter(outputs_.selections),
                           [&](const std::string& tensor) { return !IsFloat(tensor); });
    }
    outputs_.notes.push_back(std::format(
        "Near ties swap the rows that {} selects, so both models are compared on the rows that the "
        "quantized one selects.",
        QuotedList(outputs_.selections)));
  }

  void WatchSteering() {
    const Names steering = Watch(SteeringTensors(counted_, model_, trace_, dependence_));
    if (steering.empty()) return;
    outputs_.notes.push_back(
        std::format("The error also counts {}, by which the model chooses what to compute next.",
                    QuotedList(steering)));
  }

  [[nodiscard]] bool IsSelection(const std::string& tensor) const {
    return std::ranges::count(outputs_.selections, tensor) > 0;
  }

  void ListDecisions() {
    for (const Node& node : model_.graph.Upstream(counted_)) {
      const bool is_final = dependence_.decided.contains(node.outputs[0]);
      if (!IsDecision(node, trace_, dependence_) || !(is_final || IsSelection(node.outputs.back())))
        continue;
      if (node.Is("ArgMax") || node.Is("ArgMin") || node.Is("Hardmax")) {
        outputs_.decisions.push_back({Decision::kValues, node.op, node.outputs[0]});
      } else if (node.Is("TopK")) {
        outputs_.decisions.push_back(
            {Decision::kTop, node.op, node.outputs[1], node.Int("axis", -1)});
      } else if (node.Is("NonMaxSuppression")) {
        outputs_.decisions.push_back({.kind = Decision::kBoxes,
                                      .op = node.op,
                                      .result = node.outputs[0],
                                      .boxes = node.inputs[0],
                                      .has_centres = node.Int("center_point_box", 0) != 0});
      }
    }
    DropRankingsOfBoxes();
    for (const std::string& output : outputs_.decided) {
      if (dependence_.thresholded.contains(output))
        outputs_.decisions.push_back({Decision::kValues, SourceOf(model_, output)->op, output});
    }
  }

  // Around a suppression, other decisions only sort and label its boxes. And an index into the
  // result of an earlier decision means something else in each model.
  void DropRankingsOfBoxes() {
    const bool has_boxes =
        std::ranges::count(outputs_.decisions, Decision::kBoxes, &Decision::kind) > 0;
    Names results;
    for (const Decision& decision : outputs_.decisions) results.push_back(decision.result);
    const std::set<std::string> later = TensorsAfter(results);
    std::erase_if(outputs_.decisions, [&](const Decision& decision) {
      return decision.kind != Decision::kBoxes && (has_boxes || later.contains(decision.result));
    });
  }

  // The scores that a decision ranks are the classes. Without decisions, the first tensor is.
  void ChooseClasses() {
    for (const Decision& decision : outputs_.decisions) {
      const Node& node = *model_.graph.Producer(decision.result);
      const bool ranks_classes =
          node.Is("TopK") && node.Int("largest", 1) != 0 && watched_.size() == 1;
      const std::optional<std::string> scores = StandIn(node.Input(0));
      const bool picks_class = (node.Is("ArgMax") || node.Is("Hardmax")) && !IsDetector();
      if (!scores || !(picks_class || ranks_classes)) continue;
      std::optional<int64_t> axis = node.Int("axis", node.Is("ArgMax") ? 0 : -1);
      if (trace_.at(*scores).shape != trace_.at(node.inputs[0]).shape) axis.reset();
      outputs_.classes = ClassesOf(*scores, model_, trace_, axis);
      return;
    }
    // The largest score means nothing to a threshold, and is the wrong end for an ArgMin.
    const bool takes_least =
        watched_.size() == 1 && std::ranges::count(outputs_.decisions, "ArgMin", &Decision::op) > 0;
    const bool stands_in = !outputs_.decisions.empty() && !model_.IsOutput(watched_[0]);
    if (IsDetector() || takes_least || stands_in) return;
    outputs_.classes = ClassesOf(watched_[0], model_, trace_);
  }

  // A TopK of a classifier has only its scores before it.
  [[nodiscard]] bool HasBoxes() const { return IsDetector() && outputs_.parts.size() > 1; }

  [[nodiscard]] bool IsDetector() const {
    return std::ranges::any_of(outputs_.decisions, [](const Decision& decision) {
      return decision.kind != Decision::kValues;
    });
  }

  // Most of a box's coordinates is where its anchor lies. Against that, an error as large as a
  // small object would look slight.
  void DiscountAnchors(const Samples& samples) {
    const Tensors means = MeansOf(before_decisions_, model_, samples);
    for (OutputPart& part : outputs_.parts) {
      // A mask would be most of the mean.
      if (means.contains(part.output) && !part.unmasked.has_masks())
        part.usual = means.at(part.output);
    }
    if (!means.empty())
      outputs_.notes.emplace_back("The signal of boxes and scores is what varies between samples.");
  }

  void AddParts(const std::string& tensor, const Samples& samples) {
    const Unmasked unmasked = FindMasks(tensor, analyzed_, dependence_, samples);
    std::vector<OutputPart> parts = PartsOf(tensor, model_, trace_);
    for (OutputPart& part : parts) part.unmasked = unmasked;
    if (outputs_.classes && outputs_.classes->output == tensor)
      outputs_.classes->unmasked = unmasked;
    const Node* source = SourceOf(model_, tensor);
    if (unmasked.has_masks() && !(source && source->Is("Softmax")))
      outputs_.notes.push_back(std::format("The mask values in '{}' are no signal.", tensor));
    std::ranges::move(parts, std::back_inserter(outputs_.parts));
  }

  // One integer scale for boxes and scores can ruin an output whose decisions were all right.
  void AddRoundedOutputs() {
    for (const std::string& output : outputs_.decided) {
      if (!IsFloat(output) || !grid_of_.contains(output) || grid_of_.at(output) == kNone) continue;
      for (OutputPart& part : PartsOf(output, model_, trace_)) {
        part.after_decision = true;
        outputs_.parts.push_back(std::move(part));
      }
    }
  }

  void FindSources() {
    Names wanted = outputs_.Watched();
    for (const Decision& decision : outputs_.decisions) wanted.push_back(decision.result);
    const auto stored = std::views::keys(grid_of_);
    const std::set<std::string> in_file(stored.begin(), stored.end());
    std::erase_if(wanted, [&](const std::string& tensor) {
      return model_.IsOutput(tensor) && dependence_.IsSmooth(tensor);
    });
    outputs_.sources = TensorsBefore(wanted, model_, trace_, dependence_, &in_file);
    outputs_.inner = outputs_.sources;
    std::ranges::copy(outputs_.selections, std::back_inserter(outputs_.inner));
    std::erase_if(outputs_.inner,
                  [&](const std::string& tensor) { return model_.IsOutput(tensor); });
  }

  const AnalyzedModel& analyzed_;
  const Model& model_;
  const Trace& trace_;
  std::map<std::string, int> grid_of_;
  Dependence dependence_;
  Names counted_;
  bool can_follow_;  // Whether the quantized model can give its selections.
  Names watched_;
  Names before_decisions_;  // Those of them that stand in for outputs.
  Outputs outputs_;
};

}  // namespace

Names MatchOutputs(const Model& model, const Names& globs) {
  Names outputs = NamesOf(model.outputs);
  for (const std::string& glob : globs) {
    if (std::ranges::any_of(outputs, std::bind_front(MatchesGlob, glob))) continue;
    throw InputError("--outputs '{}' matches none of the model's outputs: {}", glob, Join(outputs));
  }
  std::erase_if(outputs, [&](const std::string& output) {
    const auto matches = [&](const std::string& glob) { return MatchesGlob(glob, output); };
    return !globs.empty() && std::ranges::none_of(globs, matches);
  });
  return outputs;
}

Outputs ChooseOutputs(const AnalyzedModel& analyzed, const Names& counted, const Samples& samples) {
  Outputs outputs = OutputChooser(analyzed, counted).Run(samples);
  Names others = NamesOf(analyzed.model.outputs);
  std::erase_if(others, [&](const auto& output) { return std::ranges::count(counted, output); });
  if (!others.empty()) {
    outputs.notes.push_back(
        std::format("--outputs leaves out {}, where no limit holds.", QuotedList(others)));
  }
  return outputs;
}

}  // namespace quantplan
