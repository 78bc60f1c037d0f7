#include "base/shared_store.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bitset>
#include <cerrno>
#include <thread>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/system_resources.h"

namespace estafet {
namespace {

// The file is sparse: values, and then the table. No offset is used twice, so a new value is zeroed, and nothing that a
// dead writer left is ever read.
constexpr int64_t kValueSpaceBytes = int64_t{1} << 50U;
constexpr int64_t kTableSpaceBytes = int64_t{128} << 20U;
constexpr int kStoreSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
constexpr int kStoreEntries = 1 << 20;
constexpr int64_t kValueAlignment = 64;
// Values share mappings, since a huge page must lie wholly in one.
constexpr int64_t kWindowBytes = int64_t{256} << 20U;
// A client locks the byte of its seat for life. The byte after the seats guards the table.
constexpr int kSeats = 256;
constexpr Duration kStorePollInterval = std::chrono::milliseconds(1);

// Linux has these since 5.14 and 6.1, and the C library may be older.
constexpr int kAdvisePopulateRead = 22;
constexpr int kAdvisePopulateWrite = 23;
constexpr int kAdviseCollapse = 25;

enum class ValueState : uint8_t { kAbsent, kBeingWritten, kFinished };

int64_t shared_page_of(int64_t offset) { return offset - offset % kSharedPageBytes; }

struct flock lock_on_byte(int byte, short type) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
}

bool set_byte_lock(const FileDescriptor& file, int byte, short type) {
  struct flock lock = lock_on_byte(byte, type);
  return fcntl(file.get(), F_OFD_SETLK, &lock) == 0;
}

// True if that cannot be told, so that nothing in use is freed.
bool is_locked_by_another(const FileDescriptor& file, int byte) {
  struct flock lock = lock_on_byte(byte, F_WRLCK);
  return fcntl(file.get(), F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

// Locks belong to an open file, which an inherited descriptor has in common with the parent's.
FileDescriptor reopen_store(int descriptor) {
  struct stat status{};
  const int seals = fcntl(descriptor, F_GET_SEALS);
  if (seals < 0 || (seals & kStoreSeals) != kStoreSeals || fstat(descriptor, &status) != 0 ||
      status.st_size != kValueSpaceBytes + kTableSpaceBytes || status.st_uid != geteuid()) {
    fail(ErrorKind::kUnavailable, "descriptor {} is not this user's shared memory", descriptor);
  }
  FileDescriptor file(open(fmt::format("/proc/self/fd/{}", descriptor).c_str(), O_RDWR | O_CLOEXEC));
  if (!file) fail(ErrorKind::kUnavailable, "cannot open /proc/self/fd/{}: {}", descriptor, system_error_text());
  return file;
}

// `offset` and `bytes` are whole huge pages.
MappedMemory map_store(const FileDescriptor& file, int64_t offset, int64_t bytes, int protection) {
  MappedMemory aligned(bytes);
  if (mmap(aligned.data(), bytes, protection, MAP_SHARED | MAP_FIXED, file.get(), offset) == MAP_FAILED) {
    fail(ErrorKind::kUnavailable, "cannot map {} MiB of shared memory: {}", bytes >> 20U, system_error_text());
  }
  // A dump would fill the holes.
  madvise(aligned.data(), bytes, MADV_DONTDUMP);
  return aligned;
}

// Where a plain write would get SIGBUS, this gets an error.
void populate_for_writing(std::byte* pages, size_t bytes) {
  if (madvise(pages, bytes, kAdvisePopulateWrite) != 0 && (errno == ENOMEM || errno == EFAULT)) {
    fail(ErrorKind::kUnavailable, "the system has no shared memory left");
  }
}

}  // namespace

// A client may die at any instruction, so `state` is set last.
struct SharedStore::Entry {
  Sha256 key;
  int64_t offset;
  int64_t bytes;
  Time begun;
  std::bitset<kSeats> holders;  // some may have died
  std::atomic<ValueState> state;
};

// All zeros are an empty table.
struct SharedStore::Table {
  int64_t next_offset;
  int count;
  std::array<int, kSeats> groups;
  std::array<Entry, kStoreEntries> slots;

  std::span<Entry> entries() { return std::span(slots).first(count); }
};

class SharedStore::TableLock {
 public:
  explicit TableLock(SharedStore& store) : threads_(store.table_mutex_), file_(store.file_) {
    const Time deadline = Clock::now() + store.patience_;
    while (!set_byte_lock(file_, kSeats, F_WRLCK)) {
      if (errno != EAGAIN && errno != EACCES) {
        fail(ErrorKind::kUnavailable, "cannot lock shared memory: {}", system_error_text());
      }
      if (Clock::now() > deadline) fail(ErrorKind::kUnavailable, "another process keeps the shared memory locked");
      std::this_thread::sleep_for(kStorePollInterval);
    }
  }
  ~TableLock() { set_byte_lock(file_, kSeats, F_UNLCK); }

 private:
  std::scoped_lock<std::mutex> threads_;
  const FileDescriptor& file_;
};

struct SharedStore::Claim {
  Entry* entry = nullptr;  // this client holds it, and must write it unless it is finished
  bool first_in_group = true;
  bool follows_another_writer = false;
};

std::shared_ptr<SharedStore> SharedStore::create() {
  // Past that limit, ftruncate() would end the process.
  if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur != RLIM_INFINITY) {
    fail(ErrorKind::kUnavailable, "the size of files is limited (ulimit -f)");
  }
  const FileDescriptor file(memfd_create("estafet-weights", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 ||
      ftruncate(file.get(), kValueSpaceBytes + kTableSpaceBytes) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, kStoreSeals) != 0) {
    fail(ErrorKind::kUnavailable, "cannot make shared memory: {}", system_error_text());
  }
  return std::make_shared<SharedStore>(file.get(), getpid());
}

SharedStore::SharedStore(int descriptor, int group, Duration patience)
    : file_(reopen_store(descriptor)),
      table_(map_store(file_, kValueSpaceBytes, kTableSpaceBytes, PROT_READ | PROT_WRITE)),
      group_(group),
      patience_(patience) {
  static_assert(sizeof(Table) <= kTableSpaceBytes);
  const TableLock lock(*this);
  while (!set_byte_lock(file_, seat_, F_WRLCK)) {
    if (++seat_ == kSeats) fail(ErrorKind::kUnavailable, "{} processes use the shared memory already", kSeats);
  }
  table().groups[seat_] = group;
  for (Entry& entry : table().entries()) entry.holders.reset(seat_);
}

const std::byte* SharedStore::obtain(const Sha256& key, int64_t bytes, const Write& write) {
  ESTAFET_CHECK(bytes > 0);
  if (!usable_) return nullptr;
  Claim claimed;
  try {
    claimed = claim(key, bytes);
  } catch (const Error& error) {
    log_warning("This process stops sharing memory, and keeps copies of its own: {}", error.what());
    usable_ = false;
    return nullptr;
  }
  if (claimed.entry->state != ValueState::kFinished) {
    // The store may still hold an outdated version of this value, and the memory may not have room for both.
    if (totals_.written == 0 || claimed.follows_another_writer) drop_unused();
    write_value(*claimed.entry, write);
    totals_.written += bytes;
  }
  totals_.obtained += bytes;
  if (claimed.first_in_group) totals_.first_in_group += bytes;
  return read_value(*claimed.entry);
}

void SharedStore::drop_unused() {
  std::vector<std::pair<int64_t, int64_t>> kept;  // where each begins and ends
  try {
    const TableLock lock(*this);
    for (Entry& entry : table().entries()) {
      if (entry.state == ValueState::kAbsent) continue;
      if (is_held(entry, /*by_own_group=*/false)) {
        kept.emplace_back(entry.offset, entry.offset + entry.bytes);
      } else {
        entry.state = ValueState::kAbsent;
      }
    }
    kept.emplace_back(table().next_offset, kValueSpaceBytes);
  } catch (const Error& error) {
    log_warning("Unused shared memory is not freed: {}", error.what());
    return;
  }
  // Only whole huge pages go, so that none is split.
  std::ranges::sort(kept);
  int64_t gap = 0;
  for (const auto& [begin, end] : kept) {
    const int64_t bytes = shared_page_of(begin) - gap;
    if (bytes > 0) fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, gap, bytes);
    gap = round_up(end, kSharedPageBytes);
  }
}

int64_t SharedStore::resident_bytes() const {
  constexpr int64_t kStatBlockBytes = 512;
  struct stat status{};
  return fstat(file_.get(), &status) == 0 ? status.st_blocks * kStatBlockBytes : 0;
}

SharedStore::Table& SharedStore::table() const { return *reinterpret_cast<Table*>(table_.data()); }

SharedStore::Claim SharedStore::claim(const Sha256& key, int64_t bytes) {
  for (;; std::this_thread::sleep_for(kStorePollInterval)) {
    const TableLock lock(*this);
    bool begun = false;
    bool awaited = false;
    for (Entry& entry : table().entries()) {
      const ValueState state = entry.state;
      if (state == ValueState::kAbsent || entry.key != key || entry.bytes != bytes) continue;
      if (state == ValueState::kFinished) {
        const bool first_in_group = !is_held(entry, /*by_own_group=*/true);
        entry.holders.set(seat_);
        return {.entry = &entry, .first_in_group = first_in_group};
      }
      begun = true;
      awaited = awaited || (Clock::now() < entry.begun + patience_ && is_held(entry, /*by_own_group=*/false));
    }
    if (!awaited) return {.entry = &add_entry(key, bytes), .follows_another_writer = begun};
  }
}

bool SharedStore::is_held(const Entry& entry, bool by_own_group) const {
  if (entry.holders[seat_]) return true;
  for (int seat = 0; seat < kSeats; ++seat) {
    const bool counts = entry.holders[seat] && (!by_own_group || table().groups[seat] == group_);
    if (counts && is_locked_by_another(file_, seat)) return true;
  }
  return false;
}

SharedStore::Entry& SharedStore::add_entry(const Sha256& key, int64_t bytes) {
  Table& all = table();
  int index = 0;
  while (index < all.count && all.slots[index].state != ValueState::kAbsent) ++index;
  if (index == kStoreEntries || bytes > kValueSpaceBytes - kWindowBytes - all.next_offset) {
    fail(ErrorKind::kUnavailable, "the shared memory is full");
  }
  Entry& entry = all.slots[index];
  entry.key = key;
  entry.offset = all.next_offset;
  entry.bytes = bytes;
  entry.begun = Clock::now();
  entry.holders.reset().set(seat_);
  all.next_offset += round_up(bytes, kValueAlignment);
  all.count = std::max(all.count, index + 1);
  entry.state = ValueState::kBeingWritten;
  return entry;
}

void SharedStore::write_value(Entry& entry, const Write& write) {
  // Free memory is checked here, since nobody knows beforehand which values the store lacks. If it ran out, the kernel
  // might kill any client. The check is slow, so it is made once in a while, with a margin.
  constexpr int64_t kBytesBetweenChecks = int64_t{64} << 20U;
  constexpr int64_t kMarginShare = 32;
  const int64_t end = entry.offset + entry.bytes;
  try {
    if (entry.offset / kBytesBetweenChecks != end / kBytesBetweenChecks) {
      const int64_t available = available_memory_bytes();
      if (entry.bytes + resident_bytes() / kMarginShare > available) {
        fail(ErrorKind::kTooLarge, "only {} MiB of memory is available beside the {} MiB of shared weights so far",
             available >> 20U, resident_bytes() >> 20U);
      }
    }
    const int64_t first = shared_page_of(entry.offset);
    const MappedMemory pages = map_store(file_, first, round_up(end, kSharedPageBytes) - first, PROT_READ | PROT_WRITE);
    write({pages.data() + (entry.offset - first), {pages.data(), pages.size()}});
  } catch (...) {
    entry.state = ValueState::kAbsent;
    throw;
  }
  entry.state = ValueState::kFinished;
}

const std::byte* SharedStore::read_value(const Entry& entry) {
  const int64_t first = shared_page_of(entry.offset);
  const int64_t end = round_up(entry.offset + entry.bytes, kSharedPageBytes);
  auto window = std::ranges::find_if(windows_, [&](const Window& known) {
    return known.offset <= first && end <= known.offset + static_cast<int64_t>(known.memory.size());
  });
  if (window == windows_.end()) {
    window = windows_.insert(window, {first, map_store(file_, first, std::max(end - first, kWindowBytes), PROT_READ)});
  }
  // So that the first reader takes no faults.
  madvise(window->memory.data() + (first - window->offset), end - first, kAdvisePopulateRead);
  return window->memory.data() + (entry.offset - window->offset);
}

bool populate_shared_pages(std::span<std::byte> pages) {
  // A multiple of the usual numbers of NUMA nodes.
  constexpr uintptr_t kNodeCycle = 48;
  constexpr int kCollapseAttempts = 3;
  madvise(pages.data(), pages.size(), MADV_HUGEPAGE);
  // A huge page is made only where there is a small one, and on its node. Interleaving goes by the numbers of small
  // pages, so this takes those whose numbers count up with the huge pages'.
  const auto small_bytes = static_cast<uintptr_t>(sysconf(_SC_PAGESIZE));
  const uintptr_t small_pages = kSharedPageBytes / small_bytes;
  for (size_t next = 0; next < pages.size(); next += kSharedPageBytes) {
    const uintptr_t huge = reinterpret_cast<uintptr_t>(&pages[next]) / kSharedPageBytes;
    const uintptr_t small = (kNodeCycle - huge * (small_pages - 1) % kNodeCycle) % small_pages;
    populate_for_writing(&pages[next + small * small_bytes], small_bytes);
  }
  int refusal = EAGAIN;
  for (int attempt = 0; attempt < kCollapseAttempts && refusal == EAGAIN; ++attempt) {
    refusal = madvise(pages.data(), pages.size(), kAdviseCollapse) == 0 ? 0 : errno;
  }
  populate_for_writing(pages.data(), pages.size());
  return refusal != EINVAL;
}

}  // namespace estafet
