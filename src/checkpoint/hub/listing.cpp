#include "checkpoint/hub/listing.h"

#include <filesystem>
#include <optional>
#include <system_error>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/client.h"
#include "checkpoint/weight_files.h"

namespace estafet::hub {

std::vector<std::string> list_files(const Environment& environment, const std::string& repository,
                                    const std::string& revision) {
  constexpr size_t kMaxListingBytes = size_t{32} << 20U;
  if (environment.offline) return {};
  std::string body;
  const auto keep = [&](const Reply& /*reply*/, std::string_view piece) {
    body += piece;
    if (body.size() > kMaxListingBytes) fail(ErrorKind::kTooLarge, "the hub's list of {} is too long", repository);
  };
  Client(environment)
      .get(fmt::format("{}/api/models/{}/revision/{}", environment.endpoint, repository, escape_url(revision)), "",
           keep);
  const auto listing = nlohmann::json::parse(body, nullptr, /*allow_exceptions=*/false);
  std::vector<std::string> names;
  if (!listing.contains("siblings")) return names;
  for (const auto& file : listing["siblings"]) {
    const auto* name = file.contains("rfilename") ? file["rfilename"].get_ptr<const std::string*>() : nullptr;
    if (name != nullptr && stays_inside(*name)) names.push_back(*name);
  }
  return names;
}

std::vector<std::string> list_cached_files(const Environment& environment, const std::string& repository,
                                           const std::string& revision) {
  const RepositoryCache cache(environment.cache, repository);
  const std::optional<std::string> commit = cache.commit_of(revision);
  std::vector<std::string> names;
  if (!commit) return names;
  const std::filesystem::path folder = cache.snapshot(*commit);
  std::error_code absent;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder, absent)) {
    if (entry.is_regular_file(absent)) names.push_back(entry.path().lexically_relative(folder).string());
  }
  return names;
}

}  // namespace estafet::hub
