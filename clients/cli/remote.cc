#include "clients/cli/remote.h"

#include <httplib.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "src/base/errors.h"
#include "src/base/files.h"

namespace quantplan::cli {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;
constexpr std::chrono::seconds kLongestOutage{60};

// The URL may have a path, as behind a proxy.
struct Connection {
  explicit Connection(const Remote& remote, size_t scheme_end)
      : client(remote.url.substr(0, remote.url.find('/', scheme_end))),
        root(remote.url.substr(std::min(remote.url.find('/', scheme_end), remote.url.size()))) {
    if (!client.is_valid()) throw InputError("--server '{}' is not an HTTP URL", remote.url);
    if (root.ends_with('/')) root.pop_back();
    if (!remote.token.empty()) client.set_bearer_token_auth(remote.token);
    client.set_connection_timeout(5);
    client.set_read_timeout(kLongestOutage);
    client.set_write_timeout(kLongestOutage);
  }

  httplib::Client client;
  std::string root;
};

Connection Connect(const Remote& remote) {
  const size_t scheme = remote.url.find("://");
  return Connection(remote, scheme == std::string::npos ? 0 : scheme + 3);
}

// A proxy's errors are not problem documents.
Reply ProblemIn(const httplib::Response& response) {
  if (response.get_header_value("Content-Type") == kProblemType)
    return {response.status, response.body, kProblemType};
  return Problem(500, std::format("the server answered {} {}", response.status, response.reason));
}

void Pause(std::chrono::seconds length, const ShouldStop& should_stop) {
  for (const auto end = Clock::now() + length; Clock::now() < end && !should_stop();)
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
}

// Asks again while the server is busy, and for a while if it has gone.
httplib::Response Insist(const std::function<httplib::Result()>& ask,
                         const ShouldStop& should_stop) {
  auto last_heard = Clock::now();
  while (!should_stop()) {
    httplib::Result result = ask();
    if (result && (result->status < 502 || result->status > 504)) return std::move(*result);
    if (result && result->has_header("Retry-After")) last_heard = Clock::now();
    if (Clock::now() - last_heard > kLongestOutage) {
      throw Refusal(500, "the server stopped answering: " +
                             (result ? result->reason : httplib::to_string(result.error())));
    }
    Pause(std::chrono::seconds(result ? result->get_header_value_u64("Retry-After", 1) : 1),
          should_stop);
  }
  throw Refusal(Cancelled().status, "the job was cancelled");
}

httplib::FormDataProvider FilePart(const std::string& part, const fs::path& path,
                                   const ShouldStop& should_stop) {
  if (!std::ifstream(path))
    throw InputError("cannot read {}: {}", path.string(), std::strerror(errno));
  httplib::FormDataProvider file = httplib::make_file_provider(part, path, "upload");
  file.provider = [read = file.provider, &should_stop](size_t offset, httplib::DataSink& sink) {
    return !should_stop() && read(offset, sink);
  };
  return file;
}

httplib::Response Submit(Connection& server, const Task& task, const ShouldStop& should_stop) {
  httplib::UploadFormDataItems fields;
  for (const auto& [name, value] : task.fields) fields.push_back({name, value});
  httplib::FormDataProviderItems files;
  for (const auto& [part, file] : task.files) {
    if (!is_directory(file.path)) files.push_back(FilePart(part, file.path, should_stop));
    for (const std::string& name : FilesUnder(file.path))
      files.push_back(FilePart(part + "/" + name, file.path / name, should_stop));
  }
  const httplib::Headers async = {{"Prefer", "respond-async"}};
  return Insist(
      [&] { return server.client.Post(server.root + "/" + task.kind, async, fields, files); },
      should_stop);
}

// Streams the body to a file, as a model may be larger than the memory. It goes on from what an
// earlier try has left there. The body of a refusal is kept in the response.
httplib::Result Download(Connection& server, const std::string& path, const fs::path& destination,
                         const ShouldStop& should_stop) {
  httplib::Headers headers;
  if (exists(destination)) headers = {{"Range", std::format("bytes={}-", file_size(destination))}};
  std::ofstream file;
  std::string refusal;
  const auto begin = [&](const httplib::Response& response) {
    if (response.status == 200) file.open(destination, std::ios::binary);
    if (response.status == 206) file.open(destination, std::ios::binary | std::ios::app);
    return file.good();
  };
  const auto append = [&](const char* data, size_t size) {
    if (file.is_open()) {
      file.write(data, static_cast<std::streamsize>(size));
    } else {
      refusal.append(data, size);
    }
    return file.good() && !should_stop();
  };
  httplib::Result result = server.client.Get(server.root + path, headers, begin, append);
  if (file.is_open()) file.close();
  if (!file) throw InputError("cannot write {}: {}", destination.string(), std::strerror(errno));
  if (result) result->body = refusal;
  return result;
}

Reply Collect(Connection& server, const std::string& job_path, const Task& task,
              const ShouldStop& should_stop, const Progress& progress) {
  nlohmann::json job;
  while (job["finished"].is_null()) {
    const httplib::Response response = Insist(
        [&] { return server.client.Get(server.root + job_path + "?wait=0.5"); }, should_stop);
    if (response.status != 200) return ProblemIn(response);
    job = nlohmann::json::parse(response.body);
    const nlohmann::json& now = job["progress"];
    if (progress && now.is_object())
      progress(now.value("stage", ""), now.value("done", 0), now.value("total", 0));
  }
  if (!job["error"].is_null()) return {job["error"]["status"], job["error"].dump(), kProblemType};
  for (const auto& [name, path] : job["files"].items()) {
    const fs::path file = task.output / fs::path(name).filename();
    const httplib::Response response =
        Insist([&] { return Download(server, path, file, should_stop); }, should_stop);
    if (response.status != 200 && response.status != 206) return ProblemIn(response);
  }
  return {200, ReadFile(task.output / FindTaskKind(task.kind).answer_file)};
}

}  // namespace

void Remote::Check() const try {
  Connection server = Connect(*this);
  const httplib::Result result = server.client.Get(server.root + "/targets");
  if (!result) throw InputError("cannot reach {}: {}", url, httplib::to_string(result.error()));
  if (result->status == 401) throw InputError("{} needs the right token: set QUANTPLAN_TOKEN", url);
  if (result->status != 200)
    throw InputError("{}: {}", url,
                     nlohmann::json::parse(ProblemIn(*result).body).value("detail", ""));
} catch (const std::invalid_argument& error) {  // As the library throws on an unknown scheme.
  throw InputError("{}", error.what());
}

Reply Remote::Run(const Task& task, const ShouldStop& should_stop, const Progress& progress) const {
  Connection server = Connect(*this);
  const httplib::Response accepted = Submit(server, task, should_stop);
  if (accepted.status != 202) return ProblemIn(accepted);
  const std::string job_path = accepted.get_header_value("Location");
  const auto remove = [&](Connection* at) { at->client.Delete(at->root + job_path); };
  const std::unique_ptr<Connection, decltype(remove)> at_the_end(&server, remove);
  return Collect(server, job_path, task, should_stop, progress);
}

}  // namespace quantplan::cli
