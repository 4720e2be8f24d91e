#include "server/disk.h"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/file.h>

#include "src/base/files.h"

namespace quantplan {
namespace {

TEST_CASE("the cache loses its oldest measurements whole, but not one that is in use") {
  const ScratchFolder scratch;
  const std::filesystem::path cache = scratch / "cache", folder = MeasurementsIn(cache);
  const auto add = [&](const std::string& name, int hours_old) {
    WriteTogether(folder, {{name, std::string(100, 'x')}});
    const auto time = std::filesystem::file_time_type::clock::now() - std::chrono::hours(hours_old);
    for (const auto& path : {folder / name, (folder / name).parent_path()})
      last_write_time(path, time);
  };
  add("busy.tensors/lock", 9);
  add("old.tensors/lock", 4);
  add("old.tensors/block", 5);
  add("file.measurement", 3);
  add("new.tensors/lock", 1);
  add("new.tensors/block", 20);
  const Descriptor lock = Descriptor::Open(folder / "busy.tensors/lock", O_RDWR);
  REQUIRE(flock(lock.get(), LOCK_EX) == 0);
  using Paths = std::vector<std::string>;

  TrimMeasurements(cache, {.bytes = 450});
  CHECK(FilesUnder(folder) ==
        Paths{"busy.tensors/lock", "file.measurement", "new.tensors/block", "new.tensors/lock"});
  CHECK(!exists(folder / "old.tensors"));

  TrimMeasurements(cache, {.bytes = 1, .is_strict = true});
  CHECK(FilesUnder(folder) == Paths{"busy.tensors/lock", "new.tensors/block", "new.tensors/lock"});

  add("file.measurement", 0);
  TrimMeasurements(cache, {.bytes = 1});
  CHECK(FilesUnder(folder) == Paths{"busy.tensors/lock", "file.measurement"});
}

}  // namespace
}  // namespace quantplan
