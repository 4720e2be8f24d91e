// Before:  int8 w -> ...
// After:   uint8 bytes -> Cast -> MatMul(shifts) -> Cast -> Gather(table) -> Reshape -> int8 w ->
// ...
//
// Eight integers of b bits fill a row of b bytes, the first in the lowest bits. Integer k starts at
// bit b k, so it is the low b bits of the floor of
//
//   sum over the one or two bytes j that hold it of  byte_j * 2^(8 j - b k).
//
// That sum is a matrix product, and is exact in float. The cast to an index takes the floor, and a
// table that repeats every 2^b entries takes the low bits and their sign. A runtime keeps each
// step's result until it has folded them all, which is why there are so few steps.
#include "src/formats/onnx/packing.h"

#include <algorithm>
#include <cmath>
#include <format>

#include "src/quantize/grid.h"

namespace quantplan {
namespace {

constexpr int64_t kPerRow = 8;
constexpr int64_t kTableSize = 1 << 14;  // The sum has at most 7 + b whole bits.

class Packer {
 public:
  explicit Packer(Model& model) : model_(model), fresh_(model), nodes_(model.graph.nodes()) {}

  // The bytes keep the constant's name.
  void Pack(const std::string& name, int bits) {
    const Tensor values = model_.constants.at(name).Cast(Type::kInt32);
    const int64_t rows = (values.size() + kPerRow - 1) / kPerRow;
    const bool whole_rows = values.size() % kPerRow == 0;
    // In offset binary, which the table undoes by one subtraction.
    for (int32_t& value : values.As<int32_t>()) value += 1 << (bits - 1);
    const std::vector<uint8_t> bytes = quantplan::Pack(values.As<int32_t>(), bits);
    const Tensor packed(Type::kUint8, whole_rows ? Shape{rows, bits} : Shape{std::ssize(bytes)});
    std::ranges::copy(bytes, packed.As<uint8_t>().begin());
    model_.constants[name] = packed;

    std::string x = Cast(name, Type::kFloat);
    if (!whole_rows) {
      x = Emit("Pad", {x, List({0, rows * bits - packed.size()})});
      x = Emit("Reshape", {x, List({rows, bits})});
    }
    x = Emit("MatMul", {x, Shifts(bits)});
    x = Emit("Gather", {Table(bits), Cast(x, Type::kInt32)});
    if (!whole_rows)
      x = Emit("Slice", {Emit("Reshape", {x, List({-1})}), List({0}), List({values.size()})});
    x = Emit("Reshape", {x, List(values.shape())});
    for (const Node* reader : model_.graph.Consumers(name))
      std::ranges::replace(nodes_[model_.graph.IndexOf(*reader)].inputs, name, x);
  }

  std::vector<Node> Nodes() && {
    added_.insert(added_.end(), nodes_.begin(), nodes_.end());
    return std::move(added_);
  }

 private:
  std::string Emit(const char* op, Names inputs, std::map<std::string, Attribute> attributes = {}) {
    const Names outputs = {fresh_(std::format("unpack/{}", added_.size()))};
    return added_.emplace_back(op, std::move(inputs), outputs, std::move(attributes)).outputs[0];
  }

  std::string Cast(const std::string& x, Type type) {
    return Emit("Cast", {x}, {{"to", static_cast<int64_t>(type)}});
  }

  // As attributes, whole numbers take a byte or two each, where a tensor gives them eight.
  std::string Number(int64_t value) { return Emit("Constant", {}, {{"value_int", value}}); }

  std::string List(const Ints& values) {
    std::string& name = lists_[values];
    if (name.empty()) name = Emit("Constant", {}, {{"value_ints", values}});
    return name;
  }

  std::string Shifts(int bits) {
    std::string& name = shifts_[bits];
    if (!name.empty()) return name;
    std::vector<float> factors;
    for (int byte = 0; byte < bits; ++byte) {
      for (int k = 0; k < kPerRow; ++k) {
        const int shift = 8 * byte - bits * k;
        factors.push_back(shift > -8 && shift < bits ? std::ldexp(1.0F, shift) : 0);
      }
    }
    name =
        Emit("Reshape", {Emit("Constant", {}, {{"value_floats", factors}}), List({bits, kPerRow})});
    return name;
  }

  std::string Table(int bits) {
    std::string& name = tables_[bits];
    if (!name.empty()) return name;
    if (indices_.empty()) indices_ = Emit("Range", {Number(0), Number(kTableSize), Number(1)});
    const std::string low_bits = Emit("Mod", {indices_, Number(1 << bits)});
    name = Cast(Emit("Sub", {low_bits, Number(1 << (bits - 1))}), Type::kInt8);
    return name;
  }

  Model& model_;
  NameSource fresh_;
  std::vector<Node> nodes_, added_;
  // What the weights share:
  std::map<Ints, std::string> lists_;
  std::map<int, std::string> shifts_, tables_;
  std::string indices_;
};

}  // namespace

void PackConstants(const std::map<std::string, int>& widths, Model& model) {
  Packer packer(model);
  for (const auto& [name, bits] : widths) packer.Pack(name, bits);
  model.SetNodes(std::move(packer).Nodes());
}

}  // namespace quantplan
