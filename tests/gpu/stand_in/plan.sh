#!/usr/bin/env bash
# usage: plan.sh BUILD_FOLDER MODEL [OPTION...]
# Runs `gradloom plan --device cuda` without a GPU, from a copy of the program that has the stand-in for its module.
set -euo pipefail

build=$1
copy=$(mktemp -d)
trap 'rm -r "$copy"' EXIT
mkdir "$copy/bin" "$copy/lib"
cp "$build/bin/gradloom" "$copy/bin"
cp -R "$build"/lib/libgradloom.so* "$build/lib/gradloom" "$copy/lib"
cp "$build/tests/stand_in/gradloom-cuda.so" "$copy/lib/gradloom"
[[ " ${*:2}" == *" --device"* ]] || set -- "$@" --device cuda
"$copy/bin/gradloom" plan "${@:2}"
