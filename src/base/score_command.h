// A command of the user's that scores a model's file.
#pragma once

#include <filesystem>
#include <string>

#include "src/base/errors.h"

namespace quantplan {

// Its message has several lines, and ends with what the command printed.
class ScoreError : public InputError {
 public:
  using InputError::InputError;
};

// Runs `command` in a shell with the path as one more argument, and returns the number that its
// standard output ends with. Throws ScoreError if it fails or there is none.
double RunScoreCommand(const std::string& command, const std::filesystem::path& model);

}  // namespace quantplan
