#include "base/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <boost/endian/conversion.hpp>
#include <boost/nowide/utf/convert.hpp>
#include <cerrno>
#include <string_view>

#include "base/error.h"

namespace estafet {
namespace {

constexpr size_t kMaxTextFileBytes = size_t{256} << 20U;

std::string read_bytes(const std::filesystem::path& path) {
  const FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) {
    const ErrorKind kind = errno == ENOENT ? ErrorKind::kNotFound : ErrorKind::kUnavailable;
    fail(kind, "cannot open {}: {}", path.string(), system_error_text());
  }
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (true) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail(ErrorKind::kUnavailable, "cannot read {}: {}", path.string(), system_error_text());
    bytes.append(buffer.data(), count);
    if (bytes.size() > kMaxTextFileBytes) {
      fail(ErrorKind::kTooLarge, "{} is larger than {} MiB", path.string(), kMaxTextFileBytes >> 20U);
    }
  }
}

std::string utf16_to_utf8(std::string_view bytes, bool big_endian) {
  std::u16string units(bytes.size() / 2, 0);
  for (size_t index = 0; index < units.size(); ++index) {
    const auto* unit = reinterpret_cast<const unsigned char*>(&bytes[2 * index]);
    units[index] = big_endian ? boost::endian::load_big_u16(unit) : boost::endian::load_little_u16(unit);
  }
  return boost::nowide::utf::convert_string<char>(units.data(), units.data() + units.size());
}

}  // namespace

FileDescriptor::~FileDescriptor() {
  if (descriptor_ >= 0) close(descriptor_);
}

bool is_present(const std::filesystem::path& path) {
  std::error_code absent;
  return std::filesystem::exists(std::filesystem::symlink_status(path, absent));
}

std::string read_text_file(const std::filesystem::path& path) {
  std::string text = read_bytes(path);
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) text = utf16_to_utf8(text, text[0] == '\xfe');
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (text.find('\r') == std::string::npos) return text;
  std::string unified;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\r') {
      unified += text[at];
    } else if (text[at + 1] != '\n') {
      unified += '\n';
    }
  }
  return unified;
}

}  // namespace estafet
