#include "src/export/exact_values.h"

#include "src/formats/tflite/exact/executor.h"
#include "src/runtime/session.h"

namespace quantplan {
namespace {

// The file lacks the simulation's views, and conversions that had nothing to do. Those only move
// the values that it has.
void AddViews(const StoredPlan& stored, const Tensors& feed, Tensors& activations) {
  Names missing;
  for (const Activation& activation : stored.profile.structure.activations) {
    if (activation.is_float && !activations.contains(activation.name) &&
        stored.model.graph.Producer(activation.name))
      missing.push_back(activation.name);
  }
  if (missing.empty()) return;
  activations.insert(feed.begin(), feed.end());
  std::map<std::string, Type> given;
  for (const auto& [name, values] : activations) given[name] = values.type();
  Model part = Extract(stored.model, given, missing);
  for (Port& input : part.inputs) input.shape = activations.at(input.name).shape();
  activations.merge(Session(part, Session::Rewrites::kNone).Run(activations));
}

}  // namespace

ExactRun RunExactly(const StoredPlan& stored, const Tensors& feed) {
  const Structure& structure = stored.profile.structure;
  const Deployment& deployment = *structure.deployment;
  const tflite::ExactExecutor executor(stored.tflite, deployment.transposed_ports);
  const std::vector<tflite::Variable>& tensors = executor.graph().tensors;
  const std::vector<Tensor> values = executor.RunForAll(feed);

  ExactRun run;
  std::map<std::string, int> index_of;
  for (int t = 0; t < std::ssize(tensors); ++t) {
    if (tensors[t].is_constant() || !values[t].defined()) continue;
    index_of[tensors[t].name] = t;
    run.tensors[t] = {tensors[t].name, values[t]};
  }
  for (const Activation& activation : structure.activations) {
    const auto held = deployment.tensors.find(activation.name);
    if (!activation.is_float || held == deployment.tensors.end()) continue;
    const auto& [name, transposed] = held->second;
    if (!index_of.contains(name)) continue;
    const int t = index_of.at(name);
    run.activations[activation.name] =
        tflite::Decoded(tensors[t], values[t], transposed).Reshaped(activation.shape);
  }
  AddViews(stored, feed, run.activations);
  return run;
}

}  // namespace quantplan
