#include "src/model/tensor.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <numeric>

#include "src/base/errors.h"
#include "src/base/text.h"

namespace quantplan {
namespace {

struct TypeFacts {
  Type type;
  int bits;
  const char* name;
};

constexpr auto kTypes = std::to_array<TypeFacts>({
    {Type::kFloat, 32, "float32"},
    {Type::kUint8, 8, "uint8"},
    {Type::kInt8, 8, "int8"},
    {Type::kUint16, 16, "uint16"},
    {Type::kInt16, 16, "int16"},
    {Type::kInt32, 32, "int32"},
    {Type::kInt64, 64, "int64"},
    {Type::kBool, 8, "bool"},
    {Type::kFloat16, 16, "float16"},
    {Type::kDouble, 64, "float64"},
    {Type::kUint32, 32, "uint32"},
    {Type::kUint64, 64, "uint64"},
    {Type::kUint4, 4, "uint4"},
    {Type::kInt4, 4, "int4"},
});

// Calls use(T{}) with the C++ type that stores `type`.
template <typename Use>
void WithElementType(Type type, Use use) {
  switch (type) {
    case Type::kFloat:
      return use(float{});
    case Type::kUint8:
      return use(uint8_t{});
    case Type::kInt8:
      return use(int8_t{});
    case Type::kUint16:
      return use(uint16_t{});
    case Type::kInt16:
      return use(int16_t{});
    case Type::kInt32:
      return use(int32_t{});
    case Type::kInt64:
      return use(int64_t{});
    case Type::kBool:
      return use(bool{});
    case Type::kFloat16:
      return use(_Float16{});
    case Type::kDouble:
      return use(double{});
    case Type::kUint32:
      return use(uint32_t{});
    case Type::kUint64:
      return use(uint64_t{});
    default:
      throw InputError("tensors of type {} are not supported", NameOf(type));
  }
}

}  // namespace

int BitsOf(Type type) {
  const auto* facts = std::ranges::find(kTypes, type, &TypeFacts::type);
  return facts == kTypes.end() ? 0 : facts->bits;
}

std::string NameOf(Type type) {
  const auto* facts = std::ranges::find(kTypes, type, &TypeFacts::type);
  return facts == kTypes.end() ? std::format("ONNX code {}", static_cast<int>(type)) : facts->name;
}

int64_t ElementCount(std::span<const int64_t> shape) {
  return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies{});
}

std::string ShapeText(const Shape& shape) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(size < 0 ? "?" : std::to_string(size));
  return "[" + Join(sizes) + "]";
}

Tensor::Tensor(Type type, Shape shape) : type_(type), shape_(std::move(shape)) {
  data_.reset(std::calloc(byte_size() + 1, 1), std::free);
  if (!data_) throw std::bad_alloc();
}

Tensor::Tensor(Type type, Shape shape, std::shared_ptr<void> data)
    : type_(type), shape_(std::move(shape)), data_(std::move(data)) {}

Tensor Tensor::Floats(Shape shape, std::span<const float> values) {
  Tensor tensor(Type::kFloat, std::move(shape));
  std::ranges::copy(values, tensor.floats().begin());
  return tensor;
}

Tensor Tensor::Int64s(const std::vector<int64_t>& values) {
  Tensor tensor(Type::kInt64, {std::ssize(values)});
  std::ranges::copy(values, tensor.As<int64_t>().begin());
  return tensor;
}

Tensor Tensor::Integers(Type type, Shape shape, std::span<const int32_t> values) {
  const bool packed = BitsOf(type) == 4;
  Tensor tensor(packed ? type : Type::kInt32, std::move(shape));
  if (!packed) {
    std::ranges::copy(values, tensor.As<int32_t>().begin());
    return tensor.Cast(type);
  }
  const auto bytes = tensor.As<uint8_t>();
  for (size_t i = 0; i < values.size(); ++i) bytes[i / 2] |= (values[i] & 0xF) << (i % 2 * 4);
  return tensor;
}

std::vector<int64_t> Tensor::ToInt64s() const {
  const Tensor wide = Cast(Type::kInt64);
  return {wide.As<int64_t>().begin(), wide.As<int64_t>().end()};
}

Tensor Tensor::Clone() const {
  Tensor copy(type_, shape_);
  std::ranges::copy(bytes(), copy.As<char>().begin());
  return copy;
}

Tensor Tensor::Cast(Type type) const {
  if (type == type_) return *this;
  Tensor result(type, shape_);
  WithElementType(type_, [&]<typename From>(From) {
    WithElementType(type, [&]<typename To>(To) {
      std::ranges::transform(As<From>(), result.As<To>().begin(),
                             [](From value) { return static_cast<To>(value); });
    });
  });
  return result;
}

}  // namespace quantplan
