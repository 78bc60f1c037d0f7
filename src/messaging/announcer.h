#pragma once

#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "base/endpoint.h"
#include "messaging/registration.h"
#include "messaging/socket.h"

namespace estafet::messaging {

// Sends registrations to a proxy every three seconds for as long as it lives. The proxy may start later, or restart.
class Announcer {
 public:
  Announcer(const Endpoint& proxy, const std::vector<Registration>& registrations);

 private:
  void run(const std::stop_token& stop);

  Endpoint proxy_;
  std::vector<std::string> messages_;
  Socket socket_;
  std::jthread thread_;
};

}  // namespace estafet::messaging
