#include "tiers/folder_disk.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <future>
#include <thread>

#include "base/files.h"
#include "base/log.h"
#include "base/scratch_tree.h"
#include "cache/token_chain.h"
#include "tiers/entry_file.h"
#include "tiers/tier_task.h"

namespace estafet {
namespace {

namespace fs = std::filesystem;

class FolderDiskTest : public testing::Test {
 protected:
  static constexpr int64_t kFileBytes = 1000;

  FolderDiskTest() {
    set_log_level(LogLevel::kOff);
    std::ranges::fill(entry_.bytes(), std::byte{7});
  }

  EntryUse use(uint64_t number) const {
    return {.key = {number, 0}, .bytes = std::ssize(entry_.bytes()), .rank = start_ + std::chrono::seconds(number)};
  }

  fs::path path(uint64_t number) const { return disk_.folder() / entry_file_name(use(number).key); }
  int64_t files() const { return std::distance(fs::directory_iterator(disk_.folder()), {}); }

  Time start_ = Clock::now();
  ScratchTree tree_;
  FolderDisk disk_{tree_.root() / "a/b", 10 * kFileBytes};
  Entry entry_{kFileBytes - kEntryHeaderBytes, 5};
};

TEST_F(FolderDiskTest, AnEntryComesBackAndOnlyItsOwnerCanReadIt) {
  ASSERT_TRUE(disk_.write(use(1), entry_));
  EXPECT_TRUE(std::ranges::equal(disk_.read(use(1))->bytes(), entry_.bytes()));
  for (const fs::directory_entry& item : fs::recursive_directory_iterator(tree_.root())) {
    EXPECT_EQ(item.status().permissions(), static_cast<fs::perms>(item.is_directory() ? 0700 : 0600)) << item;
  }
}

TEST_F(FolderDiskTest, AFileThatIsDeletedTornChangedOrAnothersIsAMiss) {
  for (int offset = 0; offset <= kEntryHeaderBytes + 8; offset += 8) {
    disk_.write(use(1), entry_);
    std::fstream(path(1), std::ios::in | std::ios::out).seekp(offset).put('x');
    EXPECT_EQ(disk_.read(use(1)), nullptr) << offset;
    EXPECT_FALSE(disk_.contains(use(1).key));
  }
  disk_.write(use(1), entry_);
  fs::copy(path(1), path(2));
  fs::resize_file(path(1), kFileBytes - 1);
  for (const int number : {1, 2, 3}) EXPECT_EQ(disk_.read(use(number)), nullptr);
  fs::remove_all(tree_.root() / "a");
  EXPECT_FALSE(disk_.touch(use(1)));
  EXPECT_TRUE(disk_.write(use(1), entry_));
}

TEST_F(FolderDiskTest, InstancesShareOneLimitAndTheLowestRankGoesFirst) {
  FolderDisk other(tree_.root() / "a/b", 10 * kFileBytes);
  for (int number = 1; number <= 30; ++number) {
    ASSERT_TRUE((number % 2 == 0 ? disk_ : other).write(use(number), entry_));
    EXPECT_TRUE(other.touch({.key = use(1).key, .rank = use(number + 1).rank}));
    EXPECT_LE(files(), 10 + 1);
  }
  for (int number = 2; number <= 21; ++number) EXPECT_FALSE(disk_.contains(use(number).key));
  for (int number = 24; number <= 30; ++number) EXPECT_TRUE(disk_.contains(use(number).key));
}

TEST_F(FolderDiskTest, AFileThatIsBeingWrittenIsNeverSeen) {
  ASSERT_TRUE(disk_.write(use(1), entry_));
  std::array<std::jthread, 2> writers;
  for (std::jthread& writer : writers) {
    writer = std::jthread([this] {
      for (int round = 0; round < 100; ++round) EXPECT_TRUE(disk_.write(use(1), entry_));
    });
  }
  for (int round = 0; round < 300; ++round) ASSERT_NE(disk_.read(use(1)), nullptr);
}

TEST_F(FolderDiskTest, OnlyADeadWritersDraftIsRemoved) {
  const std::string dead = tree_.write(disk_.folder() / "dead.tmp", "x");
  const std::string live = tree_.write(disk_.folder() / "live.tmp", "x");
  const std::string foreign = tree_.write(disk_.folder() / "notes.txt", std::string(20 * kFileBytes, 'x'));
  const FileDescriptor writer(open(live.c_str(), O_RDWR));
  ASSERT_EQ(flock(writer.get(), LOCK_EX), 0);
  disk_.tidy();
  EXPECT_FALSE(fs::exists(dead));
  EXPECT_TRUE(fs::exists(live) && fs::exists(foreign));
}

// The sample was not written by this code. If this fails, the format has changed and needs a new version.
TEST_F(FolderDiskTest, ReadsAndWritesTheCommittedSample) {
  fs::copy(ESTAFET_TIER_SAMPLE, tree_.root(), fs::copy_options::recursive);
  const std::array parts{Part{.layer = 0, .name = "v", .heads = 2, .cell_bytes = 3, .encoding = "e"},
                         Part{0, "k", 2, 16, true, 8, "tile"}, Part{1, "s", 1, 1, false, 5, "f", Retention::kState}};
  const CacheLayout layout = make_layout(parts, {.block_size = 64, .pages = 1});
  const EntryFormat format(layout, "sample");
  const TokenChain chain(std::vector<TokenId>(32, 9), "salt");
  FolderDisk sample(tree_.root(), std::nullopt);
  for (const auto& [retention, bytes] : {std::pair{Retention::kAll, 112}, {Retention::kState, 5}}) {
    const EntryUse named = format.use(*layout.pool_of(retention), chain.hash(32), 32, start_);
    const EntryPtr entry = sample.read(named);
    ASSERT_NE(entry, nullptr);
    EXPECT_EQ(entry->arithmetic(), arithmetic_tag("sample"));
    ASSERT_EQ(std::ssize(entry->bytes()), bytes);
    for (int index = 0; index < bytes; ++index) EXPECT_EQ(static_cast<int>(entry->bytes()[index]), index);
    disk_.write(named, *entry);
    EXPECT_NE(disk_.read(named), nullptr);
  }
  const std::vector<Slice> slices = format.cells(*layout.pool_of(Retention::kAll), 0, 32).slices;
  EXPECT_EQ(layout.placements[slices.at(0).placement].part.name, "k");
}

TEST(TierThreads, CloseWithoutWaitingForAReadThatHangs) {
  const auto began = std::make_shared<std::promise<void>>();
  std::promise<void> answer;
  const auto runner = start_tier_threads(1, 1, [](const std::function<void()>& action) { action(); });
  runner->post({TierTaskKind::kRead,
                [began, answered = answer.get_future().share()] {
                  began->set_value();
                  answered.wait();
                },
                [] { std::abort(); }});
  began->get_future().wait();
  runner->close();
  answer.set_value();
}

}  // namespace
}  // namespace estafet
