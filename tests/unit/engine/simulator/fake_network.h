#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "engine/simulator/dice.h"
#include "net/transport.h"

namespace estafet {

// Links that keep their order, as the real ones do, but can be slow, break, or lose all that follows without a word.
class FakeNetwork {
 public:
  FakeNetwork(Dice& dice, const Time& now) : dice_(dice), now_(now) {}

  std::unique_ptr<Transport> attach(int port, size_t payload_bytes) {
    return std::make_unique<Node>(*this, port, payload_bytes);
  }

  // Each end loses what was on its way, and hears of it in its own time.
  void break_link() {
    if (End* end = pick()) {
      for (End* side : {end, end->other}) {
        side->inbox.clear();
        side->deaf = false;
        post(*side, {.kind = Packet::kDown});
        side->deaf = true;
      }
    }
  }

  void silence_link() {
    if (End* end = pick()) end->deaf = true;
  }

  void delay_link(Duration delay) {
    if (End* end = pick()) end->held_until = now_ + delay;
  }

  // Breaks what is silent, as keep-alives do in the end.
  void heal() {
    for (End& end : ends_) {
      if (!std::exchange(end.deaf, false)) continue;
      for (End* side : {&end, end.other}) post(*side, {.kind = Packet::kDown});
      end.deaf = true;
    }
  }

  int parcels_sent() const { return parcels_sent_; }

 private:
  struct Packet {
    enum Kind : uint8_t { kUp, kMessage, kDown } kind = kMessage;
    std::string header;
    std::vector<std::byte> payload;
    Time arrival;
  };

  struct End {
    End* other = nullptr;
    std::deque<Packet> inbox;
    bool deaf = false;
    bool open = true;
    Time held_until;
  };

  class Node final : public Transport {
   public:
    Node(FakeNetwork& network, int port, size_t payload_bytes)
        : network_(network), port_(port), payload_bytes_(payload_bytes) {
      network_.nodes_[port] = this;
    }

    ~Node() override {
      while (!links_.empty()) close(links_.begin()->first);
      network_.nodes_.erase(port_);
    }

    Endpoint endpoint() const override { return {"127.0.0.1", port_}; }
    size_t preferred_payload_bytes() const override { return payload_bytes_; }

    void connect(LinkId link, const Endpoint& peer) override {
      End& near = network_.ends_.emplace_back();
      End& far = network_.ends_.emplace_back();
      near.other = &far;
      far.other = &near;
      links_[link] = &near;
      const auto node = network_.nodes_.find(peer.port);
      if (node == network_.nodes_.end()) {
        network_.post(near, {.kind = Packet::kDown});
        return;
      }
      node->second->links_[kIncomingLink | network_.ends_.size()] = &far;
      for (End* end : {&near, &far}) network_.post(*end, {.kind = Packet::kUp});
    }

    void close(LinkId link) final {
      const auto entry = links_.extract(link);
      if (!entry) return;
      entry.mapped()->open = false;
      network_.post(*entry.mapped()->other, {.kind = Packet::kDown});
    }

    void send(LinkId link, std::string_view header, size_t payload_bytes,
              const std::function<void(std::byte*)>& fill) override {
      if (!links_.contains(link)) return;
      Packet packet{.header = std::string(header), .payload = std::vector<std::byte>(payload_bytes)};
      if (fill) {
        fill(packet.payload.data());
        ++network_.parcels_sent_;
      }
      network_.post(*links_.at(link)->other, std::move(packet));
    }

    bool has_room(LinkId link) const override {
      return links_.contains(link) && links_.at(link)->other->inbox.size() < 4;
    }

    void poll(TransportListener& listener, Duration /*timeout*/) override {
      for (auto next = links_.begin(); next != links_.end();) {
        const auto [link, end] = *next++;
        while (end->open && !end->inbox.empty() &&
               std::max(end->inbox.front().arrival, end->held_until) <= network_.now_) {
          const Packet packet = std::move(end->inbox.front());
          end->inbox.pop_front();
          if (packet.kind == Packet::kUp) listener.on_link_up(link);
          if (packet.kind == Packet::kMessage) listener.on_message(link, packet.header, packet.payload);
          if (packet.kind != Packet::kDown) continue;
          close(link);
          listener.on_link_down(link, "the link is down");
        }
      }
    }

    void wake() override {}

   private:
    FakeNetwork& network_;
    int port_;
    size_t payload_bytes_;
    std::map<LinkId, End*> links_;
  };

  void post(End& end, Packet packet) {
    packet.arrival = now_ + dice_.milliseconds(20);
    if (!end.deaf) end.inbox.push_back(std::move(packet));
  }

  End* pick() {
    std::vector<End*> open;
    for (End& end : ends_) {
      if (end.open) open.push_back(&end);
    }
    return open.empty() ? nullptr : open[dice_.between(0, count_of(open) - 1)];
  }

  Dice& dice_;
  const Time& now_;
  std::map<int, Node*> nodes_;
  std::deque<End> ends_;
  int parcels_sent_ = 0;
};

}  // namespace estafet
