#include "server/server.h"

#include <httplib.h>

#include <fstream>

#include "server/routes.h"
#include "src/base/errors.h"
#include "src/base/files.h"

namespace quantplan {
namespace {

constexpr size_t kLargestBody = size_t{1} << 30;
constexpr size_t kLongestField = 1 << 16;

// Streams the files of a request to disk, under names of our own.
class Upload {
 public:
  explicit Upload(const Route& route) : route_(route) {}

  // False if the body could not be read to its end.
  bool Receive(const httplib::Request& request, const httplib::ContentReader& reader) {
    // The raw query, since the library's map of it forgets the order of repeated pins.
    const size_t question = request.target.find('?');
    std::istringstream query(question == std::string::npos ? ""
                                                           : request.target.substr(question + 1));
    for (std::string pair; std::getline(query, pair, '&');) {
      const size_t equals = std::min(pair.find('='), pair.size());
      if (pair.empty()) continue;
      call_.fields.emplace_back(
          httplib::decode_query_component(pair.substr(0, equals)),
          httplib::decode_query_component(pair.substr(std::min(equals + 1, pair.size()))));
    }
    const auto append = [&](const char* data, size_t size) { return Append({data, size}); };
    const auto begin = [&](const httplib::FormData& part) { return Begin(part.name); };
    const bool whole = request.is_multipart_form_data()
                           ? reader(begin, append)
                           : Begin(route_.file_parts[0]) && reader(append);
    Close();
    return whole;
  }

  // Throws if a part was refused. The body is read to its end first, so that the client sees why.
  [[nodiscard]] const Call& call() const {
    if (!refusal_.empty()) throw InputError("{}", refusal_);
    if (disk_failed_) throw std::runtime_error("cannot store the upload");
    return call_;
  }

 private:
  void Close() {
    if (!file_.is_open()) return;
    file_.close();
    disk_failed_ |= file_.fail();
  }

  bool Begin(const std::string& name) {
    Close();
    if (std::ranges::count(route_.file_parts, name) == 0) {
      call_.fields.emplace_back(name, "");
      return true;
    }
    if (!call_.files.emplace(name, folder_ / name).second)
      refusal_ = std::format("the part '{}' is sent twice", name);
    file_.open(folder_ / name, std::ios::binary);
    disk_failed_ |= !file_.is_open();
    return !disk_failed_;
  }

  bool Append(std::string_view bytes) {
    if (file_.is_open()) {
      file_ << bytes;
    } else if (auto& [name, value] = call_.fields.back();
               value.size() + bytes.size() <= kLongestField) {
      value += bytes;
    } else {
      refusal_ =
          std::format("the part '{}' is too long for an option, and is none of the files", name);
    }
    return true;
  }

  const Route& route_;
  ScratchFolder folder_;
  std::ofstream file_;
  Call call_;
  std::string refusal_;
  bool disk_failed_ = false;
};

void Send(const Reply& reply, httplib::Response& response) {
  response.status = reply.status;
  response.set_content(reply.body, reply.content_type);
}

Reply Answer(const Route& route, const httplib::Request& request, const httplib::Response& response,
             const httplib::ContentReader& reader) try {
  Upload upload(route);
  const bool whole = upload.Receive(request, reader);
  if (!whole && response.status == 413) return Problem(413, "the request is larger than 1 GiB");
  const Call& call = upload.call();
  return whole ? route.answer(call) : Problem(400, "the body is missing, cut short or malformed");
} catch (const std::invalid_argument& error) {
  return Problem(400, error.what());
} catch (const std::exception& error) {
  return Problem(500, error.what());
}

}  // namespace

struct Server::Http : httplib::Server {};

Server::Server(const std::string& host, int port, const Log& log)
    : http_(std::make_unique<Http>()), port_(port) {
  for (const Route& route : Routes()) {
    http_->Post(route.path, [&route](const httplib::Request& request, httplib::Response& response,
                                     const httplib::ContentReader& reader) {
      Send(Answer(route, request, response, reader), response);
    });
  }
  http_->set_error_handler([](const httplib::Request& request, httplib::Response& response) {
    if (!response.body.empty()) return;
    if (response.status == 404 && std::ranges::count(Routes(), request.path, &Route::path) > 0) {
      response.set_header("Allow", "POST");
      Send(Problem(405, request.path + " takes POST"), response);
    } else {
      Send(Problem(response.status, response.status == 404
                                        ? "the routes are POST /plan and POST /solve"
                                        : httplib::status_message(response.status)),
           response);
    }
  });
  http_->set_logger([log](const httplib::Request& request, const httplib::Response& response) {
    log(std::format("{} {} {}", request.method, request.path, response.status));
  });
  http_->set_payload_max_length(kLargestBody);
  // The library's default also sets SO_REUSEPORT, which lets two servers share a port unnoticed.
  http_->set_socket_options([](socket_t socket) {
    const int yes = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
  });
  if (port == 0) port_ = http_->bind_to_any_port(host);
  if (port == 0 ? port_ < 0 : !http_->bind_to_port(host, port)) {
    throw InputError(
        "cannot listen on {}:{}: the port is taken, or the address is not this machine's", host,
        port);
  }
}

Server::~Server() = default;

void Server::Run() { http_->listen_after_bind(); }

void Server::Stop() {
  http_->wait_until_ready();
  http_->stop();
}

}  // namespace quantplan
