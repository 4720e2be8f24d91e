#include <malloc.h>

#include <CLI/CLI.hpp>
#include <iostream>

#include "clients/cli/commands.h"
#include "clients/cli/solve_command.h"
#include "solver/request.h"
#include "src/base/errors.h"
#include "src/export/summary.h"

namespace quantplan::cli {
namespace {

struct Arguments {
  std::string model, calib, eval, labels, folder;
  std::map<std::string, std::vector<std::string>> options;
  bool json = false;
  bool csv = false;

  [[nodiscard]] Request ToRequest() const {
    Request request{{model}, {calib}, {eval}, {labels}};
    for (const auto& [name, values] : options) {
      for (const std::string& value : values) SetOption(name, value, request);
    }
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
  command.add_option("model", arguments.model, "A float ONNX model, or a profile.json")
      ->type_name("FILE")
      ->required();
  command
      .add_option("--calib", arguments.calib,
                  "Sample inputs: .npy, or .npz with a key for each input")
      ->type_name("DATA");
  for (const Option& option : Options()) {
    if (wanted(option.name))
      AddValues(command, option.name, option.value_name, option.help, arguments.options);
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

int Run(int argc, char** argv) {
  CLI::App app("Chooses each tensor's bitwidth and scale under limits on memory and accuracy.",
               "quantplan");
  app.require_subcommand(1);
  app.set_version_flag("--version", "quantplan " QUANTPLAN_VERSION);
  Arguments arguments;

  CLI::App& plan = AddModelCommand(
      app, "plan", "Plan a model, quantize it and measure the result",
      [](std::string_view) { return true; }, arguments);
  plan.add_option("--eval", arguments.eval,
                  "Inputs to measure accuracy on; by default a quarter of --calib")
      ->type_name("DATA");
  plan.add_option("--labels", arguments.labels, "The classes of the samples in --eval, as .npy")
      ->type_name("FILE");
  plan.add_option("-o,--output", arguments.folder, "Write the plan, the model and the profile here")
      ->type_name("DIR");
  plan.footer("Example: quantplan plan model.onnx --calib calib.npy --max-weights 75% -o out");

  const auto for_sweep = [](std::string_view name) {
    return !name.starts_with("min") && name != "max_kl" && name != "max_drop";
  };
  CLI::App& sweep =
      AddModelCommand(app, "sweep", "Predict the least error at each size, from one measurement",
                      for_sweep, arguments);
  std::string over = "weights";
  int points = 17;
  sweep.add_option("--over", over, "The size to vary: weights, flash, ram, traffic or bops")
      ->type_name("SIZE")
      ->capture_default_str();
  sweep.add_option("--points", points, "How many limits to try")
      ->check(CLI::Range(2, 10000))
      ->capture_default_str();
  sweep.add_flag("--csv", arguments.csv, "Print CSV")->excludes("--json");
  sweep.add_option("-o,--output", arguments.folder, "Write sweep.json and profile.json here")
      ->type_name("DIR");

  CLI::App& inspect = AddModelCommand(
      app, "inspect", "Show the graph, its attributes and why each holds",
      [](std::string_view name) { return name == "pin"; }, arguments);

  SolveArguments solve_arguments;
  CLI::App& solve = AddSolveCommand(app, solve_arguments);

  std::string host = "127.0.0.1";
  int port = 8080;
  CLI::App& serve = *app.add_subcommand("serve", "Answer POST /plan and POST /solve");
  serve.add_option("--host", host, "The address to listen on")->capture_default_str();
  serve.add_option("--port", port, "0 takes a free one")
      ->check(CLI::Range(0, 65535))
      ->capture_default_str();

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadInput;
  }
  if (plan) return RunPlan(arguments.ToRequest(), arguments.ToOutput());
  if (sweep)
    return RunSweep(arguments.ToRequest(), ParseSizeName(over), points, arguments.ToOutput());
  if (inspect) return RunInspect(arguments.ToRequest(), arguments.ToOutput());
  if (solve) return RunSolve(solve_arguments);
  return RunServe(host, port);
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
  } catch (const quantplan::InputError& error) {
    std::cerr << "quantplan: " << quantplan::Printable(error.what()) << '\n';
    return quantplan::cli::kBadInput;
  } catch (const std::exception& error) {
    std::cerr << "quantplan: internal error: " << quantplan::Printable(error.what()) << '\n';
    return quantplan::cli::kInternalError;
  }
}
