# cmake -DROOT=<folder> -DOUTPUT=<file> -P embed_templates.cmake
# Writes a C++ source that holds the text of every .cuh file under ROOT.
file(GLOB_RECURSE names RELATIVE "${ROOT}" "${ROOT}/*.cuh")
set(rows "")
foreach(name IN LISTS names)
  file(READ "${ROOT}/${name}" text)
  string(APPEND rows "    EmbeddedFile{\"${name}\", R\"fusejit(${text})fusejit\"},\n")
endforeach()
file(WRITE "${OUTPUT}" "#include <array>

#include \"runtime/compiling/sources.hpp\"

std::span<const fusejit::detail::EmbeddedFile> fusejit::detail::embedded_templates() {
  static constexpr std::array kFiles{
${rows}  };
  return kFiles;
}
")
