// Measurements, kept by content so that new limits need not measure again.
#pragma once

#include <filesystem>
#include <optional>
#include <system_error>

#include "src/measure/measure.h"
#include "src/store/file_lock.h"

namespace quantplan {

// One file of a cache, locked for as long as this lives.
class CacheEntry {
 public:
  // `key` is all that the measurement depends on.
  CacheEntry(const std::filesystem::path& folder, std::string_view key, const Workers& workers);

  // Also puts in `analyzed` the rewritten model that was measured. Nothing if the file is not
  // whole.
  [[nodiscard]] std::optional<Measurement> Read(const Outputs& outputs,
                                                AnalyzedModel& analyzed) const;
  // Returns why the measurement could not be kept, as when the disk is full.
  [[nodiscard]] std::error_code Write(const Model& model, const Measurement& measurement) const;

 private:
  FileLock lock_;
};

}  // namespace quantplan
