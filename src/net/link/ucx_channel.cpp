#include "net/link/ucx_channel.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <utility>

#include "base/blocked_signals.h"
#include "base/error.h"
#include "base/files.h"

namespace estafet::net {
namespace {

constexpr unsigned kFrameMessageId = 0;
// A forced close needs no word from the peer and ends in a few steps. The limit is for a UCX that thinks otherwise.
constexpr int kMaxClosingSteps = 1000;

void require_ucx(ucs_status_t status, const char* action) {
  if (status != UCS_OK) fail(ErrorKind::kUnavailable, "UCX cannot {}: {}", action, ucs_status_string(status));
}

// UCX aborts the process if descriptors run out while it sets a worker up. It needs about ten.
void require_spare_descriptors() {
  std::array<FileDescriptor, 48> spares;
  for (FileDescriptor& spare : spares) {
    spare = FileDescriptor(eventfd(0, EFD_CLOEXEC));
    if (!spare) fail(ErrorKind::kOverloaded, "this process is short of file descriptors: raise `ulimit -n`");
  }
}

}  // namespace

UcxChannel::UcxChannel(const UcxContext& context, Receiver receiver) : receiver_(std::move(receiver)) {
  require_spare_descriptors();
  const BlockedSignals blocked;
  const ucp_worker_params_t params{.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                   .thread_mode = UCS_THREAD_MODE_SERIALIZED};
  ucp_worker_h worker = nullptr;
  require_ucx(ucp_worker_create(context.get(), &params, &worker), "create a worker");
  worker_.reset(worker);
  const ucp_am_handler_param_t handler{
      .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
      .id = kFrameMessageId,
      .cb = on_frame,
      .arg = this};
  require_ucx(ucp_worker_set_am_recv_handler(worker, &handler), "receive messages");
  require_ucx(ucp_worker_get_efd(worker, &descriptor_), "wait for events");
}

UcxChannel::~UcxChannel() {
  receiver_ = nullptr;
  if (endpoint_ == nullptr) return;
  for (const DeviceMove& move : moves_) {
    if (move.request == nullptr) continue;
    ucp_request_cancel(worker_.get(), move.request);
    posted_.push_back({.request = move.request});
  }
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
  void* closing = ucp_ep_close_nbx(endpoint_, &params);
  if (UCS_PTR_IS_PTR(closing)) posted_.push_back({.request = closing});
  for (int step = 0; step < kMaxClosingSteps && !posted_.empty(); ++step) {
    ucp_worker_progress(worker_.get());
    retire_posted();
  }
  for (const Posted& posted : posted_) ucp_request_free(posted.request);
}

bool UcxChannel::can_connect(const UcxContext& context, bool with_shared_memory) {
  if (context.get() == nullptr) return false;
  try {
    const UcxChannel callee(context, nullptr);
    UcxChannel caller(context, nullptr);
    caller.connect(callee.address(with_shared_memory));
    return !with_shared_memory || caller.uses_shared_memory();
  } catch (const Error&) {
    return false;
  }
}

void UcxChannel::try_device_memory(const UcxContext& context, DeviceBytes source, DeviceBytes destination,
                                   Duration patience) {
  std::array ends{UcxChannel(context, nullptr), UcxChannel(context, nullptr)};
  ends[0].connect(ends[1].address(/*with_shared_memory=*/true));
  ends[1].connect(ends[0].address(/*with_shared_memory=*/true));
  ends[0].post(DeviceMove{.way = Way::kOut, .bytes = source});
  ends[1].post(DeviceMove{.way = Way::kIn, .bytes = destination});
  const Time deadline = Clock::now() + patience;
  do {
    if (Clock::now() > deadline) fail(ErrorKind::kUnavailable, "UCX did not finish in {:g} s", to_seconds(patience));
    for (UcxChannel& end : ends) {
      end.progress();
      end.take_finished_moves();
      require_ucx(end.status_, "move a GPU's memory");
    }
  } while (std::ranges::any_of(ends, &UcxChannel::has_moves));
}

std::string UcxChannel::address(bool with_shared_memory) const {
  ucp_worker_attr_t attributes{.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS | UCP_WORKER_ATTR_FIELD_ADDRESS_FLAGS};
  if (!with_shared_memory) attributes.address_flags = UCP_WORKER_ADDRESS_FLAG_NET_ONLY;
  require_ucx(ucp_worker_query(worker_.get(), &attributes), "give its address");
  std::string address(reinterpret_cast<const char*>(attributes.address), attributes.address_length);
  ucp_worker_release_address(worker_.get(), attributes.address);
  return address;
}

void UcxChannel::connect(const std::string& peer_address) {
  require_spare_descriptors();
  const auto on_failure = [](void* self, ucp_ep_h, ucs_status_t status) {
    static_cast<UcxChannel*>(self)->note(status);
  };
  const ucp_ep_params_t params{.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                             UCP_EP_PARAM_FIELD_ERR_HANDLER,
                               .address = reinterpret_cast<const ucp_address_t*>(peer_address.data()),
                               .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                               .err_handler = {on_failure, this}};
  ucp_ep_h endpoint = nullptr;
  require_ucx(ucp_ep_create(worker_.get(), &params, &endpoint),
              "reach the peer (UCX_TLS=tcp on either side uses a plain connection)");
  endpoint_ = endpoint;
}

bool UcxChannel::uses_shared_memory() const {
  ucp_transport_entry_t lane{};
  ucp_ep_attr_t attributes{.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS, .transports = {&lane, 1, sizeof lane}};
  require_ucx(ucp_ep_query(endpoint_, &attributes), "name its transport");
  return lane.device_name != nullptr && std::string_view(lane.device_name) == "memory";
}

void UcxChannel::post(Frame frame) {
  if (status_ != UCS_OK) return;
  // Eager messages keep their order, and are read where they land.
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_AM_SEND_FLAG_EAGER};
  Posted& posted = posted_.emplace_back(Posted{std::move(frame)});
  const Frame& kept = posted.frame;
  posted.request = ucp_am_send_nbx(endpoint_, kFrameMessageId, &kept.head, sizeof kept.head, kept.data.data(),
                                   kept.data.size(), &params);
  if (UCS_PTR_IS_PTR(posted.request)) return;
  note(UCS_PTR_STATUS(posted.request));
  posted_.pop_back();
}

// UCX is told the kind of memory, since we keep it from watching allocations.
void UcxChannel::post(DeviceMove move) {
  if (status_ != UCS_OK) return;
  const auto [data, size, is_cuda] = move.bytes;
  const ucp_request_param_t params{.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                   .memory_type = is_cuda ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST};
  move.request = move.way == Way::kOut ? ucp_tag_send_nbx(endpoint_, data, size, move.tag, &params)
                                       : ucp_tag_recv_nbx(worker_.get(), data, size, move.tag, ~ucp_tag_t{0}, &params);
  if (UCS_PTR_IS_ERR(move.request)) {
    note(UCS_PTR_STATUS(move.request));
    return;
  }
  moves_.push_back(std::move(move));
}

std::vector<UcxChannel::DeviceMove> UcxChannel::take_finished_moves() {
  std::vector<DeviceMove> finished;
  for (auto next = moves_.begin(); next != moves_.end();) {
    const auto move = next++;
    const ucs_status_t status = move->request != nullptr ? ucp_request_check_status(move->request) : UCS_OK;
    if (status == UCS_INPROGRESS) continue;
    if (move->request != nullptr) ucp_request_free(move->request);
    note(status);
    if (status == UCS_OK) finished.push_back(std::move(*move));
    moves_.erase(move);
  }
  return finished;
}

bool UcxChannel::progress() {
  const bool progressed = ucp_worker_progress(worker_.get()) > 0;
  retire_posted();
  if (thrown_) std::rethrow_exception(std::exchange(thrown_, nullptr));
  return progressed;
}

bool UcxChannel::arm() {
  const ucs_status_t status = ucp_worker_arm(worker_.get());
  if (status != UCS_ERR_BUSY) note(status);
  return status == UCS_OK;
}

ucs_status_t UcxChannel::on_frame(void* self, const void* head, size_t head_bytes, void* data, size_t data_bytes,
                                  const ucp_am_recv_param_t* params) {
  auto& channel = *static_cast<UcxChannel*>(self);
  if (!channel.receiver_ || channel.thrown_) return UCS_OK;
  if (head_bytes != sizeof(FrameHead) || (params->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) != 0) {
    channel.note(UCS_ERR_INVALID_PARAM);
    return UCS_OK;
  }
  Frame frame{.data = {static_cast<const std::byte*>(data), data_bytes}};
  std::memcpy(&frame.head, head, sizeof frame.head);
  try {
    channel.receiver_(frame);
  } catch (...) {  // it must not unwind through UCX
    channel.thrown_ = std::current_exception();
  }
  return UCS_OK;
}

void UcxChannel::note(ucs_status_t status) {
  if (status_ == UCS_OK) status_ = status;
}

void UcxChannel::retire_posted() {
  while (!posted_.empty()) {
    const ucs_status_t status = ucp_request_check_status(posted_.front().request);
    if (status == UCS_INPROGRESS) return;
    note(status);
    ucp_request_free(posted_.front().request);
    posted_.pop_front();
  }
}

}  // namespace estafet::net
