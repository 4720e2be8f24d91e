#include "server/routes.h"

#include <charconv>
#include <ctime>
#include <nlohmann/json.hpp>
#include <ranges>

#include "server/assets.h"
#include "server/openapi.h"
#include "src/base/errors.h"
#include "src/base/json_text.h"
#include "src/targets/target.h"

namespace quantplan {
namespace {

using Json = nlohmann::ordered_json;
using Arguments = Route::Arguments;

constexpr int kJobsInList = 100;
constexpr double kLongestWait = 60;

double NumberIn(const Call& call, const std::string& name, double most) {
  const auto field = std::ranges::find(call.query, name, &Fields::value_type::first);
  if (field == call.query.end()) return 0;
  const std::string_view text = field->second;
  double value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || !(value >= 0 && value <= most))
    throw InputError("{} '{}': expected a number from 0 to {:.0f}", name, text, most);
  return value;
}

Json Time(double seconds) { return seconds == 0 ? Json() : Json(TimeText(seconds)); }

std::string UrlOf(const JobRecord& job) { return "/jobs/" + job.id; }

Names FilesOf(const Service& service, const JobRecord& job) {
  return job.state == JobState::kDone ? FilesUnder(service.store.OutputsOf(job.id)) : Names{};
}

Json Describe(const Service& service, const JobRecord& job) {
  Json files = Json::object();
  for (const std::string& name : FilesOf(service, job)) files[name] = UrlOf(job) + "/files/" + name;
  const Json progress = {{"stage", job.stage}, {"done", job.done}, {"total", job.total}};
  return {
      {"id", job.id},
      {"url", UrlOf(job)},
      {"kind", job.kind},
      {"state", NameOf(job.state)},
      {"created", Time(job.created)},
      {"started", Time(job.started)},
      {"finished", Time(job.finished)},
      {"expires", job.ended() ? Time(job.finished + 3600 * service.settings.keep_hours) : Json()},
      {"progress", job.ended() || job.stage.empty() ? Json() : progress},
      {"files", files},
      {"error", job.problem.empty() ? Json() : Json::parse(job.problem)}};
}

Reply JobReply(const Service& service, const JobRecord& job) {
  return {200, JsonText(Describe(service, job))};
}

Reply FileReply(const std::filesystem::path& file) {
  return {.content_type = ContentTypeOf(file), .file = file};
}

Reply ResultOf(const Service& service, const JobRecord& job) {
  if (!job.ended()) return Problem(409, "the job is still " + NameOf(job.state));
  if (job.state != JobState::kDone) return {job.status, job.problem, kProblemType};
  return FileReply(service.store.OutputsOf(job.id) / FindTaskKind(job.kind).answer_file);
}

Reply RunNow(Service& service, const Call& call, const Task& task, const Upload& upload) {
  const auto should_stop = [&] { return service.out_of_time || call.client_has_gone(); };
  if (!RunsModel(task)) return service.lanes.Run(task, should_stop);
  const Slots::Slot caller = service.waiting_callers.Take();
  const JobRecord job = service.jobs.RunAndWait(task, upload.folder(), should_stop);
  Reply reply = ResultOf(service, job);
  if (!reply.ok()) return reply;
  // A shutdown may follow at once. It lets a body be sent to its end, but not a file.
  reply.body = ReadFile(std::exchange(reply.file, {}));
  reply.headers["Location"] = UrlOf(job);
  return reply;
}

Reply Submit(Service& service, const Call& call, const TaskKind& kind) {
  ++service.callers;
  const auto leave = [](Service* left) { --left->callers; };
  const std::unique_ptr<Service, decltype(leave)> stay(&service, leave);
  if (service.draining) return ShuttingDown();

  Upload upload(kind, service.store.scratch(), call.query);
  call.receive(kind, upload);
  const Task task = upload.Finish();
  CheckTask(task);
  if (!call.prefers_async) {
    Reply reply = RunNow(service, call, task, upload);
    return service.out_of_time && !reply.ok() ? ShuttingDown() : reply;
  }
  const JobRecord job = service.jobs.Accept(task, upload.folder());
  Reply reply = JobReply(service, job);
  reply.status = 202;
  reply.headers = {{"Location", UrlOf(job)}, {"Preference-Applied", "respond-async"}};
  return reply;
}

Reply ListJobs(Service& service, const Call& call, const Arguments&) {
  Json jobs = Json::array();
  const int offset = static_cast<int>(NumberIn(call, "offset", 1e9));
  for (const JobRecord& job : service.jobs.Newest(kJobsInList, offset))
    jobs.push_back(Describe(service, job));
  return {200, JsonText(Json{{"jobs", jobs}})};
}

Reply GetJob(Service& service, const Call& call, const Arguments& arguments) {
  const double seconds = NumberIn(call, "wait", kLongestWait);
  const JobRecord job = service.jobs.Find(arguments[0]);
  if (seconds == 0 || job.ended()) return JobReply(service, job);
  const Slots::Slot caller = service.waiting_callers.Take();
  const double deadline = Now() + seconds;
  const auto should_stop = [&] {
    return Now() >= deadline || service.out_of_time || call.client_has_gone();
  };
  return JobReply(service, service.jobs.Await(arguments[0], should_stop));
}

Reply GetResult(Service& service, const Call&, const Arguments& arguments) {
  return ResultOf(service, service.jobs.Find(arguments[0]));
}

Reply GetFile(Service& service, const Call&, const Arguments& arguments) {
  const JobRecord job = service.jobs.Find(arguments[0]);
  const std::string& name = arguments[1];
  if (!job.ended()) return ResultOf(service, job);
  if (std::ranges::count(FilesOf(service, job), name) == 0)
    return Problem(404, std::format("the job has no file '{}'", name));
  Reply reply = FileReply(service.store.OutputsOf(job.id) / name);
  reply.headers["Content-Disposition"] = std::format("inline; filename=\"{}\"", name);
  return reply;
}

Reply CancelJob(Service& service, const Call&, const Arguments& arguments) {
  return JobReply(service, service.jobs.Cancel(arguments[0]));
}

Reply DeleteJob(Service& service, const Call&, const Arguments& arguments) {
  service.jobs.Delete(arguments[0]);
  return {204};
}

Reply GetTargets(Service&, const Call&, const Arguments&) {
  Json targets = Json::array();
  for (const std::string& name : TargetNames()) targets.push_back(Json::parse(TargetText(name)));
  return {200, JsonText(Json{{"targets", targets}})};
}

Reply GetHealth(Service& service, const Call&, const Arguments&) {
  if (service.draining) return ShuttingDown();
  return {200, JsonText(Json{{"status", "ok"}, {"version", Version()}})};
}

Reply GetMetrics(Service& service, const Call&, const Arguments&) {
  Jobs& jobs = service.jobs;
  return {200, service.metrics.Text(jobs.Count(JobState::kQueued), jobs.Count(JobState::kRunning)),
          "text/plain; version=0.0.4; charset=utf-8"};
}

Route Fixed(const std::string& path, std::string_view body, const std::string& type) {
  Reply reply{200, std::string(body), type};
  return {"GET", path, [reply](auto&...) { return reply; }, true};
}

std::vector<Route> MakeRoutes() {
  std::vector<Route> routes = {{"GET", "/healthz", GetHealth, true},
                               {"GET", "/metrics", GetMetrics},
                               {"GET", "/targets", GetTargets},
                               {"GET", "/jobs", ListJobs},
                               {"GET", "/jobs/{id}", GetJob},
                               {"DELETE", "/jobs/{id}", DeleteJob},
                               {"POST", "/jobs/{id}/cancel", CancelJob},
                               {"GET", "/jobs/{id}/result", GetResult},
                               {"GET", "/jobs/{id}/files/{name}", GetFile},
                               Fixed("/openapi.json", OpenApiDocument(), "application/json")};
  for (const TaskKind& kind : TaskKinds()) {
    const auto submit = [&kind](Service& service, const Call& call, const Arguments&) {
      return Submit(service, call, kind);
    };
    routes.push_back({"POST", "/" + kind.name, submit, false, true});
  }
  for (const auto& [name, bytes] : PageFiles())
    routes.push_back(Fixed(name == "index.html" ? "/" : "/" + name, bytes, ContentTypeOf(name)));
  return routes;
}

// What stands in the path where the pattern has braces.
std::optional<Arguments> Match(std::string_view pattern, std::string_view path) {
  if (std::ranges::count(pattern, '/') != std::ranges::count(path, '/')) return std::nullopt;
  Arguments arguments;
  auto segments = path | std::views::split('/');
  for (auto segment = segments.begin(); const auto wanted : pattern | std::views::split('/')) {
    const auto given = *segment++;
    if (!wanted.empty() && wanted.front() == '{') {
      arguments.emplace_back(given.begin(), given.end());
    } else if (!std::ranges::equal(wanted, given)) {
      return std::nullopt;
    }
  }
  return arguments;
}

}  // namespace

Reply ShuttingDown() { return Problem(503, "the server is shutting down: try again shortly"); }

std::string TimeText(double seconds) {
  const auto whole = static_cast<std::time_t>(seconds);
  std::tm utc{};
  std::string text(32, '\0');
  text.resize(std::strftime(text.data(), text.size(), "%FT%T", gmtime_r(&whole, &utc)));
  return std::format("{}.{:03}Z", text, static_cast<int>(1000 * (seconds - std::floor(seconds))));
}

RouteMatch FindRoute(const std::string& method, const std::string& path) {
  static const std::vector<Route> kRoutes = MakeRoutes();
  RouteMatch match;
  for (const Route& route : kRoutes) {
    std::optional<Arguments> arguments = Match(route.pattern, path);
    if (!arguments) continue;
    if (route.method == (method == "HEAD" ? "GET" : method)) return {&route, std::move(*arguments)};
    match.other_methods += (match.other_methods.empty() ? "" : ", ") + route.method;
  }
  return match;
}

}  // namespace quantplan
