name: quantplan
channels:
  - conda-forge
dependencies:
  # Build
  - cxx-compiler
  - gxx=15.3
  - meson=1.12
  - ninja
  - cmake
  - pkg-config
  - ccache
  - mold
  - patchelf
  # Libraries. The runtime's newest package is a CUDA build, hence *cpu.
  - onnxruntime-cpp=1.24.2=*cpu
  - libonnx=1.22
  - libprotobuf=7.35
  - ceres-solver=2.2.0=cpu*
  - cpp-httplib=0.43.2
  - eigen=5.0.1
  - suitesparse=7.10.1
  - openblas
  - libblas=*=*openblas
  - libboost-devel=1.91
  - cli11=2.7.2
  - highs=1.15.1
  - nlohmann_json=3.12
  - libsqlite
  - openssl
  - flatbuffers=25.12.19
  - libzip
  - libpng
  - libjpeg-turbo
  - libsndfile
  - zlib
  - doctest=2.5.2
  # The benchmarks' peers need this Python.
  - python=3.11
  # The extension module and its wheel
  - nanobind=2.12
  - auditwheel
  - hatchling
  - pip
  - wheel
  # Lint. clang-tidy needs clang-22 for its builtin headers.
  - clang-tools=22
  - clang-22
  - ruff
  - mypy
