#include "net/ucx_context.h"

#include <dlfcn.h>
#include <fmt/ranges.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/debug.h>
#include <ucs/debug/log_def.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include "base/blocked_signals.h"
#include "base/error.h"
#include "base/log.h"
#include "net/link/frame.h"

namespace estafet::net {
namespace {

// A variable may name a setting without its prefix, or by one shared-memory transport's.
bool user_has_set(const std::string& name) {
  std::vector<std::string> spellings{name};
  if (name.starts_with("MM_") || name.starts_with("TCP_")) spellings.push_back(name.substr(name.find('_') + 1));
  if (name.starts_with("MM_")) spellings.insert(spellings.end(), {"SYSV_" + spellings[1], "POSIX_" + spellings[1]});
  return std::ranges::any_of(spellings,
                             [](const auto& text) { return std::getenv(("UCX_" + text).c_str()) != nullptr; });
}

// Merely loading UCX takes signals over, so this runs before main(), whether or not a transport is ever made.
[[gnu::constructor]] void take_signals_back() {
  if (!user_has_set("DEBUG_SIGNO")) ucs_debug_disable_signal(SIGHUP);
  const bool handles_errors = (ucs_global_opts.handle_errors & ~(1U << UCS_HANDLE_ERROR_NONE)) != 0;
  if (user_has_set("HANDLE_ERRORS") || !handles_errors) return;
  for (const int signal : {SIGILL, SIGSEGV, SIGBUS, SIGFPE}) ucs_debug_disable_signal(signal);
}

// UCX would print to standard output, several lines for each lost peer. Its failures reach us as statuses anyway.
ucs_log_func_rc_t log_for_ucx(const char* /*file*/, unsigned /*line*/, const char* /*function*/, ucs_log_level_t level,
                              const ucs_log_component_config_t* /*component*/, const char* format, va_list arguments) {
  std::array<char, 512> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  const char* line = text.data();
  write_log(level == UCS_LOG_LEVEL_FATAL ? LogLevel::kError : LogLevel::kDebug, "UCX: {}", fmt::make_format_args(line));
  return UCS_LOG_FUNC_RC_STOP;
}

constexpr size_t kFrameOverhead = 512;
// System V segments do not count against a container's small /dev/shm.
constexpr const char* kUsualTransports = "^posix,cma,self,cuda";
constexpr const char* kTransportsWithCuda = "^posix,cma,self";

// `own`, and the settings that keep UCX to one interface, less those that the user has set.
std::vector<UcxSetting> with_interface_settings(std::vector<UcxSetting> own, const Interface& interface) {
  std::vector<std::string> devices = rdma_ports(interface.name);
  devices.push_back(interface.name);
  own.push_back({"NET_DEVICES", fmt::format("{}", fmt::join(devices, ","))});
  std::erase_if(own, [](const UcxSetting& setting) { return user_has_set(setting.name); });
  return own;
}

std::vector<UcxSetting> transfer_ucx_settings(const Interface& interface) {
  constexpr uint32_t kQueueFrames = 2 * kWindowFrames;
  std::vector<UcxSetting> own{
      // The side channel notices a death, with no timer to wake an idle process.
      {"KEEPALIVE_INTERVAL", "inf"},
      // Putting an unused transport to rest takes a descriptor, and UCX aborts if there is none to be had.
      {"ADAPTIVE_PROGRESS", "n"},
      // Without this, asking to hear of a peer's failure turns shared memory off.
      {"MM_ERROR_HANDLING", "y"},
      {"MM_SEG_SIZE", std::to_string(kSharedMemoryFrameBytes + kFrameOverhead)},
      {"MM_FIFO_SIZE", std::to_string(kQueueFrames)},
      {"MM_FIFO_RELEASE_FACTOR", "0.125"},
      {"MM_RX_BUFS_GROW", std::to_string(kQueueFrames + 2)},
  };
  return with_interface_settings(std::move(own), interface);
}

void require_started(ucs_status_t status) {
  if (status == UCS_OK) return;
  fail(ErrorKind::kUnavailable,
       "cannot start UCX: {}. Check VLLM_NIXL_SIDE_CHANNEL_HOST and any UCX_* variables; UCX_LOG_LEVEL=info shows more",
       ucs_status_string(status));
}

}  // namespace

void prepare_ucx(const Interface& interface) {
  static std::once_flag logging;
  if (!user_has_set("LOG_LEVEL")) std::call_once(logging, ucs_log_push_handler, log_for_ucx);
  wait_for_carrier(interface);
}

std::vector<UcxSetting> collective_ucx_settings(const Interface& interface) {
  const std::string tcp_segment = std::to_string(kNetworkFrameBytes + kFrameOverhead);
  return with_interface_settings({{"TLS", kUsualTransports},
                                  {"TCP_TX_SEG_SIZE", tcp_segment},
                                  {"TCP_RX_SEG_SIZE", tcp_segment},
                                  {"TCP_CONN_NB", "y"},
                                  {"TCP_BRIDGE_ENABLE", "y"},
                                  {"TCP_AF_PRIO", interface.network.address.is_v4() ? "inet,inet6" : "inet6,inet"}},
                                 interface);
}

std::string transports_without_tcp(const char* chosen) {
  const std::string list = chosen == nullptr || *chosen == '\0' ? kUsualTransports : chosen;
  if (list.starts_with('^')) return list + ",tcp";
  std::vector<std::string> kept;
  std::istringstream names(list);
  for (std::string name; std::getline(names, name, ',');) {
    if (name == "all") return transports_without_tcp(nullptr);
    if (name.find("tcp") == std::string::npos) kept.push_back(name);
  }
  return fmt::to_string(fmt::join(kept, ","));
}

bool may_have_rdma(const Interface& interface) {
  return !rdma_ports(interface.name).empty() || user_has_set("NET_DEVICES");
}

// UCX's own test ignores the network namespace, yet it wakes a sleeping peer through a socket that cannot leave one.
std::string shared_memory_domain() {
  std::string domain;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> domain;
  for (const char* name : {"/proc/self/ns/net", "/proc/self/ns/ipc", "/proc/self/ns/pid", "/proc/self/ns/user"}) {
    std::error_code unreadable;
    domain += std::filesystem::read_symlink(name, unreadable).string();
  }
  return domain + std::to_string(geteuid());
}

UcxContext::UcxContext(const Interface& interface, bool device_memory) {
  prepare_ucx(interface);
  const char* chosen = std::getenv("UCX_TLS");
  const bool leaves_it_open = chosen == nullptr || *chosen == '\0' || std::string_view(chosen) == "all";
  const std::string transports = transports_without_tcp(leaves_it_open && device_memory ? kTransportsWithCuda : chosen);
  if (transports.empty()) return;
  ucp_config_t* config = nullptr;
  require_started(ucp_config_read(nullptr, nullptr, &config));
  const std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)> owner(config, ucp_config_release);
  for (const auto& [name, value] : transfer_ucx_settings(interface)) {
    require_started(ucp_config_modify(config, name.c_str(), value.c_str()));
  }
  require_started(ucp_config_modify(config, "TLS", transports.c_str()));
  const ucp_params_t params{
      .field_mask = UCP_PARAM_FIELD_FEATURES,
      .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP | (device_memory ? uint64_t{UCP_FEATURE_TAG} : 0)};
  const BlockedSignals blocked;
  if (const ucs_status_t status = ucp_init(&params, config, &context_); status != UCS_ERR_NO_DEVICE) {
    require_started(status);
  }
}

bool UcxContext::knows_cuda() const {
  ucp_context_attr_t attributes{.field_mask = UCP_ATTR_FIELD_MEMORY_TYPES};
  return ucp_context_query(context_, &attributes) == UCS_OK &&
         (attributes.memory_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
}

UcxContext::~UcxContext() {
  if (context_ != nullptr) ucp_cleanup(context_);
}

}  // namespace estafet::net

// UCX calls this as it loads, before any code of ours could set a variable. Left alone it would patch the C library's
// mmap for the sake of RDMA's registration cache, which spins for 0.4 s in every process.
extern "C" void ucm_set_global_opts(const ucm_global_config_t* ucm_opts) {
  ucm_global_config_t options = *ucm_opts;
  if (std::getenv("UCX_MEM_EVENTS") == nullptr) options.enable_events = 0;
  reinterpret_cast<decltype(&ucm_set_global_opts)>(dlsym(RTLD_NEXT, "ucm_set_global_opts"))(&options);
}
