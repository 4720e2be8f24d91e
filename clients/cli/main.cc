#include <malloc.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <sstream>
#include <thread>

#include "clients/cli/batch.h"
#include "clients/cli/commands.h"
#include "clients/cli/crashes.h"
#include "clients/cli/interrupts.h"
#include "clients/cli/solve_command.h"
#include "clients/cli/stored_commands.h"
#include "clients/cli/writable.h"
#include "server/assets.h"
#include "server/task.h"
#include "solver/request.h"
#include "src/base/errors.h"
#include "src/base/score_command.h"
#include "src/report/summary.h"

namespace quantplan::cli {
namespace {

struct Arguments {
  std::string model, calib, eval, labels, folder, cache;
  std::map<std::string, std::vector<std::string>> options;
  bool json = false;
  bool csv = false;
  std::string plan, format = "bin";
  int sample = 0;
  bool with_floats = false;

  [[nodiscard]] Request ToRequest() const {
    Request request{{model}, {calib}, {eval}, {labels}};
    for (const auto& [name, values] : options) {
      if (name == "target" && !values.empty() && IsTargetFile(values.back())) {
        request.target_file = {values.back()};
      } else {
        for (const std::string& value : values) SetOption(name, value, request);
      }
    }
    if (cache.empty()) return request;
    RequireWritableFolder("--cache", cache);
    request.cache = MeasurementsIn(cache);
    TrimMeasurements(cache);
    return request;
  }
  [[nodiscard]] Output ToOutput() const { return {folder, json, csv}; }
};

void AddValues(CLI::App& command, std::string_view name, std::string_view value_name,
               std::string_view help, std::map<std::string, std::vector<std::string>>& values) {
  const std::string key(name);
  command.add_option(FlagOf(key), values[key], std::string(help))
      ->type_name(std::string(value_name))
      ->allow_extra_args(false)
      ->expected(1)
      ->take_all();
}

// A command that reads a model, with those of the request's options that `wanted` accepts.
CLI::App& AddModelCommand(CLI::App& app, const char* name, const char* help,
                          bool (*wanted)(std::string_view), Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  command
      .add_option("model", arguments.model, "A float ONNX, TFLite or GGUF model, or a profile.json")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--calib", arguments.calib,
                  "Sample inputs: .npy, .npz with a key for each input, or a folder of arrays, "
                  "images or WAV files. For a GGUF model, a text file or token ids in a .npy")
      ->type_name("DATA");
  for (const Option& option : Options()) {
    const char* value_name =
        option.name == std::string_view("target") ? "NAME|FILE" : option.value_name;
    if (wanted(option.name))
      AddValues(command, option.name, value_name, option.help, arguments.options);
  }
  command.add_flag("--json", arguments.json, "Print JSON");
  return command;
}

CLI::App& AddSolveCommand(CLI::App& app, SolveArguments& arguments) {
  CLI::App& command = *app.add_subcommand("solve", "Solve a geometric or signomial program");
  command.add_option("problem", arguments.problem, "In the text or JSON form; - is standard input")
      ->type_name("FILE")
      ->required();
  for (const gp::RequestOption& option : gp::RequestOptions()) {
    AddValues(command, option.name, option.value_name, option.help, arguments.options);
  }
  command.add_flag("--json", arguments.json, "Print JSON");
  command.add_flag("--csv", arguments.csv, "Print CSV")->excludes("--json");
  command.footer("Example: quantplan solve box.gp --sweep A_wall=100:400:7");
  return command;
}

// An empty value is most likely a script's unset variable, and would have the results discarded.
template <typename Path>
CLI::Option* AddOutputFolder(CLI::App& command, Path& folder, const std::string& help) {
  const auto require_name = [](const std::string& name) -> std::string {
    return name.empty() ? "the folder's name is empty" : "";
  };
  return command.add_option("-o,--output", folder, help)->type_name("DIR")->check(require_name);
}

void AddCache(CLI::App& command, std::string& cache, const std::string& more_help = "") {
  command.add_option("--cache", cache, "Keep measurements here, to reuse them" + more_help)
      ->type_name("DIR")
      ->envname("QUANTPLAN_CACHE");
}

void AddSize(CLI::App& command, const char* flag, uint64_t& bytes, const char* help) {
  command.add_option(flag, bytes, help)
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE");
}

template <typename Number>
void AddNumber(CLI::App& command, const char* flag, Number& value, Number least, Number most,
               const char* help) {
  command.add_option(flag, value, help)
      ->check(CLI::Range(least, most).description(""))
      ->type_name("N")
      ->capture_default_str();
}

void AddToken(CLI::App& command, std::string& token, const char* help) {
  command.add_option("--token", token, help)->type_name("TOKEN")->envname("QUANTPLAN_TOKEN");
}

CLI::App& AddBatchCommand(CLI::App& app, BatchArguments& arguments) {
  CLI::App& command = *app.add_subcommand("batch", "Plan many models, targets and limits at once");
  command.add_option("jobs", arguments.jobs, "A JSON file with \"defaults\" and \"jobs\"")
      ->type_name("FILE")
      ->required();
  AddOutputFolder(command, arguments.folder, "Each job writes a folder of its name here");
  AddNumber(command, "-j,--parallel", arguments.parallel, 1, 256, "Jobs that run at once");
  command.add_option("--server", arguments.server, "Run the jobs on this server")->type_name("URL");
  AddToken(command, arguments.token, "The server's token");
  AddCache(command, arguments.cache, "; by default in the output folder");
  command.add_flag("--force", arguments.force, "Run even the jobs that are done and unchanged");
  command.add_flag("--list", arguments.list,
                   "Print the jobs that the file expands to, and run none");
  command.add_flag("--json", arguments.json, "Print the summary as JSON");
  command.add_flag("--csv", arguments.csv, "Print it as CSV")->excludes("--json");
  command.footer(R"(Example: quantplan batch jobs.json -o out
where jobs.json asks for two targets at two budgets:
  {"defaults": {"target": ["onnx", "generic"], "max_weights": ["60%", "80%"]},
   "jobs": [{"name": "net", "model": "model.onnx", "calib": "calib.npy"}]})");
  return command;
}

CLI::App& AddServeCommand(CLI::App& app, ServerSettings& settings) {
  CLI::App& command = *app.add_subcommand("serve", "Serve the HTTP API and the web page");
  command.add_option("--host", settings.host, "The address to listen on")
      ->type_name("ADDRESS")
      ->capture_default_str();
  AddNumber(command, "--port", settings.port, 0, 65535, "0 takes a free one");
  command.add_option("--data", settings.data, "Keep jobs and measurements here, across restarts")
      ->type_name("DIR");
  AddToken(command, settings.token, "What clients must send; required beyond loopback");
  command
      .add_option("--allow-host", settings.allowed_hosts, "Another name of this server; repeats")
      ->type_name("NAME");
  AddNumber(command, "--workers", settings.workers, 1, 64, "Jobs that run at once");
  AddNumber(command, "--queue", settings.queue, 0, 100000, "Jobs that may wait");
  AddNumber(command, "--job-seconds", settings.job.seconds, 0.001, 1e7, "A job's time limit");
  AddSize(command, "--job-memory", settings.job.memory_bytes,
          "A job's memory limit; 8GiB by default");
  AddSize(command, "--max-upload", settings.largest_upload, "The largest request; 1GiB by default");
  AddSize(command, "--max-cache", settings.cache.bytes,
          "Room for measurements; by default 2GiB, or the newest if that is larger");
  AddNumber(command, "--keep-hours", settings.keep_hours, 1e-4, 1e6,
            "How long an ended job is kept");
  AddNumber(command, "--drain-seconds", settings.drain_seconds, 0.0, 1e7,
            "How long running jobs may go on after SIGTERM");
  AddNumber(command, "--client-seconds", settings.client_seconds, 1, 86400,
            "How far a client may fall behind a kilobyte a second");
  command.footer(R"(Example: quantplan serve --data jobs
Then open http://localhost:8080, or:
  curl -F model=@model.onnx -F calib=@calib.npy -F max_weights=75% localhost:8080/plan)");
  return command;
}

// A command that starts from what `plan -o` wrote.
CLI::App& AddStoredCommand(CLI::App& app, const char* name, const char* help, const char* example,
                           Arguments& arguments) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("plan", arguments.plan, "The folder that `plan -o` wrote")
      ->type_name("DIR")
      ->required();
  command.footer(example);
  return command;
}

CLI::App& AddExportCommand(CLI::App& app, Arguments& arguments) {
  CLI::App& command = AddStoredCommand(
      app, "export", "Write a plan for AIMET, ONNX Runtime's quantizer, TIDL and `solve`",
      "Examples:\n  quantplan export out\n  After editing out/plan.json:\n    "
      "quantplan export out --model model.onnx --calib calib.npy -o edited",
      arguments);
  command.add_option("--model", arguments.model, "The float model; an edited plan needs it")
      ->type_name("FILE");
  command.add_option("--calib", arguments.calib, "Sample inputs; an edited plan needs them")
      ->type_name("DATA");
  command.add_option("--eval", arguments.eval, "Inputs to verify an edited plan on")
      ->type_name("DATA");
  command.add_option("--labels", arguments.labels, "The classes of those")->type_name("FILE");
  AddValues(command, "threads", "N", "By default, one a core", arguments.options);
  AddOutputFolder(command, arguments.folder, "By default, export/ in the plan's folder");
  return command;
}

CLI::App& AddVectorsCommand(CLI::App& app, Arguments& arguments) {
  CLI::App& command = AddStoredCommand(
      app, "vectors", "Write each layer's integers for one sample",
      "Example: quantplan vectors out --calib calib.npy --sample 3 --format npy", arguments);
  command.add_option("--calib,--input", arguments.calib, "The data that holds the sample")
      ->type_name("DATA");
  AddNumber(command, "--sample", arguments.sample, 0, 1 << 30, "Which one, counted from 0");
  command.add_option("--format", arguments.format, "bin (raw, little-endian) or npy")
      ->check(CLI::IsMember({"bin", "npy"}).description(""))
      ->type_name("FORM")
      ->capture_default_str();
  command.add_flag("--float", arguments.with_floats, "Write the float tensors too");
  command.add_option("--model", arguments.model, "Refuse a plan that is not for this model")
      ->type_name("FILE");
  AddOutputFolder(command, arguments.folder, "By default, vectors/ in the plan's folder");
  return command;
}

constexpr const char* kExamples = R"(Examples:
  quantplan plan model.onnx --calib calib.npy --max-weights 75% -o out
  quantplan plan out/profile.json --max-weights 60%
  quantplan sweep model.onnx --calib calib.npy --target generic
  quantplan batch jobs.json -o out
  quantplan serve

`quantplan COMMAND --help` lists a command's options.
Exit codes: 0 done, 1 internal error, 2 bad input, 3 no plan meets the limits.)";

// Footers hold commands to copy, which must not be reflowed.
struct HelpFormatter : CLI::Formatter {
  HelpFormatter() { enable_footer_formatting(false); }
};

int Run(int argc, char** argv) {
  if (argc == 2 && argv[1] == std::string_view(kWorkerCommand)) {
    ServeTasks();
    return kDone;
  }
  if (argc > 1 && argv[1] == std::string_view(kCrashedCommand))
    return RunCrashed({argv + 2, argv + argc});
  HandleInterrupts();
  CLI::App app("Chooses each tensor's bitwidth and scale under limits on memory and accuracy.",
               "quantplan");
  app.require_subcommand(1);
  app.set_version_flag("--version", std::string("quantplan ") + Version());
  app.formatter(std::make_shared<HelpFormatter>());
  app.footer(kExamples);
  Arguments arguments;

  CLI::App& plan = AddModelCommand(
      app, "plan", "Plan a model, quantize it and measure the result",
      [](std::string_view) { return true; }, arguments);
  plan.add_option("--eval", arguments.eval,
                  "Inputs to measure accuracy on; by default a part of --calib")
      ->type_name("DATA");
  plan.add_option("--labels", arguments.labels,
                  "The classes of the samples in --eval: .npy, text or CSV")
      ->type_name("FILE");
  AddOutputFolder(plan, arguments.folder, "Write the plan, the model and the profile here");
  AddCache(plan, arguments.cache);
  plan.footer(R"(Examples:
  The least error in three quarters of the 8-bit size:
    quantplan plan model.onnx --calib calib.npy --max-weights 75% -o out
  The least flash that keeps the accuracy:
    quantplan plan model.onnx --calib calib.npy --eval test.npy --labels labels.npy --max-drop 1
  The least flash that keeps a score of your own:
    quantplan plan model.onnx --calib images --score 'python evaluate.py' --min-score 0.35 -o out
  A language model for llama.cpp, in so many bytes:
    quantplan plan f16.gguf --calib text.txt --max-size 91MB -o out
  Another budget at once, from what was measured:
    quantplan plan out/profile.json --max-weights 40KiB --pin 'conv0=8')");

  CLI::App& sweep =
      AddModelCommand(app, "sweep", "Predict the least error at each size, from one measurement",
                      SweepTakes, arguments);
  std::string over;
  int points = 17;
  sweep.add_option("--over", over, kOverHelp)->type_name("SIZE");
  sweep.add_option("--points", points, "How many limits to try")
      ->check(CLI::Range(2, 10000))
      ->capture_default_str();
  sweep.add_flag("--csv", arguments.csv, "Print CSV")->excludes("--json");
  AddOutputFolder(sweep, arguments.folder, "Write sweep.json and profile.json here");
  AddCache(sweep, arguments.cache);
  sweep.footer("Example: quantplan sweep model.onnx --calib calib.npy --over flash --csv");

  CLI::App& inspect = AddModelCommand(
      app, "inspect", "Show the graph, its attributes and why each holds",
      [](std::string_view name) {
        return name == "pin" || name == "target" || name == "shape" || name == "io";
      },
      arguments);
  inspect.footer("Example: quantplan inspect model.onnx --pin 'conv*=8'");

  CLI::App& exporting = AddExportCommand(app, arguments);
  CLI::App& vectors = AddVectorsCommand(app, arguments);
  CLI::App& check =
      AddStoredCommand(app, "check", "Hold a plan against a target's rules",
                       "Example: quantplan check out --target my_chip.json", arguments);
  AddValues(check, "target", "NAME|FILE", "By default, the plan's own", arguments.options);
  check.add_flag("--json", arguments.json, "Print JSON");
  CLI::App& targets = *app.add_subcommand("targets", "List the targets, or print the rules of one");
  targets
      .add_option("target", arguments.options["target"], "A built-in target, or a target's file")
      ->type_name("NAME|FILE")
      ->expected(1);
  targets.add_flag("--json", arguments.json, "Print JSON");
  targets.footer("Example: quantplan targets ethos-u55 > my_chip.json");

  SolveArguments solve_arguments;
  CLI::App& solve = AddSolveCommand(app, solve_arguments);

  const int cores = static_cast<int>(std::thread::hardware_concurrency());
  BatchArguments batch_arguments{.parallel = std::clamp(cores, 1, 8)};
  CLI::App& batch = AddBatchCommand(app, batch_arguments);
  ServerSettings settings{.workers = std::clamp(cores / 4, 2, 8)};
  CLI::App& serve = AddServeCommand(app, settings);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (argc == 1) std::cerr << app.help() << '\n';
    std::ostringstream help;
    if (app.exit(error, help) != 0) return kBadInput;
    Print(help.str());
    return kDone;
  }
  HandleCrashes(arguments.folder, !arguments.model.empty() || !arguments.plan.empty());
  if (plan) return RunPlan(arguments.ToRequest(), arguments.ToOutput());
  if (sweep) {
    const Resource size = sweep.count("--over") > 0 ? FindSize(over).name : Resource();
    return RunSweep(arguments.ToRequest(), size, points, arguments.ToOutput());
  }
  if (inspect) return RunInspect(arguments.ToRequest(), arguments.ToOutput());
  if (exporting) return RunExport(arguments.plan, arguments.ToRequest(), arguments.ToOutput());
  if (vectors) {
    return RunVectors(arguments.plan, arguments.ToRequest(), arguments.sample,
                      {arguments.format == "npy", arguments.with_floats}, arguments.ToOutput());
  }
  if (check) return RunCheck(arguments.plan, arguments.ToRequest(), arguments.ToOutput());
  if (targets) return RunTargets(arguments.ToRequest(), arguments.ToOutput());
  if (solve) return RunSolve(solve_arguments);
  if (batch) return RunBatch(batch_arguments);
  if (serve) {
    settings.cache.is_strict = serve.count("--max-cache") > 0;
    return RunServe(settings);
  }
  throw std::logic_error("a command has no action");
}

}  // namespace
}  // namespace quantplan::cli

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Activations are freed and allocated again for every sample. Handing them back to the system
  // each time would cost a page fault for every page.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
  try {
    return quantplan::cli::Run(argc, argv);
  } catch (const quantplan::ScoreError& error) {
    std::istringstream lines(std::string("quantplan: ") + error.what());
    for (std::string line; std::getline(lines, line);)
      std::cerr << quantplan::Printable(line) << '\n';
    return quantplan::cli::kBadInput;
  } catch (const quantplan::InputError& error) {
    std::cerr << "quantplan: " << quantplan::Printable(error.what()) << '\n';
    return quantplan::cli::kBadInput;
  } catch (const quantplan::cli::PrintError& error) {
    std::cerr << "quantplan: " << error.what() << '\n';
    return quantplan::cli::kInternalError;
  } catch (const std::exception& error) {
    std::cerr << "quantplan: internal error: " << quantplan::Printable(error.what()) << '\n';
    return quantplan::cli::kInternalError;
  }
}
