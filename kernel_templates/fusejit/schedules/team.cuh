// The blocks that share a reduction: one block, a cluster, or part of a cooperative grid.
#pragma once

#include <fusejit/stages/statistics.cuh>

namespace fusejit::kernels {

// Each member fills its outbox, all call exchange(), and then each may read every member's. Mailboxes
// come in pairs: nobody writes one again before the exchange after next, by when all have read it.
class Team {
 public:
  FUSEJIT_DEVICE explicit Team(const TeamArguments& args)
      : args_(args),
        index_(static_cast<int>(divide(arch::block_index(), args.members))),
        member_(static_cast<int>(arch::block_index()) - index_ * members()) {}

  [[nodiscard]] FUSEJIT_DEVICE int index() const { return index_; }
  [[nodiscard]] FUSEJIT_DEVICE int member() const { return member_; }
  [[nodiscard]] FUSEJIT_DEVICE int members() const { return static_cast<int>(args_.members.value); }

  template <class S>
  [[nodiscard]] FUSEJIT_DEVICE S* outbox() const {
    return reinterpret_cast<S*>(mailbox(member_, exchanges_));
  }

  // Every thread of every member calls this. It is also a barrier for the block.
  FUSEJIT_DEVICE void exchange() {
    ++exchanges_;
    if (args_.link == Link::cluster) {
      arch::cluster_barrier();
      return;
    }
    arch::block_barrier();
    if (args_.link == Link::scratch) {
      if (arch::thread_index() == 0) {
        arch::arrive_and_wait(args_.counters + static_cast<i64>(index_) * kCounterStride, exchanges_ * members());
      }
      arch::block_barrier();
    }
  }

  // Joins item `slot` of what the members last exchanged, in a run of lanes.
  template <class S>
  [[nodiscard]] FUSEJIT_DEVICE S gather(int slot, int lanes) const {
    return across_list<S>(members(), lanes, [&](int member) {
      const char* box = mailbox(member, exchanges_ - 1);
      if (args_.link == Link::cluster) box = arch::cluster_peer(box, member);
      return reinterpret_cast<const S*>(box)[slot];
    });
  }

  // A block's shared memory must outlive its peers' reads of it.
  FUSEJIT_DEVICE void leave() const {
    if (args_.link == Link::cluster) arch::cluster_rendezvous();
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE char* mailbox(int member, u32 exchange) const {
    const auto parity = static_cast<int>(exchange % 2);
    if (args_.link != Link::scratch)
      return arch::shared_memory() + (args_.mailbox_offset + parity * args_.mailbox_bytes);
    return args_.mailboxes + ((index_ * 2 + parity) * members() + member) * args_.mailbox_bytes;
  }

  const TeamArguments& args_;
  int index_;
  int member_;
  u32 exchanges_ = 0;
};

}  // namespace fusejit::kernels
