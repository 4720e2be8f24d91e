#include "server/server.h"

#include "server/clock.h"
#include "server/guard.h"
#include "server/listener.h"
#include "server/routes.h"
#include "server/transfer.h"
#include "src/base/errors.h"

namespace quantplan {
namespace {

using Clock = std::chrono::steady_clock;
using Handling = httplib::Server::HandlerResponse;

constexpr const char* kContentPolicy =
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "frame-ancestors 'none'";

// The library hands its own request to handlers as const, and goes on to act on what is in it.
httplib::Request& Editable(const httplib::Request& request) {
  return const_cast<httplib::Request&>(request);
}

// From the raw query, since the library's map of it forgets the order of repeated pins.
Fields QueryOf(const httplib::Request& request) {
  Fields fields;
  const size_t question = request.target.find('?');
  std::istringstream query(question == std::string::npos ? ""
                                                         : request.target.substr(question + 1));
  for (std::string pair; std::getline(query, pair, '&');) {
    const size_t equals = std::min(pair.find('='), pair.size());
    if (pair.empty()) continue;
    fields.emplace_back(
        httplib::decode_query_component(pair.substr(0, equals)),
        httplib::decode_query_component(pair.substr(std::min(equals + 1, pair.size()))));
  }
  return fields;
}

Call CallOf(const httplib::Request& request) {
  Call call{QueryOf(request), false, [] { return Listener::Current().ClientHasGone(); }};
  for (size_t i = 0; i < request.get_header_value_count("Prefer"); ++i) {
    const std::string wishes = request.get_header_value("Prefer", "", i);
    call.prefers_async |= strcasestr(wishes.c_str(), "respond-async") != nullptr;
  }
  return call;
}

Reply NoRoute(const httplib::Request& request, const RouteMatch& match) {
  if (match.other_methods.empty())
    return Problem(404, "there is no such route: /openapi.json lists them");
  Reply reply = Problem(405, request.path + " takes " + match.other_methods);
  reply.headers["Allow"] = match.other_methods;
  return reply;
}

}  // namespace

class Server::Http {
 public:
  Http(ServerSettings settings, Log log) : guard_(settings), log_(std::move(log)), http_(settings) {
    if (settings.data.empty()) settings.data = temporary_.emplace() / "data";
    service.emplace(settings);
    Configure();
    port = settings.port;
    if (port == 0) port = http_.bind_to_any_port(settings.host);
    if (settings.port == 0 ? port < 0 : !http_.bind_to_port(settings.host, port)) {
      throw InputError(
          "cannot listen on {}:{}: the port is taken, or the address is not this machine's",
          settings.host, settings.port);
    }
    listener_ = std::jthread([this] { http_.listen_after_bind(); });
    http_.wait_until_ready();
  }

  ~Http() {
    service->draining = service->out_of_time = true;
    service->jobs.Drain();
    http_.Close(ShuttingDown());
  }

  [[nodiscard]] bool HasWorkUnderWay() {
    return service->callers > 0 || service->jobs.Count(JobState::kRunning) > 0 || http_.IsSending();
  }

 private:
  void Configure() {
    http_.set_expect_100_continue_handler([this](const auto& request, auto& response) {
      return Refuse(request, FindRoute(request.method, request.path), response) ? response.status
                                                                                : 100;
    });
    // Left to itself, the library would read into memory the body of a request that needs none.
    http_.set_pre_routing_handler([this](const auto& request, auto& response) {
      // The library takes whatever follows a POST or DELETE without a length for its body.
      if (request.method != "GET" && !request.has_header("Content-Length"))
        response.set_header("Connection", "close");
      const RouteMatch match = FindRoute(request.method, request.path);
      if (Refuse(request, match, response)) return Handling::Handled;
      if (match.route->takes_body) return Handling::Unhandled;
      Send(Answer(match, CallOf(request)), Editable(request), response);
      return Handling::Handled;
    });
    for (const TaskKind& kind : TaskKinds()) {
      http_.Post("/" + kind.name, [this](const httplib::Request& request,
                                         httplib::Response& response,
                                         const httplib::ContentReader& reader) {
        Call call = CallOf(request);
        call.receive = [&](const TaskKind& kind, Upload& upload) {
          Receive(request, reader, kind, upload);
        };
        Send(Answer(FindRoute(request.method, request.path), call), Editable(request), response);
      });
    }
    http_.set_error_handler([this](const httplib::Request& request, httplib::Response& response) {
      if (std::optional<Reply> problem = BetterProblem(response))
        Send(std::move(*problem), Editable(request), response);
    });
    http_.set_logger([this](const auto& request, const auto& reply) { Record(request, reply); });
    http_.set_default_headers({{"Content-Security-Policy", kContentPolicy},
                               {"X-Content-Type-Options", "nosniff"},
                               {"Cache-Control", "no-store"}});
    http_.set_payload_max_length(service->settings.largest_upload);
  }

  // The library's own errors have no body, and a request that was cut off only looks malformed.
  [[nodiscard]] std::optional<Reply> BetterProblem(const httplib::Response& response) const {
    if (std::optional<Reply> refusal = Listener::Current().WhyCutOff()) return refusal;
    if (!response.body.empty()) return std::nullopt;
    if (response.status == 413) return TooLarge();
    return Problem(response.status, httplib::status_message(response.status));
  }

  [[nodiscard]] Reply TooLarge() const {
    return Problem(413, std::format("the request is larger than this server's limit of {} bytes, "
                                    "which `serve --max-upload` sets",
                                    service->settings.largest_upload));
  }

  // The answer to a request that its headers alone rule out.
  std::optional<Reply> CheckHeaders(httplib::Request& request, const RouteMatch& match) const try {
    guard_.CheckSite(request.get_header_value("Host"), request.get_header_value("Origin"),
                     request.local_addr);
    if (!match.route || !match.route->is_public)
      guard_.CheckToken(request.get_header_value("Authorization"));
    if (!match.route) return NoRoute(request, match);
    if (request.get_header_value_u64("Content-Length") > service->settings.largest_upload)
      return TooLarge();
    return match.route->takes_body ? CheckCodings(request) : std::nullopt;
  } catch (const Refusal& refusal) {
    return ProblemOf(refusal);
  }

  // Answers such a request, and tells whether it did.
  bool Refuse(const httplib::Request& request, const RouteMatch& match,
              httplib::Response& response) const {
    const std::optional<Reply> refusal = CheckHeaders(Editable(request), match);
    if (refusal) Send(*refusal, Editable(request), response);
    return refusal.has_value();
  }

  void Receive(const httplib::Request& request, const httplib::ContentReader& reader,
               const TaskKind& kind, Upload& upload) const {
    const auto begin = [&](const httplib::FormData& part) {
      upload.Begin(part.name);
      return true;
    };
    const auto append = [&](const char* data, size_t size) {
      upload.Append({data, size});
      return true;
    };
    const bool in_parts = request.is_multipart_form_data();
    if (!in_parts) upload.Begin(kind.file_parts[0]);
    if (!(in_parts ? reader(begin, append) : reader(append)))
      throw InputError("the body is missing, cut short or malformed");
  }

  Reply Answer(const RouteMatch& match, const Call& call) try {
    return match.route->answer(*service, call, match.arguments);
  } catch (const std::exception& error) {
    return ProblemOf(error);
  }

  void Record(const httplib::Request& request, const httplib::Response& response) {
    const double seconds = SecondsSince(request.start_time_);
    const Route* route = FindRoute(request.method, request.path).route;
    service->metrics.CountRequest(route ? route->method + " " + route->pattern : "other",
                                  response.status, seconds);
    const std::string job = response.get_header_value("Location");
    log_(std::format("{} {} {} {} {} {:.1f}ms{}{}", TimeText(Now()), request.remote_addr,
                     request.method, request.path, response.status, 1000 * seconds,
                     job.empty() ? "" : " ", job));
  }

  Guard guard_;
  Log log_;
  std::optional<ScratchFolder> temporary_;

 public:
  std::optional<Service> service;
  int port = 0;

 private:
  // Last, so that every request has ended before the service does.
  Listener http_;
  std::jthread listener_;
};

Server::Server(const ServerSettings& settings, const Log& log)
    : http_(std::make_unique<Http>(settings, log)) {}

Server::~Server() = default;

int Server::port() const { return http_->port; }

void Server::Drain(const ShouldStop& should_stop) {
  Service& service = *http_->service;
  service.draining = true;
  service.jobs.Drain();
  const auto start = Clock::now();
  const auto go_on = [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    return !should_stop() && SecondsSince(start) < service.settings.drain_seconds;
  };
  while (http_->HasWorkUnderWay() && go_on()) {
  }
}

}  // namespace quantplan
