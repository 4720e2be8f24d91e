#include "src/formats/tflite/micro/flash.h"

#include <set>

#include "src/formats/tflite/kernels.h"

namespace quantplan::tflite {
namespace {

// Vela gives its operator the NPU's commands first, and then all of its constants together.
const char* PartOfInput(const Operator& op, int input) {
  if (op.custom_name == "ethos-u") return input == 0 ? "commands" : "compressed_constants";
  const std::optional<LayerForm> form = LayerFormOf(op.code);
  if (form && input == 1) return "weights";
  return form && input == form->bias ? "biases" : "other_constants";
}

}  // namespace

MemoryUse::Parts FlashParts(const File& file, int64_t file_bytes) {
  std::map<std::string, int64_t> bytes;
  // The file stores equal constants, and equal lists of scales, once.
  std::set<std::string_view> constants;
  std::set<std::vector<float>> scales;
  const Subgraph& graph = file.graphs[0];
  for (const Operator& op : graph.operators) {
    for (int i = 0; i < std::ssize(op.inputs); ++i) {
      if (op.inputs[i] == kAbsent) continue;
      const Variable& tensor = graph.tensors[op.inputs[i]];
      if (tensor.is_constant() && constants.insert(tensor.data.bytes()).second)
        bytes[PartOfInput(op, i)] += tensor.data.byte_size();
      if (tensor.quantization && scales.insert(tensor.quantization->scales).second)
        bytes["scales"] +=
            static_cast<int64_t>(std::span(tensor.quantization->scales).size_bytes());
    }
  }
  MemoryUse::Parts parts;
  for (const char* part :
       {"compressed_constants", "commands", "weights", "biases", "scales", "other_constants"}) {
    if (bytes[part] > 0) parts.emplace_back(part, bytes[part]);
    file_bytes -= bytes[part];
  }
  parts.emplace_back("graph_and_names", file_bytes);
  return parts;
}

}  // namespace quantplan::tflite
