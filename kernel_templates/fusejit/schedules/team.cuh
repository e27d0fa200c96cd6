// The blocks that share a reduction, linked in one of the ways that Link lists.
#pragma once

#include <fusejit/stages/statistics.cuh>

namespace fusejit::kernels {

// Each member posts its parts, all call exchange(), and then each may gather every member's. Mailboxes come
// in pairs: nobody writes one again before the exchange after next, by when all have read it.
template <class C>
class Team {
 public:
  // Every thread of the block constructs one.
  FUSEJIT_DEVICE explicit Team(const TeamArguments& args)
      : args_(args),
        index_(static_cast<int>(divide(arch::block_index(), args.members))),
        member_(static_cast<int>(arch::block_index()) - index_ * members()) {
    if (args.link == Link::cluster) arch::cluster_open(signal());
    if (!C::kResident && args.stagger_cycles != 0) arch::sleep_for(index_ * args.stagger_cycles);
  }

  [[nodiscard]] FUSEJIT_DEVICE int index() const { return index_; }
  [[nodiscard]] FUSEJIT_DEVICE int member() const { return member_; }

  // An aligned run of lanes calls this, each with the same part.
  template <class S>
  FUSEJIT_DEVICE void post(int slot, const S& part, int lanes) const {
    S* const to = mailbox<S>(member_, exchanges_) + slot;
    const int lane = lane_index() & (lanes - 1);
    if (args_.link != Link::cluster) {
      if (lane == 0) *to = part;
      return;
    }
    constexpr int kWords = sizeof(S) / 4;
    Array<u32, kWords> words;
    memcpy(&words, &part, sizeof(S));
#pragma unroll 1
    for (int rank = lane; rank < members(); rank += lanes) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) arch::cluster_send(reinterpret_cast<u32*>(to) + i, words[i], signal(), rank);
    }
  }

  // Every thread of every member calls this, once each member has posted `slots` parts. It is also a
  // barrier for the block.
  template <class S>
  FUSEJIT_DEVICE void exchange(int slots) {
    arch::block_barrier();
    if (args_.link == Link::cluster) arch::cluster_receive(signal(), members() * slots * static_cast<int>(sizeof(S)));
    ++exchanges_;

    if (!C::kResident && args_.link == Link::grid) {
      if (arch::thread_index() == 0) {
        arch::arrive_and_wait(args_.counters + static_cast<i64>(index_) * kCounterStride, exchanges_ * members());
      }
      arch::block_barrier();
    }
  }

  // Joins the members' parts in `slot`, in a run of lanes.
  template <class S>
  [[nodiscard]] FUSEJIT_DEVICE S gather(int slot, int lanes) const {
    return across_list<S>(members(), lanes, [&](int member) { return mailbox<S>(member, exchanges_ - 1)[slot]; });
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE int members() const { return static_cast<int>(args_.members.value); }
  [[nodiscard]] FUSEJIT_DEVICE u64* signal() const {
    return reinterpret_cast<u64*>(arch::shared_memory()) + exchanges_;
  }

  template <class S>
  [[nodiscard]] FUSEJIT_DEVICE S* mailbox(int member, u32 exchange) const {
    const int pair_bytes = 2 * members() * args_.mailbox_bytes;
    char* const pair = !C::kResident && args_.link >= Link::grid ? args_.mailboxes + index_ * pair_bytes
                                                                 : arch::shared_memory() + kSignalBytes;
    return reinterpret_cast<S*>(pair + (static_cast<int>(exchange % 2) * members() + member) * args_.mailbox_bytes);
  }

  const TeamArguments& args_;
  int index_;
  int member_;
  u32 exchanges_ = 0;
};

}  // namespace fusejit::kernels
