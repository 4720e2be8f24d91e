#include "clients/cli/work_folder.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "server/disk.h"
#include "src/formats/gguf/file.h"
#include "src/report/summary.h"

namespace quantplan::cli {

WorkFolder::WorkFolder(const std::filesystem::path& output, Request& request) {
  if (output.empty() || !request.cache.empty() || !gguf::IsGguf(request.model.path)) return;
  path_ = output / ".quantplan-work";
  output_is_new_ = !exists(output);
  request.cache = MeasurementsIn(path_);
}

WorkFolder::~WorkFolder() {
  if (path_.empty()) return;
  const auto is_lock = [](const std::string& name) { return name.ends_with("/lock"); };
  if (!is_done_ && !std::ranges::all_of(FilesUnder(path_), is_lock)) {
    std::cerr << "The work so far is in " + Printable(path_.string()) +
                     ". A run with the same -o goes on from it.\n";
    return;
  }
  // Unlike a plain removal, this spares what another run is using.
  TrimMeasurements(path_, {.hours = -std::numeric_limits<double>::infinity()});
  rmdir(MeasurementsIn(path_).c_str());
  rmdir(path_.c_str());
  if (output_is_new_) rmdir(path_.parent_path().c_str());  // If nothing was written there.
}

}  // namespace quantplan::cli
