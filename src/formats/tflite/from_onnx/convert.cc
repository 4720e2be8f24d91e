// Simplifies the source, chooses layouts, and applies each node's rule in turn.
#include "src/formats/tflite/from_onnx/convert.h"

#include <algorithm>
#include <format>

#include "src/formats/tflite/from_onnx/site.h"
#include "src/formats/tflite/kernels.h"

namespace quantplan::tflite {
namespace from_onnx {
namespace {

const Rule* FindRule(const Node& node) {
  static const Rules kRules = [] {
    Rules rules;
    for (const auto part : {ElementwiseRules, MoveRules, ProductRules, ReductionRules, ReshapeRules,
                            ResizeRules, WindowRules})
      rules.merge(part());
    return rules;
  }();
  const auto rule = kRules.find(node.op);
  return rule == kRules.end() || !node.domain.empty() ? nullptr : &rule->second;
}

// Gathers refusals by the kind of operator, and keeps the first reason for each.
class Obstacles {
 public:
  template <typename Step>
  bool Try(const std::string& kind, const std::string& name, const Step& step) try {
    step();
    return true;
  } catch (const Refusal& refusal) {
    auto entry = std::ranges::find(entries_, kind, &Entry::kind);
    if (entry == entries_.end()) {
      entries_.push_back({kind, name, refusal.what()});
    } else {
      ++entry->others;
    }
    return false;
  }

  [[nodiscard]] Names Describe() const {
    Names lines;
    for (const Entry& entry : entries_) {
      std::string& line = lines.emplace_back(std::format("{} ({}", entry.kind, entry.first));
      if (entry.others > 0) line += std::format(" and {} more", entry.others);
      line += ")";
      if (!entry.reason.empty()) line += ": " + entry.reason;
    }
    return lines;
  }

 private:
  struct Entry {
    std::string kind, first, reason;
    int others = 0;
  };
  std::vector<Entry> entries_;
};

LayoutChoice ChooseLayoutsByRules(const Source& source) {
  std::vector<Ties> ties;
  for (const Node& node : source.model.graph.nodes()) {
    const Rule* rule = FindRule(node);
    ties.push_back(rule ? rule->ties(node, source) : Ties{});
  }
  return ChooseLayouts(source, std::move(ties));
}

// The versions that brought in five axes, and the centring of pixels.
int LeastVersion(const Operator& op, const Subgraph& graph) {
  const bool five_axes = graph.tensors[op.outputs[0]].rank() > 4;
  switch (op.code) {
    case Op::TRANSPOSE:
    case Op::STRIDED_SLICE:
      return five_axes ? 4 : 1;
    case Op::SLICE:
      return five_axes ? 5 : 1;
    case Op::SUB:
    case Op::MAXIMUM:
    case Op::MINIMUM:
      return five_axes ? 3 : 1;
    case Op::DIV:
      return five_axes ? 2 : 1;
    case Op::RESIZE_BILINEAR:
      return op.Get<schema::BilinearT>().half_pixel ? 3 : 1;
    case Op::RESIZE_NEAREST_NEIGHBOR: {
      const auto options = op.Get<schema::NearestT>();
      return options.half_pixel || options.align_corners ? 3 : 1;
    }
    default:
      return 1;
  }
}

File MakeFile(Subgraph graph) {
  graph.name = "main";
  for (Operator& op : graph.operators) {
    op.version = LeastVersion(op, graph);
    op.version = VersionOf(op, graph);
  }
  File file;
  file.description = "Converted from ONNX by quantplan";

  std::string version = std::format("2.{}.0", RuntimeFor(graph));
  version.resize(16);  // The field is padded with zeros.
  file.metadata.emplace_back("min_runtime_version", version);

  schema::SignatureT& signature = file.signatures.emplace_back();
  signature.key = "serving_default";
  const auto bind = [&](const std::vector<int>& tensors, auto& bindings) {
    for (const int t : tensors) {
      const auto& binding = bindings.emplace_back(std::make_unique<schema::BindingT>());
      binding->name = graph.tensors[t].name;
      binding->tensor = t;
    }
  };
  bind(graph.inputs, signature.inputs);
  bind(graph.outputs, signature.outputs);
  file.graphs.push_back(std::move(graph));
  return file;
}

Converted ConvertSource(const Source& source) {
  const Model& model = source.model;
  const bool one_sample = std::ranges::any_of(model.inputs, [&](const Port& input) {
    return source.RankOf(input.name) > 0 && source.ShapeOf(input.name)[0] == 1;
  });
  const LayoutChoice choice = ChooseLayoutsByRules(source);
  Site site(source, choice, one_sample);

  Obstacles obstacles;
  for (const Port& input : model.inputs)
    obstacles.Try("an input", input.name, [&] { site.AddInput(input.name); });
  for (const Node& node : model.graph.nodes()) {
    const bool converted = obstacles.Try(node.op, node.name, [&] {
      Require(FindRule(node), "");
      site.Apply(FindRule(node)->convert, node);
    });
    if (!converted) site.Skip(node);
  }
  for (const Port& output : model.outputs)
    obstacles.Try("an output", output.name, [&] { site.AddOutput(output.name); });

  Converted converted{.obstacles = obstacles.Describe()};
  if (!converted.obstacles.empty()) return converted;
  converted.file = MakeFile(std::move(site).Finish(converted.aliases));
  converted.channels_last = choice.ports;
  return converted;
}

}  // namespace
}  // namespace from_onnx

Converted ConvertOnnx(Model model, const Tensors& sample) {
  return from_onnx::ConvertSource(from_onnx::Source(std::move(model), sample));
}

}  // namespace quantplan::tflite
