name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  ci:
    runs-on: ubuntu-latest
    container: python:3.11 # .ci/run installs Debian's packages, as root
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
