#include <iostream>

#include "tools/commands/commands.hpp"

int main(int argc, char** argv) {
  return fusejit::tools::run_command_line({argv + 1, argv + argc}, std::cout, std::cerr);
}
