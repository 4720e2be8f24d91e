#pragma once

#include <exception>
#include <string_view>

#include "server/disk.h"
#include "server/task.h"
#include "src/base/files.h"

namespace quantplan {

// Receives a request part by part, and streams its files to disk. A fault is kept until the body
// has been read to its end, since a client that is still sending does not see the answer.
class Upload {
 public:
  Upload(const TaskKind& kind, const std::filesystem::path& scratch, Fields query);

  // A part "calib/cat/1.png" is one file of the folder "calib".
  void Begin(const std::string& part);
  void Append(std::string_view bytes);
  // Throws the first fault.
  Task Finish();

  // It holds the files in "in", and is deleted with this object unless it has been moved away.
  [[nodiscard]] std::filesystem::path folder() const { return scratch_ / "job"; }

 private:
  void OpenFile(const std::string& part);
  void Write(std::string_view bytes);

  const TaskKind& kind_;
  ScratchFolder scratch_;
  Fields fields_;
  Descriptor file_;
  size_t parts_ = 0;
  size_t field_bytes_ = 0;
  std::exception_ptr fault_;
};

}  // namespace quantplan
