#include "net/ucx_transport.h"

#include <poll.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "net/interfaces.h"
#include "net/link/link.h"
#include "net/open_port.h"
#include "net/wakeup.h"

namespace estafet::net {
namespace {

// One frame, with room to spare for a header.
constexpr size_t kPreferredPayloadBytes = size_t{248} << 10U;
constexpr int kMaxLinksEachWay = 512;
// Callers that have not finished the handshake. The oldest gives way, so stalling ones cannot lock a real peer out.
constexpr int kMaxStrangers = 128;
constexpr int kAcceptsPerTurn = 16;
constexpr Duration kAcceptPause = std::chrono::milliseconds(200);
constexpr Duration kWarningInterval = std::chrono::seconds(5);
constexpr Duration kFarewellDuration = std::chrono::milliseconds(500);

void sleep_on(std::vector<pollfd>& descriptors, Time until) {
  const Time now = Clock::now();
  const int64_t nanoseconds = until > now ? std::chrono::nanoseconds(until - now).count() : 0;
  const timespec timeout{nanoseconds / std::nano::den, nanoseconds % std::nano::den};
  // Unused entries are left out, since there may be no more entries than the process may have descriptors.
  std::vector<pollfd> used;
  std::ranges::copy_if(descriptors, std::back_inserter(used), [](const pollfd& entry) { return entry.fd >= 0; });
  ppoll(used.data(), used.size(), &timeout, nullptr);
  for (auto next = used.begin(); pollfd& entry : descriptors) {
    if (entry.fd >= 0) entry = *next++;
  }
}

class DeafListener final : public TransportListener {
  void on_link_up(LinkId /*link*/) override {}
  void on_message(LinkId /*link*/, std::string_view /*header*/, std::span<const std::byte> /*payload*/) override {}
  void on_link_down(LinkId /*link*/, const std::string& /*reason*/) override {}
};

class UcxTransport final : public Transport {
 public:
  UcxTransport(const UcxTransportOptions& options, const LocalAddress& local)
      : listener_(local.bound, options.port),
        endpoint_{local.advertised, listener_.port()},
        context_{local.bound,
                 options.allowed_peers.empty() ? AllowList(local.networks) : AllowList::parse(options.allowed_peers),
                 {.secret = options.secret},
                 options.link_timeout,
                 UcxContext(local.interface, options.device_memory),
                 BufferPool(kNetworkFrameBytes)},
        device_memory_(options.device_memory) {
    Credentials& offered = context_.credentials;
    if (UcxChannel::can_connect(context_.ucx, /*with_shared_memory=*/true)) {
      offered.shared_memory_domain = shared_memory_domain();
    }
    offered.has_rdma =
        may_have_rdma(local.interface) && UcxChannel::can_connect(context_.ucx, /*with_shared_memory=*/false);
    if (offered.has_rdma) {
      warn_of_open_port("KV over RDMA", local.interface.name, "read KV as it passes, and send to this process",
                        "keep the fabric private, or set UCX_TLS=sysv");
    }
  }

  // Links that were closed get a moment to deliver.
  ~UcxTransport() override {
    std::erase_if(links_, [](const auto& entry) { return !entry.second.was_closed(); });
    accept_after_ = Time::max();
    DeafListener nobody;
    const Time deadline = Clock::now() + kFarewellDuration;
    while (!links_.empty() && Clock::now() < deadline) take_turn(nobody, deadline);
  }

  Endpoint endpoint() const override { return endpoint_; }
  size_t preferred_payload_bytes() const override { return kPreferredPayloadBytes; }

  void connect(LinkId link, const Endpoint& peer) override {
    ESTAFET_CHECK(!is_incoming(link) && !links_.contains(link));
    const bool full = std::distance(links_.begin(), links_.lower_bound(kIncomingLink)) >= kMaxLinksEachWay;
    Link& added = links_.try_emplace(link, link, context_, peer.to_string()).first->second;
    full ? added.end("this instance has too many links") : added.call(peer);
  }

  void close(LinkId link) override {
    if (const auto found = links_.find(link); found != links_.end()) found->second.close();
  }

  void send(LinkId link, std::string_view header, size_t payload_bytes,
            const std::function<void(std::byte*)>& fill) override {
    if (const auto found = links_.find(link); found != links_.end()) found->second.send(header, payload_bytes, fill);
  }

  bool has_room(LinkId link) const override {
    const auto found = links_.find(link);
    return found != links_.end() && found->second.has_room();
  }

  bool offers_device_memory() const override { return device_memory_; }

  void try_device_memory(DeviceBytes source, DeviceBytes destination) override {
    if (context_.ucx.get() == nullptr || (source.is_cuda && !context_.ucx.knows_cuda())) {
      fail(ErrorKind::kUnavailable, "UCX has no transport for it; see UCX_TLS");
    }
    UcxChannel::try_device_memory(context_.ucx, source, destination, context_.timeout);
  }

  bool moves_device_memory(LinkId link) const override {
    const auto found = links_.find(link);
    return found != links_.end() && found->second.moves_device_memory();
  }

  void send_from_device(LinkId link, uint64_t tag, DeviceBytes bytes, const Done& done) override {
    if (moves_device_memory(link)) links_.at(link).move_device_memory({UcxChannel::Way::kOut, tag, bytes, done});
  }

  void receive_on_device(LinkId link, uint64_t tag, DeviceBytes bytes, const Done& done) override {
    if (moves_device_memory(link)) links_.at(link).move_device_memory({UcxChannel::Way::kIn, tag, bytes, done});
  }

  void poll(TransportListener& listener, Duration timeout) override {
    const Time now = Clock::now();
    const Time deadline = now + std::clamp(timeout, Duration::zero(), Time::max() - now);
    while (!take_turn(listener, deadline) && Clock::now() < deadline) {
    }
  }

  void wake() override { wakeup_.raise(); }

 private:
  // Sleeps once and serves whatever is ready. Returns whether the user has news.
  bool take_turn(TransportListener& listener, Time deadline) {
    const bool accepting = Clock::now() >= accept_after_;
    if (!accepting) deadline = std::min(deadline, accept_after_);
    std::vector<pollfd> descriptors{{.fd = wakeup_.descriptor(), .events = POLLIN},
                                    {.fd = accepting ? listener_.descriptor() : -1, .events = POLLIN}};
    std::vector<Link*> watched;
    for (auto& [id, link] : links_) {
      watched.push_back(&link);
      for (const pollfd& descriptor : link.descriptors()) descriptors.push_back(descriptor);
      deadline = std::min(deadline, link.wake_time());
    }
    sleep_on(descriptors, deadline);

    bool has_news = descriptors[0].revents != 0;
    if (has_news) wakeup_.clear();
    for (size_t at = 2; Link* link : watched) {
      has_news |= link->advance({descriptors[at], descriptors[at + 1]}, listener);
      at += 2;
    }
    if (descriptors[1].revents != 0) accept_callers();
    return remove_ended_links(listener) || has_news;
  }

  void accept_callers() {
    try {
      for (int accepted = 0; accepted < kAcceptsPerTurn; ++accepted) {
        std::optional<SideListener::Caller> caller = listener_.accept();
        if (!caller) return;
        admit(std::move(*caller));
      }
    } catch (const Error& error) {
      accept_after_ = Clock::now() + kAcceptPause;
      warn_of_refusal(error.what());
    }
  }

  void admit(SideListener::Caller caller) {
    const std::string name = caller.address.to_string();
    if (!context_.allowed.allows(caller.address)) {
      caller.socket.send(Handshake::refusal(name + " is not on its allow-list of KV peers"));
      warn_of_refusal(fmt::format("{} is not on the allow-list of KV peers ({})", name, context_.allowed.to_string()));
      return;
    }
    std::vector<Link*> strangers;
    int callers = 0;
    for (auto& [id, link] : links_) {
      if (!is_incoming(id) || link.end_reason()) continue;
      ++callers;
      if (!link.has_data_plane()) strangers.push_back(&link);
    }
    if (callers >= kMaxLinksEachWay) {
      caller.socket.send(Handshake::refusal("it has too many links"));
      warn_of_refusal(name + ": this instance has too many links");
      return;
    }
    if (count_of(strangers) >= kMaxStrangers) {
      strangers.front()->end("it is slow to identify itself, and others are calling");
    }
    const LinkId id = next_incoming_++;
    links_.try_emplace(id, id, context_, name).first->second.answer(std::move(caller.socket));
  }

  bool remove_ended_links(TransportListener& listener) {
    bool has_news = false;
    for (auto entry = links_.begin(); entry != links_.end();) {
      const auto& [id, link] = *entry;
      if (!link.end_reason()) {
        ++entry;
        continue;
      }
      const auto ended = links_.extract(entry++);
      if (is_incoming(id) && !link.was_up()) {
        warn_of_refusal(*link.end_reason());
      } else if (!link.was_closed()) {
        has_news = true;
        listener.on_link_down(id, *link.end_reason());
      }
    }
    return has_news;
  }

  // Anyone who can reach the port can cause these, so only some are warnings.
  void warn_of_refusal(std::string_view reason) {
    const Time now = Clock::now();
    const bool loud = now >= warn_after_;
    if (loud) warn_after_ = now + kWarningInterval;
    write_log(loud ? LogLevel::kWarning : LogLevel::kDebug, "KV side channel: turned a caller away: {}",
              fmt::make_format_args(reason));
  }

  SideListener listener_;
  Endpoint endpoint_;
  LinkContext context_;
  bool device_memory_;
  Wakeup wakeup_;
  std::map<LinkId, Link> links_;
  LinkId next_incoming_ = kIncomingLink;
  Time accept_after_;
  Time warn_after_;
};

}  // namespace
}  // namespace estafet::net

namespace estafet {

std::unique_ptr<Transport> make_ucx_transport(const UcxTransportOptions& options) {
  return std::make_unique<net::UcxTransport>(options, net::find_local_address(options.host, net::list_interfaces()));
}

}  // namespace estafet
