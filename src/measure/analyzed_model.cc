#include "src/measure/analyzed_model.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "src/base/errors.h"
#include "src/quantize/patches.h"

namespace quantplan {

namespace {

// The multiplications of one product of a weight with its inputs' covariance.
double Work(const Weight& weight) {
  return std::pow(weight.elements(), 2) / static_cast<double>(weight.channels());
}

// Whether a tensor is put together from constants and the sizes of other tensors, in such a way
// that its own shape is the same for every sample.
bool IsListOfSizes(const Model& model, const std::string& list) {
  static const std::set<std::string> kKeepShapes = {"Add", "Cast",    "Ceil",   "Concat",
                                                    "Div", "Floor",   "Gather", "Identity",
                                                    "Mul", "Squeeze", "Sub",    "Unsqueeze"};
  const auto is_fixed = [&](const std::string& tensor) {
    return tensor.empty() || model.Constant(tensor);
  };
  // Each tensor is looked at once, however many paths lead to it.
  std::set<std::string> seen;
  for (Names pending = {list}; !pending.empty();) {
    const std::string tensor = std::move(pending.back());
    pending.pop_back();
    if (is_fixed(tensor) || !seen.insert(tensor).second) continue;
    const Node* node = model.graph.Producer(tensor);
    if (!node) return false;
    if (node->Is("Shape")) continue;
    const bool is_fixed_slice =
        node->Is("Slice") && std::ranges::all_of(node->inputs | std::views::drop(1), is_fixed);
    if (!is_fixed_slice && !kKeepShapes.contains(node->op)) return false;
    pending.insert(pending.end(), node->inputs.begin(), node->inputs.end());
  }
  return true;
}

}  // namespace

Model AnalyzedModel::Part(const std::map<std::string, Type>& given, const Names& outputs) const {
  Model part = Extract(model, given, outputs);
  for (Port& input : part.inputs) {
    const TensorInfo& info = trace.at(input.name);
    const bool is_list = !info.values.empty() && IsListOfSizes(model, input.name);
    input.shape = is_list ? info.shape : Shape(info.shape.size(), -1);
  }
  return part;
}

const Layer* AnalyzedModel::LinearLayer(const Weight& weight) const {
  if (weight.layers.size() != 1 || uncompensated.contains(weight.name)) return nullptr;
  const Layer& layer = structure.layers[weight.layers[0]];
  return HasPatches(NodeOf(layer)) ? &layer : nullptr;
}

void AnalyzedModel::BudgetCompensation() {
  constexpr double kMostWork = 2e11;          // Each rounding then takes seconds on one core.
  constexpr double kMostCovariances = 1.6e8;  // Elements: 640 MB.
  std::vector<Weight> weights = structure.weights;
  std::ranges::stable_sort(weights, {}, Work);
  double work = 0, covariances = 0;
  for (const Weight& weight : weights) {
    if (!LinearLayer(weight)) continue;
    const double elements = Work(weight) / static_cast<double>(weight.channels());
    if (work + Work(weight) > kMostWork || covariances + elements > kMostCovariances) {
      uncompensated.insert(weight.name);
      continue;
    }
    work += Work(weight);
    covariances += elements;
  }
}

double AnalyzedModel::CompensationWork() const {
  double work = 1;
  for (const Weight& weight : structure.weights) work += LinearLayer(weight) ? Work(weight) : 0;
  return work;
}

int Effort::FisherRuns(const AnalyzedModel& analyzed) const {
  constexpr double kMostWork = 1e12;  // Multiplications: tens of seconds on one core.
  constexpr int kLeastUseful = 24;    // From fewer runs, the factors are mostly noise.
  double work = 1;                    // Of both factors, for one run.
  for (const Weight& weight : analyzed.structure.weights) {
    if (analyzed.LinearLayer(weight))
      work += Work(weight) + static_cast<double>(weight.elements() * weight.channels());
  }
  return kMostWork / work < kLeastUseful
             ? 0
             : static_cast<int>(std::min<double>(most_fisher_runs, kMostWork / work));
}

int Effort::RoundsToImprove(const AnalyzedModel& analyzed) const {
  // Nearly all of a round's time is its refit, which goes as this work.
  return refit ? static_cast<int>(std::clamp(3e10 / analyzed.CompensationWork(), 2.0, 5.0)) : 5;
}

int AnalyzedModel::RunsHeld() const {
  // 32 MB of floats. Counts are multiples of 4, so that they divide evenly among a few threads.
  constexpr int64_t kElementsHeld = 8 << 20;
  int64_t elements = 1;
  for (const Activation& activation : structure.activations)
    elements += ElementCount(activation.shape);
  return static_cast<int>(std::clamp<int64_t>(kElementsHeld / elements / 4 * 4,
                                              elements > 8 * kElementsHeld ? 2 : 4, 32));
}

const Effort& FindEffort(const std::string& name) {
  static const Effort kNormal{.name = "normal",
                              .most_fit_runs = 512,
                              .most_check_runs = 40,
                              .most_fisher_runs = 96,
                              .most_channel_runs = 192,
                              .least_patches = 8192,
                              .patches_per_input = 16,
                              .scale_trials = 6,
                              .range_trials = 8,
                              .probes = 2,
                              .refit = true};
  static const Effort kFast{.name = "fast",
                            .most_fit_runs = 80,
                            .most_check_runs = 24,
                            .most_fisher_runs = 0,
                            .most_channel_runs = 32,
                            .least_patches = 2048,
                            .patches_per_input = 8,
                            .scale_trials = 2,
                            .range_trials = 4,
                            .probes = 1,
                            .refit = false};
  if (name != kNormal.name && name != kFast.name) {
    throw InputError("there is no effort '{}': choose fast or normal", name);
  }
  return name == kFast.name ? kFast : kNormal;
}

}  // namespace quantplan
