// ONNX's converter of opsets searches the whole graph for each tensor that it reads or makes, so
// its time grows as the square of the graph's size. It also leaves most nodes as they are. So it
// gets only the others, with one placeholder for each run of the nodes that are set aside:
//
//   Whole:    x -> Conv -> Relu -> ... -> Conv -> a -> ReduceMean -> b -> Flatten -> Gemm -> y
//   Outline:       placeholder -> a -> ReduceMean -> b -> placeholder -> y
//
// The result is what converting the whole gives, down to the names of new tensors. Stored plans
// refer to those.
#include <onnx/defs/schema.h>

#include <algorithm>
#include <unordered_set>

#include "src/formats/onnx/proto.h"

// Declared here because its header takes longer to compile than all of this file.
namespace onnx::version_conversion {
ModelProto ConvertVersion(const ModelProto& model, int target_version);
}

namespace quantplan {
namespace {

using TensorNames = std::unordered_set<std::string>;
using NodeProtos = google::protobuf::RepeatedPtrField<onnx::NodeProto>;

constexpr const char* kPlaceholderDomain = "quantplan.set_aside";
// The converter names a new tensor by this and the number of tensors before it.
constexpr std::string_view kConvertersPrefix = "_v_";
constexpr int64_t kOldestOutlinedOpset = 7;

// The opset from which on the converter leaves an operator alone, if that is after the oldest.
const std::map<std::string, int64_t, std::less<>> kSettledSince = {{"BatchNormalization", 9},
                                                                   {"Clip", 11},
                                                                   {"DFT", 20},
                                                                   {"Dropout", 12},
                                                                   {"GRU", 14},
                                                                   {"GridSample", 20},
                                                                   {"GroupNormalization", 21},
                                                                   {"LSTM", 14},
                                                                   {"LogSoftmax", 13},
                                                                   {"LpPool", 18},
                                                                   {"Pad", 11},
                                                                   {"RNN", 14},
                                                                   {"ReduceSum", 13},
                                                                   {"Resize", 11},
                                                                   {"RoiAlign", 16},
                                                                   {"Scatter", 11},
                                                                   {"Slice", 10},
                                                                   {"Softmax", 13},
                                                                   {"Split", 18},
                                                                   {"Squeeze", 13},
                                                                   {"TopK", 10},
                                                                   {"Unsqueeze", 13},
                                                                   {"Upsample", 10}};
constexpr int64_t kOtherReductionsSettled = 18;

bool NeedsConverter(const onnx::NodeProto& node, int64_t opset) {
  if (node.domain() == kPlaceholderDomain) throw std::invalid_argument("a node has our own domain");
  if (!node.domain().empty() && node.domain() != "ai.onnx") return false;
  const std::string& op = node.op_type();
  // The converter is left to refuse these.
  if (!onnx::OpSchemaRegistry::Schema(op, static_cast<int>(opset))) return true;
  if (op == "BatchNormalization" && node.output_size() > 1) return true;
  const auto settled = kSettledSince.find(op);
  if (settled != kSettledSince.end()) return opset < settled->second;
  return op.starts_with("Reduce") && opset < kOtherReductionsSettled;
}

// The tensors that a graph defines. Each output of a node counts, even one with no name.
Names DefinedTensors(const onnx::GraphProto& graph) {
  TensorNames given;
  for (const auto& input : graph.input()) given.insert(input.name());
  for (const auto& constant : graph.initializer()) given.insert(constant.name());
  Names names(given.begin(), given.end());
  for (const auto& node : graph.node())
    names.insert(names.end(), node.output().begin(), node.output().end());
  return names;
}

// The converter's count skips the names that are taken, in subgraphs too. With either, the names
// that it would have given cannot be told from an outline.
bool CanBeOutlined(const onnx::GraphProto& graph) {
  const auto has_subgraph = [](const onnx::NodeProto& node) {
    return std::ranges::any_of(node.attribute(), &onnx::AttributeProto::has_g);
  };
  const auto is_converters = [](const std::string& name) {
    return name.starts_with(kConvertersPrefix);
  };
  return std::ranges::none_of(graph.node(), has_subgraph) &&
         std::ranges::none_of(DefinedTensors(graph), is_converters);
}

// Turns a graph into its outline, and later puts back what it took out.
class SetAside {
 public:
  SetAside(int64_t opset, const Tensors& detached, onnx::GraphProto& graph) : opset_(opset) {
    const int64_t tensors_in_whole = std::ssize(DefinedTensors(graph));
    for (const auto& output : graph.output()) needed_.insert(output.name());
    for (const auto& node : graph.node()) {
      if (!NeedsConverter(node, opset_)) continue;
      needed_.insert(node.input().begin(), node.input().end());
      converted_.insert(node.output().begin(), node.output().end());
    }
    TakeConstants(detached, graph);
    TakeNodes(graph);
    hidden_tensors_ = tensors_in_whole - std::ssize(DefinedTensors(graph));
  }

  void PutBack(onnx::GraphProto& graph) && {
    RenumberNewTensors(graph);
    for (onnx::TensorProto& constant : constants_) graph.add_initializer()->Swap(&constant);
    NodeProtos outline;
    outline.Swap(graph.mutable_node());
    for (auto run = runs_.begin(); onnx::NodeProto& node : outline) {
      if (node.domain() == kPlaceholderDomain) {
        PutBackRun(*run++, node, graph);
      } else {
        graph.add_node()->Swap(&node);
      }
    }
  }

 private:
  struct Run {
    NodeProtos nodes;
    Names reads;  // Those of its inputs that converted nodes make.
  };

  void TakeConstants(const Tensors& detached, onnx::GraphProto& graph) {
    TensorNames unneeded;
    for (const auto& [name, values] : detached) {
      if (!needed_.contains(name)) unneeded.insert(name);
    }
    google::protobuf::RepeatedPtrField<onnx::TensorProto> all;
    all.Swap(graph.mutable_initializer());
    for (onnx::TensorProto& constant : all) {
      const bool is_needed = needed_.contains(constant.name());
      if (!is_needed) unneeded.insert(constant.name());
      (is_needed ? graph.add_initializer() : constants_.Add())->Swap(&constant);
    }
    // A constant need not be declared as an input, so these are not put back.
    auto& inputs = *graph.mutable_input();
    const auto dropped = std::ranges::remove_if(
        inputs, [&](const onnx::ValueInfoProto& input) { return unneeded.contains(input.name()); });
    inputs.erase(dropped.begin(), dropped.end());
  }

  void TakeNodes(onnx::GraphProto& graph) {
    NodeProtos all;
    all.Swap(graph.mutable_node());
    onnx::NodeProto* placeholder = nullptr;
    for (onnx::NodeProto& node : all) {
      if (NeedsConverter(node, opset_)) {
        graph.add_node()->Swap(&node);
        placeholder = nullptr;
        continue;
      }
      if (!placeholder) {
        placeholder = graph.add_node();
        placeholder->set_op_type("SetAside");
        placeholder->set_domain(kPlaceholderDomain);
        runs_.emplace_back();
      }
      for (const std::string& input : node.input()) {
        if (input.empty() || !converted_.contains(input)) continue;
        placeholder->add_input(input);
        runs_.back().reads.push_back(input);
      }
      for (const std::string& output : node.output()) {
        if (!output.empty() && needed_.contains(output)) placeholder->add_output(output);
      }
      runs_.back().nodes.Add()->Swap(&node);
    }
  }

  void RenumberNewTensors(onnx::GraphProto& graph) const {
    const auto renumber = [&](std::string& name) {
      if (!name.starts_with(kConvertersPrefix)) return;
      const int64_t number = std::stoll(name.substr(kConvertersPrefix.size()));
      name = std::string(kConvertersPrefix) + std::to_string(number + hidden_tensors_);
    };
    for (auto& input : *graph.mutable_input()) renumber(*input.mutable_name());
    for (auto& constant : *graph.mutable_initializer()) renumber(*constant.mutable_name());
    for (auto& node : *graph.mutable_node()) {
      std::ranges::for_each(*node.mutable_input(), renumber);
      std::ranges::for_each(*node.mutable_output(), renumber);
    }
  }

  // Where the converter has replaced a node, the placeholder reads its result under a new name.
  static void PutBackRun(Run& run, const onnx::NodeProto& placeholder, onnx::GraphProto& graph) {
    std::map<std::string, std::string> renamed;
    for (int i = 0; i < placeholder.input_size(); ++i) renamed[run.reads[i]] = placeholder.input(i);
    for (onnx::NodeProto& node : run.nodes) {
      for (std::string& input : *node.mutable_input()) {
        if (renamed.contains(input)) input = renamed[input];
      }
      graph.add_node()->Swap(&node);
    }
  }

  int64_t opset_;
  TensorNames needed_;     // What the nodes for the converter read, and the graph's outputs.
  TensorNames converted_;  // What those nodes make.
  google::protobuf::RepeatedPtrField<onnx::TensorProto> constants_;
  std::vector<Run> runs_;
  int64_t hidden_tensors_ = 0;
};

}  // namespace

void ConvertToLeastOpset(const Tensors& detached, onnx::ModelProto& proto) {
  const int64_t opset = StandardOpset(proto);
  std::optional<SetAside> aside;
  if (opset >= kOldestOutlinedOpset && CanBeOutlined(proto.graph()))
    aside.emplace(opset, detached, *proto.mutable_graph());
  proto = onnx::version_conversion::ConvertVersion(proto, kLeastOpset);
  if (aside) std::move(*aside).PutBack(*proto.mutable_graph());
}

}  // namespace quantplan
