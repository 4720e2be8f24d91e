// Writes a transformer out in ONNX operators. With x the residual stream, each block is
//
//   x += attention(norm(x))
//   x += down(silu(gate(n)) * up(n)),   where n = norm(x).
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <utility>

#include "src/base/errors.h"
#include "src/formats/gguf/architecture.h"
#include "src/formats/gguf/decoder.h"

namespace quantplan::gguf {
namespace {

constexpr int64_t kOpsetWithRmsNorm = 23;
constexpr float kMasked = -1e30F;

// Stands in for the values of every weight matrix. Pages that are never written take no memory.
std::shared_ptr<void> ZerosFor(const File& file) {
  int64_t largest = 1;
  for (const auto& [name, tensor] : file.tensors())
    largest = std::max(largest, ElementCount(tensor.shape));
  std::shared_ptr<void> zeros(std::calloc(largest, sizeof(float)), std::free);
  if (!zeros) throw std::bad_alloc();
  return zeros;
}

class DecoderLowering {
 public:
  DecoderLowering(const File& file, int64_t context)
      : file_(file), sizes_(ReadArchitecture(file)), tokens_(context), zeros_(ZerosFor(file)) {}

  Decoder Run() && {
    FindTables();
    AddPositionConstants();
    std::string stream = "embeddings";
    decoder_.trace[stream] = {Type::kFloat, {tokens_, sizes_.width}};
    decoder_.model.inputs = {{stream, Type::kFloat, ShapeOf(stream)}};
    for (int64_t block = 0; block < sizes_.blocks; ++block) {
      prefix_ = std::format("blk.{}.", block);
      const std::string attended = Emit("Add", {stream, Attention(Norm(stream, "attn_norm"))});
      stream = EndStage(stream, Emit("Add", {attended, FeedForward(Norm(attended, "ffn_norm"))}));
    }
    prefix_.clear();
    stream = EndStage(stream, Norm(stream, "output_norm"));
    Product(stream, decoder_.head, decoder_.vocabulary, kLogits);
    RequireAllUsed();

    decoder_.model.outputs = {{kLogits, Type::kFloat, ShapeOf(kLogits)}};
    decoder_.model.opsets = {{"", kOpsetWithRmsNorm}};
    decoder_.model.graph = Graph(std::move(nodes_));
    return std::move(decoder_);
  }

 private:
  using Attributes = std::map<std::string, Attribute>;

  void FindTables() {
    decoder_.table = "token_embd.weight";
    decoder_.head = Has("output.weight") ? "output.weight" : decoder_.table;
    decoder_.context = tokens_;
    decoder_.width = sizes_.width;
    decoder_.vocabulary = Has(decoder_.table) ? file_.tensors().at(decoder_.table).shape[0] : 0;
    Take(decoder_.table, {decoder_.vocabulary, sizes_.width});
  }

  void AddPositionConstants() {
    // This shows that the heads are as wide as they are said to be, before memory is taken for it.
    Take("blk.0.attn_q.weight", {sizes_.heads * sizes_.head_width, sizes_.width});
    const auto& [pairs, angles, magnitude] = sizes_.rotation;
    const int64_t count = std::ssize(angles);
    std::vector<float> factors(count, 1);
    if (Has(kRotationFactors)) Take(kRotationFactors, {count}).Decode(0, factors);
    const Tensor cosines(Type::kFloat, {tokens_, 1, count}), sines(Type::kFloat, cosines.shape());
    const Tensor mask(Type::kFloat, {tokens_, tokens_});
    for (int64_t t = 0; t < tokens_; ++t) {
      for (int64_t pair = 0; pair < count; ++pair) {
        const double angle = static_cast<double>(t) * angles[pair] / factors[pair];
        cosines.floats()[t * count + pair] = static_cast<float>(magnitude * std::cos(angle));
        sines.floats()[t * count + pair] = static_cast<float>(magnitude * std::sin(angle));
      }
      for (int64_t later = t + 1; later < tokens_; ++later)
        mask.floats()[t * tokens_ + later] = kMasked;
    }
    Constant("cosines", cosines);
    Constant("sines", sines);
    Constant("causal_mask", mask);
    Constant("attention_scale", Tensor::Scalar(static_cast<float>(sizes_.attention_scale)));
  }

  // The heads that share keys lie side by side, so they are taken as one with more queries.
  std::string Attention(const std::string& x) {
    const int64_t heads = sizes_.heads, groups = sizes_.key_heads, width = sizes_.head_width;
    const int64_t queries = heads / groups * tokens_;
    const std::string q = Reshape(RotatedHeads(x, "attn_q", heads), {groups, queries, width});
    const std::string k = Reshape(RotatedHeads(x, "attn_k", groups), {groups, tokens_, width});
    const std::string v = Reshape(Layer(x, "attn_v", groups * width), {tokens_, groups, width});

    const std::string scaled = Emit("Mul", {q, "attention_scale"});
    std::string scores =
        Emit("MatMul", {scaled, Transpose(k, {0, 2, 1})}, {groups, queries, tokens_});
    scores = Emit("Add", {Reshape(scores, {heads, tokens_, tokens_}), "causal_mask"});
    scores = Reshape(Emit("Softmax", {scores}), {groups, queries, tokens_});
    std::string mixed = Emit("MatMul", {scores, Transpose(v, {1, 0, 2})}, ShapeOf(q));
    mixed = Transpose(Reshape(mixed, {heads, tokens_, width}), {1, 0, 2});
    return Layer(Reshape(mixed, {tokens_, heads * width}), "attn_output", sizes_.width);
  }

  // Queries or keys as [heads, tokens, 2, pairs]. Their product does not depend on the order of a
  // head's channels, so neighbours are moved apart here and never put back.
  std::string RotatedHeads(const std::string& x, const std::string& name, int64_t heads) {
    const int64_t pairs = sizes_.head_width / 2;
    std::string y = Layer(x, name, heads * sizes_.head_width);
    if (sizes_.normalizes_heads)
      y = Norm(Reshape(y, {tokens_, heads, sizes_.head_width}), name + "_norm");
    if (sizes_.rotation.pairs == Rotation::Pairs::kNeighbours) {
      y = Transpose(Reshape(y, {tokens_, heads, pairs, 2}), {1, 0, 3, 2});
    } else {
      y = Transpose(Reshape(y, {tokens_, heads, 2, pairs}), {1, 0, 2, 3});
    }
    const std::string first = Emit("Split", {y}, {heads, tokens_, 1, pairs},
                                   {{"axis", int64_t{2}}, {"num_outputs", int64_t{2}}});
    const std::string second = nodes_.back().outputs.emplace_back(first + "_second");
    decoder_.trace[second] = decoder_.trace.at(first);
    const auto times = [&](const std::string& half, const char* table) {
      return Emit("Mul", {half, table});
    };
    return Emit("Concat",
                {Emit("Sub", {times(first, "cosines"), times(second, "sines")}),
                 Emit("Add", {times(first, "sines"), times(second, "cosines")})},
                ShapeOf(y), {{"axis", int64_t{2}}});
  }

  std::string FeedForward(const std::string& x) {
    const std::string gate = Layer(x, "ffn_gate", sizes_.feed_forward_width);
    const std::string silu = Emit("Mul", {gate, Emit("Sigmoid", {gate})});
    const std::string up = Layer(x, "ffn_up", sizes_.feed_forward_width);
    return Layer(Emit("Mul", {silu, up}), "ffn_down", sizes_.width);
  }

  std::string Norm(const std::string& x, const std::string& name) {
    const std::string gains = Vector(prefix_ + name + ".weight", ShapeOf(x).back());
    return Emit("RMSNormalization", {x, gains}, {}, {{"epsilon", sizes_.epsilon}});
  }

  std::string Layer(const std::string& x, const std::string& name, int64_t channels) {
    std::string product = Product(x, prefix_ + name + ".weight", channels, prefix_ + name);
    const std::string bias = prefix_ + name + ".bias";
    if (!Has(bias)) return product;
    return Emit("Add", {product, Vector(bias, channels)});
  }

  std::string Product(const std::string& x, const std::string& weights, int64_t channels,
                      const std::string& name) {
    const Shape shape = {channels, ShapeOf(x).back()};
    Take(weights, shape);
    Constant(weights, Tensor(Type::kFloat, shape, zeros_));
    nodes_.push_back({"Gemm", {x, weights}, {name}, {{"transB", int64_t{1}}}, name});
    layers_.push_back(nodes_.back());
    decoder_.trace[name] = {Type::kFloat, {tokens_, channels}};
    return name;
  }

  std::string Reshape(const std::string& x, const Shape& shape) {
    return Emit("Reshape", {x, Constant(ShapeText(shape), Tensor::Int64s(shape))}, shape);
  }

  std::string Transpose(const std::string& x, const Ints& axes) {
    Shape shape;
    for (const int64_t axis : axes) shape.push_back(ShapeOf(x)[axis]);
    return Emit("Transpose", {x}, shape, {{"perm", axes}});
  }

  // Without a shape, the result has that of the first input.
  std::string Emit(const std::string& op, const Names& inputs, const Shape& shape = {},
                   const Attributes& attributes = {}) {
    std::string name = std::format("{}{}_{}", prefix_, op, nodes_.size());
    decoder_.trace[name] = {Type::kFloat, shape.empty() ? ShapeOf(inputs[0]) : shape};
    nodes_.push_back({op, inputs, {name}, attributes, name});
    return name;
  }

  std::string Constant(const std::string& name, const Tensor& tensor) {
    decoder_.model.constants[name] = tensor;
    decoder_.trace[name] = {tensor.type(), tensor.shape()};
    return name;
  }

  std::string Vector(const std::string& name, int64_t size) {
    return Constant(name, Take(name, {size}).Floats());
  }

  std::string EndStage(const std::string& input, const std::string& output) {
    decoder_.stages.push_back({input, output, std::exchange(layers_, {})});
    return output;
  }

  const StoredTensor& Take(const std::string& name, const Shape& shape) {
    const std::string& label = file_.source().label;
    if (!Has(name)) throw InputError("{} lacks the tensor {}", label, name);
    const StoredTensor& tensor = file_.tensors().at(name);
    if (tensor.shape != shape || ElementCount(shape) == 0) {
      throw InputError("{} in {} is {}, and its metadata calls for {}", name, label,
                       ShapeText(tensor.shape), ShapeText(shape));
    }
    used_.insert(name);
    return tensor;
  }

  // llama.cpp would compute something else with such a tensor than is measured here.
  void RequireAllUsed() const {
    for (const auto& [name, tensor] : file_.tensors()) {
      if (used_.contains(name)) continue;
      throw InputError("{} has the tensor {}, which is not supported", file_.source().label, name);
    }
  }

  [[nodiscard]] bool Has(const std::string& name) const { return file_.tensors().contains(name); }
  [[nodiscard]] const Shape& ShapeOf(const std::string& x) const {
    return decoder_.trace.at(x).shape;
  }

  const File& file_;
  const Architecture sizes_;
  const int64_t tokens_;
  const std::shared_ptr<void> zeros_;
  Decoder decoder_;
  std::vector<Node> nodes_;
  std::vector<Node> layers_;  // Of the stage that is being written.
  std::string prefix_;        // Of its names.
  std::set<std::string> used_;
};

}  // namespace

Decoder Lower(const File& file, int64_t context) { return DecoderLowering(file, context).Run(); }

}  // namespace quantplan::gguf
