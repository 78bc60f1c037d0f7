#include "cli/front/telemetry_flags.h"

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "cli/flags/environment.h"
#include "cli/flags/flag_value.h"
#include "cli/split.h"
#include "http/url.h"

namespace estafet {
namespace {

using telemetry::OtlpOptions;

OtlpOptions::Protocol read_otlp_protocol() {
  constexpr const char* kVariable = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL";
  const std::string name = environment_text(kVariable).value_or("grpc");
  if (name == "grpc") return OtlpOptions::Protocol::kGrpc;
  if (name == "http/protobuf") return OtlpOptions::Protocol::kHttp;
  fail(ErrorKind::kInvalid, "{} must be grpc or http/protobuf, not '{}'", kVariable, name);
}

// vLLM's guides write gRPC's as grpc://HOST:PORT, and HTTP's with the path.
std::string read_otlp_url(std::string text, OtlpOptions::Protocol protocol) {
  const bool is_grpc = protocol == OtlpOptions::Protocol::kGrpc;
  if (text.starts_with("grpc://")) {
    if (!is_grpc) fail(ErrorKind::kInvalid, "a grpc:// address does not go with the protocol http/protobuf");
    text.replace(0, 4, "http");
  }
  http::Url url = http::parse_url(text);
  if (is_grpc && !url.path.empty()) {
    log_warning(
        "Traces go by gRPC, which has no use for the path {}; for HTTP, set "
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf",
        url.path);
    url.path.clear();
  }
  if (!is_grpc && url.path.empty()) url.path = "/v1/traces";
  return url.to_string();
}

telemetry::Sampling read_trace_sampling() {
  const std::string whole_name = environment_text("OTEL_TRACES_SAMPLER").value_or("parentbased_always_on");
  constexpr std::string_view kPrefix = "parentbased_";
  const bool follows_caller = whole_name.starts_with(kPrefix);
  const std::string name = whole_name.substr(follows_caller ? kPrefix.size() : 0);
  if (name == "always_on" || name == "always_off") return {name == "always_on" ? 1.0 : 0.0, follows_caller};
  if (name != "traceidratio") {
    fail(ErrorKind::kInvalid,
         "OTEL_TRACES_SAMPLER must be always_on, always_off or traceidratio, perhaps after parentbased_, not '{}'",
         whole_name);
  }
  const std::string text = environment_text("OTEL_TRACES_SAMPLER_ARG").value_or("1");
  const double share = parse_number(text).value_or(-1);
  if (share < 0 || share > 1) fail(ErrorKind::kInvalid, "OTEL_TRACES_SAMPLER_ARG must be from 0 to 1, not '{}'", text);
  return {share, follows_caller};
}

std::unique_ptr<telemetry::SpanExporter> start_trace_exporter(const std::string& endpoint, telemetry::Front front) {
  OtlpOptions options{.protocol = read_otlp_protocol(),
                      .service_name = front == telemetry::Front::kRouter ? "estafet-router" : "estafet"};
  try {
    options.url = read_otlp_url(endpoint, options.protocol);
    return telemetry::load_otlp_exporter(std::move(options));
  } catch (const Error& error) {
    fail(error.kind(), "--otlp-traces-endpoint: {}", error.what());
  }
}

}  // namespace

FlagTable telemetry_flags() {
  using enum FlagKind;
  return {
      {"disable-uvicorn-access-log", kSwitch, "", "Leave out the line that ends each request"},
      {"disable-access-log-for-endpoints", kText, "", "Leave it out for these paths, with commas between them"},
      {"otlp-traces-endpoint", kText, "", "Send each request's trace to this OpenTelemetry collector"},
      {.name = "collect-detailed-traces",
       .kind = kList,
       .help = "every trace has the time of each phase, and --trace-file has each step and layer",
       .support = FlagSupport::kIgnored},
  };
}

telemetry::ObserverOptions read_observer_options(const Flags& flags, telemetry::Front front) {
  telemetry::ObserverOptions options{.front = front, .logs = !flags.on("disable-uvicorn-access-log")};
  for (std::string path : split(flags.text("disable-access-log-for-endpoints"), ',')) {
    std::erase(path, ' ');
    if (!path.empty()) options.unlogged_paths.push_back(std::move(path));
  }
  if (const std::string endpoint = flags.text("otlp-traces-endpoint"); !endpoint.empty()) {
    options.sampling = read_trace_sampling();
    options.exporter = start_trace_exporter(endpoint, front);
  }
  return options;
}

void pass_telemetry_flags(const Flags& flags, const std::string& instance_name, ChildOptions& command) {
  command.args.emplace_back("--disable-uvicorn-access-log");
  const std::string endpoint = flags.text("otlp-traces-endpoint");
  if (endpoint.empty()) return;
  command.args.push_back("--otlp-traces-endpoint=" + endpoint);
  constexpr const char* kVariable = "OTEL_RESOURCE_ATTRIBUTES";
  const std::optional<std::string> given = environment_text(kVariable);
  command.environment[kVariable] = fmt::format("{}service.instance.id={}", given ? *given + "," : "", instance_name);
}

}  // namespace estafet
