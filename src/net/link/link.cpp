#include "net/link/link.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace estafet::net {
namespace {

constexpr size_t kMaxPeerNameBytes = 260;
// A peer that has proved itself is there, but may be starting dozens of links at once on a busy machine.
constexpr int kTimeoutsForDataPlane = 3;
constexpr int kStepsPerTurn = 4;
// Enough to take in all that a peer can have sent before it went.
constexpr int kStepsToDrain = 8 * kWindowFrames;
// UCX cannot sleep while the peer is halfway through writing a frame. That takes microseconds unless the peer has
// been stopped, so the retries start at once and then thin out.
constexpr Duration kEagerRetryDuration = std::chrono::microseconds(50);
constexpr Duration kMaxRetryInterval = std::chrono::milliseconds(250);
// A link that was busy lately also looks without being woken, so a missed wake-up costs a moment and not a transfer.
constexpr Duration kWatchfulAfterTraffic = std::chrono::seconds(10);
// Within a transfer through shared memory, the next frame is due sooner than a sleep and a wake-up would be over.
constexpr size_t kBulkFrameBytes = size_t{16} << 10U;
constexpr Duration kAwakeAfterBulk = std::chrono::microseconds(200);
// Not every transport of a GPU's memory can wake us.
constexpr Duration kDeviceMoveInterval = std::chrono::microseconds(200);

}  // namespace

Link::Link(LinkId id, LinkContext& context, std::string_view peer_name)
    : id_(id),
      context_(context),
      peer_name_(peer_name.substr(0, kMaxPeerNameBytes)),
      deadline_(Clock::now() + context.timeout) {}

void Link::call(const Endpoint& peer) {
  try {
    dialer_.emplace(peer, context_.source, context_.allowed);
    dial();
  } catch (const Error& error) {
    end(error.what());
  }
}

void Link::answer(SideSocket socket) { begin_handshake(std::move(socket), Role::kCallee); }

void Link::send(std::string_view header, size_t payload_bytes, const std::function<void(std::byte*)>& fill) {
  if (!is_open()) return;
  if (const char* objection = stream_->objection(header.size(), payload_bytes)) {
    end(objection);
    return;
  }
  stream_->send(header, payload_bytes, fill);
  post_frames();
}

void Link::move_device_memory(UcxChannel::DeviceMove move) {
  ucx_channel_->post(std::move(move));
  armed_ = false;
  retry_at_ = {};
  moved_at_ = Clock::now();
}

// The peer answers the goodbye by hanging up. Until then, ending the channel could lose what it has not yet read.
void Link::close() {
  if (was_closed_) return;
  if (is_open()) {
    deadline_ = Clock::now() + context_.timeout;
    stream_->finish();
    post_frames();
  } else {
    end("closed");
  }
  was_closed_ = true;
}

void Link::end(std::string_view reason) {
  if (!end_reason_) end_reason_ = fmt::format("{}: {}", peer_name_, reason);
}

Link::Descriptors Link::descriptors() const {
  Descriptors wanted{{{.fd = -1, .events = POLLIN}, {.fd = -1, .events = POLLIN}}};
  if (socket_) {
    wanted[0].fd = socket_->descriptor();
    if (socket_->has_unsent() || (socket_channel_ && socket_channel_->wants_room())) wanted[0].events |= POLLOUT;
  } else if (dialer_) {
    wanted[0].fd = dialer_->descriptor();
  }
  if (stream_ && ucx_channel_ && armed_) wanted[1].fd = ucx_channel_->descriptor();
  return wanted;
}

Time Link::wake_time() const {
  if (end_reason_) return {};
  return !stream_ ? deadline_ : std::min(deadline_, retry_at_);
}

bool Link::advance(const Descriptors& ready, TransportListener& listener) {
  if (end_reason_) return false;
  listener_ = &listener;
  has_news_ = false;
  const bool had_room = has_room();
  if (ready[0].revents != 0 && !socket_channel_) {
    try {
      socket_ ? advance_side_channel() : dial();
    } catch (const Error& error) {
      if (stream_ && ucx_channel_) advance_ucx_channel(kStepsToDrain);
      end(error.what());
    }
  }
  if (socket_channel_) {
    if (ready[0].revents != 0 || Clock::now() >= retry_at_) advance_socket_channel();
  } else if (stream_ && (!armed_ || ready[1].revents != 0 || Clock::now() >= retry_at_)) {
    advance_ucx_channel(kStepsPerTurn);
  }
  if (Clock::now() >= deadline_) {
    end(fmt::format("no answer {} within {:g} s", stream_ && ucx_channel_ ? "over UCX" : "on the side channel",
                    to_seconds(context_.timeout) * (ucx_channel_ || stream_ ? kTimeoutsForDataPlane : 1)));
  }
  return has_news_ || (has_room() && !had_room);
}

void Link::dial() {
  if (std::optional<SideSocket> socket = dialer_->next()) begin_handshake(std::move(*socket), Role::kCaller);
}

void Link::begin_handshake(SideSocket socket, Role role) {
  socket_ = std::move(socket);
  handshake_.emplace(role, context_.credentials);
  socket_->send(handshake_->take_output());
}

void Link::advance_side_channel() {
  try {
    handshake_->receive(socket_->receive());
    open_data_plane();
    socket_->send(handshake_->take_output());
  } catch (const Error&) {
    socket_->send(handshake_->take_output());
    if (handshake_->greeted() || !dialer_ || !dialer_->has_more()) throw;
    dial();
  }
}

void Link::open_data_plane() {
  if (handshake_->hands_over_socket()) {
    deadline_ = Clock::now() + kTimeoutsForDataPlane * context_.timeout;
    socket_->send(handshake_->take_output());
    socket_channel_.emplace(*socket_, handshake_->make_cipher(), handshake_->take_rest(), context_.buffers);
    stream_.emplace(context_.buffers, handshake_->link_key(), kNetworkFrameBytes);
    return post_frames();
  }
  if (handshake_->wants_address()) {
    deadline_ = Clock::now() + kTimeoutsForDataPlane * context_.timeout;
    ucx_channel_.emplace(context_.ucx, [this](const Frame& frame) { on_frame(frame); });
    handshake_->give_address(ucx_channel_->address(handshake_->carrier() == Carrier::kSharedMemory));
  }
  if (stream_ || !handshake_->peer_address()) return;
  ucx_channel_->connect(*handshake_->peer_address());
  by_shared_memory_ = ucx_channel_->uses_shared_memory();
  stream_.emplace(context_.buffers, handshake_->link_key(),
                  by_shared_memory_ ? kSharedMemoryFrameBytes : kNetworkFrameBytes);
  post_frames();
}

void Link::advance_ucx_channel(int max_steps) {
  armed_ = false;
  int steps = 0;
  while (steps < max_steps && !end_reason_ && ucx_channel_->progress()) ++steps;
  const Time now = Clock::now();
  retry_at_ = {};
  if (steps < max_steps && now >= awake_until_) armed_ = ucx_channel_->arm();
  if (armed_) retry_at_ = now < watchful_until_ ? now + kMaxRetryInterval : Time::max();
  if (armed_ || steps > 0 || now < awake_until_) {
    stalled_since_.reset();
  } else {
    if (!stalled_since_) stalled_since_ = now;
    const Duration stalled = now - *stalled_since_;
    if (stalled > kEagerRetryDuration) retry_at_ = now + std::min(stalled, kMaxRetryInterval);
  }
  if (ucx_channel_->has_moves()) {
    retry_at_ = std::min(retry_at_, now + std::clamp((now - moved_at_) / 8, kDeviceMoveInterval, kMaxRetryInterval));
  }
  for (const UcxChannel::DeviceMove& move : ucx_channel_->take_finished_moves()) {
    has_news_ = true;
    if (is_open()) move.done();
  }
  if (const char* failure = ucx_channel_->failure()) end(fmt::format("the peer is lost ({})", failure));
}

// Frames may wait in the channel's own buffers, where no descriptor shows them.
void Link::advance_socket_channel() {
  retry_at_ = {};
  for (int step = 0; step < kStepsPerTurn && !end_reason_; ++step) {
    std::optional<Frame> frame;
    try {
      frame = socket_channel_->next_frame();
    } catch (const Error& error) {
      return end(error.what());
    }
    if (!frame) {
      retry_at_ = Time::max();
      break;
    }
    on_frame(*frame);
  }
  socket_channel_->flush();
}

void Link::on_frame(const Frame& frame) {
  if (end_reason_) return;
  std::optional<Message> message;
  try {
    message = stream_->receive(frame);
  } catch (const Error& error) {
    end(error.what());
    return;
  }
  note_traffic(frame);
  post_frames();
  if (!was_up_) {
    const char* way = by_shared_memory_ ? "shared memory" : "RDMA";
    log_debug("KV to and from {} travels by {}", peer_name_, socket_channel_ ? "TCP" : way);
    was_up_ = has_news_ = true;
    deadline_ = Time::max();
    listener_->on_link_up(id_);
  }
  if (message && is_open()) {
    has_news_ = true;
    listener_->on_message(id_, message->header, message->payload);
  }
  if (stream_->peer_finished()) end("the peer closed the link");
}

void Link::post_frames() {
  while (std::optional<Frame> frame = stream_->next_frame()) {
    note_traffic(*frame);
    socket_channel_ ? socket_channel_->post(std::move(*frame)) : ucx_channel_->post(std::move(*frame));
  }
}

void Link::note_traffic(const Frame& frame) {
  if (socket_channel_) return;
  armed_ = false;
  retry_at_ = {};
  watchful_until_ = Clock::now() + kWatchfulAfterTraffic;
  if (by_shared_memory_ && frame.data.size() >= kBulkFrameBytes) awake_until_ = Clock::now() + kAwakeAfterBulk;
}

}  // namespace estafet::net
