#include "src/formats/gguf/file.h"

#include <ggml-cpp.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "src/base/errors.h"
#include "src/base/text.h"

namespace quantplan::gguf {
namespace {

// What ggml last complained of on this thread.
thread_local std::string ggml_complaint;

// By default ggml prints its errors, and aborts on some kinds of damage.
void CatchGgmlErrors() {
  [[maybe_unused]] static const bool kDone = [] {
    const auto keep = [](ggml_log_level, const char* text, void*) {
      if (ggml_complaint.empty()) ggml_complaint = text;
    };
    ggml_log_set(keep, nullptr);
    ggml_set_abort_callback([](const char* text) { throw std::runtime_error(text); });
    return true;
  }();
  ggml_complaint.clear();
}

// Reads the header alone. `tensors` gets their shapes, if it is given.
gguf_context_ptr Parse(const MappedBytes& bytes, const std::string& label,
                       ggml_context** tensors = nullptr) {
  CatchGgmlErrors();
  gguf_context_ptr context;
  try {
    bytes.Read([&](std::string_view all) {
      const std::unique_ptr<FILE, int (*)(FILE*)> stream(
          fmemopen(const_cast<char*>(all.data()), all.size(), "rb"), fclose);
      context.reset(gguf_init_from_file_ptr(stream.get(), {.no_alloc = true, .ctx = tensors}));
    });
  } catch (const std::exception& error) {
    ggml_complaint = error.what();
  }
  if (context) return context;
  // The complaint starts with a place in ggml's source.
  const size_t place = ggml_complaint.find(": ");
  const std::string reason = ggml_complaint.substr(place == std::string::npos ? 0 : place + 2);
  throw InputError("{} is damaged or cut short: {}", label, Trim(reason));
}

template <typename T>
double ValueAs(const void* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return static_cast<double>(value);
}

// llama.cpp's name for a file, as "mostly Q4_K": that of the type with the most weights.
uint32_t FileTypeOf(const StoredTensors& tensors) {
  static const std::map<int, uint32_t> kFileTypes = {
      {GGML_TYPE_F32, 0},     {GGML_TYPE_F16, 1},     {GGML_TYPE_Q4_0, 2},  {GGML_TYPE_Q4_1, 3},
      {GGML_TYPE_Q8_0, 7},    {GGML_TYPE_Q5_0, 8},    {GGML_TYPE_Q5_1, 9},  {GGML_TYPE_Q2_K, 10},
      {GGML_TYPE_Q3_K, 12},   {GGML_TYPE_Q4_K, 15},   {GGML_TYPE_Q5_K, 17}, {GGML_TYPE_Q6_K, 18},
      {GGML_TYPE_IQ4_NL, 25}, {GGML_TYPE_IQ4_XS, 30}, {GGML_TYPE_BF16, 32}};
  std::map<int, int64_t> weights;
  for (const auto& [name, tensor] : tensors) weights[tensor.type] += ElementCount(tensor.shape);
  const auto most = std::ranges::max_element(weights, {}, [](const auto& w) { return w.second; });
  return kFileTypes.at(most->first);
}

}  // namespace

int64_t StoredTensor::block_size() const { return ggml_blck_size(static_cast<ggml_type>(type)); }

void StoredTensor::Decode(int64_t first, std::span<float> values) const {
  const auto ggml = static_cast<ggml_type>(type);
  const auto row_bytes = static_cast<int64_t>(ggml_row_size(ggml, columns()));
  const int64_t count = std::ssize(values) / columns();
  bytes.Part(first * row_bytes, count * row_bytes).Read([&](std::string_view stored) {
    if (ggml == GGML_TYPE_F32) {
      std::memcpy(values.data(), stored.data(), stored.size());
    } else {
      ggml_get_type_traits(ggml)->to_float(stored.data(), values.data(), std::ssize(values));
    }
  });
}

Matrix StoredTensor::Rows(int64_t first, int64_t count) const {
  Matrix values(std::min(count, rows() - first), columns());
  Decode(first, values.values);
  return values;
}

Tensor StoredTensor::Floats() const {
  Tensor values(Type::kFloat, shape);
  Decode(0, values.floats());
  return values;
}

bool IsGguf(const std::filesystem::path& path) {
  // Reading a pipe would take its bytes from the next reader.
  std::error_code ignored;
  if (!is_regular_file(path, ignored)) return false;
  std::string start(4, '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == GGUF_MAGIC;
}

File::File(const InputFile& file) : source_(file), bytes_(file.path) {
  ggml_context* shapes = nullptr;
  context_ = Parse(bytes_, file.label, &shapes);
  const ggml_context_ptr owner(shapes);
  const auto data = static_cast<int64_t>(gguf_get_data_offset(context_.get()));
  for (int64_t i = 0; i < gguf_get_n_tensors(context_.get()); ++i) {
    const std::string name = gguf_get_tensor_name(context_.get(), i);
    const ggml_tensor* tensor = ggml_get_tensor(shapes, name.c_str());
    const ggml_type type = tensor->type;
    if (type != GGML_TYPE_F32 && type != GGML_TYPE_F16 && type != GGML_TYPE_BF16) {
      throw InputError("{} is already quantized ({} is {}): give the F16, BF16 or F32 file",
                       file.label, name, ggml_type_name(type));
    }
    const size_t offset = gguf_get_tensor_offset(context_.get(), i);
    const size_t size = ggml_nbytes(tensor);
    const size_t room = std::max<int64_t>(bytes_.size() - data, 0);
    if (offset > room || size > room - offset)
      throw InputError("{} is cut short: it ends before the end of {}", file.label, name);
    Shape shape(tensor->ne, tensor->ne + ggml_n_dims(tensor));
    std::ranges::reverse(shape);
    tensors_[name] = {type, shape,
                      bytes_.Part(data + static_cast<int64_t>(offset), static_cast<int64_t>(size))};
  }
}

int64_t File::alignment() const { return static_cast<int64_t>(gguf_get_alignment(context_.get())); }

std::optional<double> File::Number(const std::string& key) const {
  static const std::map<gguf_type, double (*)(const void*)> kReaders = {
      {GGUF_TYPE_UINT8, ValueAs<uint8_t>},   {GGUF_TYPE_INT8, ValueAs<int8_t>},
      {GGUF_TYPE_UINT16, ValueAs<uint16_t>}, {GGUF_TYPE_INT16, ValueAs<int16_t>},
      {GGUF_TYPE_UINT32, ValueAs<uint32_t>}, {GGUF_TYPE_INT32, ValueAs<int32_t>},
      {GGUF_TYPE_UINT64, ValueAs<uint64_t>}, {GGUF_TYPE_INT64, ValueAs<int64_t>},
      {GGUF_TYPE_FLOAT32, ValueAs<float>},   {GGUF_TYPE_FLOAT64, ValueAs<double>},
      {GGUF_TYPE_BOOL, ValueAs<uint8_t>}};
  const int64_t index = gguf_find_key(context_.get(), key.c_str());
  if (index < 0) return std::nullopt;
  const auto reader = kReaders.find(gguf_get_kv_type(context_.get(), index));
  if (reader == kReaders.end()) throw InputError("{} in {} is not a number", key, source_.label);
  return reader->second(gguf_get_val_data(context_.get(), index));
}

std::optional<std::string> File::Text(const std::string& key) const {
  const int64_t index = gguf_find_key(context_.get(), key.c_str());
  if (index < 0) return std::nullopt;
  if (gguf_get_kv_type(context_.get(), index) != GGUF_TYPE_STRING)
    throw InputError("{} in {} is not text", key, source_.label);
  return gguf_get_val_str(context_.get(), index);
}

std::string File::Header(const StoredTensors& tensors) const {
  const gguf_context_ptr header = Parse(bytes_, source_.label);
  for (const auto& [name, tensor] : tensors)
    gguf_set_tensor_type(header.get(), name.c_str(), static_cast<ggml_type>(tensor.type));
  gguf_set_val_u32(header.get(), "general.file_type", FileTypeOf(tensors));
  gguf_set_val_u32(header.get(), "general.quantization_version", GGML_QNT_VERSION);
  std::string bytes(gguf_get_meta_size(header.get()), '\0');
  gguf_get_meta_data(header.get(), bytes.data());
  return bytes;
}

int64_t File::WrittenHeaderBytes() const { return std::ssize(Header(tensors_)); }

void File::Write(const StoredTensors& tensors, std::ostream& out) const {
  out << Header(tensors);
  for (int64_t i = 0; i < gguf_get_n_tensors(context_.get()); ++i) {
    const MappedBytes& bytes = tensors.at(gguf_get_tensor_name(context_.get(), i)).bytes;
    bytes.ReadInPieces([&](std::string_view piece) { out << piece; });
    out << std::string(RoundUp(bytes.size(), alignment()) - bytes.size(), '\0');
  }
}

}  // namespace quantplan::gguf
