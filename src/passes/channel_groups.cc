#include "src/passes/channel_groups.h"

#include <algorithm>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/connected_components.hpp>
#include <ranges>

#include "src/passes/channel_moves.h"

namespace quantplan {
namespace {

// Follows channels through the graph. Until Finish, a "group" is a vertex: one channel where it is
// written. An edge joins two that must share a factor.
class GroupFinder {
 public:
  GroupFinder(const Model& model, const Trace& trace, const Structure& structure, Editable editable,
              std::vector<FloatSource> multiplied)
      : model_(model), trace_(trace), structure_(structure), editable_(editable) {
    found_.layers.resize(structure.layers.size());
    found_.multiplied = std::move(multiplied);
    for (const FloatSource& source : found_.multiplied) multiplied_.insert(source.tensor);
    for (int l = 0; const Layer& layer : structure.layers) layer_of_[layer.product] = l++;
  }

  ChannelGroups Run() && {
    for (const Port& input : model_.inputs) RestartIfMultiplied(input.name);
    for (const Node& node : model_.graph.nodes()) {
      const Names followed = Follow(node);
      for (const std::string& tensor : node.Reads()) {
        if (std::ranges::count(followed, tensor) < std::ranges::count(node.Reads(), tensor))
          Hold(tensor);
      }
      for (const std::string& output : node.outputs) RestartIfMultiplied(output);
    }
    for (const Port& output : model_.outputs) Hold(output.name);
    Finish();
    return std::move(found_);
  }

 private:
  static constexpr int kHeld = 0;  // The vertex whose factor is 1.

  [[nodiscard]] const Shape& ShapeOf(const std::string& name) const {
    return trace_.at(name).shape;
  }
  [[nodiscard]] int RankOf(const std::string& name) const { return std::ssize(ShapeOf(name)); }
  [[nodiscard]] const ChannelAxis* Find(const std::string& tensor) const {
    return found_.tensors.contains(tensor) ? &found_.tensors.at(tensor) : nullptr;
  }
  int NewChannel() { return static_cast<int>(boost::add_vertex(shared_)); }
  const ChannelAxis& Start(const std::string& tensor, int axis) {
    ChannelAxis channels{axis, std::vector<int>(ShapeOf(tensor)[axis])};
    for (int& channel : channels.groups) channel = NewChannel();
    return found_.tensors[tensor] = std::move(channels);
  }
  void Hold(const std::string& tensor) {
    if (!Find(tensor)) return;
    for (const int channel : Find(tensor)->groups) boost::add_edge(channel, kHeld, shared_);
  }
  void RestartIfMultiplied(const std::string& tensor) {
    if (!multiplied_.contains(tensor)) return;
    Hold(tensor);
    Start(tensor, RankOf(tensor) - 1);
  }

  // An operand's channels, if they lie on this axis of a result that they are broadcast to.
  [[nodiscard]] const ChannelAxis* Aligned(const std::string& operand, const std::string& result,
                                           int axis) const {
    const ChannelAxis* channels = Find(operand);
    const bool aligned = channels && channels->axis + RankOf(result) - RankOf(operand) == axis &&
                         std::ssize(channels->groups) == ShapeOf(result)[axis];
    return aligned ? channels : nullptr;
  }
  // The axis of a result along which a constant varies, if it may be edited and there is just one.
  [[nodiscard]] std::optional<int> AxisOfConstant(const std::string& name,
                                                  const std::string& result) const {
    const Tensor* values = model_.Constant(name);
    if (editable_ == Editable::kLayers || !values || values->type() != Type::kFloat ||
        values->size() < 2 || !model_.SoleConsumer(name))
      return std::nullopt;
    const auto place = std::ranges::find(values->shape(), values->size());
    if (place == values->shape().end()) return std::nullopt;
    return RankOf(result) - static_cast<int>(values->shape().end() - place);
  }
  void Edit(const std::string& constant, const std::vector<int>& channels, int power) {
    const Shape& shape = model_.constants.at(constant).shape();
    const auto axis = std::ranges::find(shape, std::ssize(channels)) - shape.begin();
    found_.constants.push_back({constant, {static_cast<int>(axis), channels}, power});
  }

  // Each of these gives the node's output its channels, and returns the inputs that may be scaled.
  Names Follow(const Node& node) {
    if (!node.domain.empty() || node.inputs.empty() || node.outputs.empty()) return {};
    if (node.op == "Shape") return node.inputs;
    const std::string& output = node.outputs[0];
    if (!trace_.contains(output) || trace_.at(output).type != Type::kFloat) return {};
    if (layer_of_.contains(output)) return FollowLayer(node, layer_of_.at(output));
    if (biased_.contains(output)) return node.inputs;
    if (node.op == "Add" || node.op == "Sub" || node.op == "Sum") return FollowSum(node);
    if (node.op == "Mul") return FollowProduct(node);
    if (node.op == "Concat") return FollowConcat(node);
    if (node.op == "LayerNormalization" || node.op == "InstanceNormalization")
      return FollowNorm(node);
    const ChannelAxis* input = Find(node.inputs[0]);
    std::optional<ChannelAxis> moved;
    if (input) moved = MoveChannels(node, *input, model_, trace_);
    if (!moved) return {};
    for (int& channel : moved->groups) {
      if (channel == kNone) channel = NewChannel();
    }
    found_.tensors[output] = std::move(*moved);
    return {node.inputs[0]};
  }

  Names FollowLayer(const Node& node, int index) {
    const Layer& layer = structure_.layers[index];
    const Weight& weight = structure_.weights[layer.weight];
    if (weight.layers.size() > 1 || !model_.SoleConsumer(weight.name)) return {};
    ChannelGroups::LayerSides& sides = found_.layers[index];
    if (node.Input(2).empty() || node.Input(2) == layer.bias) {
      const int axis = OutputChannelAxis(node, RankOf(layer.product));
      const ChannelAxis& written = Start(layer.product, axis);
      sides.outputs = written.groups;
      if (!layer.bias.empty()) Edit(layer.bias, written.groups, -1);
      found_.tensors[layer.sum] = written;
      biased_.insert(layer.sum);
    }
    const ChannelAxis* read = Find(node.inputs[0]);
    if (!read || read->axis != InputChannelAxis(node, RankOf(node.inputs[0]))) return {};
    sides.inputs = read->groups;
    return {node.inputs[0]};
  }

  Names FollowSum(const Node& node) {
    const std::string& sum = node.outputs[0];
    const auto first = std::ranges::find_if(node.inputs, [&](auto& name) { return Find(name); });
    if (first == node.inputs.end()) return {};
    const int axis = Find(*first)->axis + RankOf(sum) - RankOf(*first);
    const bool all_scale = std::ranges::all_of(node.inputs, [&](const std::string& operand) {
      return Aligned(operand, sum, axis) || AxisOfConstant(operand, sum) == axis;
    });
    if (!all_scale) return {};
    const std::vector<int>& channels = Find(*first)->groups;
    for (const std::string& operand : node.inputs) {
      if (Find(operand)) {
        Join(channels, Find(operand)->groups);
      } else {
        Edit(operand, channels, -1);
      }
    }
    found_.tensors[sum] = {axis, channels};
    return node.inputs;
  }

  // A constant for each channel takes up any factors. Otherwise one operand's pass through.
  Names FollowProduct(const Node& node) {
    const std::string& product = node.outputs[0];
    for (const int i : {0, 1}) {
      const std::optional<int> axis = AxisOfConstant(node.inputs[i], product);
      if (!axis) continue;
      Edit(node.inputs[i], Start(product, *axis).groups, -1);
      const ChannelAxis* other = Aligned(node.inputs[1 - i], product, *axis);
      if (!other) return {};
      Edit(node.inputs[i], other->groups, 1);
      return node.inputs;
    }
    for (const std::string& operand : node.inputs) {
      if (!Find(operand) || ShapeOf(operand) != ShapeOf(product)) continue;
      found_.tensors[product] = *Find(operand);
      return {operand};
    }
    return {};
  }

  Names FollowConcat(const Node& node) {
    const ChannelAxis* first = Find(node.inputs[0]);
    const auto like_first = [&](const std::string& part) {
      return Find(part) && Find(part)->axis == first->axis;
    };
    if (!first || !std::ranges::all_of(node.inputs, like_first)) return {};
    const int rank = RankOf(node.outputs[0]);
    const bool joins_channels = (node.Int("axis", 0) + rank) % rank == first->axis;
    ChannelAxis whole = *first;
    for (const std::string& part : node.inputs | std::views::drop(1)) {
      if (joins_channels) {
        std::ranges::copy(Find(part)->groups, std::back_inserter(whole.groups));
      } else {
        Join(whole.groups, Find(part)->groups);
      }
    }
    found_.tensors[node.outputs[0]] = std::move(whole);
    return node.inputs;
  }

  Names FollowNorm(const Node& node) {
    const std::string& output = node.outputs[0];
    const int last = RankOf(output) - 1;
    Names constants(node.inputs.begin() + 1, node.inputs.end());
    std::erase(constants, "");
    const auto is_editable = [&](const std::string& name) {
      return AxisOfConstant(name, output) == last;
    };
    if (!std::ranges::all_of(constants, is_editable) || node.Input(1) == node.Input(2)) return {};
    const ChannelAxis& channels = Start(output, node.op == "LayerNormalization" ? last : 1);
    for (const std::string& name : constants) Edit(name, channels.groups, -1);
    return {};
  }

  void Join(const std::vector<int>& a, const std::vector<int>& b) {
    for (size_t c = 0; c < a.size(); ++c) boost::add_edge(a[c], b[c], shared_);
  }

  // Replaces vertices by their components. That of kHeld is found first, and so becomes kNone.
  void Finish() {
    std::vector<int> component(boost::num_vertices(shared_));
    found_.count = static_cast<int>(boost::connected_components(shared_, component.data())) - 1;
    const auto renumber = [&](std::vector<int>& groups) {
      for (int& group : groups) group = component[group] - 1;
      if (std::ranges::count(groups, kNone) == std::ssize(groups)) groups.clear();
    };
    for (auto& [name, channels] : found_.tensors) renumber(channels.groups);
    for (auto& constant : found_.constants) renumber(constant.channels.groups);
    for (auto& [inputs, outputs] : found_.layers) {
      renumber(inputs);
      renumber(outputs);
    }
    std::erase_if(found_.tensors, [](const auto& entry) { return entry.second.groups.empty(); });
    std::erase_if(found_.constants, [](const auto& c) { return c.channels.groups.empty(); });
  }

  const Model& model_;
  const Trace& trace_;
  const Structure& structure_;
  Editable editable_;
  std::map<std::string, int> layer_of_;  // By its product.
  std::set<std::string> biased_;         // The layers' sums, which FollowLayer has dealt with.
  std::set<std::string> multiplied_;
  boost::adjacency_list<boost::vecS, boost::vecS, boost::undirectedS> shared_{1};
  ChannelGroups found_;
};

}  // namespace

ChannelGroups FindChannelGroups(const Model& model, const Trace& trace, const Structure& structure,
                                Editable editable) {
  ChannelGroups groups = GroupFinder(model, trace, structure, editable, {}).Run();
  if (editable != Editable::kGraph) return groups;
  std::vector<FloatSource> sources = FindFloatSources(model, structure);
  std::erase_if(sources, [&](const FloatSource& source) {
    return source.dense_layers.empty() || source.has_float_readers ||
           !groups.layers[source.dense_layers[0]].inputs.empty();
  });
  if (sources.empty()) return groups;
  return GroupFinder(model, trace, structure, editable, std::move(sources)).Run();
}

}  // namespace quantplan
