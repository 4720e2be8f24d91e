#include "server/guard.h"

#include <arpa/inet.h>
#include <openssl/crypto.h>
#include <unistd.h>

#include <array>

#include "src/base/errors.h"
#include "src/base/text.h"

namespace quantplan {
namespace {

// From "name:port" or "[::1]:port".
std::string NameIn(const std::string& authority) {
  return LowerCase(authority.starts_with('[') ? authority.substr(1, authority.find(']') - 1)
                                              : authority.substr(0, authority.find(':')));
}

bool IsLoopback(const std::string& name) {
  in_addr address{};
  return name == "localhost" || name == "::1" ||
         (inet_pton(AF_INET, name.c_str(), &address) == 1 &&
          ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

}  // namespace

Guard::Guard(const ServerSettings& settings) : token_(Trim(settings.token)) {
  for (const std::string& host : settings.allowed_hosts) {
    if (host.find('/') != std::string::npos)
      throw InputError("--allow-host '{}': expected a name alone, such as example.org", host);
    allowed_names_.insert(NameIn(host));
  }
  if (IsLoopback(LowerCase(settings.host))) return;
  if (token_.empty()) {
    throw InputError("--host {} lets other machines in, so it needs a token: set QUANTPLAN_TOKEN",
                     settings.host);
  }
  std::array<char, 256> machine{};
  gethostname(machine.data(), machine.size() - 1);
  own_names_ = {LowerCase(settings.host), LowerCase(machine.data())};
}

void Guard::CheckSite(const std::string& host, const std::string& origin,
                      const std::string& local_address) const {
  const std::string name = NameIn(host);
  const bool own = IsLoopback(name) || own_names_.contains(name) || name == local_address ||
                   "::ffff:" + name == local_address;
  if (!host.empty() && !own && !allowed_names_.contains(name)) {
    throw Refusal(403, std::format("the Host '{}' is not this server's. If it should be, start "
                                   "the server with --allow-host",
                                   host));
  }
  if (origin.empty()) return;
  const size_t scheme = origin.find("://");
  const std::string site = scheme == std::string::npos ? "null" : origin.substr(scheme + 3);
  // A proxy may have rewritten the Host.
  if (LowerCase(site) != LowerCase(host) && !allowed_names_.contains(NameIn(site)))
    throw Refusal(403, std::format("pages from '{}' may not use this server", origin));
}

void Guard::CheckToken(const std::string& authorization) const {
  if (token_.empty()) return;
  constexpr std::string_view kScheme = "bearer ";
  if (!LowerCase(authorization).starts_with(kScheme))
    throw Refusal(401, "this server needs a token: send 'Authorization: Bearer TOKEN'");
  const std::string_view given = Trim(std::string_view(authorization).substr(kScheme.size()));
  if (given.size() != token_.size() ||
      CRYPTO_memcmp(given.data(), token_.data(), given.size()) != 0)
    throw Refusal(401, "the token is wrong");
}

}  // namespace quantplan
