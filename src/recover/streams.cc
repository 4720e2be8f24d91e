#include "src/recover/streams.h"

#include <algorithm>

#include "src/formats/onnx/onnx.h"

namespace quantplan {

Streams::Streams(const AnalyzedModel& analyzed, const Plan& plan,
                 const std::vector<Samples>& samples, const Workers& workers)
    : analyzed_(analyzed), workers_(workers) {
  for (size_t g = 0; g < plan.grids.size(); ++g) {
    if (plan.grids[g].is_float()) continue;
    for (const std::string& tensor : analyzed.structure.grids[g].Rounded())
      quantizers_[tensor] = plan.grids[g].quantizer;
  }
  for (int s = 0; const Step& step : analyzed.structure.steps) {
    for (const std::string& input : step.inputs) last_reader_[input] = s;
    ++s;
  }
  last_reader_[kDrawInput] = static_cast<int>(analyzed.structure.steps.size());
  for (const Samples& part : samples) {
    for (int run = 0; run < part.size(); ++run) {
      exact_.push_back(part[run]);
      quantized_.push_back(Snapped(exact_.back()));
    }
  }
}

void Streams::Snap(Tensors& tensors) const {
  for (const auto& [name, tensor] : tensors) {
    if (quantizers_.contains(name)) quantizers_.at(name).Snap(tensor.floats());
  }
}

Tensors Streams::Snapped(Tensors tensors) const {
  for (auto& [name, tensor] : tensors) tensor = tensor.Clone();
  Snap(tensors);
  return tensors;
}

void Streams::AdvanceTo(int step, const Tensors& constants) {
  for (int s = next_step_; s < step; ++s) {
    const Names& outputs = analyzed_.structure.steps[s].outputs;
    const bool rounds =
        std::ranges::any_of(outputs, [&](const auto& t) { return quantizers_.contains(t); });
    if (rounds || s + 1 == step) RunSteps(s + 1, constants);
  }
}

void Streams::RunSteps(int end, const Tensors& constants) {
  const auto is_needed = [&](const std::string& tensor) {
    return last_reader_.contains(tensor) && last_reader_.at(tensor) >= end;
  };
  Names outputs;
  for (; next_step_ < end; ++next_step_) {
    std::ranges::copy_if(analyzed_.structure.steps[next_step_].outputs, std::back_inserter(outputs),
                         is_needed);
  }
  if (outputs.empty()) return;
  std::map<std::string, Type> given;
  for (const auto& [name, tensor] : exact_[0]) given[name] = tensor.type();
  const Model part = analyzed_.Part(given, outputs);
  Model changed = part;
  for (auto& [name, tensor] : changed.constants) {
    if (constants.contains(name)) tensor = constants.at(name);
  }
  std::optional<Session> sessions[2];
  workers_.For(2, [&](int i) { sessions[i] = Session(i == 0 ? part : changed); });

  workers_.For(2 * static_cast<int>(exact_.size()), [&](int task) {
    const int side = task / static_cast<int>(exact_.size());
    Tensors& values = (side == 0 ? exact_ : quantized_)[task % exact_.size()];
    Tensors results = sessions[side]->Run(values);
    if (side == 1) Snap(results);
    std::erase_if(values, [&](const auto& entry) { return !is_needed(entry.first); });
    values.merge(results);
  });
  // Where a length depends on the data, the two sides can come apart, and no fit could pair their
  // elements. That run's quantized side then starts again from the exact one.
  for (size_t run = 0; run < exact_.size(); ++run) {
    const auto is_paired = [&](const auto& entry) {
      return entry.second.shape() == quantized_[run].at(entry.first).shape();
    };
    if (!std::ranges::all_of(exact_[run], is_paired)) quantized_[run] = Snapped(exact_[run]);
  }
}

}  // namespace quantplan
