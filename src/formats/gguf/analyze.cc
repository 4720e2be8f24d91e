#include "src/passes/analyze.h"

#include <algorithm>

#include "src/formats/gguf/decoder.h"

namespace quantplan::gguf {

Structure AnalyzeDecoder(const File& file, const Decoder& decoder, const Target& target) {
  Model model = decoder.model;
  Structure structure = Analyze(model, decoder.trace, 1, {});
  FitToTarget(model, target, 0, structure);

  std::vector<Weight>& weights = structure.weights;
  if (decoder.table != decoder.head)
    weights.push_back({decoder.table, file.tensors().at(decoder.table).shape});
  Weight& table = *std::ranges::find(weights, decoder.table, &Weight::name);
  table.kind = "table";
  table.readers = {"token_embd"};

  StoredTensors others = file.tensors();
  for (Weight& weight : weights) {
    const int64_t bytes = others.extract(weight.name).mapped().bytes.size();
    weight.source_bits = static_cast<int>(8 * bytes / weight.elements());
  }
  structure.gguf_alignment = file.alignment();
  structure.graph_bytes = file.WrittenHeaderBytes();
  structure.other_constant_bytes = 0;
  for (const auto& [name, tensor] : others) {
    structure.other_constant_bytes += tensor.bytes.size();
    structure.graph_bytes += RoundUp(tensor.bytes.size(), file.alignment());
  }
  return structure;
}

}  // namespace quantplan::gguf
