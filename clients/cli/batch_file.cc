#include "clients/cli/batch_file.h"

#include <nlohmann/json.hpp>
#include <set>

#include "src/base/errors.h"
#include "src/base/files.h"
#include "src/base/json_text.h"
#include "src/base/text.h"
#include "src/report/summary.h"

namespace quantplan::cli {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kBatchFormat = 1;
constexpr size_t kMostJobs = 10000;
constexpr size_t kLongestName = 200;
constexpr int kDeepestNesting = 8;
constexpr uintmax_t kLargestFile = 16 << 20;

Json Parse(const fs::path& file) {
  if (std::error_code absent; file_size(file, absent) > kLargestFile && !absent)
    throw InputError("it is larger than {} MiB", kLargestFile >> 20);
  // The parser would keep the last of two values without a word.
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kDeepestNesting) throw InputError("it is nested too deeply");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(parsed.get<std::string>()).second)
      throw InputError("the key {} is given twice: for several values, write a list",
                       parsed.dump());
    return true;
  };
  try {
    return Json::parse(ReadFile(file), check, true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view what = error.what();
    throw InputError("it is not JSON in UTF-8:{}", what.substr(what.find(']') + 1));
  }
}

bool IsFile(const std::string& key) {
  return std::ranges::count(FindTaskKind("plan").file_parts, key) > 0;
}

const Option* FindOption(const std::string& key) {
  const auto option = std::ranges::find(Options(), key, &Option::name);
  return option == Options().end() ? nullptr : &*option;
}

// For pins and widths, a flat list is one value, and it takes a list of lists to give several.
bool IsChoice(const std::string& key, const Json& value) {
  if (!value.is_array()) return false;
  const Option* option = FindOption(key);
  if (option && Repeats(*option)) return std::ranges::any_of(value, &Json::is_array);
  if (option && option->value_name == std::string_view("LIST")) {
    return std::ranges::any_of(value, [](const Json& item) {
      return item.is_array() || (item.is_string() && item.dump().find(',') != std::string::npos);
    });
  }
  return true;
}

Names TextsOf(const std::string& key, const Json& value) {
  Names texts;
  for (const Json& item : value.is_array() ? value : Json::array({value})) {
    if (item.is_structured()) throw InputError("'{}' cannot be {}", key, value.dump());
    texts.push_back(item.is_string() ? std::string(Trim(item.get<std::string>())) : item.dump());
  }
  return texts;
}

void Set(const std::string& key, const Json& value, const fs::path& base, Task& task) {
  if (value.is_null()) return;
  if (IsFile(key)) {
    if (!value.is_string()) throw InputError("'{}' must be a path, not {}", key, value.dump());
    task.files[key] = {base / TextsOf(key, value)[0]};
  } else if (key == "target" && value.is_string() && IsTargetFile(value.get<std::string>())) {
    Set("target_file", value, base, task);
  } else if (const Option* option = FindOption(key);
             option && Repeats(*option) && !std::ranges::any_of(value, &Json::is_number)) {
    for (const std::string& text : TextsOf(key, value)) task.fields.emplace_back(key, text);
  } else {
    task.fields.emplace_back(key, Join(TextsOf(key, value), ","));
  }
}

// What tells a job apart from those with the other values: "50%" gives "50pct".
std::string Suffix(const std::string& key, const Json& value) {
  if (value.is_null() || value.empty()) return "none";
  const std::string text = Join(TextsOf(key, value), "_");
  const bool is_path = IsFile(key) || key == "target";
  std::string suffix;
  for (const char c : is_path ? fs::path(text).replace_extension().string() : text) {
    const bool plain = std::isalnum(static_cast<unsigned char>(c)) || c == '.' || c == '-' || c < 0;
    suffix += c == '%' ? "pct" : std::string(1, plain ? c : '_');
  }
  return is_path ? suffix.erase(0, suffix.find_first_not_of("._")) : suffix;
}

void Overlay(const Json& values, Json& job) {
  if (!values.is_object()) throw InputError("expected {{...}}, not {}", values.type_name());
  std::set<std::string> seen;
  for (const auto& [typed, value] : values.items()) {
    std::string key = typed;
    std::ranges::replace(key, '-', '_');
    if (!seen.insert(key).second) throw InputError("the key '{}' is given twice", key);
    job[key] = value;
  }
}

std::string TakeName(Json& job) {
  const Json name = job["name"], model = job.value("model", Json());
  job.erase("name");
  if (model.is_null()) throw InputError("it has no \"model\"");
  if (name.is_structured()) throw InputError("its name cannot be {}", name.dump());
  if (!name.is_null()) return TextsOf("name", name)[0];
  return model.is_string() ? fs::path(model.get<std::string>()).stem().string() : "";
}

std::vector<BatchJob> Expand(Json job, const fs::path& base) {
  std::vector<BatchJob> jobs = {{TakeName(job), {.kind = "plan", .is_local = true}}};
  // The order of the keys, which a formatter may change, has no say in the names.
  std::set<std::pair<int, std::string>> keys;
  for (const auto& [key, value] : job.items())
    keys.emplace(key == "model" ? 0 : key == "target" ? 1 : 2, key);
  for (const auto& [rank, key] : keys) {
    const Json& value = job[key];
    const Json choices = IsChoice(key, value) ? value : Json::array({value});
    if (choices.empty()) throw InputError("'{}' is an empty list", key);
    if (jobs.size() * choices.size() > kMostJobs)
      throw InputError("it gives more than {} jobs", kMostJobs);
    std::vector<BatchJob> combined;
    for (const BatchJob& stem : jobs) {
      for (const Json& choice : choices) {
        BatchJob& next = combined.emplace_back(stem);
        Set(key, choice, base, next.task);
        if (choices.size() > 1) next.name += (next.name.empty() ? "" : "-") + Suffix(key, choice);
      }
    }
    jobs = std::move(combined);
  }
  return jobs;
}

void CheckName(const std::string& name, std::set<std::string>& taken) {
  if (name.empty() || name.size() > kLongestName || name.starts_with('.') ||
      name.find_first_of("/\\") != std::string::npos || Printable(name) != name ||
      name == "summary.json" || name == "summary.csv") {
    throw InputError("'{}' cannot be the name of its folder", name);
  }
  if (!taken.insert(name).second)
    throw InputError("another job is also called '{}': give each a \"name\" of its own", name);
  if (taken.size() > kMostJobs) throw InputError("there are more than {} jobs", kMostJobs);
}

}  // namespace

std::vector<BatchJob> ReadBatch(const fs::path& file) {
  std::string place;
  try {
    const Json batch = Parse(file);
    if (!batch.contains("jobs") || !batch["jobs"].is_array() || batch["jobs"].empty())
      throw InputError(R"(expected {{"jobs": [{{"name": "a", "model": "m.onnx"}}, ...]}})");
    for (const auto& [key, value] : batch.items()) {
      if (key == "format" && value != kBatchFormat)
        throw InputError("it has format {}, and this release reads {}", value.dump(), kBatchFormat);
      if (key != "format" && key != "defaults" && key != "jobs")
        throw InputError("there is no key '{}' at the top: choose from defaults, jobs", key);
    }
    place = ", defaults";
    Json defaults = Json::object();
    if (!batch.value("defaults", Json()).is_null()) Overlay(batch["defaults"], defaults);

    std::vector<BatchJob> jobs;
    std::set<std::string> names;
    for (int number = 0; const Json& own : batch["jobs"]) {
      place = std::format(", job {}", ++number);
      Json job = defaults;
      Overlay(own, job);
      for (BatchJob& expanded : Expand(job, fs::absolute(file).parent_path())) {
        CheckName(expanded.name, names);
        jobs.push_back(std::move(expanded));
      }
    }
    return jobs;
  } catch (const InputError& error) {
    throw InputError("{}{}: {}", file.string(), place, error.what());
  }
}

std::string WriteBatch(const std::vector<BatchJob>& jobs) {
  Json list = Json::array();
  for (const auto& [name, task] : jobs) {
    Json job = {{"name", name}};
    for (const auto& [part, file] : task.files) job[part] = file.path.string();
    for (const auto& [key, value] : task.fields) {
      const Option* option = FindOption(key);
      (option && Repeats(*option) ? job[key].emplace_back() : job[key]) = value;
    }
    list.push_back(std::move(job));
  }
  return JsonText(Json{{"format", kBatchFormat}, {"jobs", list}});
}

}  // namespace quantplan::cli
