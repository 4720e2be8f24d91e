#include "src/store/cache.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <ranges>

#include "src/base/files.h"
#include "src/formats/onnx/onnx.h"

namespace quantplan {
namespace {

namespace fs = std::filesystem;

// Part of every key, so that an entry in another layout is never opened.
constexpr std::string_view kCacheFormat = "measurement 5";
constexpr int64_t kLeastBytesApart = 1 << 16;  // Of a constant that is kept outside the graph.

// Writes values straight to a file, or reads them back, by one description of their members. Throws
// std::system_error.
template <bool kReads>
class Archive {
 public:
  explicit Archive(int file) : file_(file) {}

  template <typename... T>
  void operator()(T&... values) {
    (Visit(const_cast<std::remove_const_t<T>&>(values)), ...);
  }

  void Copy(void* data, size_t size) {
    for (std::span rest(static_cast<Bytef*>(data), size); !rest.empty();) {
      const ssize_t count = kReads ? pread(file_, rest.data(), rest.size(), at_)
                                   : pwrite(file_, rest.data(), rest.size(), at_);
      if (count <= 0) throw std::system_error(count < 0 ? errno : EIO, std::generic_category());
      checksum_ = crc32_z(checksum_, rest.data(), count);
      rest = rest.subspan(count);
      at_ += count;
    }
  }

  // Of the bytes so far.
  [[nodiscard]] uint32_t checksum() const { return checksum_; }

 private:
  template <typename T>
  void Visit(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      Copy(&value, sizeof value);
    } else {
      size_t size = value.size();
      Visit(size);
      value.resize(size);
      if constexpr (std::is_arithmetic_v<typename T::value_type>) {
        Copy(value.data(), size * sizeof value[0]);
      } else {
        for (auto& item : value) Visit(item);
      }
    }
  }
  void Visit(Matrix& m) { (*this)(m.rows, m.columns, m.values); }
  void Visit(Curvature& c) { (*this)(c.order, c.lower); }
  void Visit(LayerHessian& s) { (*this)(s.inputs, s.channels); }
  void Visit(OutputStatistics& s) { (*this)(s.runs, s.signal, s.rows); }
  void Visit(RoundedWeights& r) { (*this)(r.codes, r.scales, r.bias_change, r.blocks); }
  void Visit(HeldRounding& h) { (*this)(h.rest, h.narrow_codes); }
  void Visit(Tensor& tensor) {
    Type type = tensor.type();
    Shape shape = tensor.shape();
    (*this)(type, shape);
    if constexpr (kReads) tensor = Tensor(type, shape);
    Copy(tensor.As<char>().data(), tensor.byte_size());
  }
  template <typename T>
  void Visit(std::map<std::string, T>& by_name) {
    const auto keys = std::views::keys(by_name);
    Names names(keys.begin(), keys.end());
    Visit(names);
    for (const std::string& name : names) Visit(by_name[name]);
  }

  int file_;
  off_t at_ = 0;
  uint32_t checksum_ = 1;
};

fs::path EntryPath(const fs::path& folder, std::string_view key) {
  const std::string hash = HashBytes(std::string(kCacheFormat) + std::string(key));
  return folder / (hash.substr(hash.find(':') + 1) + ".measurement");
}

// Whether a file ends in the checksum of all that comes before.
bool IsWholeEntry(int file) try {
  Archive<true> read(file);
  uint32_t stored = 0;
  std::vector<char> piece(1 << 20);
  for (int64_t left = lseek(file, 0, SEEK_END) - int64_t{sizeof stored}; left > 0;
       left -= std::ssize(piece))
    read.Copy(piece.data(), std::min(left, std::ssize(piece)));
  const uint32_t computed = read.checksum();
  read(stored);
  return stored == computed;
} catch (const std::system_error&) {
  return false;
}

// Makes inputs of the large constants and returns those, so that serializing copies none of them.
Tensors SetLargeConstantsAside(Model& model) {
  Tensors large;
  for (const auto& [name, values] : Tensors(model.constants)) {
    if (values.byte_size() < kLeastBytesApart) continue;
    model.inputs.push_back({name, values.type(), values.shape()});
    large.insert(model.constants.extract(name));
  }
  return large;
}

}  // namespace

CacheEntry::CacheEntry(const fs::path& folder, std::string_view key, const Workers& workers)
    : lock_(EntryPath(folder, key), workers) {}

std::optional<Measurement> CacheEntry::Read(const Outputs& outputs, AnalyzedModel& analyzed) const {
  if (!IsWholeEntry(lock_.descriptor())) return std::nullopt;
  std::string graph, profile_text;
  OutputStatistics statistics;
  Archive<true> read(lock_.descriptor());
  read(graph, profile_text, statistics);
  Profile profile = ReadProfile(profile_text);
  const Scorer scorer(outputs, profile.key.metric, statistics);
  Measurement measurement{
      .profile = std::move(profile), .outputs = statistics, .scorer = scorer, .cached = true};
  read(measurement.rounded, measurement.hessians);
  for (auto& by_format : measurement.rounded) {
    for (auto& [name, held] : by_format) held.rest.codec = FindFormat(name).codec;
  }

  Model& model = analyzed.model;
  model = ReadOnnx(graph);
  Tensors large;
  read(large);
  model.constants.merge(large);
  std::erase_if(model.inputs, [&](const Port& input) { return model.Constant(input.name); });
  analyzed.structure = measurement.profile.structure;
  for (const Activation& activation : analyzed.structure.activations) {
    analyzed.trace.emplace(activation.name, TensorInfo{Type::kFloat, activation.shape});
  }
  return measurement;
}

std::error_code CacheEntry::Write(const Model& model, const Measurement& measurement) const try {
  Model bare = model;
  const Tensors large = SetLargeConstantsAside(bare);
  const std::string graph = WriteOnnx(bare);
  const std::string profile = WriteProfile(measurement.profile);
  if (ftruncate(lock_.descriptor(), 0) != 0)
    throw std::system_error(errno, std::generic_category());
  Archive<false> write(lock_.descriptor());
  write(graph, profile, measurement.outputs, measurement.rounded, measurement.hessians, large);
  const uint32_t checksum = write.checksum();
  write(checksum);
  return {};
} catch (const std::system_error& error) {
  // Gives back the room. What is left if that fails has no checksum, and so is never read.
  std::ignore = ftruncate(lock_.descriptor(), 0);
  return error.code();
}

}  // namespace quantplan
