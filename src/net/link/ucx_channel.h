#pragma once

#include <ucp/api/ucp.h>

#include <deque>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "base/device_bytes.h"
#include "base/types.h"
#include "net/link/frame.h"
#include "net/ucx_context.h"

namespace estafet::net {

// Carries frames to and from one peer, on a UCX worker of its own. A sender that dies or stops halfway through a
// write blocks a shared-memory queue for good, so links must not share one. It also means that UCX can be reached
// only once a peer has been let in, and that ending a link leaves nothing behind.
class UcxChannel {
 public:
  using Receiver = std::function<void(const Frame&)>;

  enum class Way : uint8_t { kOut, kIn };

  // A GPU's memory on its way, for Transport::send_from_device() or receive_on_device().
  struct DeviceMove {
    Way way = Way::kOut;
    uint64_t tag = 0;
    DeviceBytes bytes;
    std::function<void()> done;
    void* request = nullptr;
  };

  // `receiver` is called within progress(), with a frame that lasts as long as the call. It may post().
  UcxChannel(const UcxContext& context, Receiver receiver);
  ~UcxChannel();
  UcxChannel(const UcxChannel&) = delete;
  UcxChannel& operator=(const UcxChannel&) = delete;

  // Whether two channels of `context` can connect. UCX has no plainer way to say which transports it has found.
  static bool can_connect(const UcxContext& context, bool with_shared_memory);

  // Between two channels of `context`. Throws if that fails, or takes longer than `patience`.
  static void try_device_memory(const UcxContext& context, DeviceBytes source, DeviceBytes destination,
                                Duration patience);

  std::string address(bool with_shared_memory) const;
  void connect(const std::string& peer_address);
  // Once connected.
  bool uses_shared_memory() const;

  // Never waits or throws. A failure shows in failure().
  void post(Frame frame);
  void post(DeviceMove move);
  bool has_moves() const { return !moves_.empty(); }
  // Those that have ended well.
  std::vector<DeviceMove> take_finished_moves();
  // Whether anything happened. Passes on what the receiver throws.
  bool progress();
  // Whether it is safe to sleep until descriptor() is readable. If not, progress() may have more to do.
  bool arm();
  int descriptor() const { return descriptor_; }
  // Null while all is well.
  const char* failure() const { return status_ == UCS_OK ? nullptr : ucs_status_string(status_); }

 private:
  struct Posted {
    Frame frame;
    void* request = nullptr;
  };

  static ucs_status_t on_frame(void* self, const void* head, size_t head_bytes, void* data, size_t data_bytes,
                               const ucp_am_recv_param_t* params);
  void note(ucs_status_t status);
  void retire_posted();

  Receiver receiver_;
  std::exception_ptr thrown_;
  ucs_status_t status_ = UCS_OK;
  std::deque<Posted> posted_;    // outlives the worker, which may point into it
  std::list<DeviceMove> moves_;  // likewise
  std::unique_ptr<ucp_worker, decltype(&ucp_worker_destroy)> worker_{nullptr, ucp_worker_destroy};
  ucp_ep_h endpoint_ = nullptr;
  int descriptor_ = -1;
};

}  // namespace estafet::net
