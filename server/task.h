// One piece of work, as plain data: what the server and a batch hand to a worker process.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "server/reply.h"
#include "src/quantplan.h"

namespace quantplan {

// Options by their snake-case names. The order matters, since the last matching pin wins.
using Fields = std::vector<std::pair<std::string, std::string>>;

struct Task {
  std::string kind;
  Fields fields;
  std::map<std::string, InputFile> files;  // By part.
  std::filesystem::path output;            // An empty folder for the files. Without it, none.
  std::filesystem::path cache;
  // Only a user's own model may name other files; an upload never may.
  bool is_local = false;
};

struct FieldHelp {
  std::string name;
  std::string help;
  bool repeats = false;
};

struct TaskKind {
  std::string name;
  std::string summary;
  std::vector<std::string> file_parts;  // The first is required.
  std::vector<FieldHelp> fields;
  std::string answer_file;  // The one of its files that holds the answer.
};

const std::vector<TaskKind>& TaskKinds();
const TaskKind& FindTaskKind(const std::string& name);

inline constexpr const char* kOverHelp =
    "The size to vary: weights, flash, ram, traffic, bops, size or latency; by default weights, or "
    "size for a GGUF model";

bool SweepTakes(std::string_view option);
bool Repeats(const Option& option);
// Whether a target that a user typed on this machine is a path. Over HTTP, it never is.
bool IsTargetFile(const std::filesystem::path& target);
std::string ContentTypeOf(const std::filesystem::path& file);

// The files of a folder that holds an upload, each of which is named after its part.
std::map<std::string, InputFile> PartsIn(const std::filesystem::path& folder);

// Throws if a file is missing or an option is bad. It opens no file.
void CheckTask(const Task& task);
// False for the solver and for profiles, which mostly take milliseconds.
bool RunsModel(const Task& task);

// The answer, or a problem document. Files are written only with an answer.
Reply RunTask(const Task& task, const Progress& progress);

}  // namespace quantplan
