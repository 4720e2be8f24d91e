#include "src/store/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <cstring>
#include <ranges>
#include <thread>
#include <utility>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/formats/onnx/onnx.h"

namespace quantplan {
namespace {

namespace fs = std::filesystem;

// Part of every key, so that an entry in another layout is never opened.
constexpr std::string_view kCacheFormat = "measurement 4";
constexpr int64_t kLargestCachedModel = 256 << 20;  // An entry is several times this, in memory.

// Writes values to bytes, or reads them back, by one description of their members.
template <bool kReads>
class Archive {
 public:
  explicit Archive(std::string& bytes) : bytes_(bytes) {}

  template <typename... T>
  void operator()(T&... values) {
    (Visit(const_cast<std::remove_const_t<T>&>(values)), ...);
  }

 private:
  void Copy(void* data, size_t size) {
    if constexpr (kReads) {
      bytes_.copy(static_cast<char*>(data), size, std::exchange(at_, at_ + size));
    } else if (size > 0) {
      bytes_.append(static_cast<const char*>(data), size);
    }
  }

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
  void Visit(std::map<std::string, RoundedWeights>& by_format) {
    const auto keys = std::views::keys(by_format);
    Names names(keys.begin(), keys.end());
    Visit(names);
    for (const std::string& name : names) {
      Visit(by_format[name]);
      by_format[name].codec = FindFormat(name).codec;
    }
  }

  std::string& bytes_;
  size_t at_ = 0;
};

std::string Checksum(std::string_view bytes) {
  return std::format("{:08x}",
                     crc32_z(1, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

}  // namespace

CacheEntry::CacheEntry(const fs::path& folder, std::string_view key, const Workers& workers) {
  const std::string hash = HashBytes(std::string(kCacheFormat) + std::string(key));
  path_ = folder / (hash.substr(hash.find(':') + 1) + ".measurement");
  std::error_code ignored;  // Opening the file reports it.
  fs::create_directories(folder, ignored);
  file_ = open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file_ < 0) throw InputError("cannot write {}: {}", path_.string(), std::strerror(errno));
  try {
    bool waited = false;
    for (; flock(file_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; waited = true) {
      workers.Report("Waiting for the cache", 0, 1);
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    if (waited) workers.Report("Waiting for the cache", 1, 1);
  } catch (...) {
    close(file_);
    throw;
  }
}

CacheEntry::~CacheEntry() { close(file_); }

std::optional<Measurement> CacheEntry::Read(const Outputs& outputs, AnalyzedModel& analyzed) const {
  std::string bytes(lseek(file_, 0, SEEK_END), 0);
  const size_t body = bytes.size() - Checksum("").size();
  if (pread(file_, bytes.data(), bytes.size(), 0) != std::ssize(bytes) || body > bytes.size() ||
      !bytes.ends_with(Checksum({bytes.data(), body}))) {
    return std::nullopt;
  }
  futimens(file_, nullptr);
  std::string model, profile_text;
  OutputStatistics statistics;
  Archive<true> read(bytes);
  read(model, profile_text, statistics);
  Profile profile = ReadProfile(profile_text);
  const Scorer scorer(outputs, profile.key.metric, statistics);
  Measurement measurement{
      .profile = std::move(profile), .outputs = statistics, .scorer = scorer, .cached = true};
  read(measurement.rounded, measurement.hessians);

  analyzed.model = ReadOnnx(model);
  analyzed.structure = measurement.profile.structure;
  for (const Activation& activation : analyzed.structure.activations) {
    analyzed.trace.emplace(activation.name, TensorInfo{Type::kFloat, activation.shape});
  }
  return measurement;
}

void CacheEntry::Write(const Model& model, const Measurement& measurement) const {
  if (model.ConstantBytes() > kLargestCachedModel) return;
  std::string bytes;
  const std::string onnx = WriteOnnx(model);
  const std::string profile = WriteProfile(measurement.profile);
  Archive<false>{bytes}(onnx, profile, measurement.outputs, measurement.rounded,
                        measurement.hessians);
  bytes += Checksum(bytes);
  const bool whole = pwrite(file_, bytes.data(), bytes.size(), 0) == std::ssize(bytes);
  if (ftruncate(file_, whole ? std::ssize(bytes) : 0) != 0) fs::remove(path_);
}

}  // namespace quantplan
