#!/usr/bin/env bash
# Runs a GPU bundle. Everything here requires the GPU, and leaves its results in results/.
set -uo pipefail

usage() {
    cat >&2 <<'TEXT'
usage: run [test|sanitize|bench] [FILTER]
       run peers [FILTER...]
       run fuzz [SECONDS [FILTER]]
       run fuzz CASE

  test      the tests and the examples (the default)
  sanitize  the same under compute-sanitizer
  bench     the criterion benchmarks
  peers     the same work beside cudarc and PyTorch; writes results/ratios.json
  fuzz      fresh random cases for 60 seconds or as given, or one CASE from a log again

FILTER is part of the name of a program, a test, a benchmark, or the fuzzer's OPERATION/THEME.
JOBS=N runs N test programs side by side. CUTWATER_CACHE keeps compiled kernels for another run.
TEXT
    exit 2
}

mode=${1:-test}
filter=${2:-}
jobs=${JOBS:-1}
[[ $mode =~ ^(test|sanitize|bench)$ && $# -le 2 || $mode == peers || $mode == fuzz && $# -le 3 ]] || usage
[[ $jobs =~ ^[1-9][0-9]{0,2}$ ]] || { echo "JOBS is '$jobs'; set it to a number from 1 to 999" >&2 && exit 2; }
log=results/$mode${filter:+-${filter//[^[:alnum:]_-]/_}}.log
cd "$(dirname "${BASH_SOURCE[0]}")" && mkdir -p results || exit
[[ tests -nt programs.tar.xz ]] || { tar --extract --no-same-owner --file programs.tar.xz && touch tests; } || exit
scratch=$(mktemp -d) || exit
trap 'rm -rf "$scratch"' EXIT
if [[ $mode == fuzz ]]; then
    # Compiling takes much of its time, and a tuned case repeats only with its stored winner.
    : "${CUTWATER_CACHE:=$PWD/fuzz-cache}"
    # No two runs have the same cases, so each keeps its log.
    log=results/fuzz-$(date +%Y%m%d-%H%M%S)-$$.log
fi
export CUTWATER_CACHE=${CUTWATER_CACHE:-$scratch/cache} CUTWATER_REQUIRE=gpu
ran=0
# Two ranks on one GPU are very slow beside other work, and the last two fill its memory.
alone=(tests/{cli-trials,nccl-gpu,train-gpu,cutwater-fault,cutwater-fuzz})
# The tests that the sanitizer leaves out. One measures the cache, which is off there. The next depend on timing,
# or start other processes with a driver or a profiler of their own. The last would take minutes.
unsanitized='reserved_memory|timeout_ends|tuned_|a_winner|threads::|another_threads|older_gpus::|nsight_|their_limits|runs::'
# Racecheck takes the kernels that use shared memory, but for two tests that would take minutes.
racechecked='^(activations|attention|cross_entropy|expressions|few_rows|index_add|maps|norm_gradients|optimizers'
racechecked+='|reductions|rows|sampling|scans|softmax_gradients|sorts)::'
too_long_for_racecheck='a_replay_sees_weights|many_rows_give'
# These reach our product with an activation and our convolution. Only our own kernels are checked there.
racechecked_beside_libraries='vast_values_before|vast_steps'

fail() {
    echo "FAILED: $1" >>"$scratch/failures"
}

step() {
    local name=$1
    shift
    echo "== $name"
    ran=$((ran + 1))
    "$@" || fail "$name"
}

# A step that may run beside others. Its output then appears in one piece, when it ends.
shared_step() {
    if ((jobs == 1)); then
        step "$@"
        return
    fi
    while (($(jobs -rp | wc -l) >= jobs)); do wait -n; done
    ran=$((ran + 1))
    local output=$scratch/$ran.log
    {
        step "$@" >"$output" 2>&1
        flock "$scratch" cat "$output"
    } &
}

# Runs the tests of one program that the filter selects. $1 is the kind of step, and $2 the program.
# The rest is a command to put before it.
tests_of() {
    local kind=$1 program=$2
    shift 2
    if [[ $mode == sanitize ]]; then
        in_batches "$kind" "$program" "$program" . "$unsanitized" "$@"
    elif [[ $program == *"$filter"* ]]; then
        "$kind" "$program" "$@" "$program"
    elif [[ -n $("$program" --list -- "$filter") ]]; then
        "$kind" "$program" "$@" "$program" -- "$filter"
    fi
}

# As tests_of, under the name $3, for the tests that match the pattern $4 and not $5. The sanitizer can hang on
# tests that share a process and run at once, so each step runs a few, one by one.
in_batches() {
    local kind=$1 program=$2 label=$3 wanted=$4 unwanted=$5 all name chosen=() first others
    shift 5
    mapfile -t all < <("$program" --list | sed -n 's/: test$//p')
    ((${#all[@]} > 0)) || fail "$program lists no tests"
    for name in "${all[@]}"; do
        [[ $name =~ $wanted && ! $name =~ $unwanted && "$label $name" == *"$filter"* ]] && chosen+=("$name")
    done
    for ((first = 0; first < ${#chosen[@]}; first += 10)); do
        # A program takes one filter, but any number of tests to skip.
        others=()
        for name in "${all[@]}"; do [[ " ${chosen[*]:first:10} " == *" $name "* ]] || others+=(--skip "$name"); done
        "$kind" "$label from ${chosen[first]}" "$@" "$program" --test-threads "${at_once:-1}" --exact "${others[@]}"
    done
}

# Runs the tests and examples that the filter selects, each behind the command in "$@".
each_program() {
    local program
    for program in tests/*; do
        [[ $program == *.so || " ${alone[*]} " == *" $program "* ]] && continue
        # Its work is mostly PyTorch's.
        [[ $mode == sanitize && $program == */torch-* ]] && continue
        tests_of shared_step "$program" "$@"
    done
    for program in examples/*; do
        [[ $program == *"$filter"* ]] && shared_step "$program" "$@" "$program"
    done
}

without_nvrtc() {
    local program
    # A wrong override is an error, not a fallback, so this is a host with only a driver.
    local bare=(env CUTWATER_NVRTC=/dev/null)
    [[ tests/kernels-gpu == *"$filter"* ]] && shared_step "add without NVRTC" "${bare[@]}" tests/kernels-gpu add:: --skip index_add::
    for program in tests/{cublas,cudnn,cufft}-gpu; do
        [[ $program == *"$filter"* ]] && shared_step "$program without NVRTC" "${bare[@]}" "$program" need_no_kernels
    done
    [[ examples/vecadd == *"$filter"* ]] && shared_step "vecadd without NVRTC" "${bare[@]}" examples/vecadd
}

sanitizer_sees_an_overrun() {
    local report
    report=$("$@" tests/cutwater-fault --overrun 2>&1)
    grep -m 1 'Invalid __global__ write of size 4' <<<"$report" || { echo "$report" && false; }
}

main() {
    echo "commit $(<commit)"
    bin/cutwater doctor --json >results/doctor.json
    case $mode in
    test)
        each_program env
        without_nvrtc
        wait
        for program in "${alone[@]}"; do tests_of step "$program" env; done
        ;;
    sanitize)
        # Failing driver calls are not reported, because tests provoke them and check the errors.
        local sanitizer=(env CUTWATER_ALLOCATOR=exact compute-sanitizer --error-exitcode 1 --report-api-errors no)
        step "a planted overrun is caught" sanitizer_sees_an_overrun "${sanitizer[@]}"
        ran=0
        each_program "${sanitizer[@]}"
        # The shipped PTX runs only where there is no NVRTC.
        in_batches shared_step tests/kernels-gpu "tests/kernels-gpu without NVRTC" ^add:: "$unsanitized" \
            env CUTWATER_NVRTC=/dev/null "${sanitizer[@]}"
        # Racecheck's long kernels would hold up memcheck's many short ones.
        wait
        in_batches shared_step tests/kernels-gpu "racecheck tests/kernels-gpu" "$racechecked" \
            "$unsanitized|$too_long_for_racecheck" "${sanitizer[@]}" --tool racecheck
        for program in tests/{cublas,cudnn}-gpu; do
            in_batches shared_step "$program" "racecheck $program" "$racechecked_beside_libraries" \
                "$unsanitized" "${sanitizer[@]}" --tool racecheck --kernel-name kne=kernel
        done
        wait
        # Each rank is a process that takes half a minute to load NCCL here, so these tests do run at once.
        # Of the other two programs, one faults on purpose, and one would take hours.
        for program in "${alone[@]::3}"; do at_once=10 tests_of step "$program" "${sanitizer[@]}"; done
        ;;
    fuzz) step fuzz tests/cutwater-fuzz --fuzz "${2:-60}" "${@:3}" ;;
    bench) step speed env CRITERION_HOME="$PWD/results/criterion" bin/speed --bench --noplot -- "$filter" ;;
    peers) step peers bin/peers --commit "$(<commit)" --torch bin/torch_peer.py --output results/ratios.json -- "${@:2}" ;;
    esac
    ((ran > 0)) || fail "nothing matches '$filter'"
    [[ ! -e $scratch/failures ]] && echo "$mode: all passed" && return
    cat "$scratch/failures"
    return 1
}

main "$@" 2>&1 | tee "$log"
