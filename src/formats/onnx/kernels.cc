// The runtime fuses some layers with their Q and DQ nodes and not others, by rules that change
// between its releases. So it is asked for the graph that it runs.
#include <algorithm>

#include "src/base/files.h"
#include "src/formats/onnx/onnx.h"
#include "src/formats/onnx/qdq.h"

namespace quantplan {

std::vector<Kernel> FindKernels(const Model& quantized, const Structure& structure) {
  const ScratchFolder scratch;
  const Session session(quantized, Session::Rewrites::kDefault, scratch / "rewritten.onnx");
  std::multimap<std::string, Node> readers;  // Of integer kernels, by the weight that they read.
  for (const Node& node : ListOnnxNodes(ReadFile(scratch / "rewritten.onnx"))) {
    if (!node.op.starts_with("QLinear") && node.op != "QGemm" && node.op != "MatMulNBits" &&
        node.op.find("Integer") == std::string::npos) {
      continue;
    }
    for (const std::string& input : node.inputs) {
      if (const size_t end = input.rfind("/integers"); end != std::string::npos)
        readers.emplace(input.substr(0, end), node);
    }
  }
  std::vector<Kernel> kernels;
  for (const Layer& layer : structure.layers) {
    const Weight& weight = structure.weights[layer.weight];
    const auto [first, end] = readers.equal_range(weight.name);
    const auto own = std::find_if(first, end, [&](const auto& entry) {
      return weight.layers.size() == 1 || entry.second.name.starts_with(layer.name);
    });
    kernels.push_back(own == end ? Kernel{layer.op, false} : Kernel{own->second.op, true});
  }
  return kernels;
}

}  // namespace quantplan
