#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "src/data/samples.h"
#include "src/plan/goal.h"

namespace quantplan {

// Scales and zero points that the user set by hand, by tensor.
using EditedScales = std::map<std::string, std::pair<std::vector<float>, int32_t>>;

// All that the command line or an HTTP request can ask for. What is left unset takes its default,
// or, if the model is a profile, the value that it was measured with.
struct Request {
  InputFile model, calib, eval, labels;
  Goal goal;
  std::optional<std::string> target;
  std::optional<Metric> metric;
  std::optional<std::string> effort;
  std::optional<unsigned> seed;
  int threads = 0;        // 0 for one a core.
  InputFile target_file;  // In place of `target`.
  std::optional<int64_t> block_size;
  std::optional<bool> integer_io;
  // The shapes that sizes are counted for, by input. The only input needs no name.
  std::map<std::string, Shape> shapes;
  DataOptions data;
  // A folder in which measurements are kept by content. Several processes may share it.
  std::filesystem::path cache;
  // A server turns this off: the model's file would choose which other files are read.
  bool read_external_data = true;
  EditedScales edited_scales;
  // To measure as a stored plan was: this takes the place of the defaults.
  std::optional<MeasurementKey> defaults;
  // That plan's float model, if its channels were scaled by rules of thumb.
  std::shared_ptr<const Model> earlier_model;
  // Told, before any measuring starts, of what the target cannot run. The plan repeats it.
  std::function<void(const std::string& warning)> warn;
  std::optional<int> context;  // For a GGUF model, the tokens in a window of text.
  Names outputs;               // Globs of those that the error counts; empty for all.
  // The user's own measure of a model's file, which the goal's min_score limits. Higher is better.
  std::function<double(const std::filesystem::path& model)> score;
};

// Reads the target's file, if there is one. Throws InputError.
Target TargetOf(const Request& request, const std::string& by_default);
// `key`, with each option that the request gives in place of its own.
MeasurementKey KeyOf(const Request& request, MeasurementKey key);

// Throws InputError, naming the flag, if the request needs another measurement than this one.
void RequireMeasuredAs(const Request& request, const MeasurementKey& measured);

// These throw InputError, naming the flag, if the request has one that means nothing for a GGUF
// model, or one that is only for such a model.
void RequireFitsGguf(const Request& request);
void RequireNothingOfGguf(const Request& request);

// An option that is not a file: --max-weights on the command line, max_weights over HTTP.
struct Option {
  std::string name;
  const char* value_name;
  const char* help;
  std::function<void(std::string_view value, Request& request)> set;
};

std::span<const Option> Options();

// Throws InputError, naming the option, if there is none of that name or the value cannot be read.
void SetOption(const std::string& name, std::string_view value, Request& request);

}  // namespace quantplan
