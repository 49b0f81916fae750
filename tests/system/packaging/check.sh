#!/usr/bin/env bash
# Trains a model from a project outside the checkout by every route, and builds with every supported compiler.
# The arguments pick checks by name.
# shellcheck disable=SC2317 # The checks are called by name.
set -euo pipefail
shopt -s extglob
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh
need_build_tools
need_program git git
need_packages g++-11 clang-19 doctest-dev
[[ $(uname -m) == aarch64 ]] || need_packages g++-aarch64-linux-gnu qemu-user
oldest_cmake=$(need_cmake oldest)

root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export ACCEL_NPROC=2 CMAKE_GENERATOR=Ninja
strict=(-std=c++20 -pthread -Wall -Wextra -Wconversion -Werror "-I$root/include")
has_nccl() { command -v nvcc >/dev/null && echo '#include <nccl.h>' | nvcc -E -x c++ - >/dev/null; }

new_project() { cp "$root"/tests/system/packaging/project/* "$root/examples/minimal.cpp" .; }
trains() { [[ $("$@") == "mean squared error 0.0000 on 101 samples" ]]; }

# The archive is unpacked far from where it was made, in a path with a space.
unpack() {
  cmake -S "$root" -B made -DACCEL_BUILD_EXAMPLES=OFF -DACCEL_BUILD_TESTS=OFF -DACCEL_NCCL=OFF
  cpack --config made/CPackConfig.cmake
  mkdir "$1"
  tar -xf accel-*.tar.gz -C "$1" --strip-components 1
  rm -r made
  [[ -z $(grep -rlF "$root" "$1" || true) ]]
}

# accel must add no program, test, install rule or flag to a project that embeds it.
leaks_nothing() {
  ninja -C build -t commands | grep -- ' -c ' | tee compiled
  [[ $(wc -l <compiled) == 1 && $(<compiled) != *' -'[WODfm]* ]]
  [[ -z $(find build -name CTestTestfile.cmake -not -path '*subbuild*') ]]
  cmake --install build --prefix installed
  [[ ! -e installed ]]
}

check_package_with_the_oldest_tools() {
  PATH=$oldest_cmake:$PATH
  unpack "moved here"
  new_project
  local components=gloo
  if has_nccl; then components="gloo;nccl"; else echo "SKIPPED accel::nccl: there is no CUDA toolkit with NCCL"; fi
  local configure=(cmake -DROUTE=package "-DCMAKE_PREFIX_PATH=$PWD/moved here" -DCMAKE_CXX_COMPILER=g++-11
    -DCMAKE_CXX_FLAGS=-O0)
  "${configure[@]}" -B build "-DCOMPONENTS=$components" -DCMAKE_CUDA_HOST_COMPILER=g++-11 -DCMAKE_CUDA_ARCHITECTURES=80
  cmake --build build -j 1 --target all compiled
  trains build/minimal
  [[ $(ACCEL_BACKEND=gloo build/compiled) == "weight 2" ]]
  [[ $(build/on_gloo) == "weight 2" ]]
  if has_nccl; then [[ $(ACCEL_NPROC=1 build/on_nccl 2>&1) == *@("weight 2"|GPU|driver)* ]]; fi
  [[ $("${configure[@]}" -B wrong -DCOMPONENTS=mpi 2>&1) == *"component 'mpi' cannot be had"* ]]
}

# By accel's own search with the oldest tools, and then after libtorch's package.
check_with_libtorch() {
  local torch data route
  torch=$(need_torch) data=$(need_fashion_mnist)
  PATH=$torch/bin:$oldest_cmake:$PATH # Both have a python3.
  unpack "moved here"
  cp "$root/examples/libtorch/main.cpp" .
  for route in "" "find_package(Torch REQUIRED PATHS $torch)"; do
    cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)
$route
find_package(accel REQUIRED COMPONENTS torch gloo)
add_executable(train main.cpp)
target_link_libraries(train PRIVATE accel::torch accel::gloo)
target_link_directories(train PRIVATE $torch/lib)
END
    rm -rf build out
    cmake -B build "-DCMAKE_PREFIX_PATH=$PWD/moved here${route:+;$torch}" -DCMAKE_CXX_COMPILER=g++-11
    cmake --build build
    [[ $(build/train "$data" out 2) == *"of 10000 test images"* ]]
  done
}

check_fetch_content() {
  git init -q -b main repository
  git -C "$root" ls-files -z -co --exclude-standard | tar -C "$root" --null -T - --ignore-failed-read -c | tar -xC repository
  git -C repository add .
  git -C repository -c user.name=test -c user.email=test@example.invalid commit -q -m "The working tree"
  new_project
  CXX=clang++-19 cmake -B build -DROUTE=fetch "-DACCEL_URL=file://$PWD/repository" -DACCEL_NCCL=OFF
  cmake --build build
  trains build/minimal
  leaks_nothing
}

check_add_subdirectory() {
  new_project
  CXX=clang++-19 cmake -B build "-DACCEL_SOURCE=$root" -DCMAKE_CUDA_ARCHITECTURES=80
  cmake --build build
  trains build/minimal
  leaks_nothing
  has_nccl || return 0
  cmake -B build -DCOMPONENTS=nccl
  cmake --build build -j 1
}

check_pkg_config() {
  cmake -S "$root" -B made -DACCEL_BUILD_EXAMPLES=OFF -DACCEL_BUILD_TESTS=OFF -DACCEL_NCCL=OFF
  cmake --install made --prefix first >/dev/null
  mv first moved
  export PKG_CONFIG_PATH=$PWD/moved/share/pkgconfig
  local flags
  read -ra flags < <(pkg-config --cflags --libs accel)
  clang++-19 -std=c++20 "$root/examples/minimal.cpp" "${flags[@]}" -o minimal
  trains ./minimal
  [[ $(printf '#include <accel/core/version.hpp>\nACCEL_VERSION_MAJOR ACCEL_VERSION_MINOR ACCEL_VERSION_PATCH' |
    g++ -E -P "${flags[@]}" -x c++ - | xargs | tr ' ' .) == $(pkg-config --modversion accel) ]]
}

check_copied_headers() {
  cp -r "$root/include" "$root/examples/minimal.cpp" .
  g++ -std=c++20 -pthread -Iinclude minimal.cpp -o minimal
  trains ./minimal
}

# The manual's two lines, unoptimised and with clang. Then both modes in one program, linked in either order.
check_compiled_by_hand() {
  cp -r "$root"/{include,src,examples/minimal.cpp,tests/system/packaging/project/mixed.cpp} .
  local compile=(clang++-19 "${strict[@]}")
  "${compile[@]}" -DACCEL_COMPILED -c src/*.cpp && ar rcs libaccel.a launch.o shm.o gloo.o nccl.o
  "${compile[@]}" -DACCEL_COMPILED -c minimal.cpp mixed.cpp
  "${compile[@]}" minimal.o libaccel.a -o minimal
  trains ./minimal
  [[ $("${compile[@]}" minimal.o -o minimal 2>&1) == *"undefined "*accel::* ]]
  "${compile[@]}" -c mixed.cpp -o header_only.o
  for objects in "mixed.o header_only.o libaccel.a" "mixed.o libaccel.a header_only.o"; do
    read -ra objects <<<"$objects"
    "${compile[@]}" "${objects[@]}" -o mixed
    [[ $(./mixed) == "weight 2" ]]
  done
}

check_no_warnings() {
  for compiler in g++-11 clang++-19; do "$compiler" "${strict[@]}" -fsyntax-only "$root/tests/api/every_name.cpp"; done
  has_nccl || return 0
  nvcc -std=c++20 -DACCEL_WITH_NCCL "-I$root/include" -Werror all-warnings -Xcompiler -Wall,-Wextra,-Wconversion,-Werror \
    -Xcompiler -fsyntax-only -c "$root/tests/api/every_name.cu"
}

check_aarch64() {
  [[ $(uname -m) != aarch64 ]] || return 0
  aarch64-linux-gnu-g++ "${strict[@]}" -static "$root/examples/minimal.cpp" -o minimal
  ACCEL_NPROC=1 trains qemu-aarch64 ./minimal # More ranks would exec the program outside the emulator.
}

check_wrong_type() {
  cat >wrong.cpp <<'END'
#include <accel/ddp.hpp>
void f(accel::ProcessGroup<accel::Shm>& group, std::vector<short>& values) { group.all_reduce(values); }
END
  g++ "${strict[@]}" -fsyntax-only wrong.cpp 2>errors && return 1
  cat errors
  grep -q wrong.cpp:2 errors
  grep -m 1 error: errors | grep -q 'only an accel::Element can be reduced'
  (($(wc -l <errors) <= 20))
}

run_check() {
  local start=$SECONDS
  mkdir "$work/$1"
  cd "$work/$1"
  set -o errtrace
  trap 'echo "failed at line $LINENO: $BASH_COMMAND"' ERR
  "check_$1"
  echo "passed in $((SECONDS - start)) s"
}


(($#)) || set -- package_with_the_oldest_tools with_libtorch add_subdirectory no_warnings compiled_by_hand fetch_content pkg_config copied_headers aarch64 wrong_type
for name; do
  while (($(jobs -rp | wc -l) >= $(nproc))); do wait -n || true; done
  (run_check "$name") >"$work/$name.log" 2>&1 &
done
wait
status=0
for name; do
  verdict=$(tail -n 1 "$work/$name.log")
  if [[ $verdict == passed* ]]; then grep SKIPPED "$work/$name.log" || true; else cat "$work/$name.log" && status=1; fi
  echo "$name: $verdict"
done
exit $status
