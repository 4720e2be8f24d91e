// Exporters name a decoder's outputs as they please, so they are told apart by the graph.
#include <algorithm>

#include "src/measure/outputs.h"
#include "src/measure/tokens_seen.h"
#include "src/model/past_inputs.h"

namespace quantplan {
namespace {

// The numbers of rows of the embedding tables. A vocabulary has more words than each has features.
std::set<int64_t> VocabularySizes(const Model& model) {
  std::set<int64_t> sizes;
  const auto visit = [&](const Node& node) {
    const Tensor* table = node.Is("Gather") ? model.Constant(node.Input(0)) : nullptr;
    if (table && table->type() == Type::kFloat && table->rank() == 2 &&
        table->shape()[0] > table->shape()[1])
      sizes.insert(table->shape()[0]);
  };
  for (const Node& node : model.graph.nodes()) {
    visit(node);
    std::ranges::for_each(node.inner, visit);
  }
  return sizes;
}

// A decoder that is fed embeddings has no table, so only its names can tell.
bool IsNamedAsLogits(const std::string& output, const Model& model) {
  const auto is_past = [](const Port& input) { return input.empty_shape.has_value(); };
  return output == "logits" && std::ranges::any_of(model.inputs, is_past) &&
         std::ranges::count(model.inputs, kAttentionMask, &Port::name) > 0;
}

// Whether an output continues a past input, or has an axis for heads and is no attention map. The
// second finds the caches of a first step, of a sliding window and of a fused operator.
bool IsCache(const std::string& output, const Model& model, const Trace& trace) {
  const Node* node = model.graph.Producer(BeforeCasts(model, output));
  if (!node || node->Is("Softmax")) return false;
  if (trace.at(output).shape.size() >= 4) return true;
  const auto past =
      std::ranges::find(model.inputs, BeforeCasts(model, node->Input(0)), &Port::name);
  return node->Is("Concat") && past != model.inputs.end() && past->empty_shape;
}

}  // namespace

std::optional<Outputs> DescribeDecoderOutputs(const Model& model, const Trace& trace) {
  const std::set<int64_t> vocabularies = VocabularySizes(model);
  const auto is_logits = [&](const Port& output) {
    const TensorInfo& info = trace.at(output.name);
    return info.type == Type::kFloat && info.shape.size() > 1 &&
           (vocabularies.contains(info.shape.back()) || IsNamedAsLogits(output.name, model));
  };
  Names caches;
  Model counted = model;
  std::erase_if(counted.outputs, [&](const Port& output) {
    const bool is_cache = IsCache(output.name, model, trace);
    if (is_cache) caches.push_back(output.name);
    return is_cache;
  });
  const auto logits = std::ranges::find_if(counted.outputs, is_logits);
  if (caches.empty() || logits == counted.outputs.end()) return std::nullopt;

  // The first output is the one that is read as classes.
  std::rotate(counted.outputs.begin(), logits, logits + 1);
  Outputs outputs = DescribeOutputs(counted, trace);
  if (!outputs.classes) return std::nullopt;
  outputs.caches = caches;
  outputs.classes->of_decoder = true;
  for (OutputPart& part : outputs.parts) part.of_decoder = true;
  return outputs;
}

}  // namespace quantplan
