name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # pip clones the checkout, and cannot clone a shallow one
      - uses: actions/setup-python@v5
        with:
          python-version: |
            3.8
            3.10
            3.12
      # For the programs that come from conda-forge, such as Windows' Python.
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The tests make their network namespaces and small file systems inside user namespaces.
      - run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      # Some tests take a real-time priority, or become another user.
      - run: sudo git config --system safe.directory '*'
      - run: sudo -E env "PATH=$PATH" bash .ci/run
        env:
          # The real recordings are other people's, and not in this repository.
          TRUELAG_WITHOUT_CORPUS: "1"
          # The address of Ubuntu's ports archive, for .ci/arm.sh.
          ARM_MIRROR: ${{ vars.ARM_MIRROR }}

  # These jobs have never yet run. Only Wine and qemu have stood in for Windows and ARM, and nothing for macOS.
  # They run what `make test` runs. Tests that need Linux or POSIX are skipped, with the reason.
  base-tests:
    name: Base tests on ${{ matrix.os }} (never yet run)
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: windows-2022, python: "3.12"} # the last Python with 15.6 ms clocks there
          - {os: macos-15, python: "3.13"}
          - {os: ubuntu-24.04-arm, python: "3.12"}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60 # only on Linux are the tests' commands forked, with their imports done
    defaults:
      run:
        shell: bash
    env:
      OMP_NUM_THREADS: "1"
      PYTHONUTF8: "1" # the tests write their files, and read the commands' output, as UTF-8
      TRUELAG_WITHOUT_CORPUS: "1"
    steps:
      - run: git config --global core.autocrlf false # the stored files of each format are compared byte for byte
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # some tests run the first release's code
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # macOS has only 127.0.0.1, and lets a UDP datagram have only 9,216 bytes.
      - if: runner.os == 'macOS'
        run: |
          for host in 2 77; do sudo ifconfig lo0 alias "127.0.0.$host" up; done
          sudo sysctl -w net.inet.udp.maxdgram=65535
      - run: python -m pip install -e '.[test]'
      - run: python -m pytest -q -n auto --dist loadfile -m 'not (slow or extra or alone)'
