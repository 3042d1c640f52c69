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
test_options=()
# Two ranks on one GPU are very slow beside other work, and the last two fill its memory.
alone=(tests/{nccl-gpu,train-gpu,cutwater-fault,cutwater-fuzz})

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
    if [[ $program == *"$filter"* ]]; then
        "$kind" "$program" "$@" "$program" "${test_options[@]}"
    elif [[ -n $("$program" --list -- "$filter") ]]; then
        "$kind" "$program" "$@" "$program" "${test_options[@]}" -- "$filter"
    fi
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
    # A wrong override is an error, not a fallback, so this is a host with only a driver.
    local bare=(env CUTWATER_NVRTC=/dev/null "$@")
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
        wait
        for program in "${alone[@]}"; do tests_of step "$program" env; done
        ;;
    sanitize)
        # Failing driver calls are not reported, because tests provoke them and check the errors.
        local sanitizer=(env CUTWATER_ALLOCATOR=exact compute-sanitizer --error-exitcode 1 --report-api-errors no)
        step "a planted overrun is caught" sanitizer_sees_an_overrun "${sanitizer[@]}"
        ran=0
        # One measures the cache, which is off here, and the last would take minutes. The others depend on timing.
        test_options=(--skip reserved_memory --skip timeout_ends --skip tuned_ --skip a_winner --skip threads:: --skip their_limits)
        # These start other processes, which bring a driver or a profiler of their own.
        test_options+=(--skip older_gpus:: --skip nsight_)
        # These run the training example for hundreds of steps.
        test_options+=(--skip runs::)
        each_program "${sanitizer[@]}"
        # The kernels that use shared memory. With several threads, racecheck can hang.
        for group in attention:: few_rows:: maps:: expressions:: reductions:: rows:: softmax_gradients:: norm_gradients:: cross_entropy:: index_add:: optimizers:: sampling:: scans:: sorts::; do
            [[ "racecheck tests/kernels-gpu $group" == *"$filter"* ]] &&
                shared_step "racecheck $group" "${sanitizer[@]}" --tool racecheck tests/kernels-gpu --test-threads 1 "$group"
        done
        wait
        # Of the other two, one faults on purpose, and one would take hours.
        for program in "${alone[@]::2}"; do tests_of step "$program" "${sanitizer[@]}"; done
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
