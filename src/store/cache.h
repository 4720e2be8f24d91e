// Measurements, kept by content so that new limits need not measure again.
#pragma once

#include <filesystem>
#include <optional>

#include "src/measure/measure.h"

namespace quantplan {

// One file of a cache, locked for as long as this lives. So of several processes that need the same
// measurement, one makes it and the others wait.
class CacheEntry {
 public:
  // `key` is all that the measurement depends on.
  CacheEntry(const std::filesystem::path& folder, std::string_view key, const Workers& workers);
  CacheEntry(const CacheEntry&) = delete;
  CacheEntry& operator=(const CacheEntry&) = delete;
  ~CacheEntry();

  // Also puts in `analyzed` the rewritten model that was measured. Nothing if the file is not
  // whole.
  [[nodiscard]] std::optional<Measurement> Read(const Outputs& outputs,
                                                AnalyzedModel& analyzed) const;
  // A measurement that is very large, or that the disk has no room for, is not kept.
  void Write(const Model& model, const Measurement& measurement) const;

 private:
  std::filesystem::path path_;
  int file_ = -1;
};

}  // namespace quantplan
