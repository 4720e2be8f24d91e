#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace quantplan {

// The values are ONNX's codes, so a type that is not listed here still passes through.
enum class Type {
  kUndefined = 0,
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kDouble = 11,
  kUint32 = 12,
  kUint64 = 13,
  kUint4 = 21,
  kInt4 = 22,
};

// Zero for a type that is not listed.
int BitsOf(Type type);
std::string NameOf(Type type);

using Shape = std::vector<int64_t>;

inline int64_t RoundUp(int64_t size, int64_t multiple) {
  return (size + multiple - 1) / multiple * multiple;
}
int64_t ElementCount(std::span<const int64_t> shape);
// As "[?, 3, 32, 32]", where ? stands for a negative size: one that is not fixed.
std::string ShapeText(const Shape& shape);

// A dense row-major array. Copies share their elements, so write only to one just made.
class Tensor {
 public:
  Tensor() = default;
  // Filled with zeros.
  Tensor(Type type, Shape shape);
  // Adopts memory that `data` keeps alive.
  Tensor(Type type, Shape shape, std::shared_ptr<void> data);

  static Tensor Floats(Shape shape, std::span<const float> values);
  static Tensor Scalar(float value) { return Floats({}, {&value, 1}); }
  static Tensor Int64s(const std::vector<int64_t>& values);
  // Packs 4-bit types two to a byte, the first in the low half.
  static Tensor Integers(Type type, Shape shape, std::span<const int32_t> values);

  [[nodiscard]] bool defined() const { return type_ != Type::kUndefined; }
  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape_.size()); }
  [[nodiscard]] int64_t size() const { return ElementCount(shape_); }
  [[nodiscard]] int64_t byte_size() const { return (size() * BitsOf(type_) + 7) / 8; }

  template <typename T>
  [[nodiscard]] std::span<T> As() const {
    return {static_cast<T*>(data_.get()), static_cast<size_t>(byte_size()) / sizeof(T)};
  }
  [[nodiscard]] std::span<float> floats() const { return As<float>(); }
  [[nodiscard]] std::string_view bytes() const { return {As<char>().data(), As<char>().size()}; }
  [[nodiscard]] std::vector<int64_t> ToInt64s() const;

  [[nodiscard]] Tensor Clone() const;
  [[nodiscard]] Tensor Reshaped(Shape shape) const { return {type_, std::move(shape), data_}; }
  // Shares the elements if the type is the same. Not for the 4-bit types.
  [[nodiscard]] Tensor Cast(Type type) const;

 private:
  Type type_ = Type::kUndefined;
  Shape shape_;
  std::shared_ptr<void> data_;
};

}  // namespace quantplan
