#include "cache/folder.hpp"

#include <grp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "cache/digest.hpp"
#include "cache/trust.hpp"
#include "tests/support/messages.hpp"

namespace fusejit::tests {
namespace {

namespace fs = std::filesystem;
using namespace cache;
using namespace std::chrono_literals;

constexpr std::uint64_t kBlock = 4096;
constexpr std::uint64_t kNoCap = std::uint64_t{1} << 40;

std::string key(int number) { return digest(std::to_string(number)); }
Entry entry(int number) { return {key(number), {}, "payload"}; }
void set_age(const fs::path& path, std::chrono::minutes age) {
  fs::last_write_time(path, fs::file_time_type::clock::now() - age);
}

constexpr uid_t kFirstUser = 54321;
constexpr uid_t kSecondUser = 54322;
constexpr gid_t kTeam = 54400;

// With a group of the user's own number, membership of kTeam if `in_team`, and the strictest umask. Only root can.
void as_user(uid_t user, bool in_team, const std::function<void()>& work) {
  std::vector<gid_t> groups(::getgroups(0, nullptr));
  REQUIRE(::getgroups(static_cast<int>(groups.size()), groups.data()) >= 0);
  const ScopedUmask mask(077);
  const std::shared_ptr<void> back(nullptr, [&, group = ::getegid()](void*) {
    CHECK((::seteuid(0) == 0 && ::setegid(group) == 0 && ::setgroups(groups.size(), groups.data()) == 0));
  });
  REQUIRE((::setgroups(in_team ? 1 : 0, &kTeam) == 0 && ::setegid(user) == 0 && ::seteuid(user) == 0));
  work();
}

void give(const fs::path& path, uid_t user, gid_t group) { REQUIRE(::lchown(path.c_str(), user, group) == 0); }

struct Site {
  TempDir dir;
  Folder folder{dir.path()};

  [[nodiscard]] std::string beside(int number, const std::string& suffix,
                                   std::chrono::minutes age) const {  // NOLINT(modernize-use-nodiscard)
    const std::string path = dir.write(key(number).substr(0, 2) + "/" + key(number) + suffix, "bytes");
    set_age(path, age);
    return path;
  }
};

}  // namespace

TEST_SUITE_BEGIN("cache");

TEST_CASE_FIXTURE(Site, "an entry is found under its key alone") {
  CHECK_FALSE(folder.find(key(1)));
  folder.publish(entry(1), kNoCap);
  CHECK(folder.find(key(1)).value().payload == "payload");
  fs::create_directories(folder.path_of(key(2)).parent_path());
  fs::copy(folder.path_of(key(1)), folder.path_of(key(2)));
  check_throws<BadEntry>([&] { return folder.find(key(2)); }, {"another key"});
}

TEST_CASE_FIXTURE(Site, "a FIFO in an entry's place does not hang a reader") {
  fs::create_directories(folder.path_of(key(1)).parent_path());
  REQUIRE(::mkfifo(folder.path_of(key(1)).c_str(), 0600) == 0);
  CHECK_THROWS_AS(static_cast<void>(folder.find(key(1))), std::system_error);
}

TEST_CASE_FIXTURE(Site, "the least recently used entries go first") {
  for (int i = 0; i < 10; ++i) {
    folder.publish(entry(i), 10 * kBlock);
    set_age(folder.path_of(key(i)), std::chrono::minutes(100 - i));
  }
  folder.mark_used(key(0));
  folder.publish(entry(10), 10 * kBlock);
  for (int i = 0; i <= 10; ++i) CHECK(folder.find(key(i)).has_value() == (i != 1 && i != 2));
}

TEST_CASE_FIXTURE(Site, "the cap holds for a folder that was copied without its usage file") {
  for (int i = 0; i < 20; ++i) folder.publish(entry(i), kNoCap);
  fs::remove(dir / "fusejit-usage");
  folder.publish(entry(20), 5 * kBlock);
  CHECK(folder.list().size() == 5);
}

TEST_CASE_FIXTURE(Site, "pruning sweeps what was abandoned, and touches nothing else") {
  const TempDir elsewhere;
  folder.publish(entry(0), kNoCap);
  const std::vector<std::string> abandoned{beside(1, ".fjk.0123.tmp", 60min), beside(2, ".fjk.lock", 60min)};
  std::vector<std::string> kept{
      beside(3, ".fjk.0123.tmp", 1min),        beside(4, ".fjk.lock", 60min),     beside(5, ".txt", 60min),
      dir.write("notes.fjk", "mine"),          dir.write("ab/notes.tmp", "mine"), dir.write(key(6) + ".fjk", "mine"),
      elsewhere.write(key(7) + ".fjk", "mine")};
  fs::create_directory_symlink(elsewhere.path(), dir / key(7).substr(0, 2));
  const FileLock held = folder.lock(key(4), 0ms);

  CHECK(folder.prune(0).removed == 1);
  for (const std::string& path : abandoned) CHECK_FALSE(fs::exists(path));
  for (const std::string& path : kept) CHECK_MESSAGE(fs::exists(path), path);
}

TEST_CASE_FIXTURE(Site, "a lock excludes others until it is released, and leaves no file") {
  {
    const FileLock first = folder.lock(key(1), 0ms);
    CHECK(first.held());
    CHECK_FALSE(folder.lock(key(1), 20ms).held());
    CHECK(folder.lock(key(2), 0ms).held());
  }
  CHECK(folder.lock(key(1), 0ms).held());
  CHECK(fs::is_empty(folder.path_of(key(1)).parent_path()));
}

TEST_CASE_FIXTURE(Site, "damage is found behind symlinks") {
  const TempDir elsewhere;
  const Folder real(elsewhere.path());
  for (const int i : {1, 2}) {
    real.publish(entry(i), kNoCap);
    fs::resize_file(real.path_of(key(i)), 30);
  }
  fs::create_directory(folder.path_of(key(1)).parent_path());
  fs::create_symlink(real.path_of(key(1)), folder.path_of(key(1)));
  fs::create_directory_symlink(real.path_of(key(2)).parent_path(), folder.path_of(key(2)).parent_path());
  check_command({"cache", "verify", "--cache-dir", dir.path()}, 1, {"2 entries, 2 damaged"});
}

TEST_CASE_FIXTURE(Site, "nothing is made writable for all, whatever the umask and the folder's own mode") {
  const ScopedUmask mask(0);
  fs::create_directory(dir / "open");
  for (const Folder& made : {Folder(dir / "new/named"), Folder(dir / "home/default", true), Folder(dir / "open")}) {
    const FileLock lock = made.lock(key(1), 0ms);
    made.publish(entry(1), kNoCap);
    CHECK(made.find(key(1)));
    for (const fs::directory_entry& part : fs::recursive_directory_iterator(dir.path())) {
      const bool open = (part.status().permissions() & fs::perms::others_write) != fs::perms::none;
      CHECK_MESSAGE(open == (part.path() == dir / "open"), part.path().string());
    }
  }
}

TEST_CASE_FIXTURE(Site, "an entry that anyone may rewrite counts only in a folder that they cannot enter") {
  folder.publish(entry(1), kNoCap);
  fs::permissions(folder.path_of(key(1)), fs::perms{0666});
  CHECK(folder.find(key(1)));
  fs::permissions(dir.path(), fs::perms{0755});
  check_throws<UntrustedEntry>([&] { return folder.find(key(1)); }, {"anyone may write", "chmod -R o-w"});
  check_command({"cache", "verify", "--cache-dir", dir.path()}, 1, {"is not trusted", "0 damaged"});
  check_command({"cache", "prune", "--cache-dir", dir.path()}, 0, {"removed 0 damaged"});
}

TEST_CASE_FIXTURE(Site, "where anyone may write, only this user's and root's entries count" *
                            doctest::skip(::geteuid() != 0)) {
  fs::permissions(dir.path(), fs::perms{0755});
  const Folder named(dir / "cache");
  const fs::path path = named.path_of(key(1));
  named.publish(entry(1), kNoCap);
  give(named.root(), kFirstUser, kFirstUser);
  const auto counts_for = [&](uid_t user) {
    std::string refusal;
    as_user(user, false, [&] { refusal = message_of<UntrustedEntry>([&] { return named.find(key(1)).value(); }); });
    return refusal.find("anyone may write") == std::string::npos;
  };
  for (const fs::path& open : {path.parent_path(), named.root(), dir.path()}) {
    for (const fs::perms mode : {fs::perms{0777}, fs::perms{01777}}) {
      CAPTURE(open);
      give(path, kFirstUser, kFirstUser);
      CHECK(counts_for(kSecondUser));
      fs::permissions(open, mode);
      CHECK(counts_for(kFirstUser));
      CHECK_FALSE(counts_for(kSecondUser));
      CHECK_THROWS_AS(static_cast<void>(named.find(key(1))), UntrustedEntry);
      give(path, 0, 0);
      CHECK(counts_for(kSecondUser));
      fs::permissions(open, fs::perms{0755});
    }
  }
}

TEST_CASE_FIXTURE(Site, "a stranger's entry is a miss for a server and for a check, and is rebuilt" *
                            doctest::skip(::geteuid() != 0)) {
  const TempDir configs;
  const std::string config = configs.write("d.json", config_with(one_kernel_op(), R"("targets": ["sm_90"],)"));
  fs::permissions(dir.path(), fs::perms{01777});
  check_command({"prewarm", config, "--cache-dir", dir.path()}, 0, {"1 compiled"});
  give(folder.list().at(0).path, kFirstUser, kFirstUser);
  check_command({"prewarm", config, "--check", "--cache-dir", dir.path()}, 1, {"is not trusted", "user 54321"});
  const Runtime layered({.cache_dir = configs / "empty", .read_only_dirs = {{dir.path()}}, .on_miss = OnMiss::fail});
  const Runtime direct({.cache_dir = dir.path(), .on_miss = OnMiss::fail});
  for (const Runtime& server : {layered, direct}) {
    check_throws<CacheError>([&] { return server.load(config); }, {"is not trusted"});
  }
  check_command({"prewarm", config, "--cache-dir", dir.path()}, 0, {"1 compiled"});
  CHECK(direct.load(config).op_names().size() == 1);
}

TEST_CASE_FIXTURE(Site, "a group shares a folder whatever its members' umasks, and doctor tells others why not" *
                            doctest::skip(::geteuid() != 0)) {
  fs::permissions(dir.path(), fs::perms{01777});
  const Folder shared(dir / "cache");
  fs::create_directory(shared.root());
  give(shared.root(), kFirstUser, kTeam);
  fs::permissions(shared.root(), fs::perms{0775});
  as_user(kFirstUser, true, [&] {
    for (int i = 0; i < 50; ++i) shared.publish(entry(i), kNoCap);
  });
  as_user(kSecondUser, true, [&] {
    for (int i = 50; i < 100; ++i) shared.publish(entry(i), kNoCap);
    for (int i = 0; i < 100; ++i) CHECK(shared.find(key(i)));
    CHECK_FALSE(shared.unwritable_part());
  });
  as_user(kSecondUser, false, [&] {
    check_says(command({"doctor", "--cache-dir", shared.root()}).out,
               {"cannot write to " + shared.root().string(), "chgrp"});
  });
}

TEST_CASE_FIXTURE(Site, "lookups and publishing are as fast among 100,000 entries") {
  int next = 0;
  const auto fastest = [&] {
    auto best = std::chrono::steady_clock::duration::max();
    for (int round = 0; round < 200; ++round) {
      const auto start = std::chrono::steady_clock::now();
      folder.publish(entry(--next), kNoCap);
      CHECK(folder.find(key(next)).has_value());
      CHECK_FALSE(folder.find(digest("absent")).has_value());
      best = std::min(best, std::chrono::steady_clock::now() - start);
    }
    return best.count();
  };
  const auto when_small = fastest();
  for (int i = 0; i < 100000; ++i) {
    const fs::path path = folder.path_of(key(i));
    fs::create_directory(path.parent_path());
    fs::create_hard_link(folder.path_of(key(-1 - i % 100)), path);
  }
  CHECK(fastest() < 3 * when_small);
}

TEST_SUITE_END();

}  // namespace fusejit::tests
