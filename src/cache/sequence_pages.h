#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "cache/state_pages.h"

namespace estafet {

// Replaces a page table's entries from `first` on.
struct TableChange {
  int pool = 0;
  int first = 0;
  PageTable pages;
};

// What a rank needs to run one chunk, beyond what the sequence's earlier plans said. Pages are the same on every rank.
struct ChunkPlan {
  bool afresh = false;  // the first plan since the sequence was admitted: the ranks drop what earlier ones said
  std::vector<TokenId> new_tokens;
  std::vector<TableChange> table_changes;  // pages that a window has left behind stay in the table, and are not read
  PageId state = kNoPage;
  std::vector<StateSave> saves;
  std::vector<PageCopy> copies;  // to be made first
  int rows_ahead = 0;            // so many positions past the chunk have pages, until it is retired
};

// One sequence's tokens, and its pages in every pool. Whatever depends on a retention is decided behind this class.
class SequencePages {
 public:
  // Tries to bring about room for so many more pages, and says whether there is.
  using MakeRoom = std::function<bool(const PageCounts&)>;

  SequencePages(PagePools& pools, const CachePolicy& policy, TokenChain chain, const CacheUse& use);

  const TokenChain& chain() const { return chain_; }
  const CacheUse& use() const { return use_; }
  int computed() const { return computed_; }
  void append(TokenId token);
  // Lets a chunk be planned for the next token before its value is known. All known tokens must be planned already, and
  // append() must bring the value before that chunk is retired.
  void expect_token() { expects_token_ = true; }
  // The known tokens, and any that is expected.
  int length() const { return chain_.size() + (expects_token_ ? 1 : 0); }

  Start find_start(Loadable loadable) const;
  // Takes all that the known tokens need at one time, so that a prompt never waits for pages again.
  std::optional<Start> admit(Loadable loadable, const MakeRoom& make_room);
  // Gives every page back, and leaves what is computed in the prefix cache. No step may be in flight.
  void release();

  // The pages that admit() would take at most or, once admitted, that the last token still lacks.
  PageCounts shortfall() const;
  // The pools must have room for the shortfall.
  void grow();
  // How many tokens have pages.
  int covered() const;

  // How many of `wanted` draft tokens the pools have room for, after the last known token.
  int room_for_draft(int wanted) const;

  // Chunks are planned, and then retired, in order. A finished load is retired as a chunk is.
  // A chunk that ends in a draft is the only one in flight, and is retired up to the last token that was accepted.
  // It gets the rows ahead only if it is the only one in flight, and the pools have room for all of them.
  ChunkPlan plan(Range chunk, int rows_ahead = 0);
  void retire(int computed);

  // Where the load of the Start goes.
  SharedPages load_destination() const;
  // How many tokens the sequence's Sharing offers now, and their pages. A prompt's may not all exist before its last
  // chunk is planned.
  int shared_tokens() const;
  SharedPages share() const;

 private:
  // The sequence's place in a pool of rows.
  struct Cursor {
    int pool = 0;
    int first_token = 0;  // it never had the rows before this token
    int first_page = 0;   // those before it are let go
    int first_own_page = 0;
    int published = 0;  // tokens
    int planned = 0;    // leading pages of the table that the ranks know
  };

  const CacheLayout& layout() const { return policy_->layout(); }
  int pages_for(int tokens) const { return ceil_div(tokens, layout().block_size); }
  int table_size(const Cursor& cursor) const { return count_of(pages_.tables()[cursor.pool]); }

  bool is_at_last_token() const { return expects_token_ || computed_ + 1 >= chain_.size(); }

  PageCounts pages_to_cover(int tokens) const;
  void cover(int tokens);
  Range own_pages(int pool, const Start& start) const;
  PageCounts pages_needed(const Start& start) const;
  bool could_ever_hold(const Start& start) const;
  void open_cursor(int pool, const Start& start);
  void leave_pages_behind(Cursor& cursor);
  bool worth_caching(const Cursor& cursor, int page) const;
  void publish(Cursor& cursor, int tokens);
  SharedPages live_pages(int tokens, PageId state) const;

  PagePools* pools_;
  const CachePolicy* policy_;
  TokenChain chain_;
  CacheUse use_;

  bool admitted_ = false;
  bool expects_token_ = false;
  int planned_tokens_ = 0;  // how many tokens the ranks have been told
  int computed_ = 0;
  int loaded_ = 0;
  int fork_ = 0;
  HeldPages pages_;
  std::vector<Cursor> cursors_;
  std::optional<StatePages> state_;
  std::vector<PageCopy> copies_;       // for the first chunk
  std::vector<PageRef> copy_sources_;  // until it has run
};

}  // namespace estafet
