#include "src/base/score_command.h"

#include <optional>

#include "src/base/files.h"
#include "src/base/process.h"
#include "src/base/text.h"

namespace quantplan {
namespace {

// It may follow a label, as in "mAP=0.53", and have a percent sign. A decimal comma, or a time such
// as 12:30:01, is refused.
std::optional<double> LastNumber(std::string_view printed) {
  printed = Trim(printed);
  if (printed.ends_with('%')) printed = Trim(printed.substr(0, printed.size() - 1));
  std::string_view word = printed.substr(printed.find_last_of(" \t\r\n=") + 1);
  word.remove_prefix(word.find(':') + 1);
  return ParseReal(word);
}

// The cause of a failure comes last, after any amount of progress.
std::string_view EndOf(std::string_view printed) {
  constexpr size_t kMostShown = 4000;
  printed = Trim(printed);
  return printed.substr(printed.size() - std::min(printed.size(), kMostShown));
}

}  // namespace

double RunScoreCommand(const std::string& command, const std::filesystem::path& model) {
  const ScratchFolder scratch;
  // The shell reads the user's text alone. The path reaches it as its first parameter.
  const bool succeeded = RunProgram({"/bin/sh", "-c", command + R"( "$@")", "sh", absolute(model)},
                                    scratch / "output", scratch / "errors");
  const std::string output = ReadFile(scratch / "output");
  const std::optional<double> score = LastNumber(output);
  if (succeeded && score) return *score;
  const std::string printed =
      std::format("{}\n{}", EndOf(output), EndOf(ReadFile(scratch / "errors")));
  throw ScoreError("the --score command {} for {}. It printed{}{}",
                   succeeded ? "did not end its standard output with a number" : "failed",
                   model.string(), Trim(printed).empty() ? " nothing." : ":\n", Trim(printed));
}

}  // namespace quantplan
